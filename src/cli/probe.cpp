// `profile` without --hardware: plans the baselines, and becomes the Python probe that runs them.

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "autotune/calibrate.h"
#include "model/blocks.h"
#include "model/names.h"
#include "profiler/baselines.h"
#include "serving/engine.h"
#include "serving/rules.h"
#include "src/api/problem.h"
#include "src/cli/console.h"
#include "src/cli/measure_verbs.h"
#include "src/cli/python.h"
#include "src/input/files.h"
#include "src/input/job_file.h"
#include "src/input/value.h"
#include "src/profile/measured_job.h"

namespace autotune {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kAnyRanks = 720720;  // a fake process group has any size; 1 to 16 divide this
constexpr int kRunTimeoutS = 600;
constexpr Range kSizes{1, 1 << 24};

std::vector<int> sizes_of(const std::vector<std::string>& typed, const std::string& option) {
  std::vector<int> sizes;
  for (const std::string& text : typed) {
    const DocNode node{.kind = DocNode::Kind::scalar, .text = text};
    const int size = Value(node, option).integer(kSizes);
    if (std::count(sizes.begin(), sizes.end(), size) == 0) sizes.push_back(size);
  }
  return sizes;
}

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

Json baseline_json(const Job& measured, const Baseline& baseline, int ranks) {
  return {{"kind", baseline.moe ? "moe" : "dense"},
          {"tp", baseline.tp},
          {"seq_len", baseline.seq_len},
          {"micro_batch", baseline.micro_batch},
          {"job", job_document(baseline_job(measured, baseline, ranks))},
          {"arguments", Json::array()},
          {"environment", Json::object()},
          {"refusal", ""}};
}

// For each tp that the job allows, each kind of layer on its largest prefill.
Json warmups_json(const Job& job, const ProfileOptions& options) {
  if (!options.run.empty() || options.sharded || !options.batch.empty() || !options.seq.empty())
    throw Error("",
                "a serving job has only its warm-up measured; leave out --run, --sharded, --batch "
                "and --seq");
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
  Json list = Json::array();
  for (const int tp : tps) {
    measured.model.kv_heads = std::max(job.model.kv_heads, tp);
    for (const bool moe : {false, true}) {
      if (!has_block(job.model, moe ? BlockKind::moe : BlockKind::mlp)) continue;
      list.push_back(baseline_json(
          complete(measured),
          {.moe = moe, .tp = tp, .seq_len = measured.training.seq_len, .micro_batch = prompts},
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

void warn_of_other_framework(const Job& job, const ProfileOptions& options) {
  const bool built_in_baselines =
      options.run.empty() && !options.sharded && options.batch.empty() && options.seq.empty();
  const Training& training = job.training;
  if (!built_in_baselines ||
      (training.framework == Framework::transformers && training.lora.rank == 0))
    return;
  print_warning(
      fmt::format("these baselines are whole models of transformers, so a job of {} will take only "
                  "the GEMMs' speed "
                  "from them; to measure its memory too, add --run with your own training command",
                  training.lora.rank > 0 ? "LoRA" : name_of(training.framework)));
}

}  // namespace

Status run_probe(const JobRequest& request, const ProfileOptions& options) {
  InputFiles inputs;
  Job job = request.load();
  inputs.add(job.cluster.profile);
  for (const char* name : {"baselines.yaml", "warmup.yaml", "sharded.csv", "sharded.png"})
    inputs.spare(std::filesystem::path(options.out) / name, "--out");
  check_trial_command(options.run);
  if (!options.sharded) job.cluster.profile.clear();
  const int gpus = std::min(job.cluster.gpus, job.cluster.gpus_per_node);
  const std::string json =
      Json{{"job", job_document(job)},
           {"out", options.out},
           {"device", options.device},
           {"run", options.run},
           {"timeout_s", options.timeout_s.value_or(kRunTimeoutS)},
           {"batch", sizes_of(options.batch, "--batch")},
           {"seq", sizes_of(options.seq, "--seq")},
           {"sharded", options.sharded},
           {"gpus", gpus},
           {"baselines", job.serving ? warmups_json(job, options)
                                     : baselines_json(job, !options.run.empty(), gpus)}}
          .dump();
  if (!job.serving) warn_of_other_framework(job, options);

  throw Error("", fmt::format("`profile` needs Python, and {}; set AUTOTUNE_PYTHON, or add "
                              "--hardware, which needs none",
                              become_python("autotune._probe", {json})));
}

}  // namespace autotune
