#pragma once

// What every tool on the Hugging Face Trainer shares. Their tables give these common settings:
//
//   model seq_len micro_batch accumulation tp cp replicas labels eval_batch
//   bf16 fp16 fp8 dtype (in which the model is loaded) upcast (trained weights, to fp32)
//   label_smoothing optim attention liger fused_kernels chunked_loss packing
//   checkpointing offload_activations reentrant reentrant_alone (by default, on one GPU)
//   reentrant_until_fsdp (which needs it off)
//   tuner (lora, full or another's name) lora_rank lora_targets lora_dropout dora
//   lora_parameters lora_copies narrows_adapters (to bf16, over quantised weights)
//   bits 4bit 8bit quantize_experts quant_storage double_quant double_quant_experts
//   freeze_vision freeze_projector freeze_language
//   deepspeed fsdp fsdp_config fsdp_version fsdp_upcasts sync_each_batch dispatch_batches

#include "src/formats/import/tool.h"

namespace autotune {

// Defaults that follow from something else.
inline constexpr std::string_view kLengthOfModel = "the model's";
inline constexpr std::string_view kUpToSixteen = "up to 16";  // sequences on all GPUs
inline constexpr std::string_view kAsLoaded = "as loaded";

inline constexpr std::string_view kTrainsOnRewards =
    "trains on rewards or preferences, and only pre-training and supervised fine-tuning are read";

// A tool's own settings, after those that every tool hands on to the Trainer.
std::vector<Setting> on_the_trainer(std::span<const Setting> own);

// From a folder, the Hub's cache or a preset, unless an override names the model.
void import_named_model(Arguments& common, Draft& draft);
// The sequences that a GPU evaluates at once; 0 if the run does not evaluate.
int eval_batch_of(const Run& run);
// Settings of the Trainer itself that change the memory or the batch, and that a job cannot state.
void list_unpriced(const Run& run, Draft& draft);
// Its head, its MTP layers and what is frozen of a vision-language model.
void import_model_parts(Arguments& common, Draft& draft);

void import_length(Arguments& common, Draft& draft);
void import_trainer(const Run& run, Arguments& common, Draft& draft);
void import_adapters(Arguments& common, Draft& draft, bool lists_linears = false);
// A tool that lists the linear modules itself passes over routed experts, which are none. But peft
// takes the names of an MLP's layers for the experts' too, and such a model may have those.
bool may_have_linear_mlps(const Model& model);
void import_trainer_attention(Arguments& common, Draft& draft);
void import_fp32_base(Arguments& common, Draft& draft);  // for files that load the model in fp32
void import_fp32_adapters(Arguments& common, Draft& draft);
// What every trainer of TRL reads.
void import_trl(const Run& run, Arguments& args, Arguments& common, Draft& draft);

std::vector<Edit> trainer_edits(const Run& run, const Job& job, const Layout& layout);
std::vector<LayoutChoices> trainer_ways(const Run& run, const Job& job);
nlohmann::ordered_json target_names(const Model& model, Targets set, bool by_name);
std::vector<Edit> adapter_edits(const Run& run, const Job& job,
                                const nlohmann::ordered_json& targets);

// A ds_config.json with this zero_optimization, which leaves all else to the Trainer.
std::string deepspeed_json(std::string_view zero);
// The one for stage 3 that LLaMA-Factory and ms-swift both have.
std::string stage_three_json(bool offloads);
inline constexpr std::string_view kOffloadedOptimizer =
    R"("offload_optimizer": {"device": "cpu", "pin_memory": true}, )";

}  // namespace autotune
