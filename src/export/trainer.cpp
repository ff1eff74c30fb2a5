#include "src/export/trainer.h"

#include <fmt/ranges.h>

#include "model/autocast.h"
#include "model/names.h"
#include "model/offload.h"
#include "src/export/shell.h"

namespace autotune {
namespace {

void add_checkpointing(Flags& flags, const Job& job, const Layout& layout) {
  if (layout.recompute == Recompute::none) return;
  const bool offloads = offloads_activations(layout.offload);
  if (recomputes_every_layer(job, layout)) {
    flags.add("--activation_checkpointing", "true");
    flags.add_if(offloads, "--activation_checkpointing_kwargs", R"({"offload":true})");
  } else if (layout.recompute == Recompute::full) {
    flags.note(fmt::format(
        "The plan recomputes {} of {} layers, which only the script can set: call "
        "model.activation_checkpointing_enable({}), then set gradient_checkpointing = False on "
        "the other layers.",
        layout.recompute_layers, job.model.layers, offloads ? "offload=True" : ""));
  } else {
    flags.note(
        fmt::format("The plan recomputes {}, which only the script can set: wrap each in "
                    "torch.utils.checkpoint.",
                    join_modules(layout.recompute_modules)));
  }
}

void note_model(Flags& flags, const Job& job, const Layout& layout) {
  const Training& training = job.training;
  flags.note(fmt::format("In the script, load the model with attn_implementation=\"{}\", and {}.",
                         attention_implementation(job, layout),
                         training.document_len > 0
                             ? fmt::format("pack documents into {} tokens", training.seq_len)
                             : fmt::format("cut sequences at {} tokens", training.seq_len)));
  if (autocasts(training, layout)) {
    flags.note(
        "The plan counts on fp32 weights, so load them with dtype=torch.float32. Loaded in 16 "
        "bits they need less memory, but Adam then rounds small updates away.");
  }
  if (training.lora.rank > 0) {
    const BasePrecision base = training.lora.base_precision;
    flags.note(fmt::format(
        "Add peft's LoRA of rank {} to {}{}.", training.lora.rank,
        join_targets(training.lora.targets),
        base == BasePrecision::bf16 ? "" : fmt::format(", over {} weights", name_of(base))));
  }
  if (training.loss != Loss::gathered) {
    flags.note(training.loss == Loss::chunked
                   ? "The plan counts on the chunked loss of TRL's SFTTrainer."
                   : fmt::format("The plan counts on a `{}` loss, which the script must bring.",
                                 name_of(training.loss)));
  }
  if (training.fused_kernels == true) {
    flags.note("The plan counts on fused norms, rotary positions and activations, as Liger has.");
  }
}

}  // namespace

std::string_view attention_implementation(const Job& job, const Layout& layout) {
  const Attention kernel = job.training.attention;
  if (kernel == Attention::unfused) return "eager";
  if (kernel == Attention::flash3) return "flash_attention_3";
  // PyTorch's cp works only through sdpa, which has a FlashAttention 2 of its own.
  const bool torch_cp = layout.cp > 1 && job.training.framework == Framework::transformers;
  return kernel == Attention::flash2 && !torch_cp ? "flash_attention_2" : "sdpa";
}

void add_trainer_arguments(Flags& flags, const ExportRequest& request, bool file_recomputes) {
  const Training& training = request.job.training;
  flags.variable("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True");
  flags.add("--per_device_train_batch_size", request.plan.layout.micro_batch);
  flags.add("--gradient_accumulation_steps", request.plan.micro_batches);
  flags.add_if(training.precision == Precision::bf16, "--bf16", "true");
  flags.add_if(training.precision == Precision::fp16, "--fp16", "true");
  flags.add_if(training.optimizer == Optimizer::adam_8bit, "--optim", "adamw_bnb_8bit");
  if (!file_recomputes) add_checkpointing(flags, request.job, request.plan.layout);
  note_model(flags, request.job, request.plan.layout);

  std::vector<std::string> words;
  for (const std::string& word : flags.launch().arguments) words.push_back(shell_quote(word));
  flags.note(fmt::format("{} {}", kTrainerNote, fmt::join(words, " ")));
}

}  // namespace autotune
