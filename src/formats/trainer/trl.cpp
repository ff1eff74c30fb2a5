// The arguments file of `trl sft`, `trl dpo` or `trl grpo`, for TRL 1.20.

#include <fmt/ranges.h>

#include "model/core/names.h"
#include "src/formats/rl/edits.h"
#include "src/formats/trainer/export.h"

namespace autotune {
namespace {

constexpr Refusals kTrlFile{"TRL's arguments file"};

// A flag's values read alike in YAML.
void set_flags(Settings& file, const std::vector<std::string>& arguments) {
  const auto is_flag = [](const std::string& word) { return word.starts_with("--"); };
  for (auto flag = arguments.begin(); flag != arguments.end();) {
    const auto next = std::find_if(flag + 1, arguments.end(), is_flag);
    const std::string values = fmt::format("{}", fmt::join(flag + 1, next, ", "));
    const auto count = next - flag - 1;
    // TRL leaves a lone name as text, whose letters peft would take for the names.
    const bool list = count > 1 || *flag == "--lora_modules_to_save";
    file.set(flag->substr(2), count == 0 ? "true" : list ? '[' + values + ']' : values);
    flag = next;
  }
}

}  // namespace

Launch export_trl(const ExportRequest& request) {
  const Job& job = request.job;
  const Layout& layout = request.plan.layout;
  const bool deepspeed = job.training.framework == Framework::deepspeed;
  if (!deepspeed) check_for_transformers(kTrlFile, job, layout);
  kTrlFile.refuse(argument_limit(job, layout));
  kTrlFile.require(job.training.loss == Loss::chunked, "training.loss",
                   "TRL's is always chunked; plan with loss: chunked, or export to trainer");
  kTrlFile.require(!job.rl || layout.tp * layout.cp == 1, layout.tp > 1 ? "layout.tp" : "layout.cp",
                   "its DPO and GRPO are planned on whole layers and sequences; set it to 1");
  const Nodes nodes = nodes_of(job.cluster);
  kTrlFile.require(nodes.count * nodes.gpus_each == job.cluster.gpus, "cluster.gpus",
                   "it starts as many ranks on every node; export to trainer");

  Launch launch = torchrun_arguments(request).launch();
  Settings file;
  for (const auto& [name, value] : launch.environment) file.set_word("env." + name, value);
  if (!runs_alone(job, layout)) {
    file.set("nnodes", nodes.count);
    file.set("nproc_per_node", nodes.gpus_each);
  } else {
    launch.notes.emplace_back(
        "TRL starts a rank for each GPU that it sees, so show it one with CUDA_VISIBLE_DEVICES.");
  }
  set_flags(file, trl_arguments(request).arguments);
  set_flags(file, launch.arguments);
  if (deepspeed) file.nest("deepspeed", deepspeed_config(request));
  launch.arguments.clear();
  launch.text = fmt::format(
      "#   trl {} --config FILE --model_name_or_path MODEL --dataset_name DATA --output_dir "
      "FOLDER{}{}\n{}",
      job.rl ? name_of(job.rl->algorithm) : "sft", generates(job) ? " --reward_funcs NAME" : "",
      nodes.count > 1 ? " \\\n#     --node_rank NODE --master_addr HOST" : "", file.yaml());
  if (job.rl) require_reads_as_plan(kTrlFile, "plan.yaml", launch.text, job, layout, "rl.");
  return launch;
}

}  // namespace autotune
