#include "src/formats/trainer/sharding_edits.h"

#include <algorithm>

#include "model/core/deepspeed_sizes.h"
#include "model/core/layout_keys.h"
#include "model/layers/counts.h"
#include "src/formats/import/configs.h"
#include "src/formats/import/named_files.h"
#include "src/formats/trainer/export.h"
#include "src/formats/trainer/import.h"
#include "src/shell/words.h"
#include "src/text/text.h"

namespace autotune {
namespace {

using Json = nlohmann::ordered_json;

// Accelerate's few keys stand for DeepSpeed's config, or will.
bool accelerate_holds_zero(const Run& run) {
  return run.args.has(kAccelerate) && !run.args.has("deepspeed");
}

// The tool's other configs that differ from the run's in ZeRO's keys alone, as they are found.
std::vector<Argument> other_stock(const Run& run) {
  const Argument* named = run.args.peek("deepspeed");
  const StockConfig* own =
      named == nullptr ? nullptr : stock_config(*run.tool, "deepspeed", named->text);
  if (!run.tool->has_every_stage || (named != nullptr && own == nullptr) ||
      accelerate_holds_zero(run))
    return {};
  const auto rest = [](const Argument& config) {
    nlohmann::json whole = json_of(*config.tree);
    whole.erase("zero_optimization");
    return whole;
  };
  std::vector<Argument> found;
  for (const StockConfig& stock : run.tool->stock) {
    // A path is known only beside another.
    if (stock.setting != "deepspeed" || (own == nullptr && stock.name.ends_with(".json"))) continue;
    const std::string folder =
        own == nullptr ? "" : named->text.substr(0, named->text.size() - own->name.size());
    Run other = run;
    other.args.set_as_named("deepspeed", {.text = folder + std::string(stock.name),
                                          .file = own == nullptr ? "" : named->file});
    resolve_config(other, "deepspeed");
    const Argument& config = *other.args.peek("deepspeed");
    const bool alike = own == nullptr || (config.tree_file.empty() == named->tree_file.empty() &&
                                          rest(config) == rest(*named));
    if (alike) found.push_back(config);
  }
  return found;
}

Changes without_fsdp(const Run& run) {
  return {
      {"fsdp"}, {"fsdp_config"}, {run.tool->fsdp_form == FsdpForm::keys ? "fsdp_version" : "fsdp"}};
}

// Sharders leave integer tensors whole, and bitsandbytes cannot update FSDP's tensors.
Changes for_shards(const Run& run, const Job& job, const Layout& layout) {
  Changes changes;
  if (layout.zero_stage == 0) return changes;
  const Training& training = job.training;
  if (training.lora.base_precision == BasePrecision::int4)
    state(changes, run, "quant_storage", compute_dtype(training));
  if (training.framework == Framework::transformers && training.optimizer == Optimizer::adam_8bit)
    state(changes, run, "optim", optimizer_name(training, layout));
  if (training.framework == Framework::transformers)
    state(changes, run, "reentrant_until_fsdp", false);
  return changes;
}

std::vector<Edit> accelerates_zero_edits(const Run& run, const Job& job, const Layout& layout) {
  const Section keys = accelerate_section(run.args, "deepspeed_config");
  Changes stage{keys.change("zero_stage", layout.zero_stage),
                keys.change("zero3_init_flag", layout.zero_stage == 3)};
  if (layout.zero_stage == 3) stage.push_back(keys.change("zero3_save_16bit_model", true));
  // Under DeepSpeed, the Trainer refuses a precision that only Accelerate has.
  Changes framework = without_fsdp(run);
  state(framework, run, job.training.precision == Precision::fp16 ? "fp16" : "bf16",
        job.training.precision != Precision::fp32);
  const auto device = [](bool offloads) { return offloads ? "cpu" : "none"; };
  return {{"framework",
           {joined_changes(framework, {{kAccelerate, "DEEPSPEED", "distributed_type"},
                                       keys.change("zero_stage", layout.zero_stage)})}},
          {"zero_stage", {joined_changes(stage, for_shards(run, job, layout))}},
          {"offload",
           {{keys.change("offload_optimizer_device", device(offloads_optimizer(layout.offload))),
             keys.change("offload_param_device", device(offloads_parameters(layout.offload)))}}}};
}

std::vector<Edit> zero_edits(const Run& run, const Job& job, const Layout& layout) {
  const Section zero{"deepspeed", "zero_optimization.",
                     deepspeed_section(run).find("zero_optimization")};
  const Changes shards = for_shards(run, job, layout);
  Edit swap{"framework zero_stage offload dp_overlap reshard_after_forward"};
  for (const DeepSpeedSize& size : kDeepSpeedSizes) swap.keys += ' ' + std::string(size.name);
  for (const Argument& stock : other_stock(run))
    swap.ways.push_back(
        joined_changes(joined_changes(without_fsdp(run), shards), {{"deepspeed", stock.text}}));
  swap.ways.emplace_back();

  Changes stage = joined_changes(shards, {zero.change("stage", layout.zero_stage)});
  // The Trainer saves no weights without it.
  if (layout.zero_stage == 3 && zero.find("gather_16bit_weights_on_model_save") == nullptr)
    stage.push_back(zero.change("stage3_gather_16bit_weights_on_model_save", true));
  if (layout.zero_stage == 3 && job.training.optimizer == Optimizer::muon)
    stage.push_back(zero.change("reduce_scatter", false));  // which its Muon refuses
  Changes offload;
  for (const auto& [key, wanted] :
       {std::pair{"offload_optimizer", offloads_optimizer(layout.offload)},
        {"offload_param", offloads_parameters(layout.offload)}}) {
    if (wanted || zero.find(key) != nullptr)
      offload.push_back(
          {"deepspeed", wanted ? "cpu" : "none", fmt::format("{}{}.device", zero.path, key)});
    if (wanted)
      offload.push_back({"deepspeed", true, fmt::format("{}{}.pin_memory", zero.path, key)});
  }
  if (zero.find("cpu_offload") != nullptr) offload.push_back(zero.change("cpu_offload", false));
  const auto size_change = [&zero](std::string_view name, std::int64_t value) {
    const std::string_view bare =
        name.starts_with("stage3_") ? name.substr(name.find('_') + 1) : name;
    return zero.change(zero.find(bare) != nullptr ? bare : name, value);
  };
  // A weight's next use is at most a forward and a backward pass away.
  const auto all = static_cast<std::int64_t>(2 * count_parameters(job.model).total) + 1;
  const bool keeps = !layout.reshard_after_forward;
  std::vector<Edit> edits{
      swap,
      {"framework",
       {joined_changes(without_fsdp(run), {{"deepspeed", Json::parse(deepspeed_json("{}"))}})}},
      {"zero_stage", {stage}},
      {"offload", {offload}},
      {"dp_overlap", {{zero.change("overlap_comm", layout.dp_overlap)}}},
      {"reshard_after_forward",
       {{size_change("stage3_max_reuse_distance", keeps ? all : layout.stage3_max_reuse_distance),
         size_change("stage3_max_live_parameters",
                     keeps ? all : layout.stage3_max_live_parameters)}}},
      {"tp", {{{"deepspeed", layout.tp, "tensor_parallel.autotp_size"}}}}};
  for (const DeepSpeedSize& size : kDeepSpeedSizes)
    edits.push_back({std::string(size.name), {{size_change(size.name, layout.*size.value)}}});
  return edits;
}

std::string fsdp_words(const Layout& layout) {
  return fmt::format("{} auto_wrap{}", layout.zero_stage == 2 ? "shard_grad_op" : "full_shard",
                     offloads_parameters(layout.offload) ? " offload" : "");
}

// For a run that has none.
std::vector<Changes> new_fsdp(const Run& run, const Job& job, const Layout& layout) {
  const bool offloads = offloads_parameters(layout.offload);
  Json keys{{"auto_wrap_policy", "TRANSFORMER_BASED_WRAP"},
            {"reshard_after_forward", layout.reshard_after_forward},
            {"state_dict_type", "FULL_STATE_DICT"}};
  // Quantising on one rank alone leaves the others with other shapes.
  if (job.training.lora.base_precision == BasePrecision::bf16)
    keys["cpu_ram_efficient_loading"] = true;
  if (run.args.has(kAccelerate)) {
    const Section section = accelerate_section(run.args, "fsdp_config");
    Changes changes{{kAccelerate, "FSDP", "distributed_type"},
                    section.change("version", 2),
                    section.change("offload_params", offloads)};
    for (const auto& [key, value] : keys.items()) changes.push_back(section.change(key, value));
    return {changes};
  }
  if (run.tool->fsdp_form == FsdpForm::words) {
    Json config{{"version", 2}};
    if (!layout.reshard_after_forward) config["reshard_after_forward"] = false;
    return {{{"fsdp", fsdp_words(layout)}, {"fsdp_config", config}}};
  }
  if (run.tool->fsdp_form == FsdpForm::keys) {
    keys["offload_params"] = offloads;
    return {{{"fsdp_version", 2}, {"fsdp_config", keys}}};
  }
  keys["fsdp_version"] = 2;
  const Changes whole{
      {"fsdp",
       {{"fsdp", offloads ? "full_shard auto_wrap offload" : "full_shard auto_wrap"},
        {"fsdp_config", keys}}}};
  // The tool's own config recomputes, and saves shards.
  if (layout.recompute != Recompute::full || run.args.has("save_only_model") || keys.size() < 5)
    return {whole};
  return {{{"fsdp", "fsdp2"}}, whole};
}

bool is_in_words(const Run& run, const Fsdp& fsdp) {
  return run.tool->fsdp_form == FsdpForm::words && fsdp.keys.setting != kAccelerate &&
         !fsdp.strategy.empty() && fsdp.keys.find("reshard_after_forward") == nullptr &&
         fsdp.keys.find("sharding_strategy") == nullptr && !fsdp.strategy.starts_with("hybrid");
}

// FSDP 1 names a strategy instead.
bool has_truth_for_resharding(const Fsdp& fsdp) {
  return fsdp.version == 2 && (fsdp.strategy.empty() || fsdp.strategy == "full_shard");
}

Changes changed_fsdp(const Run& run, const Fsdp& fsdp, const Layout& layout) {
  const bool offloads = offloads_parameters(layout.offload);
  const Section& keys = fsdp.keys;
  const bool own_key = keys.setting == kAccelerate || run.tool->fsdp_form == FsdpForm::keys ||
                       keys.find("offload_params") != nullptr;
  Changes changes;
  if (fsdp.version == 1 && keys.setting == kAccelerate && !fsdp.strategy.starts_with("hybrid")) {
    const char* key =
        keys.find("sharding_strategy") != nullptr ? "sharding_strategy" : "reshard_after_forward";
    if ((layout.zero_stage == 2) != (fsdp.strategy == "shard_grad_op"))
      changes.push_back(keys.change(key, layout.zero_stage == 2 ? "SHARD_GRAD_OP" : "FULL_SHARD"));
  }
  if (is_in_words(run, fsdp)) {
    if (!layout.reshard_after_forward)
      changes.push_back(keys.change("reshard_after_forward", false));
    changes.push_back({"fsdp", fsdp_words(layout)});
    if (fsdp.offloads && !offloads && (own_key || keys.find("cpu_offload") != nullptr))
      changes.push_back(keys.change(own_key ? "offload_params" : "cpu_offload", false));
    return changes;
  }
  if (has_truth_for_resharding(fsdp) && fsdp.reshards != layout.reshard_after_forward)
    changes.push_back(keys.change("reshard_after_forward", layout.reshard_after_forward));
  if (fsdp.offloads == offloads) return changes;
  changes.push_back(keys.change(own_key ? "offload_params" : "cpu_offload", offloads));
  if (keys.setting == "fsdp") changes.push_back({"fsdp", fsdp_words(layout), "fsdp"});
  return changes;
}

// Not if the key belongs into a file that is not at hand, whose other settings would be lost.
bool can_sync(const Run& run) {
  const Argument* config = run.args.peek("accelerator_config");
  return config == nullptr || config->tree != nullptr;
}

std::vector<Edit> fsdp_edits(const Run& run, const Job& job, const Layout& layout) {
  Changes cleared{{"deepspeed"}};
  const std::optional<Fsdp> fsdp = fsdp_of(*run.tool, run.args);
  std::vector<Changes> ways;
  if (layout.zero_stage == 0) {
    ways = {without_fsdp(run)};
    if (distributed_type(run.args) == "fsdp" || distributed_type(run.args) == "deepspeed")
      cleared.push_back(
          {kAccelerate, job.cluster.gpus > 1 ? "MULTI_GPU" : "NO", "distributed_type"});
  } else if (fsdp) {
    ways = {changed_fsdp(run, *fsdp, layout)};
  } else {
    ways = new_fsdp(run, job, layout);
    cleared = joined_changes(cleared, for_shards(run, job, layout));
  }
  for (Changes& way : ways) way = joined_changes(cleared, way);
  if (layout.zero_stage == 0) {
    for (const char* size : {"replicas", "shards"}) state(ways.front(), run, size, nullptr);
  }
  Changes syncs;
  if (can_sync(run)) state(syncs, run, "sync_each_batch", layout.sync_each_batch);
  // ms-swift turns this off only while it is given no config for Accelerate.
  if (!syncs.empty() && !run.args.has("accelerator_config"))
    state(syncs, run, "dispatch_batches", false);
  return {{"framework zero_stage reshard_after_forward offload", ways},
          {"sync_each_batch", {syncs}}};
}

std::vector<LayoutChoices> zero_ways(const Run& run, const Job& job, const LayoutChoices& base) {
  std::vector<LayoutChoices> ways;
  const auto add_config = [&](const DocNode& config) {
    ways.push_back(changed(base, zero_choices(config, job.model)));
  };
  for (const Argument& stock : other_stock(run)) add_config(*stock.tree);
  if (accelerate_holds_zero(run)) {
    for (const int stage : {1, 2, 3}) {
      add_config(accelerates_deepspeed(stage, "none", "none"));
      add_config(accelerates_deepspeed(stage, "cpu", "none"));
    }
    add_config(accelerates_deepspeed(3, "cpu", "cpu"));
  }
  if (!ways.empty()) return ways;
  for (const Offload offload : {Offload::none, Offload::optimizer, Offload::parameters})
    ways.emplace_back(base).offload = {offload};
  return ways;
}

std::vector<LayoutChoices> fsdp_ways(const Run& run, const Job& job, LayoutChoices base) {
  const std::optional<Fsdp> fsdp = fsdp_of(*run.tool, run.args);
  const bool sharded = job.current.zero_stage != std::vector{0};
  // Without FSDP, some tools would train in bf16 what FSDP widens. And checkpoints that come
  // quantised cannot be sharded.
  const bool must_shard = sharded && job.training.lora.rank == 0 && job.training.master_weights &&
                          run.tool->fsdp_form == FsdpForm::keys;
  const bool fails =
      mixes_trained_widths(job.training) || copies_tied_tables(job.model, job.training);
  const bool may_shard =
      fsdp || (job.cluster.gpus > 1 && job.model.quantization.method.empty() && !fails);
  std::vector<LayoutChoices> ways;
  if (!must_shard && base.tp == std::vector{1} && base.cp == std::vector{1})
    ways.push_back(
        changed(base, {.zero_stage = {0}, .shard_size = {0}, .offload = {Offload::none}}));
  if (!may_shard && !ways.empty()) return ways;
  base.zero_stage = {3};
  if (!can_sync(run)) base.sync_each_batch = {false};
  if (fsdp ? is_in_words(run, *fsdp) && fsdp->version == 2
           : run.tool->fsdp_form == FsdpForm::words && !run.args.has(kAccelerate)) {
    base.zero_stage = {3, 2};
    base.reshard_after_forward = {true};
  } else if (fsdp && !has_truth_for_resharding(*fsdp)) {
    base.zero_stage = job.current.zero_stage;
    base.reshard_after_forward = {fsdp->reshards};
  }
  for (const Offload offload : {Offload::none, Offload::parameters})
    ways.emplace_back(base).offload = {offload};
  return ways;
}

}  // namespace

Section deepspeed_section(const Run& run) {
  const Argument* config = run.args.peek("deepspeed");
  return {"deepspeed", "", config == nullptr ? nullptr : config->tree.get()};
}

Changes mesh_changes(const Run& run, const Layout& layout) {
  const int shards = layout.zero_stage == 0 ? layout.dp : dp_shards(layout);
  Changes changes;
  state(changes, run, "tp", layout.tp);
  state(changes, run, "cp", layout.cp);
  state(changes, run, "replicas", layout.dp / shards);
  if (layout.zero_stage > 0 &&
      (layout.tp * layout.cp > 1 || shards < layout.dp || run.args.has("dp_shard_size")))
    state(changes, run, "shards", shards);
  const Section mesh = accelerate_section(run.args, "parallelism_config");
  if (mesh.map == nullptr) return changes;
  const char* split = distributed_type(run.args) == "deepspeed" ? "sp" : "cp";
  for (const auto& [name, size] : {std::pair{"tp", layout.tp},
                                   {split, layout.cp},
                                   {"dp_replicate", layout.dp / shards},
                                   {"dp_shard", shards}}) {
    const std::string key = fmt::format("parallelism_config_{}_size", name);
    if (size > 1 || mesh.find(key) != nullptr) changes.push_back(mesh.change(key, size));
  }
  return changes;
}

Changes joined_changes(Changes changes, const Changes& more) {
  changes.insert(changes.end(), more.begin(), more.end());
  return changes;
}

std::vector<Edit> sharding_edits(const Run& run, const Job& job, const Layout& layout) {
  if (job.training.framework == Framework::transformers) return fsdp_edits(run, job, layout);
  if (job.training.framework != Framework::deepspeed) return {};
  return accelerate_holds_zero(run) ? accelerates_zero_edits(run, job, layout)
                                    : zero_edits(run, job, layout);
}

std::vector<LayoutChoices> trainer_ways(const Run& run, const Job& job) {
  const LayoutChoices& current = job.current;
  LayoutChoices base{.tp = current.tp,
                     .pp = {1},
                     .cp = current.cp,
                     .ep = {1},
                     .shard_size = current.shard_size.empty() || !current.dp.empty()
                                       ? std::vector{0}
                                       : current.shard_size,
                     .recompute = {Recompute::none, Recompute::full},
                     .recompute_layers = {0},
                     .cp_exchange = current.cp_exchange};
  std::vector<LayoutChoices> ways = job.training.framework == Framework::deepspeed
                                        ? zero_ways(run, job, base)
                                        : fsdp_ways(run, job, base);
  if (!can_state(run, "offload_activations")) return ways;
  for (LayoutChoices way : std::vector(ways)) {
    const Offload state = way.offload.front();
    way.offload = {state == Offload::none        ? Offload::activations
                   : state == Offload::optimizer ? Offload::optimizer_activations
                                                 : Offload::all};
    way.recompute = {Recompute::full};
    ways.push_back(std::move(way));
  }
  return ways;
}

}  // namespace autotune
