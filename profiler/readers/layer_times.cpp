#include "profiler/readers/layer_times.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "model/hardware/kernel_time.h"
#include "model/layers/shard.h"
#include "model/layers/tower.h"
#include "profiler/fit/baselines.h"
#include "profiler/measure/aiob.h"

namespace autotune {
namespace {

using Words = std::vector<std::string_view>;

constexpr auto kColumns = words("layer_name", "op_name", "bs", "seq_len", "time_ns");
constexpr auto kAiobKeys = words("time_gpu_min", "time_gpu_avg", "time_gpu_max");
constexpr std::string_view kCellSeparators = " \t,;|\"'";
constexpr double kLargestSize = 1 << 24;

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

TimedSum layer_sum(const Problem& problem, const Layout& layout, bool backward) {
  TimedSum sum;
  Operators block;
  for (const int index : problem.towers.layer(problem.model.layers - 1).blocks) {
    describe(problem, layout, index, block);
    for (const Operator& op : block) add_calls(op, backward, problem.training.attention, sum);
  }
  return sum;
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
      if (places_[i] == names.size()) {
        text.refuse(header.number, fmt::format("the column {} is missing; add it", kColumns[i]));
      }
    }
    width_ = names.size();
  }

  // The cells in the order of kColumns; none if the line is not a block's.
  [[nodiscard]] Words block_cells(const PastedLine& line) const {
    Words cells = split_words(line.text, kCellSeparators);
    const auto is_block = [](std::string_view cell) {
      return lower_case(std::string(cell)).starts_with("block");
    };
    if (std::none_of(cells.begin(), cells.end(), is_block)) return {};
    if (cells.size() == width_ + 1 && is_block(cells[places_[0] + 1])) cells.erase(cells.begin());
    if (cells.size() != width_) {
      text_.refuse(line.number, fmt::format("the header has {} cells and this row {}; complete it, "
                                            "and write numbers with no separator but a point",
                                            width_, cells.size()));
    }
    Words ordered;
    for (const std::size_t place : places_) ordered.push_back(cells[place]);
    return ordered;
  }

  [[nodiscard]] int size(const PastedLine& line, const Words& cells, std::size_t column) const {
    const double value = text_.positive(line, kColumns[column], cells[column]);
    if (value > kLargestSize || value != std::floor(value)) {
      text_.refuse(line.number, fmt::format("{} is {}; write a whole number up to {}",
                                            kColumns[column], cells[column], kLargestSize));
    }
    return static_cast<int>(value);
  }

 private:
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

std::vector<TimedSum> read_layer_table(const Pasted& text, Problem problem, Layout layout) {
  require_plain_layers(problem.model);
  const auto header = std::find_if(text.lines().begin(), text.lines().end(), is_times_header);
  const Table table(text, *header);
  std::vector<TimedSum> sums;
  for (auto line = header + 1; line != text.lines().end(); ++line) {
    const Words cells = table.block_cells(*line);
    if (cells.empty()) continue;
    const std::string op = lower_case(std::string(cells[1]));
    if (op == "opt" || op.starts_with("fwd_gen")) continue;
    if (op != "fwd" && op != "bwd") {
      text.refuse(line->number, "op_name is none of fwd, bwd, opt, fwd_gen_0 and fwd_gen_1");
    }
    layout.micro_batch = table.size(*line, cells, 2);
    problem.training.seq_len = table.size(*line, cells, 3);
    TimedSum sum = layer_sum(problem, layout, op == "bwd");
    sum.time_s = 1e-9 * text.positive(*line, kColumns[4], cells[4]);
    check_possible(text, line->number, sum, problem.cluster.gpu);

    const auto calls = static_cast<double>(sum.calls.size());
    if (sum.time_s > 2 * calls * problem.calibration.run.operator_host_s) sums.push_back(sum);
  }
  if (sums.empty()) {
    text.refuse(header->number,
                "no fwd or bwd row of a block is long enough to time the GPU and "
                "not the host; add rows with a larger bs or seq_len");
  }
  return sums;
}

}  // namespace autotune
