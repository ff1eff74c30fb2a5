// A script of Megatron-LM or Megatron-DeepSpeed, and a config of Megatron-Bridge.

#include "src/formats/import/tool.h"

#include <algorithm>
#include <array>
#include <map>

#include "src/formats/import/configs.h"
#include "src/formats/import/recognise.h"
#include "src/formats/megatron/edits.h"
#include "src/formats/megatron/export.h"
#include "src/formats/megatron/import.h"

namespace autotune {
namespace {

using Json = nlohmann::ordered_json;

// The flags that together state some keys. A trailing ? marks one that is only ever added.
struct FlagGroup {
  std::string_view keys;
  std::string_view flags;
};

constexpr auto kFlagGroups = std::to_array<FlagGroup>({
    {"seq_len", "seq_length"},
    {"tp pp cp ep etp vpp pipeline_layout first_stage_layers last_stage_layers shard_size",
     "tensor_model_parallel_size pipeline_model_parallel_size context_parallel_size "
     "expert_model_parallel_size expert_tensor_parallel_size num_layers_per_virtual_pipeline_stage "
     "num_virtual_stages_per_pipeline_rank decoder_first_pipeline_num_layers "
     "decoder_last_pipeline_num_layers account_for_embedding_in_pipeline_split "
     "account_for_loss_in_pipeline_split pipeline_model_parallel_layout "
     "num_distributed_optimizer_instances sequence_parallel tp_comm_overlap"},
    {"micro_batch global_batch", "micro_batch_size global_batch_size"},
    {"sequence_parallel tp_overlap", "sequence_parallel tp_comm_overlap"},
    {"cp_exchange", "cp_comm_type hierarchical_context_parallel_sizes"},
    {"order", "use_tp_pp_dp_mapping"},
    {"zero_stage",
     "use_distributed_optimizer use_megatron_fsdp data_parallel_sharding_strategy ckpt_format?"},
    {"dp_overlap", "overlap_grad_reduce overlap_param_gather"},
    {"recompute recompute_layers recompute_modules",
     "recompute_granularity recompute_method recompute_num_layers recompute_modules "
     "recompute_activations moe_layer_recompute"},
    {"offload optimizer",
     "optimizer optimizer_cpu_offload use_precision_aware_optimizer exp_avg_dtype "
     "exp_avg_sq_dtype"},
    {"activations", "cpu_offloading_num_layers"},
    {"precision fp8_recipe fp8_weights",
     "bf16 fp16 fp8_format fp8_recipe fp8_param_gather fp4_format fp4_recipe fp4_param_gather"},
    {"grad_precision", "grad_reduce_in_bf16 accumulate_allreduce_grads_in_fp32"},
    {"attention", "attention_backend flash_attention_version"},
    {"dispatcher", "moe_token_dispatcher_type moe_flex_dispatcher_backend"},
    {"grouped_gemm", "moe_grouped_gemm"},
    {"ep_overlap", "overlap_moe_expert_parallel_comm"},
    {"capacity_factor", "moe_expert_capacity_factor moe_pad_expert_input_to_capacity"},
    {"cuda_graphs cuda_graph_scope", "cuda_graph_impl cuda_graph_modules te_rng_tracker?"},
});

// The script keeps its own loss, which the export would refuse.
Launch run_flags(Job job, const Layout& layout) {
  job.training.loss = Loss::parallel;
  Flags flags;
  add_run_flags(flags, job, layout);
  return flags.launch();
}

// A switch is an empty list.
std::map<std::string, Json> values_by_flag(const Launch& launch) {
  std::map<std::string, Json> values;
  Json* last = nullptr;
  for (const std::string& word : launch.arguments) {
    if (is_flag(word)) {
      last = &(values[flag_name(word)] = Json::array());
    } else if (last != nullptr) {
      last->push_back(typed_value(word));
    }
  }
  for (auto& [name, value] : values) {
    if (value.size() == 1 && name != "recompute_modules") value = Json(value.front());
  }
  return values;
}

// A tool with a table gives each switch a truth, and may default to what Megatron does not.
void state_flag(Changes& changes, const Run& run, const std::string& name, const Json& value) {
  const auto row = std::ranges::find(run.tool->settings, name, &Setting::common);
  if (row != run.tool->settings.end()) {
    const bool is_switch = row->usual == "true" || row->usual == "false" || name == "bf16";
    if (name == "recompute_granularity" && value.is_null())
      return state(changes, run, name, "none");
    return state(changes, run, name, is_switch ? Json(!value.is_null()) : value);
  }
  if (!run.tool->settings.empty()) return;
  const std::string stored(stored_name(name).first);
  // An absent size is 1, but etp follows tp.
  if (!run.args.has(stored) && value == 1 && name.ends_with("_parallel_size") &&
      name != "expert_tensor_parallel_size")
    return;
  changes.push_back({run.args.has(stored) ? stored : name, value});
}

Environment megatron_environment(const Job& job, const Layout& layout) {
  Environment variables = run_flags(job, layout).environment;
  std::erase_if(variables, [](const auto& each) { return each.first.starts_with("PYTORCH"); });
  return variables;
}

void read_megatron(const Run& /*run*/, Arguments& args, Draft& draft) {
  const Argument* given = args.peek("deepspeed");
  const std::shared_ptr<const DocNode> config = given == nullptr ? nullptr : given->tree;
  if (args.has("deepspeed_config") || config) args.set("deepspeed", {});
  if (config) fill_from_deepspeed(*config, args);
  import_megatron(args, draft);
  if (config) return import_zero(*config, true, draft);
  if (!args.on("deepspeed")) return;
  draft.note(fmt::format(
      "The ZeRO stage is ASSUMED to be {}, as DeepSpeed's config is not read; name that file "
      "after the script.",
      draft.text("current.zero_stage")));
}

// The config holds every default, so what is not read of it is not listed.
void read_bridge(const Run& /*run*/, Arguments& args, Draft& draft) {
  const std::shared_ptr<const DocNode> config = args.peek("config")->tree;
  read_bridge_config(*config, args, draft);
  import_megatron(args, draft);
  args.pass_over("*");
}

}  // namespace

std::vector<Stated> megatron_statements(const Job& job, const Layout& layout) {
  std::map<std::string, Json> values = values_by_flag(run_flags(job, layout));
  std::vector<Stated> statements;
  for (const FlagGroup& group : kFlagGroups) {
    Stated& stated = statements.emplace_back(Stated{std::string(group.keys)});
    for (const std::string& flag : words_of(group.flags)) {
      const std::string name = flag.substr(0, flag.find('?'));
      if (name == flag || !values[name].is_null()) stated.values.emplace_back(name, values[name]);
    }
  }
  return statements;
}

std::vector<Edit> megatron_edits(const Run& run, const Job& job, const Layout& layout) {
  if (job.training.framework != Framework::megatron) return {};
  std::vector<Edit> edits;
  for (const Stated& group : megatron_statements(job, layout)) {
    Changes changes;
    for (const auto& [name, value] : group.values) state_flag(changes, run, name, value);
    // Megatron refuses to start without the right number of queues.
    const bool needs_queues =
        run.tool->settings.empty() && (group.keys.starts_with("tp ") || group.keys == "zero_stage");
    for (const auto& [name, value] :
         needs_queues ? megatron_environment(job, layout) : Environment{}) {
      if (name == "CUDA_DEVICE_MAX_CONNECTIONS")
        changes.push_back({'$' + name, typed_value(value)});
    }
    edits.push_back({group.keys, {changes}});
  }
  return edits;
}

// Megatron-FSDP's checkpoints have a format of their own, so a run stays with it or without.
std::vector<LayoutChoices> megatron_ways(const Run& /*run*/, const Job& job) {
  const bool fsdp = !job.current.zero_stage.empty() && job.current.zero_stage.front() > 1;
  return {{.zero_stage = fsdp ? job.current.zero_stage : std::vector{1}}};
}

const Tool& megatron_tool() {
  static const Tool tool{.name = "Megatron-LM",
                         .runs_any_program = true,
                         .read = read_megatron,
                         .edits = megatron_edits,
                         .ways = megatron_ways,
                         .environment = megatron_environment};
  return tool;
}

const Tool& bridge_tool() {
  static const Tool tool{.name = "Megatron-Bridge", .read = read_bridge};
  return tool;
}

}  // namespace autotune
