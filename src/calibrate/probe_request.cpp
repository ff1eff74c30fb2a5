// `profile` without --hardware: plans the baselines, for the Python probe that runs them.

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "autotune/autotune.h"
#include "model/core/names.h"
#include "profiler/fit/baselines.h"
#include "profiler/fit/body_kinds.h"
#include "serving/engine.h"
#include "serving/rules.h"
#include "src/calibrate/python.h"
#include "src/job/job_file.h"
#include "src/store/measured_job.h"
#include "src/store/problem.h"
#include "src/text/files.h"

namespace autotune {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kAnyRanks = 720720;  // a fake process group has any size; 1 to 16 divide this
constexpr int kRunTimeoutS = 600;

void add_flags(Json& entry, const Job& job, const Baseline& baseline, int gpus) {
  try {
    Job small = baseline_job(measured_job(job, Framework::megatron, true), baseline, gpus);
    // A baseline is only timed, so constants that cost nothing must not stop it.
    small.model.rotary_scaling = RotaryScaling::none;
    small.model.router_normalize |= small.model.router_score == RouterScore::sigmoid;
    small.model.config_only.clear();
    const Launch launch = export_plan(small, estimate(small).layout);
    entry["arguments"] = launch.arguments;
    for (const auto& [name, value] : launch.environment) entry["environment"][name] = value;
  } catch (const Error& error) {
    entry["refusal"] = error.what();
  }
}

// No whole model begins with a layer that shares an indexer. The probe hands it the chosen keys.
Json one_layer_document(Job job) {
  std::vector<LayerType>& types = job.model.layer_types;
  if (types.empty() || types.front().index_heads != 0) return job_document(job);
  types.front().index_heads.reset();
  Json document = job_document(job);
  document["model"]["layer_types"][0]["index_heads"] = 0;
  return document;
}

Json baseline_json(const Job& measured, const Baseline& baseline, int ranks) {
  return {{"kind", baseline.kind},
          {"tp", baseline.tp},
          {"seq_len", baseline.seq_len},
          {"micro_batch", baseline.micro_batch},
          {"job", one_layer_document(baseline_job(measured, baseline, ranks))},
          {"arguments", Json::array()},
          {"environment", Json::object()},
          {"refusal", ""}};
}

// For each tp that the job allows, each kind of layer on its largest prefill.
Json warmups_json(const Job& job, const ProfileOptions& options) {
  if (!options.run.empty() || options.sharded)
    throw Error(
        "",
        "a serving job has its warm-up or its layer times measured; leave out --run and --sharded");
  require_plain_layers(job.model);
  const ServingProblem problem = serving_problem_of(job);
  std::set<int> tps;
  for (const Layout& layout : served_layouts(problem, job.layout)) tps.insert(layout.tp);
  const int tokens = prefill_limit(problem.serving, problem.cluster.gpu, 1);
  const int prompts = ceil_div(tokens, problem.serving.max_model_len);
  Job measured{job.model,
               job.cluster,
               {.framework = Framework::transformers,
                .seq_len = ceil_div(tokens, prompts),
                .global_batch = prompts}};
  measured.model.joined_projections = JoinedProjections::none;  // engines split them
  Json list = Json::array();
  for (const int tp : tps) {
    measured.model.kv_heads = std::max(job.model.kv_heads, tp);
    for (const BodyKind& kind : body_kinds(job.model)) {
      if (kind.first_layer < 0) continue;
      list.push_back(baseline_json(complete(measured),
                                   {.kind = kind.name,
                                    .tp = tp,
                                    .seq_len = measured.training.seq_len,
                                    .micro_batch = prompts},
                                   tp));
    }
  }
  return list;
}

Json baselines_json(const Job& job, bool own_script, int gpus) {
  const Job measured = measured_job(job, Framework::transformers, own_script);
  Json list = Json::array();
  for (const Baseline& baseline : baselines_of(job, own_script ? gpus : kAnyRanks)) {
    const int ranks = own_script ? gpus : baseline.tp;
    Json entry = baseline_json(measured, baseline, ranks);
    add_flags(entry, job, baseline, ranks);
    list.push_back(std::move(entry));
  }
  return list;
}

}  // namespace

std::string probe_caveat(const Job& job, const ProfileOptions& options) {
  const bool built_in_baselines =
      options.run.empty() && !options.sharded && options.batch.empty() && options.seq.empty();
  const Training& training = job.training;
  if (job.serving || !built_in_baselines ||
      (spec_of(training.framework).transformers_modules && training.lora.rank == 0))
    return {};
  return fmt::format(
      "these baselines are whole models of transformers, so a job of {} will take only the GEMMs' "
      "speed "
      "from them; to measure its memory too, add --run with your own training command",
      training.lora.rank > 0 ? "LoRA" : name_of(training.framework));
}

std::vector<std::string> probe_request(Job job, const ProfileOptions& options) {
  check_trial_command(options.run);
  const bool sized = !options.batch.empty() || !options.seq.empty();
  if (options.sharded || sized) require_plain_layers(job.model);
  if (job.serving && sized && !options.sharded && options.run.empty()) job = as_training_job(job);
  if (!options.sharded) job.cluster.profile.clear();
  const int gpus = std::min(job.cluster.gpus, job.cluster.gpus_per_node);
  const Json settings{{"device", options.device},
                      {"timeout_s", options.timeout_s.value_or(kRunTimeoutS)},
                      {"batch", options.batch},
                      {"seq", options.seq},
                      {"tp", table_tps(job)},
                      {"sharded", options.sharded},
                      {"gpus", gpus},
                      {"baselines", job.serving ? warmups_json(job, options)
                                                : baselines_json(job, !options.run.empty(), gpus)}};
  return python_request("profile", job, options.run, options.out, settings, options.python);
}

void spare_inputs(InputFiles& inputs, const Job& job, const std::filesystem::path& out) {
  inputs.add(job.cluster.profile);
  for (const char* name :
       {"baselines.yaml", "warmup.yaml", "sharded.csv", "sharded.png", "hardware.yaml"})
    inputs.spare(out / name, "--out");
}

}  // namespace autotune
