#include "src/formats/logs/run_log.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>

#include "model/ranks/grid.h"
#include "src/text/origins.h"

namespace autotune {
namespace {

constexpr std::size_t kMostStarts = 64;
constexpr int kStepsOfRecovery = 3;  // fewer may have waited in another rank's buffer

// Only the GPU's: when the host runs out, nothing follows for the layout.
constexpr auto kSignsOfFullGpu = std::to_array<std::string_view>(
    {"OutOfMemoryError", "CUDA out of memory", "CUDA error: out of memory", "HIP out of memory",
     "HIP error: out of memory", "'out of memory'", "_STATUS_ALLOC_FAILED"});

bool says_gpu_is_full(std::string_view line) {
  return std::ranges::any_of(kSignsOfFullGpu,
                             [line](std::string_view sign) { return mentions(line, sign); });
}

double own_figure(std::string_view line, const std::string& name) {
  return number_after(line, name + ':').value_or(number_after(line, name + '=').value_or(0));
}

// The lines that any script can print.
void scan_plain(std::string_view line, RunLog& log) {
  const std::size_t at = line.find("step_s");
  if (at != std::string_view::npos && (at == 0 || mentions(" :|,]", line.substr(at - 1, 1)))) {
    const double time = own_figure(line.substr(at), "step_s");
    if (time > 0) log.times.add(log.times.last_step() + 1, time);
  }
  if (!mentions(line, "peak_")) return;
  log.add_peak({std::llround(own_figure(line, "peak_allocated_bytes")),
                std::llround(own_figure(line, "peak_reserved_bytes"))});
}

bool got_somewhere(const RunLog& log) {
  return log.times.steps() > 0 || !log.out_of_memory.empty();
}

void add_peaks(const RunLog& log, const Job& job, RunRecord& record) {
  const LoggedPeak& peak = log.peak;
  // DeepSpeed makes the optimizer's state before the first step, and Megatron at its end.
  if (peak.of_first_step && job.training.framework == Framework::megatron) {
    record.notes.emplace_back(
        "Its memory is not used: it was reported after the first step, which ran without the "
        "optimizer's state. With --log-interval 2 or more, Megatron reports a later step.");
    return;
  }
  record.measured.peak_allocated_bytes = peak.allocated;
  record.measured.peak_reserved_bytes = peak.reserved;
  if (!peak.rank || record.layout.pp == 1) return;
  record.stage = *peak.rank / dense_grid(record.layout).side(axis::pp).stride % record.layout.pp;
}

}  // namespace

void RunLog::add_peak(const LoggedPeak& other) {
  const auto size = [](const LoggedPeak& each) {
    return std::tuple(!each.of_first_step, each.allocated, each.reserved);
  };
  if (other.allocated + other.reserved == 0) return;
  if (peak.allocated + peak.reserved == 0 || size(other) > size(peak)) peak = other;
}

std::vector<RunLog> scan_log(LogLines& lines) {
  std::vector<RunLog> logs{{.source = lines.file()}};
  while (const std::optional<std::string_view> line = lines.next()) {
    if (got_somewhere(logs.back()) && (starts_megatron(*line) || starts_titan(*line))) {
      if (logs.size() == kMostStarts) {
        throw error_at(lines.place(), "",
                       fmt::format("the trainer starts more than {} times; cut the log before "
                                   "this line",
                                   kMostStarts));
      }
      logs.push_back({.source = lines.place()});
    }
    RunLog& log = logs.back();
    scan_megatron(*line, lines, log);
    if (log.in_arguments) continue;
    scan_titan(*line, log);
    if (!log.has_arguments && log.titan.mesh.empty()) scan_plain(*line, log);
    if (says_gpu_is_full(*line)) {
      if (log.out_of_memory.empty()) log.out_of_memory = lines.place();
      log.steps_before = log.times.steps();
    }
  }
  if (logs.size() > 1 && !got_somewhere(logs.back())) logs.pop_back();
  return logs;
}

void add_measurements(const RunLog& log, const Job& job, RunRecord& record) {
  const double tokens_of_a_gpu =
      1.0 * job.training.global_batch * job.training.seq_len / job.cluster.gpus;
  record.steps = log.times.steps();
  record.steady_steps = log.times.steady_steps();
  record.measured.step_s = log.times.median() * (log.per_token ? tokens_of_a_gpu : 1);
  add_peaks(log, job, record);
  const bool recovered = record.steps - log.steps_before >= kStepsOfRecovery;
  if (!log.out_of_memory.empty() && !recovered) {
    record.outcome = RunEnding::out_of_memory;
    record.notes.push_back(fmt::format("It ran out of memory at {}.", log.out_of_memory));
  } else if (record.steady_steps == 0) {
    record.outcome = RunEnding::crashed;
    record.notes.emplace_back(
        record.steps == 0 ? "Its log has no step time."
                          : "Its log has no steady step time: each one holds warm-up, evaluation, "
                            "a checkpoint, skipped steps or a smaller batch.");
  }
}

}  // namespace autotune
