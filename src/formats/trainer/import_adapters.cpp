// LoRA and quantised weights, under the flags of TRL, peft's examples, LLaMA-Factory, ms-swift,
// FastChat and QLoRA.

#include <algorithm>
#include <initializer_list>

#include "model/core/names.h"
#include "src/formats/import/configs.h"
#include "src/shell/words.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr int kRankOfTrl = 16;
constexpr int kRankOfPeft = 8;

// Empty if none of them is given.
std::string_view first_given(const Arguments& args, std::initializer_list<std::string_view> names) {
  const auto* name = std::ranges::find_if(names, [&args](auto each) { return args.has(each); });
  return name == names.end() ? "" : *name;
}

// Empty if no flag says.
Truth asks_for_lora(Arguments& args) {
  const auto flag = first_given(args, {"use_peft", "use_peft_lora", "use_lora", "lora_enable"});
  if (!flag.empty()) return args.on(flag);
  const auto kind = first_given(args, {"finetuning_type", "train_type", "tuner_type", "sft_type"});
  if (kind.empty()) return std::nullopt;
  const std::string& text = args.peek(kind)->text;
  if (text == "lora" || text == "full") args.pass_over(std::string(kind));
  return text == "lora";
}

// 0 for weights that are not quantised.
int base_bits(Arguments& args) {
  for (const char* name : {"load_in_4bit", "use_4bit_quantization", "use_4bit", "q_lora"}) {
    if (args.on(name)) return 4;
  }
  for (const char* name : {"load_in_8bit", "use_8bit_quantization", "use_8bit"}) {
    if (args.on(name)) return 8;
  }
  const auto name = first_given(args, {"quantization_bit", "quant_bits", "bits"});
  const int bits = args.count(name, 16);
  if (bits == 4 || bits == 8) return bits;
  if (bits < 16) throw args.refusal(name, "is not modelled; use 4 or 8");
  return 0;
}

void import_targets(Arguments& args, Draft& draft) {
  const auto name = first_given(args, {"lora_target_modules", "lora_target", "target_modules"});
  const Words targets = words_of(args.text(name), " ,");
  if (targets.empty() || targets.front() == "all" || folded(targets.front()) == "alllinear") return;
  const auto is_known = [](const std::string& target) {
    return std::ranges::count(kTargetNames, target) > 0;
  };
  if (std::ranges::all_of(targets, is_known))
    return draft.set("training.lora.targets", joined(targets, ","), args.place(name));
  draft.leave_out(args, name, "every linear layer is priced with an adapter");
}

}  // namespace

void import_adapters(Arguments& args, Draft& draft) {
  const Truth asked = asks_for_lora(args);
  if (asked == false) return;
  const auto rank = first_given(args, {"lora_r", "lora_rank"});
  const int bits = base_bits(args);
  // transformers trains no quantised weights, so those come with adapters.
  if (!asked && rank.empty() && bits == 0) return;
  const int usual = args.has("use_peft") ? kRankOfTrl : kRankOfPeft;
  draft.copy("training.lora.rank", args, rank, std::to_string(usual));
  if (rank.empty() && !draft.overridden("training.lora")) {
    draft.note(fmt::format("LoRA's rank is ASSUMED to be {}; add --set lora.rank=N.", usual));
  }
  import_targets(args, draft);
  if (bits > 0) draft.set("training.lora.base_precision", fmt::format("int{}", bits));
  for (const char* name : {"lora_alpha", "lora_task_type", "use_rslora", "bnb_4bit_quant_type"})
    args.pass_over(name);
}

}  // namespace autotune
