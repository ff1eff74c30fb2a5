#pragma once

// What the Hugging Face Trainer and TRL are told. It follows the TrainingArguments of transformers
// 5.27, and the SFTConfig and ModelConfig of TRL 1.20.

#include <optional>

#include "src/formats/export/flags.h"
#include "src/formats/export/refusals.h"
#include "src/formats/export/settings.h"
#include "src/formats/export/targets.h"

namespace autotune {

inline bool recomputes_every_layer(const Job& job, const Layout& layout) {
  return layout.recompute == Recompute::full &&
         (layout.recompute_layers == 0 || layout.recompute_layers >= job.model.layers);
}

// Under `transformers`. With tp, the model is sharded before Accelerate sees it.
inline bool accelerate_shards(const Layout& layout) {
  return layout.zero_stage > 0 && layout.tp == 1;
}

// Without a process group, since even one rank's DDP would copy the gradients.
inline bool runs_alone(const Job& job, const Layout& layout) {
  return job.cluster.gpus == 1 && layout.zero_stage == 0 &&
         job.training.framework == Framework::transformers;
}

// If peft cannot run such adapters on experts.
std::optional<LaunchLimit> experts_limit(const Job& job);

// PyTorch's names for the type of the passes, and for the one in which the model is loaded.
std::string_view compute_dtype(const Training& training);
std::string_view loaded_dtype(const Training& training);

// The names under which transformers loads the job's kernel and its optimizer.
std::string_view attention_implementation(const Job& job, const Layout& layout);
std::string_view optimizer_name(const Training& training, const Layout& layout);

// Whether the Trainer is asked for mixed precision.
bool mixes_precision(const Training& training);

// If transformers cannot load the job's kernel for its model.
std::optional<LaunchLimit> attention_limit(const Job& job, const Layout& layout);
// If the plan counts on something that no argument sets, and so needs a program of the user's own.
std::optional<LaunchLimit> argument_limit(const Job& job, const Layout& layout);

void check_for_transformers(const Refusals& target, const Job& job, const Layout& layout);

// ds_config.json. Throws if it cannot express the plan.
Settings deepspeed_config(const ExportRequest& request);

// The fields of Accelerate's ParallelismConfig; none if the plan needs no mesh from it.
std::vector<std::pair<std::string, std::string>> mesh_of(const Job& job, const Layout& layout);

// The TrainingArguments, but for the sharder's. `file_recomputes` says that Accelerate's FSDP
// already does the plan's recomputation.
void add_trainer_arguments(Flags& flags, const ExportRequest& request, bool file_recomputes);

// The same with FSDP's settings, and the environment that stands for Accelerate's file: all that a
// launch by torchrun needs but DeepSpeed's file.
Flags torchrun_arguments(const ExportRequest& request);

// TRL's own arguments, which load and adapt the model and cut the data.
Launch trl_arguments(const ExportRequest& request);

// Those of its DPO or GRPO, in place of the data's.
void add_reward_arguments(Flags& flags, const Job& job);

// For a target that is one of several files: the arguments that go with it.
void note_the_rest(Flags& flags, const ExportRequest& request);

}  // namespace autotune
