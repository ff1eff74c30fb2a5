#include <algorithm>

#include "model/hardware/factors.h"
#include "problems.h"
#include "profiler/fit/profile.h"
#include "search/search.h"
#include "search/tuning/forecast.h"
#include "search/tuning/gaussian.h"
#include "search/tuning/policy.h"
#include "src/store/profile_file.h"
#include "testing.h"

namespace autotune {
namespace {

Problem job_with(const Overrides& overrides = {}) {
  return Case(R"(
model: llama3-8b
cluster: {gpu: h100-sxm-80gb, gpus: 32}
training: {seq_len: 4096, global_batch: 64}
)",
              overrides)
      .problem;
}

Layout sized(const Problem& problem, int tp, int pp, int micro_batch = 1) {
  return resolve_layout(problem, {.tp = {tp}, .pp = {pp}, .micro_batch = {micro_batch}}).layout;
}

std::vector<Layout> grid_of(const Problem& problem) {
  std::vector<Layout> grid;
  for (const int tp : {1, 2, 4, 8}) {
    for (const int pp : {1, 2, 4}) {
      for (const int micro_batch : {1, 2}) grid.push_back(sized(problem, tp, pp, micro_batch));
    }
  }
  return grid;
}

// The real clusters differ from the planned one in their hardware, and not through any factor.
Problem with_slow_network(Problem problem, double times) {
  problem.cluster.node_network_gbit /= times;
  return problem;
}

Problem with_slow_clock(Problem problem, double times) {
  problem.cluster.gpu.bf16_tflops /= times;
  return problem;
}

Observed run_on(const Problem& real, const Layout& layout) {
  const Estimate truth = estimate_whole(real, layout);
  if (truth.oom_risk > 0.5) return {RunOutcome::out_of_memory};
  return {.step_s = truth.step_s};
}

std::vector<MeasuredRun> three_runs(const Problem& planned, const Problem& real) {
  std::vector<MeasuredRun> runs;
  for (const Layout& layout : {sized(planned, 2, 1), sized(planned, 8, 1, 2), sized(planned, 2, 4)})
    runs.push_back({planned, layout, run_on(real, layout)});
  return runs;
}

Estimate under(Problem problem, const Factors& factors, const Layout& layout) {
  set_factors(problem, factors);
  return estimate_whole(problem, layout);
}

// Of each layout that runs, the smallest first.
std::vector<double> errors_of(const Problem& planned, const Factors& factors, const Problem& real) {
  std::vector<double> errors;
  for (const Layout& layout : grid_of(planned)) {
    const Observed truth = run_on(real, layout);
    if (truth.timed())
      errors.push_back(std::abs(under(planned, factors, layout).step_s / truth.step_s - 1));
  }
  std::ranges::sort(errors);
  return errors;
}

double worst_error(const Problem& planned, const Factors& factors, const Problem& real) {
  return errors_of(planned, factors, real).back();
}

std::vector<TriedLayout> tune_on(const Problem& planned, const TrialSpace& space,
                                 const Problem& real) {
  std::vector<TriedLayout> trials;
  while (const std::optional<Contender> next = next_trial(planned, space, trials).next)
    trials.push_back({next->estimate.layout, run_on(real, next->estimate.layout)});
  return trials;
}

Seconds fastest(const Problem& real, const std::vector<Layout>& layouts) {
  Seconds best_s = 1e9;
  for (const Layout& layout : layouts) {
    if (const Observed run = run_on(real, layout); run.timed())
      best_s = std::min(best_s, run.step_s);
  }
  return best_s;
}

TEST_CASE("a measured sum of two unknowns is shared out by their variances") {
  Gaussian belief(2);
  belief.covariance = {{1, 0}, {0, 2}};
  belief.observe(std::vector{1.0, 1.0}, 8, 1);
  CHECK(belief.mean == std::vector{2.0, 4.0});
  CHECK(belief.covariance[0] == std::vector{0.75, -0.5});
}

TEST_CASE("a factor on everything scales the step, and later factors replace it") {
  Problem problem = job_with();
  const Layout layout = sized(problem, 4, 2);
  const Seconds plain_s = estimate_whole(problem, layout).step_s;
  set_factors(problem, {{"everything", 2}});
  CHECK(estimate_whole(problem, layout).step_s == Approx(2 * plain_s));
  set_factors(problem, {{"overlap", 3}, {"launch_gaps", 3}});
  set_factors(problem, {});
  CHECK(estimate_whole(problem, layout).step_s == Approx(plain_s));
}

TEST_CASE("timed runs on a new GPU end the doubt about its clock, and peaks alone do not") {
  Problem problem = job_with();
  problem.calibration.untried = true;
  const auto slowest = [&problem](const Factors& factors) {
    const Estimate plan = under(problem, factors, sized(problem, 4, 2));
    return plan.step_s_range[1] / plan.step_s;
  };
  CHECK(slowest({{"everything", 1.01}}) < 0.99 * slowest({}));
  CHECK(slowest({{"needed", 0.9}}) == Approx(slowest({})));
}

TEST_CASE("each factor on time slows a layout that has its cause") {
  Problem problem = job_with({"model.layers=8"});
  std::vector<Layout> layouts;
  for (const int tp : {8, 16}) {
    layouts.push_back(
        resolve_layout(problem, {.tp = {tp}, .pp = {2}, .sequence_parallel = {false}}).layout);
  }
  problem.cluster.gpu.memory = estimate_whole(problem, layouts[0]).peak_allocated_bytes;
  for (const FactorKind& kind : factor_kinds()) {
    if (kind.on != FactorOn::time) continue;
    INFO(kind.name);
    CHECK(std::ranges::any_of(layouts, [&](const Layout& layout) {
      return under(problem, {{std::string(kind.name), 2}}, layout).step_s >
             estimate_whole(problem, layout).step_s;
    }));
  }
}

TEST_CASE("pruning changes no plan under factors") {
  Problem problem = job_with(
      {"cluster.gpus=8", "training.global_batch=8", "model.layers=8", "training.seq_len=32768"});
  problem.cluster.gpu.memory = to_bytes(14 * kGiB);
  set_factors(problem, {{"activations", 0.5},
                        {"needed", 0.8},
                        {"bubble", 3},
                        {"launch_gaps", 50},
                        {"data_parallel", 0.3}});
  const auto layouts = [&problem](bool prune) {
    std::vector<Layout> all;
    for (const Estimate& plan : rank_layouts(problem, {}, {.prune = prune}, false).plans)
      all.push_back(plan.layout);
    return all;
  };
  REQUIRE(!layouts(false).empty());
  CHECK(layouts(true) == layouts(false));
}

TEST_CASE("three runs on a slower cluster predict its other layouts") {
  const Problem planned = job_with();
  for (const Problem& real : {with_slow_clock(planned, 1.3), with_slow_network(planned, 4)}) {
    const Calibrated calibrated = calibrate_runs(three_runs(planned, real));
    CHECK(calibrated.runs == 3);
    const std::vector<double> before = errors_of(planned, {}, real);
    const std::vector<double> after = errors_of(planned, calibrated.factors, real);
    CHECK(before.back() > 0.15);
    CHECK(after.back() < 0.75 * before.back());  // three runs cannot tell every cause apart
    CHECK(after[after.size() / 2] < before[before.size() / 2] / 2);
  }
}

TEST_CASE("one run of one job helps another job") {
  const Problem planned = job_with();
  const Layout layout = sized(planned, 2, 1);
  const std::vector<MeasuredRun> runs{
      {planned, layout, run_on(with_slow_clock(planned, 1.3), layout)}};
  const Factors factors = calibrate_runs(runs).factors;
  const Problem other = job_with({"model=llama2-7b", "training.global_batch=256"});
  const Problem real = with_slow_clock(other, 1.3);
  CHECK(worst_error(other, factors, real) < worst_error(other, {}, real));
}

TEST_CASE("a run on a broken network is a fault, names it first, and moves no time") {
  const Problem planned = job_with();
  std::vector<MeasuredRun> runs = three_runs(planned, planned);
  const Layout layout = sized(planned, 4, 1);
  runs.push_back({planned, layout, run_on(with_slow_network(planned, 30), layout)});
  const Calibrated calibrated = calibrate_runs(runs);
  CHECK(!calibrated.reviews[0].likely_fault);
  CHECK(calibrated.reviews[3].likely_fault);
  CHECK(calibrated.reviews[3].set_aside);
  CHECK(calibrated.reviews[3].causes.front().starts_with("The network is"));
  CHECK(worst_error(planned, calibrated.factors, planned) < 0.001);
}

TEST_CASE("a lone run that is far too fast is no fault, and moves no time") {
  const Problem planned = job_with();
  const Layout layout = sized(planned, 4, 1);
  const std::vector<MeasuredRun> runs{
      {planned, layout, {.step_s = run_on(planned, layout).step_s / 5}}};
  const Calibrated calibrated = calibrate_runs(runs);
  CHECK(!calibrated.reviews[0].likely_fault);
  CHECK(calibrated.reviews[0].after.step_s == Approx(calibrated.reviews[0].before.step_s));
}

TEST_CASE("runs that are all far slower are faults, and are learned from") {
  const Problem planned = job_with();
  std::vector<MeasuredRun> runs = three_runs(planned, planned);
  for (MeasuredRun& run : runs) run.observed.step_s *= 10;
  const Calibrated calibrated = calibrate_runs(runs);
  for (std::size_t i = 0; i < runs.size(); ++i) {
    CHECK(calibrated.reviews[i].likely_fault);
    CHECK(calibrated.reviews[i].after.step_s == Approx(runs[i].observed.step_s).epsilon(0.03));
  }
}

TEST_CASE("runs narrow the range of their own kind of model") {
  const Problem dense = job_with();
  const Factors factors = calibrate_runs(three_runs(dense, dense)).factors;
  const auto narrowing = [&factors](const Problem& problem) {
    const auto width = [&](const Factors& each) {
      const auto [low, high] = under(problem, each, sized(problem, 8, 4)).step_s_range;
      return std::log(high / low);
    };
    return width(factors) / width({});
  };
  CHECK(narrowing(dense) < 0.9);
  CHECK(narrowing(job_with({"model=mixtral-8x7b"})) > 0.95);
}

TEST_CASE("a measured peak carries over to another micro-batch, and narrows the risk") {
  const Problem planned = job_with();
  const auto real_peak = [&planned](const Layout& layout) {
    const Stage first = estimate_whole(planned, layout).stages.front();
    return first.peak_allocated_bytes + (first.memory.activations + first.memory.transient) / 5;
  };
  const Layout seen = sized(planned, 2, 2);
  const Layout unseen = sized(planned, 2, 2, 2);
  const std::vector<MeasuredRun> runs{
      {planned, seen, {.peak_allocated_bytes = real_peak(seen), .stage = 0}}};
  const Factors factors = calibrate_runs(runs).factors;
  CHECK(1.0 * under(planned, factors, unseen).stages.front().peak_allocated_bytes ==
        Approx(1.0 * real_peak(unseen)).epsilon(0.015));
  CHECK(factor_of(factors, "memory_error") < 0.8);
}

TEST_CASE("a peak that is three times its prediction moves no memory") {
  const Problem problem = job_with();
  const Layout layout = sized(problem, 8, 2);
  const Bytes peak = estimate_whole(problem, layout).peak_allocated_bytes;
  const std::vector<MeasuredRun> runs{{problem, layout, {.peak_allocated_bytes = 3 * peak}}};
  CHECK(under(problem, calibrate_runs(runs).factors, layout).peak_allocated_bytes == peak);
}

TEST_CASE("an outcome near the limit moves the risk, and a failure far from it does not") {
  Problem problem = job_with();
  const Layout layout = sized(problem, 2, 1);
  const Bytes required = estimate_whole(problem, layout).required_bytes;
  const auto risk_after = [&](Bytes capacity, RunOutcome outcome) {
    problem.cluster.gpu.memory = capacity;
    const std::vector<MeasuredRun> runs{{problem, layout, {outcome}}};
    return calibrate_runs(runs).reviews[0].after.oom_risk;
  };
  CHECK(risk_after(required, RunOutcome::crashed) == Approx(0.1587).margin(0.001));
  CHECK(risk_after(required, RunOutcome::out_of_memory) > 0.4);
  CHECK(risk_after(required, RunOutcome::ran) < 0.1);
  CHECK(risk_after(2 * required, RunOutcome::out_of_memory) < 0.001);
}

TEST_CASE("runs that cannot be of one cluster, or of their layout, are refused") {
  const Problem planned = job_with();
  std::vector<MeasuredRun> runs = three_runs(planned, planned);
  SECTION("another GPU") { runs[1].problem = job_with({"cluster.gpu=a100-sxm-80gb"}); }
  SECTION("no such stage") { runs[0].observed.stage = 1; }
  SECTION("no time") { runs[0].observed.step_s = std::nan(""); }
  CHECK_THROWS_AS(calibrate_runs(runs), Error);
}

TEST_CASE("a stored calibration predicts as it did, on top of measured constants") {
  Profile profile{.gpu = device_as_built(job_with().cluster),
                  .constants = {{"gemm.efficiency", 0.6}}};
  CHECK(profile_text(profile).starts_with("format: 1\n"));
  Problem profiled = job_with();
  apply_profile(profile, false, profiled);
  const std::vector<MeasuredRun> runs = three_runs(profiled, with_slow_clock(profiled, 1.2));
  const Calibrated calibrated = calibrate_runs(runs);
  profile.factors = calibrated.factors;
  const std::string text = profile_text(profile);
  CHECK(text.starts_with("format: 1\n"));

  Problem stored = job_with();
  apply_profile(parse_profile(text, "p"), false, stored);
  CHECK(estimate_whole(stored, runs[0].layout).step_s ==
        Approx(calibrated.reviews[0].after.step_s).epsilon(1e-4));
  for (const Factors& bad : {Factors{{"luck", 2}}, Factors{{"bubble", 0.5}}}) {
    profile.factors = bad;
    CHECK_THROWS_AS(parse_profile(profile_text(profile), "p"), Error);
  }
}

TEST_CASE("five trials find the best of a grid, where the model's own best is not") {
  const Problem planned = job_with();
  const std::vector<Layout> grid = grid_of(planned);
  const Problem real = with_slow_network(planned, 8);
  const std::vector<TriedLayout> trials = tune_on(planned, grid, real);
  REQUIRE(trials.front().observed.step_s > 1.05 * fastest(real, grid));
  CHECK(trials.size() < grid.size() / 2);
  const std::span five(trials.data(), std::min<std::size_t>(5, trials.size()));
  CHECK(trials[*next_trial(planned, grid, five).best].observed.step_s <=
        1.01 * fastest(real, grid));
}

TEST_CASE("the tuner stops when the only other layout is far slower") {
  const Problem problem = job_with();
  const std::vector two{sized(problem, 8, 4), sized(problem, 2, 1)};
  const std::vector<TriedLayout> trials = tune_on(problem, two, problem);
  REQUIRE(trials.size() == 1);
  CHECK(trials[0].layout == two[1]);
}

TEST_CASE("the tuner does not stop at one trial that took 1.6 times its prediction") {
  const Problem problem = job_with();
  const std::vector two{sized(problem, 16, 1), sized(problem, 16, 1, 2)};
  REQUIRE(tune_on(problem, two, problem).size() == 1);
  const std::vector<TriedLayout> slow{{two[1], {.step_s = 1.6 * run_on(problem, two[1]).step_s}}};
  CHECK(next_trial(problem, two, slow).next.has_value());
}

TEST_CASE("after a failure the search offers only layouts that need less") {
  const Problem problem = job_with();
  const LayoutChoices choices{.cp = {1}, .vpp = {1}};
  const Layout failed = sized(problem, 4, 2);
  const Bytes needed = estimate_whole(problem, failed).required_bytes;
  REQUIRE(next_trial(problem, choices, {}).next->estimate.required_bytes > needed);
  const std::vector<TriedLayout> trials{{failed, {RunOutcome::out_of_memory}}};
  const std::vector<Contender> likely = likely_trials(problem, choices, trials, 2);
  REQUIRE(!likely.empty());
  for (const Contender& each : likely) CHECK(each.estimate.required_bytes < needed);
}

TEST_CASE("a job that is far from fitting has no trial") {
  const Problem problem = job_with({"model=llama3-70b", "cluster.gpus=2"});
  CHECK(!next_trial(problem, LayoutChoices{}, {}).next);
}

TEST_CASE("a crash is not learned from, and not repeated") {
  const Problem problem = job_with();
  const std::vector<Layout> grid = grid_of(problem);
  const Layout first = next_trial(problem, grid, {}).next->estimate.layout;
  const std::vector<TriedLayout> trials{{first, {RunOutcome::crashed, 0.001}}};
  const TuneStep step = next_trial(problem, grid, trials);
  CHECK(!step.best);
  CHECK(step.calibrated.factors.empty());
  CHECK(step.next->estimate.layout != first);
}

TEST_CASE("a dry run lists the trials of a cluster that is as predicted, on any threads") {
  const Problem problem = job_with();
  const LayoutChoices choices{.cp = {1}, .vpp = {1}};
  const std::vector<Contender> likely = likely_trials(problem, choices, {}, 3, {.threads = 1});
  REQUIRE(likely.size() == 3);
  std::vector<TriedLayout> trials;
  for (const Contender& each : likely) {
    const Layout layout =
        next_trial(problem, choices, trials, {.threads = 3}).next->estimate.layout;
    CHECK(layout == each.estimate.layout);
    trials.push_back({layout, run_on(problem, layout)});
  }
}

}  // namespace
}  // namespace autotune
