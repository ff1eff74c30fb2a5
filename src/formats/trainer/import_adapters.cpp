// LoRA, and the quantised weights under it.

#include <algorithm>

#include "model/core/names.h"
#include "model/layers/linears.h"
#include "model/layers/lora.h"
#include "src/formats/export/adapters.h"
#include "src/formats/trainer/import.h"
#include "src/shell/words.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr int kRankOfPeft = 8;

// Empty if no setting says.
Truth asks_for_lora(Arguments& common, Draft& draft) {
  if (!common.has("tuner")) return std::nullopt;
  const std::string tuner = lower_case(common.text("tuner"));
  if (tuner == "lora" || tuner == "full") return tuner == "lora";
  const bool trains_layers = tuner == "freeze" || tuner == "llamapro";
  draft.leave_out(common, "tuner",
                  trains_layers ? "all weights are priced as trained" : "LoRA is priced");
  return !trains_layers;
}

// 0 for weights that are not quantised.
int base_bits(Arguments& common, Draft& draft) {
  if (common.on("4bit")) return 4;
  if (common.on("8bit")) return 8;
  const int bits = common.count("bits", 16);
  if (bits >= 16) return 0;
  if (bits != 4 && bits != 8) draft.leave_out(common, "bits", "the next of 4 and 8 bits is priced");
  return bits > 4 ? 8 : 4;
}

// 0 for a name that is not known.
Targets targets_named(const Model& model, const std::string& typed) {
  const std::string name = typed.substr(typed.rfind('.') + 1);
  if (name == "all" || folded(name) == "alllinear") return targets::all_linear;
  for (std::size_t bit = 0; bit < kTargetNames.size(); ++bit) {
    if (name == kTargetNames.at(bit)) return 1U << bit;
  }
  for (std::size_t group = 0; group < kFusedTargets.size(); ++group) {
    if (name == kBridgeNames.groups.at(group)) return kFusedTargets.at(group);
  }
  for (const Joined& joined : joined_linears(model)) {
    if (name == joined.name) return joined.targets;
  }
  if (name == "w1" || name == "w3") return name == "w1" ? targets::gate_proj : targets::up_proj;
  return name == "w2" ? targets::down_proj : 0;
}

void import_targets(Arguments& common, Draft& draft, bool lists_linears) {
  const Model model = draft.model();
  Targets set = 0;
  Targets named = 0;
  bool known = true;
  bool listed = false;
  for (const std::string& name : words_of(common.text("lora_targets"), " ,[]'\"")) {
    const Targets each = targets_named(model, name);
    set |= each;
    if (each != targets::all_linear) named |= each;
    known = known && each != 0;
    listed = listed || each == targets::all_linear;
  }
  if (listed && model.experts > 0 && lists_linears) {
    if (!may_have_linear_mlps(model)) {
      set = kFusedTargets[0] | kFusedTargets[1] | named;
    } else if (finds_experts(model)) {
      draft.leave_out("Routed experts may get no adapters from this tool",
                      "they are priced with them");
    }
  }
  // A name may leave out "experts", and no other parameter needs this setting.
  if (!words_of(common.text("lora_parameters"), " ,[]").empty() && model.experts > 0)
    draft.set("training.lora.target_experts", true, common.place("lora_parameters"));
  if (!known && !listed)
    return draft.leave_out(common, "lora_targets", "every linear layer is priced with an adapter");
  if (set != 0 && set != targets::all_linear)
    draft.set("training.lora.targets", join_targets(set), common.place("lora_targets"));
}

// Norms and a critic's head are small, or trained in any case.
void import_copies(Arguments& common, Draft& draft) {
  Tables set = 0;
  for (const std::string& typed : words_of(common.text("lora_copies"), " ,[]'\"")) {
    const std::string name = typed.substr(typed.rfind('.') + 1);
    if (name == "lm_head" || name == "embed_out") {
      set |= tables::lm_head;
    } else if (name == "wte" || name.find("embed") != std::string::npos) {
      set |= tables::embed_tokens;
    } else if (name != "score" && name.find("norm") == std::string::npos) {
      draft.leave_out(common, "lora_copies",
                      "only the embedding and the head are priced as trained");
    }
  }
  if (set == 0) return;
  draft.set("training.lora.modules_to_save", join_bits(set, kTableNames),
            common.place("lora_copies"));
}

