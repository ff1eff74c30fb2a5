// A script that starts a plan of the Hugging Face Trainer, on FSDP, DeepSpeed or neither.

#include "src/formats/trainer/script.h"

#include "src/formats/export/shell.h"

namespace autotune {
namespace {

constexpr Refusals kTrainerScript{"The Trainer's script"};

constexpr std::string_view kTemporaryFolder = R"(folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
)";

constexpr std::string_view kNeedsArguments = R"(if (($# == 0)); then
  echo "usage: SCRIPT --model_name_or_path MODEL --dataset_name DATA [ARGUMENT...]" >&2
  echo "       SCRIPT PROGRAM [ARGUMENT...]" >&2
  exit 2
fi
)";

constexpr std::string_view kNeedsOwnProgram = R"(if [[ ${1:---} == --* ]]; then
  echo "usage: SCRIPT PROGRAM [ARGUMENT...]; TRL's program cannot run this plan" >&2
  exit 2
fi
)";

// No argument turns TRL's chunked loss off.
constexpr std::string_view kWithGatheredLoss = R"(import transformers, trl
from trl.scripts import sft
trl.SFTTrainer.compute_loss = transformers.Trainer.compute_loss
sft.main(*sft.make_parser().parse_args_and_config())
)";

std::string start_trainer(const Job& job, const Layout& layout) {
  constexpr std::string_view kProgram = R"("$@" "${PLAN_ARGS[@]}")";
  if (runs_alone(job, layout)) {
    return fmt::format(
        "visible=${{CUDA_VISIBLE_DEVICES:-0}}\nCUDA_VISIBLE_DEVICES=${{visible%%,*}} python {}\n",
        kProgram);
  }
  const Nodes nodes = nodes_of(job.cluster);
  const std::string where =
      nodes.count == 1
          ? "--master-addr 127.0.0.1"
          : fmt::format(
                R"(--nnodes {} --node-rank "${{NODE_RANK:?}}" --master-addr "${{MASTER_ADDR:?}}")",
                nodes.count);
  return fmt::format(
      "torchrun {} \\\n  --master-port \"${{MASTER_PORT:-29500}}\" --nproc-per-node {} \\\n  {}\n",
      where, ranks_on_node(job.cluster, "NODE_RANK"), kProgram);
}

}  // namespace

std::string trainer_preamble(const ExportRequest& request, std::string_view make_folder) {
  const Job& job = request.job;
  const bool own_program = argument_limit(job, request.plan.layout).has_value();
  const bool deepspeed = job.training.framework == Framework::deepspeed;
  const bool rewrites_loss = !own_program && job.training.loss == Loss::gathered;

  std::string script(own_program ? kNeedsOwnProgram : kNeedsArguments);
  script += shell_script(torchrun_arguments(request).launch(), "PLAN_ARGS", 0);
  if (deepspeed || rewrites_loss) script += make_folder;
  if (deepspeed) {
    script += saved_as(kDeepSpeedFile, deepspeed_config(request).json());
    script += fmt::format("PLAN_ARGS+=(--deepspeed \"$folder/{}\")\n", kDeepSpeedFile);
  }
  if (own_program) return script;
  script += shell_script(trl_arguments(request), "TRL_ARGS", 0);
  if (rewrites_loss) script += saved_as("sft.py", kWithGatheredLoss);
  return script +
         fmt::format("if [[ $1 == --* ]]; then set -- {} \"$@\" \"${{TRL_ARGS[@]}}\"; fi\n",
                     rewrites_loss ? R"("$folder/sft.py")" : "-m trl.scripts.sft");
}

Launch export_trainer(const ExportRequest& request) {
  const Job& job = request.job;
  const Layout& layout = request.plan.layout;
  if (job.training.framework != Framework::deepspeed)
    check_for_transformers(kTrainerScript, job, layout);

  Flags flags = torchrun_arguments(request);
  if (argument_limit(job, layout)) {
    flags.note(
        fmt::format("Name that program first. It gets PLAN_ARGS, and must load the model as these "
                    "arguments of TRL would: {}",
                    command_line(trl_arguments(request))));
  } else {
    flags.note(
        "To fine-tune with TRL, pass --model_name_or_path MODEL --dataset_name DATA --output_dir "
        "FOLDER. "
        "Or name a program of your own first: it gets PLAN_ARGS, and must do what TRL_ARGS say.");
    flags.note(job.training.loss == Loss::gathered
                   ? "The loss is the Trainer's, over all logits at once. For TRL's own, which "
                     "needs less memory, plan with loss: chunked."
                   : "The loss is the chunked one of TRL's SFTTrainer.");
  }
  const bool nodes = nodes_of(job.cluster).count > 1;
  return flags.launch_with(
      fmt::format("#!/bin/bash\n{}set -euo pipefail\n{}{}",
                  nodes ? "# Run it on every node, with NODE_RANK and MASTER_ADDR set.\n" : "",
                  trainer_preamble(request, kTemporaryFolder), start_trainer(job, layout)));
}

}  // namespace autotune
