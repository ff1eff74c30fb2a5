// Sorts the settings that nothing has read.

#include <algorithm>

#include "src/formats/import/source.h"
#include "src/formats/import/tool.h"
#include "src/shell/words.h"
#include "src/text/text.h"

namespace autotune {
namespace {

// Data, logs, checkpoints, the optimizer's constants, and what only qualifies another setting.
constexpr std::string_view kHarmless =
    "lr lr_* *_lr *_lr_* *warmup* *weight_decay* *_wd_* adam_* clip_* *_grad_norm init_* *_init "
    "*_init_* *seed* *initialization *loss_scal* hysteresis *_loss_coeff calculate_per_token_loss "
    "train_iters train_samples train_tokens train_file train_*_paths* eval* *valid* exit_* log_* "
    "logging* *_log *_logs *_log_* *_logg* tensorboard* wandb* *profil* timing_* *_interval "
    "*_iters save save_* no_save_* *_save load *_load no_load_* load_best_model_at_end *ckpt* "
    "finetune pretrained_* override_opt* use_checkpoint_opt* no_check_* "
    "*data* split *tokenizer* tiktoken* *vocab_file merge_file vocab_extra_ids num_workers *mmap* "
    "eod_* reset_* fim_* trust_remote_code manual_gc* distributed_* local_rank rerun_mode "
    "use_mcore_models enable_experimental *layernorm_1p max_position_embeddings rotary_* rope_* "
    "yarn_* mscale* *query_key_layer_scaling attention_softmax_in_fp32 openai_gelu fp8_amax* "
    "fp8_margin fp8_interval reuse_grad_buf* te_rng_tracker cuda_graph_* moe_router_* muon_* "
    "moe_permute_fusion moe_token_drop_policy mtp_loss* dsa_* tp_comm_overlap_cfg deepspeed* "
    "no_pipeline_parallel use_cpu_init* no_async_tensor* *one_logger* *straggler* disable_gloo* "
    "nnodes nproc_per_node node_rank master_* rdzv_* standalone num_gpus num_nodes hostfile "
    "kill_on_bad_exit cpus_per_task container_* "
    "output_dir report_to run_name learning_rate num_train_epochs max_steps do_* overwrite_* tf32 "
    "*_steps *_dir *epoch* dataloader_* ddp_* hub_* *_token push_* resume_* swanlab* mlflow* "
    "comet* "
    "trackio* per_device_eval_* metric_for_* greater_is_* *template* remove_unused_columns "
    "label_* optim_args config";

// These change the weights or where they live, whatever else their name has.
constexpr std::string_view kNeverHarmless =
    "*offload* *quant* *[0-9]bit* *_bit *_bits *int[48]* *nf4* *lora* *peft* *logits* "
    "*grad*_ckpt* *act*_ckpt* *checkpointing model_init_kwargs *modules_to_save";

// Unless the name is a harmless one.
constexpr std::string_view kLikelyCostly =
    "*parallel* *shard* *fsdp* *zero* *recompute* *kernel* *fus[ei]* *compile* *flash* *attn* "
    "*attention* *liger* *unsloth* *fp[48]* *dtype* *precision* *batch* *pack* *freeze* *frozen* "
    "*trainable* *modules* *layer* *hidden* *head* *expert* *moe* *galore* *badam* *apollo* *muon* "
    "*adam_mini* *lisa* *dora* *optimizer* *mlp* *cross_entropy* *graph* *overlap* *memory* "
    "*device_map* *upcast* *pixels* *image* *video* *seq_len* *length* *qat* *plugins use_kt "
    "mixture_of_depths diffusion *llama_pro *_eaft *_eaft_loss *_asft_loss *_dft_loss target_* "
    "tuner_backend trainer_cls full_determinism";

bool has_match(const Words& patterns, const std::string& name) {
  return std::ranges::any_of(
      patterns, [&name](const std::string& glob) { return matches_pattern(name, glob); });
}

}  // namespace

void list_unread(const Tool& tool, const Arguments& args, Draft& draft) {
  const Words own = words_of(tool.harmless);
  const Words harmless = words_of(kHarmless);
  const Words never = words_of(kNeverHarmless);
  const Words likely = words_of(kLikelyCostly);
  for (const auto& [name, argument] : args.all()) {
    if (args.was_read(name) || argument.place.empty() || has_match(own, name)) continue;
    const bool is_off = lower_case(argument.text) == "false";
    if (!has_match(never, name) && has_match(harmless, name)) continue;
    if (!is_off && (has_match(never, name) || has_match(likely, name))) {
      draft.leave_unread(argument.place, argument.spelling);
    } else {
      draft.leave_aside(argument.spelling);
    }
  }
}

std::vector<std::string> unmodelled_of(const Remarks& remarks) {
  std::vector<std::string> lines = remarks.unmodelled;
  if (!remarks.others.empty()) {
    lines.push_back(fmt::format("Also not read, and unlikely to change memory or time: {}.",
                                joined(remarks.others, ", ")));
  }
  return lines;
}

}  // namespace autotune
