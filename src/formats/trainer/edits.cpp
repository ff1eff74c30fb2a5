// A plan, in the common settings of the tools on the Trainer.

#include <algorithm>

#include "model/core/deepspeed_sizes.h"
#include "model/core/layout_keys.h"
#include "model/core/names.h"
#include "model/layers/counts.h"
#include "model/layers/lora.h"
#include "src/formats/import/configs.h"
#include "src/formats/trainer/export.h"
#include "src/formats/trainer/import.h"
#include "src/formats/trainer/peft_names.h"
#include "src/formats/trainer/sharding_edits.h"

namespace autotune {
namespace {

using Json = nlohmann::ordered_json;

Changes stated(const Run& run, std::initializer_list<std::pair<std::string_view, Json>> values) {
  Changes changes;
  for (const auto& [name, value] : values) state(changes, run, name, value);
  return changes;
}

// DeepSpeed and Accelerate refuse a number of their own that differs from the Trainer's.
Changes batch_changes(const Run& run, const Job& job, const Layout& layout) {
  const int steps = job.training.global_batch / layout.dp / layout.micro_batch;
  Changes changes = stated(
      run,
      {{"micro_batch", layout.micro_batch}, {"accumulation", steps}, {"unused_batch", nullptr}});
  if (eval_batch_of(run) > layout.micro_batch || layout.eval_batch > layout.micro_batch)
    state(changes, run, "eval_batch", std::max(layout.micro_batch, layout.eval_batch));
  const auto follow = [&changes](const Section& keys, const char* key, int value) {
    const DocNode* entry = keys.find(key);
    if (entry != nullptr && entry->text != "auto") changes.push_back(keys.change(key, value));
  };
  const Section config = deepspeed_section(run);
  follow(config, "train_micro_batch_size_per_gpu", layout.micro_batch);
  follow(config, "gradient_accumulation_steps", steps);
  follow(config, "train_batch_size", job.training.global_batch);
  follow(accelerate_section(run.args, "deepspeed_config"), "gradient_accumulation_steps", steps);
  return changes;
}

Changes checkpointing_changes(const Run& run, const Layout& layout) {
  const bool recomputes = layout.recompute == Recompute::full;
  const std::optional<Fsdp> fsdp = fsdp_of(*run.tool, run.args);
  Changes changes;
  // FSDP's own saves a second gather in the backward pass.
  const bool by_fsdp = fsdp && fsdp->keys.find("activation_checkpointing") != nullptr;
  if (by_fsdp) changes.push_back(fsdp->keys.change("activation_checkpointing", recomputes));
  // The Trainer refuses both at once.
  state(changes, run, "checkpointing", recomputes && !by_fsdp);
  if (!recomputes) state(changes, run, "offload_activations", false);
  if (run.args.has("activation_checkpointing_kwargs"))
    changes.push_back({"activation_checkpointing_kwargs", nullptr, "every_n_layers"});
  return changes;
}

std::vector<Changes> precision_ways(const Run& run, const Training& training) {
  const bool fp16 = training.precision == Precision::fp16;
  const bool fp32 = training.precision == Precision::fp32;
  Changes mixed = stated(
      run,
      {{"bf16", !fp16 && !fp32}, {"fp16", fp16}, {"fp8", training.precision == Precision::fp8}});
  const Section config = deepspeed_section(run);
  for (const auto& [name, on] : {std::pair{"bf16", !fp16 && !fp32}, {"fp16", fp16}}) {
    const DocNode* enabled = Section{.map = config.find(name)}.find("enabled");
    if (enabled != nullptr && enabled->text != "auto")
      mixed.push_back({"deepspeed", on, fmt::format("{}.enabled", name)});
  }
  const std::string_view dtype = compute_dtype(training);
  if (training.master_weights) {
    const Changes wide = joined_changes(mixed, stated(run, {{"dtype", "float32"}}));
    return {mixed,
            joined_changes(mixed, stated(run, {{"upcast", true}})),
            joined_changes(mixed, stated(run, {{"dtype", dtype}})),
            wide,
            joined_changes(wide, {{"fp16", fp16}}),  // which ms-swift turns on for fp32 weights
            {}};
  }
  const Changes loaded = stated(run, {{"dtype", dtype}, {"upcast", false}});
  Changes unmixed = joined_changes(loaded, stated(run, {{"bf16", false}, {"fp16", false}}));
  if (accelerate_section(run.args).find("mixed_precision") != nullptr)
    unmixed.push_back({kAccelerate, "no", "mixed_precision"});
  return {joined_changes(mixed, loaded), unmixed, {}};
}

}  // namespace

Json target_names(const Model& model, Targets set, bool by_name) {
  if (set == targets::all_linear && !by_name) return Json::array({"all-linear"});
  return module_names(model, set);
}

std::vector<Edit> adapter_edits(const Run& run, const Job& job, const Json& targets) {
  const Training& training = job.training;
  const Lora& lora = training.lora;
  if (lora.rank == 0)
    return {
        {"lora",
         {stated(run, {{"tuner", "full"}, {"4bit", false}, {"8bit", false}, {"bits", nullptr}})}}};
  const int bits = lora.base_precision == BasePrecision::int4   ? 4
                   : lora.base_precision == BasePrecision::int8 ? 8
                                                                : 0;
  Changes changes = stated(run, {{"tuner", "lora"},
                                 {"lora_rank", lora.rank},
                                 {"lora_dropout", lora.dropout},
                                 {"dora", lora.dora}});
  if (can_say(run, "tuner", "qlora")) changes.push_back({"adapter", bits == 4 ? "qlora" : "lora"});
  std::vector<Changes> ways{changes};
  const auto add = [&](const Changes& more) {
    changes.insert(changes.end(), more.begin(), more.end());
    ways.push_back(changes);
  };
  add(stated(run, {{"4bit", bits == 4},
                   {"8bit", bits == 8},
                   {"bits", bits > 0 ? Json(bits) : Json()},
                   {"quant_method", bits > 0 ? Json("bnb") : Json()},
                   {"quantize_experts", lora.quantize_experts}}));
  const bool all = targets == Json::array({"all-linear"});
  Changes named = stated(run, {{"all_targets", all}});
  if (!all || !can_state(run, "all_targets")) state(named, run, "lora_targets", targets);
  add(named);
  const auto list = [](const Words& names) { return names.empty() ? Json() : Json(names); };
  add(stated(run, {{"lora_parameters", list(parameter_names(job.model, lora))}}));
  add(stated(run, {{"lora_copies", list(table_names(job.model, lora.modules_to_save))}}));
  if (bits == 4) {
    Changes scales = stated(run, {{"double_quant", lora.double_quant}});
    if (lora.quantize_experts) state(scales, run, "double_quant_experts", lora.double_quant);
    add(scales);
  }
  const Changes loaded = stated(run, {{"dtype", loaded_dtype(training)}});
  add(loaded);
  ways.insert(ways.begin() + 1, joined_changes(ways.front(), loaded));
  if (training.precision == Precision::bf16 && (bits > 0 || lora.modules_to_save != 0))
    add(stated(run, {{"upcast", lora.fp32_adapters || lora.fp32_tables}}));
  if (bits != 8) return {{"lora", ways}};
  // It is stated even where it is the default, as that differs between releases.
  return {{"", {stated(run, {{"reentrant", lora.reentrant}})}}, {"lora", ways}};
}

std::vector<Edit> trainer_edits(const Run& run, const Job& job, const Layout& layout) {
  const Training& training = job.training;
  const bool chunked = training.loss == Loss::chunked;
  const bool fused = training.fused_kernels == true;
  const bool lists = run.tool->lists_linears && job.model.experts > 0;
  const bool has_mlps = may_have_linear_mlps(job.model);
  // Beside such MLPs, a file may run without the experts' adapters that the plan counts.
  if (!lists || !has_mlps || training.lora.target_experts)
    Refusals{run.tool->name}.refuse(experts_limit(job));
  std::vector<Edit> edits{
      {"seq_len", {stated(run, {{"seq_len", training.seq_len}})}},
      {"tp cp dp shard_size", {mesh_changes(run, layout)}},
      {"micro_batch global_batch eval_batch", {batch_changes(run, job, layout)}},
      {"recompute recompute_layers", {checkpointing_changes(run, layout)}},
      {"activations",
       {stated(run, {{"offload_activations", offloads_activations(layout.offload)}})}}};
  const auto append = [&edits](const std::vector<Edit>& more) {
    edits.insert(edits.end(), more.begin(), more.end());
  };
  append(adapter_edits(run, job,
                       target_names(job.model, training.lora.targets,
                                    lists && (finds_experts(job.model) || !has_mlps))));
  append(sharding_edits(run, job, layout));
  append(
      {{"precision master_weights", precision_ways(run, training)},
       {"optimizer fused_optimizer", {stated(run, {{"optim", optimizer_name(training, layout)}})}},
       {"attention", {stated(run, {{"attention", attention_implementation(job, layout)}})}},
       {"label_smoothing", {stated(run, {{"label_smoothing", training.label_smoothing}})}},
       {"loss fused_kernels",
        {stated(run, {{"liger", fused}}), stated(run, {{"chunked_loss", chunked}}), {}}},
       {"frozen",
        {stated(run, {{"freeze_vision", (training.frozen & frozen::vision) != 0},
                      {"freeze_projector", (training.frozen & frozen::projector) != 0},
                      {"freeze_language", (training.frozen & frozen::language) != 0}})}}});
  return edits;
}

}  // namespace autotune
