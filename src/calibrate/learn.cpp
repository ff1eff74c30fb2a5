// The functions of autotune/calibrate.h, which join the readers to search/tuning/.

#include <fmt/format.h>

#include <algorithm>

#include "search/tuning/policy.h"
#include "src/calibrate/run_table.h"
#include "src/formats/logs/run_log.h"
#include "src/store/problem.h"
#include "src/store/profile_file.h"
#include "src/text/files.h"
#include "src/text/origins.h"
#include "src/text/prose.h"
#include "src/text/save.h"

namespace autotune {
namespace {

constexpr std::size_t kLongestRunTable = std::size_t{4} << 20U;
constexpr double kFarthestOff = 100;  // from its prediction; a wrong unit is a thousand times off
// Of the prediction. A device of one's own may understate its peak, and its profile make up for it.
constexpr double kFastestOfFaultless = 0.5;

class RunCollector {
 public:
  explicit RunCollector(const CalibrateOptions& options)
      : given_(options), progress_(options.progress) {}

  void read(const std::filesystem::path& file) {
    LogLines lines(file);
    if (is_run_table(lines.head())) {
      std::vector<TableRun> rows =
          read_run_table(lines.whole(kLongestRunTable), lines.file(), notes);
      for (std::size_t row = 0; row < rows.size(); ++row) {
        if (progress_) progress_("rows read", row, rows.size());
        add(rows[row].facts, std::move(rows[row].record));
      }
      return;
    }
    for (const RunLog& log : scan_log(lines)) add_log(log);
  }

  std::vector<KnownRun> runs;
  std::vector<std::string> notes;
  int of_other_gpus = 0;

 private:
  bool add(const RunFacts& facts, RunRecord record) {
    if (!given_.covers(facts)) {
      ++of_other_gpus;
      return false;
    }
    KnownRun run = given_.join(facts, std::move(record));
    if (run.record.stage == kLastStage) run.record.stage = run.record.layout.pp - 1;
    if (!runs.empty() && !same_gpu(run.job.cluster.gpu, runs.front().job.cluster.gpu)) {
      throw error_at(run.record.source, "cluster.gpu",
                     fmt::format("this run is on {}, and {} on {}; a profile is of one GPU, so "
                                 "choose one with --set gpu=NAME",
                                 run.job.cluster.gpu.name, runs.front().record.source,
                                 runs.front().job.cluster.gpu.name));
    }
    runs.push_back(std::move(run));
    return true;
  }

  void add_log(const RunLog& log) {
    RunRecord record{.source = log.source};
    RunFacts facts;
    if (log.is_megatron) {
      facts = megatron_facts(log, given_, record.notes);
    } else if (log.per_token || !log.titan.mesh.empty()) {
      facts = titan_facts(log, record.notes);
    } else if (log.times.steps() == 0 && log.out_of_memory.empty()) {
      throw error_at(log.source, "",
                     "this holds no run; give a log of Megatron or torchtitan, one with lines such "
                     "as \"step_s: 1.5\", or a CSV file with the column step_s");
    }
    if (add(facts, std::move(record))) add_measurements(log, runs.back().job, runs.back().record);
  }