void import_lora(Arguments& common, Draft& draft, bool lists_linears) {
  const Truth asked = asks_for_lora(common, draft);
  if (asked == false) return;
  int bits = base_bits(common, draft);
  const bool has_rank = !common.place("lora_rank").empty();
  // transformers trains no quantised weights, so those come with adapters.
  if (!asked && !has_rank && bits == 0) return;
  common.set("adapted", {.text = "true"});
  if (!common.has("lora_rank") && !draft.overridden("training.lora"))
    draft.note(fmt::format("LoRA's rank is ASSUMED to be {}; add --set lora.rank=N.", kRankOfPeft));
  draft.copy("training.lora.rank", common, "lora_rank", std::to_string(kRankOfPeft));
  import_targets(common, draft, lists_linears);
  import_copies(common, draft);
  const std::string method = draft.model().quantization.method;
  if (bits == 0 && (method == "gptq" || method == "awq") && !common.has("micro_batch_size"))
    bits = 4;
  if (bits > 0) draft.set("training.lora.base_precision", fmt::format("int{}", bits));
  if (bits > 0 && common.on("quantize_experts")) draft.set("training.lora.quantize_experts", true);
  if (common.on("dora")) draft.set("training.lora.dora", true, common.place("dora"));
  if (common.number("lora_dropout", 0) > 0)
    draft.copy("training.lora.dropout", common, "lora_dropout");
}

// axolotl's experts have a switch of their own. A job has one, and gets the larger scales.
bool quantizes_scales(Arguments& common, Draft& draft) {
  const bool linears = common.on("double_quant");
  if (lower_case(draft.text("training.lora.quantize_experts")) != "true" ||
      draft.model().experts == 0 || common.on("double_quant_experts", linears) == linears)
    return linears;
  draft.leave_out(common, linears ? "double_quant_experts" : "double_quant",
                  "the experts and the other layers differ in this, and both are priced without "
                  "double quantisation");
  return false;
}

}  // namespace

bool may_have_linear_mlps(const Model& model) {
  return model.shared_expert_ffn_hidden > 0 || model.dense_layers > 0 ||
         !model.layer_types.empty() || model.kv_lora_rank > 0;
}

void import_adapters(Arguments& common, Draft& draft, bool lists_linears) {
  import_lora(common, draft, lists_linears);
  // An override may ask for 4 bits, which then get the tool's default.
  const std::string method = lower_case(common.text("quant_method", "bnb"));
  if ((method == "bnb" || method == "bitsandbytes") &&
      lower_case(draft.text("training.lora.base_precision")) == "int4" &&
      draft.model().quantization.weights.empty() && quantizes_scales(common, draft))
    draft.fill_in("training.lora.double_quant", "true");
  if (lower_case(draft.text("training.lora.base_precision")) == "int8" &&
      common.on("reentrant", common.on("reentrant_alone") && draft.count("cluster.gpus") == 1))
    draft.fill_in("training.lora.reentrant", "true");
}

// Files that train all weights need them in fp32. Adapters that an override adds do not.
void import_fp32_base(Arguments& common, Draft& draft) {
  if (draft.overridden("training.lora.fp32_base")) return;
  if (!common.on("adapted"))
    return draft.note("The frozen weights are ASSUMED to be loaded in 16 bits, as `export` asks.");
  draft.fill_in("training.lora.fp32_base", "true");
  draft.note(
      "The frozen weights are loaded in fp32. Add --set lora.fp32_base=false to load them in 16 "
      "bits, which takes less memory and time.");
}

void import_fp32_adapters(Arguments& common, Draft& draft) {
  if (draft.text("training.precision") != "bf16" || common.on("narrows_adapters")) return;
  const std::string base = lower_case(draft.text("training.lora.base_precision"));
  if (!base.empty() && base != "bf16" && common.on("upcast", true))
    draft.fill_in("training.lora.fp32_adapters", "true");
  if (common.on("upcast") && draft.has_items("training.lora.modules_to_save"))
    draft.fill_in("training.lora.fp32_tables", "true");
}

}  // namespace autotune
