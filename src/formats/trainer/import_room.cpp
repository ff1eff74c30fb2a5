// What a tool holds in fp32 where the model counts 16 bits. memory_margin keeps the rest free.

#include <algorithm>

#include "model/layers/counts.h"
#include "src/formats/trainer/import.h"

namespace autotune {
namespace {

void leave_room(double bytes, bool sharded, std::string why, Draft& draft) {
  if (bytes == 0 || draft.overridden("cluster.memory_margin")) return;
  constexpr double kLargestShare = 0.9;
  const double each = bytes / (sharded ? draft.count("cluster.gpus") : 1);
  const auto memory = static_cast<double>(draft.device().memory);
  draft.set("cluster.memory_margin", fmt::format("{:.6f}", std::min(each / memory, kLargestShare)));
  draft.note(std::move(why));
}

}  // namespace

void leave_room_for_fp32(bool sharded, Draft& draft) {
  leave_room(2 * count_parameters(draft.model()).total, sharded,
             "The frozen weights are loaded in fp32, so memory_margin keeps room for 2 more bytes "
             "of each. Loading them with dtype bfloat16 frees it.",
             draft);
}

// The model follows TRL, which trains the copies of tables in bf16, and over quantised weights the
// adapters too.
void leave_room_for_adapters(Arguments& common, bool sharded, Draft& draft) {
  if (draft.count("training.lora.rank") == 0 || draft.text("training.precision") != "bf16" ||
      common.on("narrows_adapters") || !common.on("upcast", true))
    return;
  Job job = draft.adapted_job();
  const bool quantized = job.training.lora.base_precision != BasePrecision::bf16;
  const double all = trainable_parameters(job.model, job.training);
  job.training.lora.modules_to_save = 0;
  const double adapters = trainable_parameters(job.model, job.training);
  // A weight, its gradient and Adam's moments each take 2 bytes more.
  const double more = draft.text("training.optimizer") == "adam-8bit" ? 4 : 8;
  constexpr double kCopyBytes = 2;  // autocast's
  const bool wide_tables = common.on("upcast") && (quantized || !sharded);
  leave_room((quantized ? more * adapters : 0) +
                 (wide_tables ? (more + kCopyBytes) * (all - adapters) : 0),
             sharded,
             "This tool keeps in fp32 what LoRA trains, so memory_margin has room for that.",
             draft);
}

}  // namespace autotune
