#include "profiler/readers/layer_times.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "model/hardware/kernel_time.h"
#include "model/layers/shard.h"
#include "model/layers/tower.h"
#include "profiler/fit/baselines.h"
#include "profiler/measure/aiob.h"

namespace autotune {
namespace {

using Words = std::vector<std::string_view>;

constexpr auto kColumns =
    words("layer_name", "op_name", "bs", "seq_len", "time_ns", "tp", "timed_by");
enum TableColumn : std::size_t {
  kLayerCell,
  kOpCell,
  kBatchCell,
  kSeqLenCell,
  kTimeCell,
  kTpCell,
  kTimedByCell
};
constexpr auto kAiobKeys = words("time_gpu_min", "time_gpu_avg", "time_gpu_max");
constexpr std::string_view kCellSeparators = " \t,;|\"'";
constexpr double kLargestSize = 1 << 24;
constexpr Seconds kShortestRowS = 1e-9;
constexpr Seconds kLongestRowS = 1e6;

// No kernel beats the data sheet, so such a time belongs to another model, layout or GPU.
void check_possible(const Pasted& text, int line, const TimedSum& sum, const Device& gpu) {
  Seconds least_s = 0;
  for (const auto& [call, count] : sum.calls) {
    if (const auto* gemm = std::get_if<GemmShape>(&call)) {
      least_s += count * gemm->flops() / peak_flops(gpu, gemm->precision);
    }
  }
  if (sum.time_s >= least_s) return;
  text.refuse(line, fmt::format("{:.4g} us is less than the {:.4g} us that {} needs at its peak; "
                                "give --job the model, seq_len, tp and micro_batch that were timed",
                                1e6 * sum.time_s, 1e6 * least_s, gpu.name));
}

struct AiobEntry {
  int line = 0;
  std::string name;
  std::array<double, kAiobKeys.size()> microseconds{};
};

std::vector<AiobEntry> aiob_entries(const Pasted& text) {
  std::vector<AiobEntry> entries;
  for (const PastedLine& line : text.lines()) {
    const Words parts = split_words(line.text, " \t:>`");
    if (parts.empty()) continue;
    const auto key = std::find(kAiobKeys.begin(), kAiobKeys.end(), parts[0]);
    if (key == kAiobKeys.end()) {
      if (parts.size() == 1 && line.text.find(':') != std::string::npos) {
        entries.push_back({line.number, std::string(parts[0])});
      }
    } else if (entries.empty() || entries.back().microseconds[key - kAiobKeys.begin()] > 0) {
      text.refuse(line.number, "this time has no section of its own; put its name above it");
    } else {
      entries.back().microseconds[key - kAiobKeys.begin()] =
          text.positive(line, *key, parts.size() == 2 ? parts[1] : line.text);
    }
  }
  return entries;
}

void add_calls(const Operator& op, bool backward, Attention kernel, TimedSum& sum) {
  if (const auto* matmul = std::get_if<Matmul>(&op.work)) {
    sum.calls.emplace_back(backward ? matmul->input_gradient() : matmul->forward, 1);
    if (backward) sum.calls.emplace_back(matmul->weight_gradient(), 1);
  } else if (const auto* core = std::get_if<FusedAttention>(&op.work)) {
    sum.calls.emplace_back(AttentionCall{core->shape, backward, kernel}, core->calls);
  } else if (const auto* work = std::get_if<Elementwise>(&op.work); work && work->kernels > 0) {
    const double bytes = backward ? work->backward_bytes : work->forward_bytes;
    sum.calls.emplace_back(
        StreamCall{bytes / work->kernels, backward ? work->backward_kernel : work->forward_kernel},
        work->kernels);
  }
}

TimedSum layer_sum(const TimedRank& rank, const LayerRow& row) {
  const Problem& problem = rank.problem;
  TimedSum sum{.time_s = row.time_s};
  Operators block;
  for (const int index : problem.towers.kinds[rank.kind].blocks) {
    describe(problem, rank.layout, index, block);
    for (const Operator& op : block)
      add_calls(op, row.op == TimedOp::backward, problem.training.attention, sum);
  }
  return sum;
}

template <class Enum>
std::optional<Enum> named_in(std::span<const std::string_view> names, std::string_view cell) {
  const auto found = std::ranges::find(names, lower_case(std::string(cell)));
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

std::optional<TimedLayer> layer_named(std::string_view cell) {
  const std::string name = lower_case(std::string(cell));
  if (name.starts_with("block")) return TimedLayer::block;
  if (name == "embedding") return TimedLayer::embedding;
  return named_in<TimedLayer>(kTimedLayerNames, name);
}

// Prose around the table may mention a head, but not beside an operation.
bool is_times_row(const Words& cells) {
  const bool has_op = std::ranges::any_of(cells, [](std::string_view cell) {
    return named_in<TimedOp>(kTimedOpNames, cell).has_value();
  });
  return std::ranges::any_of(cells, [has_op](std::string_view cell) {
    const std::optional<TimedLayer> layer = layer_named(cell);
    return layer && (has_op || layer == TimedLayer::block);
  });
}

bool is_times_header(const PastedLine& line) {
  const std::string text = lower_case(line.text);
  return text.find("layer_name") != std::string::npos && text.find("op_name") != std::string::npos;
}

// Reads rows by their header. pandas writes an index before them, which the header does not name.
class Table {
 public:
  Table(const Pasted& text, const PastedLine& header) : text_(text) {
    const std::string lower = lower_case(header.text);
    const Words names = split_words(lower, kCellSeparators);
    for (std::size_t i = 0; i < kColumns.size(); ++i) {
      places_[i] = std::find(names.begin(), names.end(), kColumns[i]) - names.begin();
      if (places_[i] == names.size() && i < kTpCell) {
        text.refuse(header.number, fmt::format("the column {} is missing; add it", kColumns[i]));
      }
    }
    width_ = names.size();
  }

  // The cells in the order of kColumns, empty for an absent column; none if the line is no row.
  [[nodiscard]] Words cells_of(const PastedLine& line) const {
    Words cells = split_words(line.text, kCellSeparators);
    if (!is_times_row(cells)) return {};
    if (cells.size() == width_ + 1 && layer_named(cells[places_[kLayerCell] + 1]))
      cells.erase(cells.begin());
    if (cells.size() != width_) {
      text_.refuse(line.number, fmt::format("the header has {} cells and this row {}; complete it, "
                                            "and write numbers with no separator but a point",
                                            width_, cells.size()));
    }
    Words ordered;
    for (const std::size_t place : places_)
      ordered.push_back(place < width_ ? cells[place] : std::string_view());
    return ordered;
  }

  [[nodiscard]] LayerRow row(const PastedLine& line, const Words& cells, int tp,
                             const Model& model) const {
    const std::optional<TimedLayer> layer = layer_named(cells[kLayerCell]);
    const std::optional<TimedOp> op = named_in<TimedOp>(kTimedOpNames, cells[kOpCell]);
    if (!layer)
      text_.refuse(line.number,
                   "layer_name is none of embedding_layer, block_N, head and critic_head");
    if (!op) text_.refuse(line.number, "op_name is none of fwd, bwd, opt, fwd_gen_0 and fwd_gen_1");
    if (!cells[kTpCell].empty()) tp = size(line, cells, kTpCell);
    if (model.heads % tp != 0) {
      text_.refuse(line.number, fmt::format("tp is {}, which does not divide the model's {} heads; "
                                            "give --job the model that was timed",
                                            tp, model.heads));
    }
    const Seconds time_s = 1e-9 * text_.positive(line, kColumns[kTimeCell], cells[kTimeCell]);
    if (time_s < kShortestRowS || time_s > kLongestRowS)
      text_.refuse(line.number,
                   fmt::format("time_ns is {}; write the time in nanoseconds", cells[kTimeCell]));
    return {*layer,
            *op,
            {1.0 * tp, 1.0 * size(line, cells, kBatchCell), 1.0 * size(line, cells, kSeqLenCell)},
            time_s};
  }

  [[nodiscard]] TimedBy timed_by(const PastedLine& line, const Words& cells) const {
    if (cells[kTimedByCell].empty()) return TimedBy::other_tool;
    const std::optional<TimedBy> named = named_in<TimedBy>(kTimedByNames, cells[kTimedByCell]);
    if (!named)
      text_.refuse(line.number, "timed_by is none of autotune-cuda, autotune-cpu and other");
    return *named;
  }

 private:
  [[nodiscard]] int size(const PastedLine& line, const Words& cells, std::size_t column) const {
    const double value = text_.positive(line, kColumns[column], cells[column]);
    if (value > kLargestSize || value != std::floor(value)) {
      text_.refuse(line.number, fmt::format("{} is {}; write a whole number up to {}",
                                            kColumns[column], cells[column], kLargestSize));
    }
    return static_cast<int>(value);
  }

  const Pasted& text_;
  std::array<std::size_t, kColumns.size()> places_{};
  std::size_t width_ = 0;
};

}  // namespace

bool is_aiob(const Pasted& text) { return text.mentions("time_gpu_"); }

std::vector<TimedSum> read_aiob(const Pasted& text, const Problem& problem, const Layout& layout) {
  const std::vector<AiobSection> sections = aiob_sections(problem, layout, 1);
  std::vector<TimedSum> sums;
  for (const AiobEntry& entry : aiob_entries(text)) {
    const auto section = std::find_if(sections.begin(), sections.end(),
                                      [&](const AiobSection& s) { return s.name == entry.name; });
    if (section == sections.end()) continue;
    const auto [least, mean, most] = entry.microseconds;
    if (least == 0 || mean < least || most < mean) {
      text.refuse(entry.line, fmt::format("{} needs time_gpu_min <= time_gpu_avg <= time_gpu_max; "
                                          "if the file is cut, copy it again",
                                          entry.name));
    }
    if (!section->exact) continue;
    TimedSum sum{.time_s = 1e-6 * mean};
    for (const Task& task : section->tasks) {
      sum.calls.emplace_back(*call_of(task, problem.training.attention), section->scale);
    }
    check_possible(text, entry.line, sum, problem.cluster.gpu);
    sums.push_back(std::move(sum));
  }
  if (sums.empty()) {
    text.refuse(1,
                "no section is a layer's, such as atten_qkv or mlp_linear_1; copy the whole file");
  }
  return sums;
}

bool is_layer_table(const Pasted& text) {
  return std::any_of(text.lines().begin(), text.lines().end(), is_times_header);
}

TimedBy layer_table_timed_by(const Pasted& text) {
  const auto header = std::ranges::find_if(text.lines(), is_times_header);
  const Table table(text, *header);
  std::optional<TimedBy> first;
  for (auto line = header + 1; line != text.lines().end(); ++line) {
    const Words cells = table.cells_of(*line);
    if (cells.empty()) continue;
    const TimedBy own = table.timed_by(*line, cells);
    if (first.value_or(own) != own)
      text.refuse(line->number, "timed_by differs from an earlier row's; fit each by itself");
    first = own;
  }
  return first.value_or(TimedBy::other_tool);
}

LayerTimes read_layer_table(const Pasted& text, const Job& job, const Calibration& calibration,
                            int tp) {
  require_plain_layers(job.model);
  const auto header = std::ranges::find_if(text.lines(), is_times_header);
  const Table table(text, *header);
  const bool head_is_critic = job.model.head > 0 && !text.mentions("critic_head");
  LayerTimes read;
  for (auto line = header + 1; line != text.lines().end(); ++line) {
    const Words cells = table.cells_of(*line);
    if (cells.empty()) continue;
    LayerRow& row = read.rows.emplace_back(table.row(*line, cells, tp, job.model));
    if (head_is_critic && row.layer == TimedLayer::head) row.layer = TimedLayer::critic_head;
    // A head's prefill may be of the last tokens alone.
    if (row.op == TimedOp::optimizer ||
        (row.op == TimedOp::prefill && row.layer != TimedLayer::block))
      continue;
    GridPoint at = row.at;
    if (row.op == TimedOp::decode) at.seq_len = 1;
    const TimedSum sum = layer_sum({job, row.layer, at, calibration}, row);
    check_possible(text, line->number, sum, job.cluster.gpu);
    const auto calls = static_cast<double>(sum.calls.size());
    if (row.layer == TimedLayer::block && row.op <= TimedOp::backward &&
        sum.time_s > 2 * calls * calibration.run.operator_host_s)
      read.sums.push_back(sum);
  }
  if (read.rows.empty())
    text.refuse(header->number,
                "no row times embedding_layer, block_N, head or critic_head; copy the whole table");
  return read;
}

}  // namespace autotune