  GivenJob given_;
  const Progress& progress_;
};

// No fault and no tuning explains such a time, and several of them would be learned from.
void check_time(const KnownRun& run) {
  const double step_s = run.record.measured.step_s;
  if (run.record.outcome != RunEnding::ran || step_s == 0) return;
  const double slowdown = step_s / run.predicted_s;
  const bool beyond_peak = slowdown < std::min(run.predicted_mfu, kFastestOfFaultless);
  if (!beyond_peak && slowdown < kFarthestOff && slowdown > 1 / kFarthestOff) return;
  const std::string finding =
      beyond_peak ? fmt::format("would take {} times the GPUs' peak rate",
                                significant(run.predicted_mfu / slowdown))
                  : fmt::format("is {} times {} than the predicted {} s",
                                significant(std::max(slowdown, 1 / slowdown)),
                                slowdown > 1 ? "longer" : "shorter", significant(run.predicted_s));
  throw error_at(run.record.source, "step_s",
                 fmt::format("step_s = {:g} {}; give the time of one whole step in seconds, and "
                             "check that the job's model, batch and GPUs are this run's",
                             step_s, finding));
}

Observed observed_in(const RunRecord& record) {
  if (record.outcome == RunEnding::out_of_memory) return {RunOutcome::out_of_memory};
  if (record.outcome != RunEnding::ran) return {RunOutcome::crashed};
  const RunFigures& measured = record.measured;
  return {RunOutcome::ran, measured.step_s, measured.peak_allocated_bytes,
          measured.peak_reserved_bytes, record.stage};
}

RunFigures figures_of(const RunForecast& forecast) {
  return {forecast.step_s, forecast.peak_allocated_bytes, forecast.peak_reserved_bytes};
}

// What the cluster's own profile measured stays, and its factors are replaced.
std::string calibrated_profile(const Cluster& cluster, const Calibrated& calibrated) {
  const std::string& file = cluster.profile;
  Profile profile = file.empty() ? Profile{.gpu = device_as_built(cluster)}
                                 : parse_profile(read_text_file(file), file);
  profile.factors = calibrated.factors;
  profile.calibrated_runs = calibrated.runs;
  return profile_text(profile);
}

CalibrateResult result_of(const Cluster& cluster, const std::vector<RunRecord>& records,
                          const Calibrated& calibrated) {
  CalibrateResult result{.gpu = cluster.gpu.name,
                         .learned_from = calibrated.runs,
                         .factors = {calibrated.factors.begin(), calibrated.factors.end()}};
  for (std::size_t i = 0; i < records.size(); ++i) {
    const RunReview& review = calibrated.reviews.at(i);
    result.runs.push_back({records[i], figures_of(review.before), figures_of(review.after),
                           review.likely_fault, review.set_aside, review.causes});
  }
  if (calibrated.runs > 0) result.profile = calibrated_profile(cluster, calibrated);
  return result;
}

}  // namespace

CalibrateResult calibrate(const std::vector<std::filesystem::path>& files,
                          const CalibrateOptions& options) {
  if (files.empty()) throw Error("", "there is no file to learn from; name a log or a CSV file");
  InputFiles inputs;
  RunCollector found(options);
  for (std::size_t index = 0; index < files.size(); ++index) {
    if (options.progress) options.progress("files read", index, files.size());
    inputs.add(files[index]);
    found.read(files[index]);
  }
  inputs.spare(options.out, "--out");
  if (found.runs.empty()) {
    throw error_at(files.front().string(), "cluster.gpu",
                   "every run is on another GPU than --job or --set names; name theirs, or none");
  }
  if (found.of_other_gpus > 0)
    found.notes.push_back(
        fmt::format("Left out: {} on other GPUs.", counted(found.of_other_gpus, "run")));

  std::vector<MeasuredRun> runs;
  std::vector<RunRecord> records;
  runs.reserve(found.runs.size());
  for (KnownRun& run : found.runs) {
    check_time(run);
    runs.push_back({problem_of(run.job), run.record.layout, observed_in(run.record)});
    records.push_back(std::move(run.record));
  }
  CalibrateResult result =
      result_of(found.runs.front().job.cluster, records, calibrate_runs(runs, options.progress));
  result.notes = std::move(found.notes);
  if (options.out.empty() || result.profile.empty()) return result;
  const std::filesystem::path earlier = save(options.out, result.profile);
  if (!earlier.empty())
    result.notes.push_back(fmt::format("The earlier file is kept as {}.", earlier.string()));
  return result;
}

TuneResult plan_trials(const Job& job, const std::vector<RunRecord>& trials, int count,
                       const SearchOptions& options) {
  std::vector<TriedLayout> tried;
  for (const RunRecord& trial : trials) tried.push_back({trial.layout, observed_in(trial)});
  try {
    const Problem problem = problem_of(job);
    const TuneStep step = next_trial(problem, job.layout, tried, options);
    TuneResult result{result_of(complete(job).cluster, trials, step.calibrated), step.best};
    if (!step.next || count < 1) return result;
    const std::vector<Contender> next =
        count == 1 ? std::vector{*step.next}
                   : likely_trials(problem, job.layout, tried, count, options);
    for (const Contender& each : next) result.next.push_back({each.estimate, each.chance});
    return result;
  } catch (const Error& error) {
    throw located(job, error);
  }
}

RunRecord read_trial(const Job& job, const Layout& layout, const std::filesystem::path& log) {
  LogLines lines(log);
  const RunLog last = scan_log(lines).back();
  RunRecord record{.source = log.string(), .layout = layout};
  add_measurements(last, job, record);
  if (std::string deviation = megatron_deviation(last, job, layout); !deviation.empty()) {
    record.outcome = RunEnding::crashed;
    record.notes = {std::move(deviation)};
  }
  return record;
}

}  // namespace autotune
