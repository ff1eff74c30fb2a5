#include <fmt/format.h>

#include "autotune/error.h"
#include "model/core/names.h"
#include "model/layers/counts.h"
#include "model/layers/linears.h"
#include "model/layers/lora.h"

namespace autotune {
namespace {

[[noreturn]] void refuse_targets(std::string_view why) {
  throw Error("training.lora.targets", fmt::format("training.lora.targets {}", why));
}

void check_traced_lora(const Traced& traced) {
  for (const TracedBlock& block : traced.kinds) {
    for (const TracedMatrix& matrix : block.matrices) {
      if (matrix.bare || matrix.count == 1 || matrix.rows == 0) continue;
      throw Error("training.lora",
                  fmt::format("training.lora is not modelled for {}, which is {} linear modules; "
                              "leave it out to train all weights",
                              matrix.name, matrix.count));
    }
  }
}

}  // namespace

void check_lora(const Model& model, const Training& training) {
  const Lora& lora = training.lora;
  if (lora.rank == 0) return;
  const Adapters adapters = spec_of(training.framework).adapters;
  if (adapters == Adapters::none) {
    throw Error(
        "training.lora",
        fmt::format("training.lora does not exist in {}; use framework: transformers or megatron",
                    name_of(training.framework)));
  }
  if (training.precision == Precision::fp8 &&
      (adapters == Adapters::peft || lora.base_precision != BasePrecision::bf16)) {
    throw Error("training.lora",
                "training.lora is not modelled with precision = fp8 under peft or over quantised "
                "weights; use bf16");
  }
  if (adapters >= Adapters::fused && lora.base_precision != BasePrecision::bf16) {
    throw Error("training.lora.base_precision",
                fmt::format("training.lora.base_precision is bitsandbytes', which {} does not run; "
                            "use bf16, or framework: transformers",
                            name_of(training.framework)));
  }
  if (lora.quantize_experts && lora.base_precision == BasePrecision::bf16) {
    throw Error("training.lora.quantize_experts",
                "training.lora.quantize_experts needs a base_precision of int4 or int8; give one, "
                "or leave it out");
  }
  if (lora.double_quant && lora.base_precision != BasePrecision::int4) {
    throw Error("training.lora.double_quant",
                "training.lora.double_quant needs a base_precision of int4; give that, or leave it "
                "out");
  }
  for (const auto& [key, given] :
       {std::pair{"training.lora.modules_to_save", lora.modules_to_save != 0},
        {"training.lora.dora", lora.dora},
        {"training.lora.target_experts", lora.target_experts}}) {
    if (!given || adapters == Adapters::peft) continue;
    throw Error(
        key,
        fmt::format(
            "{} is peft's, which {} does not run; leave it out, or use framework: transformers",
            key, name_of(training.framework)));
  }
  if (lora.fp32_base && adapters >= Adapters::fused) {
    throw Error("training.lora.fp32_base",
                fmt::format("training.lora.fp32_base is not modelled for {}; leave it out, or use "
                            "framework: transformers",
                            name_of(training.framework)));
  }
  check_traced_lora(model.traced);
  if (model.mtp_layers > 0 && adapters == Adapters::peft) {
    throw Error(
        "training.lora",
        fmt::format("training.lora adapts transformers' model, which has none of the {} MTP "
                    "layers; set model.mtp_layers to 0",
                    model.mtp_layers));
  }
  if (lora.targets != targets::all_linear && !has_llama_names(model))
    refuse_targets("names layers that GPT-2 and NeoX call otherwise; use all-linear");
  const Targets gate_up = lora.targets & kGateUp;
  if (adapters == Adapters::peft && model.experts > 0 && finds_experts(model) && model.gated_mlp &&
      gate_up != 0 && gate_up != kGateUp) {
    refuse_targets(
        "has only one of gate_proj and up_proj, which the experts hold in one parameter; give "
        "both or neither");
  }
  const double score = 1.0 * model.head * model.hidden;  // which is trained in any case
  Training adapted = training;
  adapted.lora.modules_to_save = 0;
  if (trainable_parameters(model, adapted) == score)
    refuse_targets("names no layer that this model has; add o_proj, or use all-linear");
}

}  // namespace autotune
