#include "src/store/problem.h"
#include "serving/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "autotune/autotune.h"
#include "model/core/names.h"
#include "model/hardware/borrowing.h"
#include "rl/defaults.h"
#include "src/job/catalog.h"
#include "src/job/complete_rl.h"
#include "src/job/complete_serving.h"
#include "src/job/embedded.h"
#include "src/job/job_file.h"
#include "src/job/memo.h"
#include "src/store/profile_file.h"
#include "src/store/served_times.h"
#include "src/text/files.h"
#include "src/text/value.h"

namespace autotune {
namespace {

// Sets the constants that a file of data/fitted/ has, and returns the file: null if there is none.
DocNode read_fitted(std::string_view name, const std::vector<Constant>& constants) {
  const std::string path = fmt::format("fitted/{}.yaml", name);
  DocNode file = parse_yaml(embedded_file(path).value_or(""), path);
  for (const Constant& constant : constants) {
    if (const DocNode* node = file.find(constant.name)) {
      *constant.value = Value(*node, constant.name).number({constant.least, constant.most});
    }
  }
  return file;
}

Profile read_profile(const std::string& file) {
  try {
    return parse_profile(read_text_file(file), file);
  } catch (const Error& error) {
    throw Error("cluster.profile", error.what());
  }
}

// A job that was built in code has no origins, and may have been completed already.
bool states_network(const Job& job, const Cluster& completed) {
  return job.origins.contains("cluster.node_network_gbit") ||
         completed.node_network_gbit != completed.gpu.nic_gbit * completed.gpus_per_node;
}

// The built-in device whose constants serve this one; empty if there is none.
std::string fitted_as(const Device& device) {
  const std::vector<std::string> names = device_names();
  if (std::ranges::find(names, device.name) != names.end()) return device.name;
  const std::vector<std::string> relatives = same_chip(device);
  return relatives.empty() ? "" : relatives.front();
}

Calibration read_calibration(const Device& device, const std::string& gpu) {
  const Architecture architecture = device.architecture;
  Calibration calibration;
  const std::vector<Constant> constants = constants_of(calibration);
  read_fitted("common", constants);
  const DocNode family = read_fitted(name_of(architecture), constants);
  if (const DocNode* rate = family.find("sm_tflops"))
    shrink_losses(calibration, device, Value(*rate, "sm_tflops").number({0, 1e6}));
  const DocNode own = read_fitted(gpu, constants);
  calibration.untried = own.find("timed_runs") == nullptr;
  const bool has_curve = own.find("gemm.efficiency") != nullptr;
  if (const DocNode* lender = (has_curve ? own : family).find("borrows")) {
    calibration.borrowed_from = lender->text;
  } else if (!has_curve) {
    calibration.borrowed_from = name_of(architecture);
  }
  return calibration;
}

bool same_warmup(const Job& measured, const ServingProblem& problem) {
  const Model& model = measured.model;
  const Serving& serving = measured.serving.value();
  return same_layers(model, problem.model) && model.layers == problem.model.layers &&
         model.experts == problem.model.experts &&
         serving.max_prefill_tokens == prefill_limit(problem.serving, problem.cluster.gpu, 1) &&
         serving.max_batch == problem.serving.max_batch;
}

// Baselines and factors come from training, and say nothing of an engine.
void apply_to_serving(Profile profile, const Job& job, ServingProblem& problem) {
  profile.layers.reset();
  profile.factors.clear();
  const std::optional<LayerTable> table = std::exchange(profile.table, std::nullopt);
  Problem machine{.cluster = problem.cluster, .calibration = problem.calibration};
  apply_profile(profile, states_network(job, problem.cluster), machine);
  problem.cluster = machine.cluster;
  problem.calibration = machine.calibration;
  std::vector<std::string>& caveats = problem.calibration.caveats = profile.findings;
  if (!profile.curves.empty())
    caveats.emplace_back("The kernels and links that the profile measured are its own.");
  if (table) caveats.push_back(apply_table(*table, problem).note);
  if (profile.warmup && same_warmup(profile.warmup->job, problem)) {
    for (const auto& [tp, prefill, sampling] : profile.warmup->peaks)
      problem.measured[tp] = {static_cast<double>(prefill), static_cast<double>(sampling)};
  } else if (profile.warmup) {
    caveats.emplace_back(
        "The profile's warm-up peak is not used: it is of another model, max_prefill_tokens or "
        "max_batch.");
  } else if (profile.curves.empty() && !table) {
    caveats.emplace_back("The profile has neither kernels nor a warm-up peak; profile this job.");
  }
}

}  // namespace

Calibration built_in_calibration(const Device& device) {
  static Memo<Calibration> calibrations;
  const std::string gpu = fitted_as(device);
  Calibration calibration = calibrations.get(
      fmt::format("{} {} {}", name_of(device.architecture), gpu, sm_tflops(device)),
      [&] { return read_calibration(device, gpu); });
  cap_power(calibration, device);
  if (gpu != device.name) {
    calibration.untried = true;
    if (calibration.borrowed_from.empty()) calibration.borrowed_from = gpu;
  }
  return calibration;
}

Problem problem_of(const Cluster& cluster) {
  Problem problem{.cluster = complete(cluster)};
  problem.calibration = built_in_calibration(problem.cluster.gpu);
  if (!cluster.profile.empty()) {
    Profile profile = read_profile(cluster.profile);
    profile.layers.reset();
    profile.table.reset();
    apply_profile(profile, states_network({}, problem.cluster), problem);
  }
  return problem;
}

const ServingConstants& built_in_serving_constants() {
  static const ServingConstants fitted = [] {
    ServingConstants constants;
    read_fitted("serving", constants_of(constants));
    return constants;
  }();
  return fitted;
}

ServingProblem serving_problem_of(const Job& job) {
  const Job whole = complete(job);
  if (!whole.serving) throw Error("serving", "serving is missing; this takes a serving job");
  ServingProblem problem{whole.model, whole.cluster, *whole.serving,
                         built_in_calibration(whole.cluster.gpu), built_in_serving_constants()};
  problem.most_tokens = most_request_tokens(*whole.serving, whole.model);
  problem.limits_length = problem.serving.max_model_len > 0;
  problem.serving.max_model_len = std::max(problem.serving.max_model_len, problem.request_tokens());
  if (!whole.cluster.profile.empty())
    apply_to_serving(read_profile(whole.cluster.profile), job, problem);
  return problem;
}

RlProblem rl_problem_of(const Job& job) {
  static const RlConstants fitted = [] {
    RlConstants constants;
    read_fitted("rl", constants_of(constants));
    return constants;
  }();
  Job whole = complete(job);
  RlProblem problem{.rl = with_defaults(whole.rl.value(), whole.training), .constants = fitted};
  whole.model.mtp_layers = 0;  // no library trains them by default
  if (problem.rl.algorithm != RlAlgorithm::dpo)
    problem.engine = serving_problem_of(rollout_job(whole));
  whole.rl.reset();
  problem.trainer = problem_of(whole);
  return problem;
}

Problem problem_of(const Job& job) {
  if (job.serving)
    throw Error("serving", "serving is not for this verb; give it a job with training");
  Job whole = complete(job);
  Calibration calibration = built_in_calibration(whole.cluster.gpu);
  Problem problem{std::move(whole.model), std::move(whole.cluster), whole.training,
                  std::move(calibration)};
  if (const std::string file = problem.cluster.profile; !file.empty()) {
    apply_profile(read_profile(file), states_network(job, problem.cluster), problem);
  }
  problem.cluster.gpus -= problem.training.vision_gpus;  // the layout is the decoder's
  return problem;
}

}  // namespace autotune
