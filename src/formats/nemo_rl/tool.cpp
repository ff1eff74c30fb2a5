// A config of NeMo-RL with those that it inherits, and a script that overrides its keys.

#include <algorithm>
#include <filesystem>

#include "src/formats/edit/editors.h"
#include "src/formats/import/hydra.h"
#include "src/formats/import/named_files.h"
#include "src/formats/nemo_rl/table.h"
#include "src/formats/rl/edits.h"
#include "src/formats/rl/import.h"
#include "src/formats/trainer/import.h"
#include "src/text/origins.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr int kMaxInherited = 64;

constexpr std::string_view kNemoHarmless =
    "-* config grpo.* ppo.* dpo.* loss_fn.* value_loss_fn.* reward_penalties.* checkpointing.* "
    "logger.* data.* data_plane.* env.* cluster.* *.tokenizer.* *.scheduler* *.max_grad_norm "
    "*.optimizer.kwargs.* *.optimizer.*lr *.optimizer.weight_decay *.optimizer.adam_* "
    "*.optimizer.sgd_* *.optimizer.clip_grad *.optimizer.?f16 *.optimizer.fp16 *.params_dtype "
    "*.generation_batch_size *.logprob_batch_size *.dynamic_batching.* *.sequence_packing.* "
    "*_cfg.enabled *._v2 *.reward_model_cfg.* *.checkpoint.* *.lora_cfg.* *.peft.* policy.draft.* "
    "*.env_vars.* *.pipeline_dtype *.freeze_moe_router *.moe_router_* *.mtp_* *.cuda_graph_* "
    "*.empty_unused_memory_level *.fused_linear_logprobs_chunk_size *.force_reconvert_from_hf "
    "*.converter_type *.moe_per_layer_logging *.use_gloo_process_groups *.use_custom_fsdp "
    "*.data_parallel_sharding_strategy *.use_fused_weighted_squared_relu *.train_iters "
    "*.generation.*temperature *.generation.*top_? *.generation.stop_* *port* *.refit_* "
    "*.generation.backend *_metrics_logger* *.use_tqdm *.logprobs_mode *.use_deep_gemm "
    "*.reset_encoder_cache* *.sglang_router_config.* *.sglang_server_config.* *.model_path *seed "
    "*.sglang_cfg.dtype *.sglang_cfg.pp_size";

// Without its base, a config must say all of this itself.
constexpr std::string_view kNemoEssentials =
    "policy.megatron_cfg.enabled policy.dtensor_cfg.enabled policy.sequence_packing.enabled "
    "policy.dynamic_batching.enabled policy.precision policy.train_global_batch_size "
    "policy.max_total_sequence_length cluster.num_nodes cluster.gpus_per_node";

bool is_turned_on(const Arguments& args, std::string_view name) {
  Arguments copy = args;
  return copy.on(name);
}

// A later base wins over an earlier one. Returns the entry of one that is not found, if any.
std::optional<DocNode> inherit(Run& run, DottedKeys& keys, const std::string& file, int& budget) {
  if (--budget < 0) throw error_at(file, "", "its defaults lead in a circle; remove one");
  const DocNode config = document_of(run, file);
  keys.add(config);
  const DocNode* defaults = config.find("defaults");
  if (defaults == nullptr) return std::nullopt;
  std::optional<DocNode> missing;
  std::vector<Value> bases = Value(*defaults, "defaults").items();
  std::ranges::reverse(bases);
  for (const Value& base : bases) {
    std::error_code ignored;
    const auto path = std::filesystem::absolute(file, ignored).parent_path() / base.text();
    const std::string found = open_named(run, path.lexically_normal().string(), file);
    const auto lacks = found.empty() ? base.node() : inherit(run, keys, found, budget);
    if (lacks) missing = lacks;
  }
  return missing;
}

// Each program has a config beside it, for a command that names none.
std::string own_nemo_config(Run& run) {
  const std::filesystem::path program = run.args.peek("-program")->text;
  const std::string name = program.filename().string();
  const char* config = name == "run_grpo.py"  ? "grpo_math_1B.yaml"
                       : name == "run_ppo.py" ? "ppo_math_1B.yaml"
                       : name == "run_dpo.py" ? "dpo.yaml"
                                              : "";
  std::string file =
      open_named(run, (program.parent_path() / "configs" / config).string(), run.script);
  if (file.empty())
    throw error_at(run.script, "", "the program's own config is not found; name that file too");
  return file;
}

