#include "src/formats/import/recognise.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "src/formats/import/configs.h"
#include "src/formats/torchtitan/launch.h"
#include "src/shell/syntax.h"
#include "src/text/text.h"

namespace autotune {
namespace {

using ToolOf = const Tool& (*)();

// A program, as patterns of a word, and the verbs after it with which it is that tool.
struct KnownProgram {
  std::string_view programs;
  std::string_view verbs;  // empty: it takes none
  ToolOf tool;             // null: it is refused
  std::string_view name;
};

constexpr std::string_view kSwift = "swift */bin/swift";
constexpr std::string_view kSwiftMegatron = "megatron */bin/megatron";
constexpr std::string_view kTrl = "trl */bin/trl";

constexpr auto kPrograms = std::to_array<KnownProgram>({
    {kSwift, "sft pt", swift_tool},
    {"*swift?cli?sft* *swift?cli?pt*", "", swift_tool},
    {kSwiftMegatron, "sft pt", swift_megatron_tool},
    {"*swift?cli?_megatron?sft* *swift?cli?_megatron?pt*", "", swift_megatron_tool},
    {"*llamafactory-cli lmf llamafactory.cli", "train sft", llama_factory_tool},
    {"*llamafactory/launcher.py llamafactory.launcher", "", llama_factory_tool},
    {"axolotl */bin/axolotl", "train", axolotl_tool},
    {"axolotl.cli.train", "", axolotl_tool},
    {kTrl, "sft", trl_tool},
    {"*trl?scripts?sft* *examples/scripts/sft*.py", "", trl_tool},
    {kTrl, "dpo", trl_dpo_tool},
    {"*trl?scripts?dpo* *examples/scripts/dpo.py", "", trl_dpo_tool},
    {kTrl, "grpo", trl_grpo_tool},
    {"*trl?scripts?grpo*", "", trl_grpo_tool},
    {"verl.trainer.main_ppo *verl/trainer/main_ppo.py "
     "verl.experimental.one_step_off_policy.main_ppo",
     "", verl_tool},
    {"*examples/*run_grpo*.py *examples/run_vlm_grpo.py *examples/run_[dp]po.py", "", nemo_rl_tool},
    {"torchtitan.train *torchtitan/train.py", "", torchtitan_tool},
    {kSwift, "rlhf", nullptr, "swift rlhf"},
    {kSwiftMegatron, "rlhf", nullptr, "megatron rlhf"},
    {"*swift?cli?*rlhf*", "", nullptr, "swift rlhf"},
    {"*llamafactory-cli lmf", "dpo rm", nullptr,
     "LLaMA-Factory's training on rewards or preferences"},
    {kTrl, "kto rloo reward distillation", nullptr, "this trainer of TRL"},
    {"tune */bin/tune", "run", nullptr, "torchtune"},
    {"xtuner", "train", nullptr, "XTuner"},
    {"litgpt", "pretrain finetune*", nullptr, "LitGPT"},
    {"paddleformers-cli", "train", nullptr, "PaddleFormers"},
    {"colossalai", "run", nullptr, "Colossal-AI"},
    {"automodel", "finetune pretrain", nullptr, "NeMo AutoModel"},
    {"verl.trainer.* verl.experimental.* recipe.*.main_*", "", nullptr, "this trainer of verl"},
    {"openrlhf.cli.*", "", nullptr, "OpenRLHF"},
    {"mlx_lm*", "", nullptr, "MLX"},
    {"composer", "*.py", nullptr, "Composer"},
    {"*deepy.py", "", nullptr, "GPT-NeoX"},
});

// It has one name of each part between bars.
struct Signature {
  std::string_view names;
  ToolOf tool;  // null: it is refused
  std::string_view name;
};

constexpr std::string_view kRewards = "training on rewards or preferences";

// Of a command whose program does not tell. The first that matches counts.
constexpr auto kFlagSignatures = std::to_array<Signature>({
    {"rollout_batch_size|hf_checkpoint actor_num_nodes", slime_tool},
    {"micro_train_batch_size|pretrain", nullptr, "OpenRLHF"},
    {"num_generations reward_funcs reward_model_path rlhf_type", nullptr, kRewards},
    {"model_name_or_path|stage|template cutoff_len", llama_factory_tool},
    {"model|tuner_type train_type|per_device_train_batch_size dataset", swift_tool},
    {"per_device_train_batch_size model_name_or_path", trainer_tool},
    {"num_layers hidden_size seq_length micro_batch_size global_batch_size "
     "tensor_model_parallel_size pipeline_model_parallel_size",
     megatron_tool},
});

constexpr std::string_view kOfGrpo =
    "model_name_or_path dataset_name per_device_train_batch_size|num_generations reward_funcs "
    "max_completion_length use_vllm";
constexpr std::string_view kOfDpo =
    "model_name_or_path dataset_name per_device_train_batch_size|beta precompute_ref_log_probs "
    "max_prompt_length";

constexpr auto kKeySignatures = std::to_array<Signature>({
    {"base_model", axolotl_tool},
    {"actor_rollout_ref", verl_tool},
    {"checkpointer|tokenizer", nullptr, "torchtune"},
    {"policy|sft rm distillation", nullptr, "NeMo-RL without grpo, ppo or dpo"},
    {"policy|grpo ppo dpo", nemo_rl_tool},
    {"step_scheduler", nullptr, "NeMo AutoModel"},
    {"exp_manager", nullptr, "NeMo"},
    {"general|parallelism|tokens", nullptr, "Nanotron"},
    {"train_loader|max_duration", nullptr, "LLM Foundry"},
    {"pipe_parallel_size model_parallel_size|num_layers", nullptr, "GPT-NeoX"},
    {"model|train_dataset|cutoff_len dist_config peft_config model_class", llama_factory_v1_tool},
    {"model_name_or_path|*_model_parallel_size", llama_factory_megatron_tool},
    {"model_name_or_path|train_dataset_path train_dataset_type", nullptr, "PaddleFormers"},
    {"model_name_or_path|stage template finetuning_type cutoff_len dataset", llama_factory_tool},
    {"model|dataset cached_dataset tuner_type max_length|micro_batch_size global_batch_size "
     "*_model_parallel_size recompute_granularity lr",
     swift_megatron_tool},
    {"model|dataset cached_dataset tuner_type train_type torch_dtype", swift_tool},
    {"desirable_weight undesirable_weight cpo_alpha reward_model_path", nullptr, kRewards},
    {kOfGrpo, trl_grpo_tool},
    {kOfDpo, trl_dpo_tool},
    {"model_name_or_path dataset_name", trl_tool},
    {"per_device_train_batch_size", trainer_tool},
});

bool matches_any(const std::string& word, std::string_view patterns) {
  return std::ranges::any_of(words_of(patterns), [&word](const std::string& pattern) {
    return matches_pattern(word, pattern);
  });
}

const Signature* signature_of(const Words& names, std::span<const Signature> signatures) {
  const auto has_one = [&names](const std::string& part) {
    return std::ranges::any_of(names,
                               [&part](const auto& name) { return matches_any(name, part); });
  };
  const auto found = std::ranges::find_if(signatures, [&has_one](const Signature& signature) {
    return std::ranges::all_of(words_of(signature.names, "|"), has_one);
  });
  return found == signatures.end() ? nullptr : &*found;
}

Invocation refused(std::string_view name) {
  return {.refusal = fmt::format("{} is not read; write a job file by hand, or import one of {}",
                                 name, known_tools())};
}

Invocation by_program(const Words& words) {
  Invocation found;
  for (std::size_t at = 0; at < words.size(); ++at) {
    for (const KnownProgram& known : kPrograms) {
      if (!matches_any(words[at], known.programs)) continue;
      const bool has_verb = !known.verbs.empty();
      if (has_verb && (at + 1 == words.size() || !matches_any(words[at + 1], known.verbs))) {
        found.is_other |= at == 0 && known.tool != nullptr;
      } else if (known.tool != nullptr) {
        return {.tool = &known.tool(), .first = at + (has_verb ? 2 : 1)};
      } else {
        return refused(known.name);
      }
    }
  }
  return found;
}

// What runs the flags, if that is not a Python file: a module, or a command of its own.
std::string unknown_program(const Words& words, Words::const_iterator flags) {
  const auto module = std::find(words.begin(), flags, "-m");
  if (flags - module > 1 && !has_gap(module[1]) && !matches_pattern(module[1], "torch.dist*"))
    return module[1];
  const bool hidden = std::any_of(words.begin(), flags, [](const std::string& word) {
    return has_gap(word) || word.ends_with(".sh");
  });
  const auto program = std::find_if(words.begin(), flags, [](const std::string& word) {
    return word != "env" && word.find('=') == std::string::npos;
  });
  const bool is_plain =
      program == flags || is_flag(*program) ||
      matches_any(file_label(*program), "python* torchrun deepspeed accelerate srun mpirun");
  return hidden || is_plain ? "" : file_label(*program);
}

// A script may be anything, so its name counts only beside a Trainer's flags.
bool trains_on_rewards(const std::string& program) {
  const Words kinds = words_of("dpo grpo ppo orpo cpo kto rloo gkd reward");
  return std::ranges::any_of(
      words_of(lower_case(file_label(program)), "_-."),
      [&kinds](const auto& part) { return std::ranges::count(kinds, part) > 0; });
}

// Other projects have a script of this name too, so its flags are asked first.
Invocation by_titan_script(const Words& words) {
  const std::size_t at = words.size() > 1 && matches_any(words[0], "bash sh srun") ? 1 : 0;
  if (words.empty() || file_label(words[at]) != "run_train.sh") return {};
  return {.tool = &torchtitan_tool(), .first = at + 1};
}

Invocation by_flags(const Words& words) {
  Words names;
  for (const std::string& word : words) {
    if (is_flag(word)) names.push_back(flag_name(word));
  }
  const Signature* signature = signature_of(names, kFlagSignatures);
  if (signature == nullptr) return by_titan_script(words);
  if (signature->tool == nullptr) return refused(signature->name);
  const Tool& tool = signature->tool();
  const auto flags = std::ranges::find_if(words, [signature](const std::string& word) {
    return is_flag(word) && matches_any(flag_name(word), joined(words_of(signature->names, "|")));
  });
  const auto program = std::find_if(std::make_reverse_iterator(flags), words.rend(),
                                    [](const std::string& word) { return word.ends_with(".py"); });
  const auto has = [&names](const char* name) { return std::ranges::count(names, name) > 0; };
  const bool megatron = &tool == &megatron_tool();
  if (program == words.rend()) {
    // Any module may hold a Trainer, but front ends have defaults of their own.
    const std::string name = unknown_program(words, flags);
    const bool is_module = std::find(words.begin(), flags, "-m") != flags;
    if (!name.empty() && (megatron || !is_module)) return refused(shown(name));
    return {.tool = &tool};
  }
  // Megatron-LM loads no model by name.
  if (megatron && !has("num_layers") && (has("model") || has("hf_model")))
    return refused(shown(file_label(*program)));
  if (&tool == &trainer_tool() && trains_on_rewards(*program)) return refused(kRewards);
  return {.tool = &tool, .first = static_cast<std::size_t>(program.base() - words.begin())};
}

// As NeMo-RL's configs do. Hydra's own defaults have no extension.
bool inherits_files(const DocNode& document) {
  const DocNode* bases = document.find("defaults");
  return bases != nullptr &&
         (bases->children.empty() ? *bases : bases->children.front()).text.ends_with(".yaml");
}

}  // namespace

std::string_view known_tools() {
  return "Megatron-LM, Megatron-Bridge, DeepSpeed, the Trainer, TRL, Accelerate, axolotl, "
         "LLaMA-Factory, ms-swift, torchtitan, verl, NeMo-RL and slime";
}

bool is_flag(std::string_view word) {
  return word.starts_with("--") && name_length(word.substr(2)) > 0;
}

std::string flag_name(std::string_view word) {
  return plain_key(without_gaps(word.substr(2, word.find_first_of("=: \t\n") - 2)));
}

Invocation invocation_of(const Words& words) {
  const Invocation known = by_program(words);
  return known.tool != nullptr || known.is_other || !known.refusal.empty() ? known
                                                                           : by_flags(words);
}

Recognised recognise(const DocNode& document) {
  Words keys;
  for (const DocNode& entry : document.children) keys.push_back(plain_key(entry.key));
  const auto has = [&keys](const char* key) { return std::ranges::count(keys, key) > 0; };
  const Signature* signature = signature_of(keys, kKeySignatures);
  if (inherits_files(document) && !has("actor_rollout_ref"))
    return {Document::settings, &nemo_rl_tool()};
  if (signature != nullptr && signature->tool == nullptr) return {.foreign = signature->name};
  if (signature != nullptr && signature->tool().takes_overrides)
    return {Document::settings, &signature->tool()};
  if (has("cluster") || has("serving")) return {Document::job};
  if (has("distributed_type") || has("compute_environment")) return {Document::accelerate};
  if (is_deepspeed_config(document)) return {Document::deepspeed};
  if (document.find("model_type") == nullptr && is_bridge_config(document))
    return {Document::settings, &bridge_tool()};
  if (signature != nullptr && (!has("architectures") || !has("model_type")))
    return {Document::settings, &signature->tool()};
  return {has("model_type") ? Document::model : Document::unknown};
}

}  // namespace autotune