void open_nemo_configs(Run& run) {
  if (run.settings.empty()) run.settings = own_nemo_config(run);
  DottedKeys keys(run);
  int budget = kMaxInherited;
  if (const auto missing = inherit(run, keys, run.settings, budget)) {
    const std::string name = shown(file_label(missing->text));
    const auto has = [&run](const std::string& key) { return run.args.has(key); };
    if (!std::ranges::all_of(words_of(kNemoEssentials), has)) {
      throw error_at(missing->place, "",
                     fmt::format("it inherits {}, which is not found; correct its path", name));
    }
    run.remarks.unmodelled.push_back(fmt::format(
        "{}: {} is not found, so what it adds is not read, and may matter.", missing->place, name));
  }
  for (const char* algorithm : {"grpo", "ppo", "dpo"}) {
    const auto next = run.args.all().lower_bound(algorithm + std::string("."));
    if (next != run.args.all().end() && next->first.starts_with(algorithm + std::string(".")))
      return run.args.set_as_named("-algorithm", {.text = algorithm});
  }
  throw unknown_file(run.settings, "NeMo-RL without grpo, ppo or dpo");
}

NemoKind nemo_kind_of(const Run& run) {
  Arguments args = interpolated(run.args, {});
  NemoKind kind{.algorithm = args.text("-algorithm"),
                .megatron = is_turned_on(args, "policy.megatron_cfg.enabled"),
                .pads = is_turned_on(args, "policy.dynamic_batching.enabled")};
  const std::string engine = args.text("policy.generation.backend", "vllm");
  if (kind.algorithm != "dpo" && engine != "vllm" && engine != "sglang")
    throw args.refusal("policy.generation.backend", "is not modelled; use vllm or sglang");
  kind.sglang = engine == "sglang";
  return kind;
}

void read_nemo(const Run& run, Arguments& args, Draft& draft) {
  const NemoKind kind = nemo_kind_of(run);
  const RlTable table = nemo_table(kind);
  args = interpolated(args, table.policy.all());
  Arguments common = common_settings(table.policy.all(), args);
  import_named_model(common, draft);
  common.set("engine", {.text = kind.sglang ? "sglang" : "vllm"});
  if (common.on("all_targets")) common.erase("lora_targets");
  if (kind.pads) draft.leave_out(args, "policy.dynamic_batching.enabled", "padding is not priced");
  if (kind.algorithm == "ppo" && is_turned_on(args, "value.megatron_cfg.enabled") != kind.megatron)
    draft.leave_out(args, "value.megatron_cfg.enabled", "the critic has the policy's back end");
  // A config holds the keys of every back end.
  args.pass_over(kind.megatron ? "*.dtensor_cfg.*" : "*.megatron_cfg.*");
  if (kind.megatron) args.pass_over("*[ye].optimizer.*");
  for (const char* engine :
       {"mcore_generation_config.", "trtllm_", kind.sglang ? "vllm_" : "sglang_"})
    args.pass_over(fmt::format("policy.generation.{}*", engine));
  import_rl(table, args, common, draft);
}

std::vector<Edit> nemo_edits(const Run& run, const Job& job, const Layout& layout) {
  const RlTable table = nemo_table(nemo_kind_of(run));
  if (table.framework != job.training.framework) return {};
  check_for_nemo(job, layout);
  return rl_edits(table, interpolated(run.args, table.policy.all()), job, layout);
}

// Without its line, a key would have the inherited value.
Splices nemo_splices(const Run& /*run*/, std::string_view text, const Changes& changes) {
  std::vector<KeyChange> keys;
  for (const Change& change : changes)
    keys.push_back(
        {words_of(change.setting, "."), change.value.is_null() ? written_null() : change.value});
  return yaml_splices(std::string(text), keys);
}

std::vector<LayoutChoices> nemo_ways(const Run& run, const Job& job) {
  std::vector<LayoutChoices> ways = rl_ways(run, job);
  if (nemo_kind_of(run).pads || job.training.framework == Framework::fsdp)
    ways.front().cp = job.current.cp;
  return ways;
}

}  // namespace

const Tool& nemo_rl_tool() {
  static const Tool tool{.name = "NeMo-RL",
                         .harmless = kNemoHarmless,
                         .takes_overrides = true,
                         .library = RlLibrary::nemo_rl,
                         .open_configs = open_nemo_configs,
                         .read = read_nemo,
                         .edits = nemo_edits,
                         .ways = nemo_ways,
                         .splices = nemo_splices};
  return tool;
}

}  // namespace autotune
