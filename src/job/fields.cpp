#include "src/job/fields.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "autotune/error.h"
#include "model/core/deepspeed_sizes.h"
#include "src/job/field_kinds.h"
#include "src/job/model/layer_types_field.h"
#include "src/job/model/quantization_field.h"
#include "src/job/model/traced.h"
#include "src/job/model/vision.h"
#include "src/job/sections.h"
#include "src/text/text.h"

namespace autotune {
namespace {

constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxHeads = 1 << 12;
constexpr int kMaxHeadDim = 1 << 14;
constexpr int kMaxVocab = 1 << 24;
constexpr int kMaxExperts = 1 << 16;
constexpr int kMaxSeqLen = 1 << 24;
constexpr int kMaxGpusPerNode = 1 << 10;
constexpr int kMaxStreams = 64;
constexpr Range kWatts{10, 1e4};
constexpr Range kRate{0.1, 1e7};
constexpr Range kTokens{1, 1e18};

// Memory and time depend only on whether there is dropout, but people write its rate.
Field dropout(bool& member) {
  return {"dropout",
          [&member](const Value& value) {
            const bool rate = value.node().text.find('.') != std::string::npos;
            member = rate ? value.number({0, 1}) > 0 : value.boolean();
          },
          nullptr, writer(member)};
}

Field head(int& member) {
  Field field = derived("head", member, kMaxVocab);
  field.read = [read = std::move(field.read)](const Value& value) {
    const bool has_digits = value.node().text.find_first_of("0123456789") != std::string::npos;
    if (!has_digits) value.refuse("must be lm, or the number of outputs: 1 for a critic");
    read(value);
  };
  return or_word(std::move(field), "lm", member, 0);
}

Field tokens(double& member) {
  Field field = number("tokens", member, kTokens, Zero::stays_open);
  field.read = [&member](const Value& value) { member = value.large_count(kTokens); };
  return field;
}

Field memory_margin(Cluster& cluster) {
  Field field = size_or_zero("memory_margin", cluster.memory_margin);
  field.read = [&cluster](const Value& value) {
    cluster.memory_margin = value.bytes_or_share(cluster.gpu.memory);
  };
  return field;
}

bool is_empty_set(const Value& value) { return value.is("") || value.is("none"); }

// One set: "mlp", "mla_up_proj,mlp" or [mla_up_proj, mlp].
Modules read_modules(const Value& value) {
  Modules set = 0;
  for (const Value& item : value.items()) {
    if (!is_empty_set(item)) set |= read_bits(item, kModuleNames);
  }
  return set;
}

Field module_sets(std::vector<Modules>& member) {
  Field field =
      choices("recompute_modules", member, read_modules, [](const std::string& key, Modules set) {
        check_number(key, set, {0, (1U << kModuleNames.size()) - 1}, Zero::is_a_value);
      });
  field.read = [read_alternatives = std::move(field.read), &member](const Value& value) {
    const std::vector<Value> items = value.items();
    const bool bare_names = std::all_of(items.begin(), items.end(), [](const Value& item) {
      return item.node().is_scalar() && !is_empty_set(item) &&
             item.node().text.find(',') == std::string::npos;
    });
    if (value.node().is_list() && bare_names) {
      member = {read_modules(value)};
    } else {
      read_alternatives(value);
    }
  };
  return field;
}

// 5e8, 500M, or `auto` where transformers fills that in. Elsewhere `auto` leaves the key open.
Field deepspeed_size(const LayoutKey& key, std::vector<std::int64_t>& member, int hidden) {
  const DeepSpeedSize& size = *find_deepspeed_size(key.name);
  const Range range{static_cast<double>(key.least), kMaxParameters};
  const auto read = [&size, range, hidden](const Value& value) {
    if (value.is("auto") && size.has_auto()) return size.automatic(hidden);
    return static_cast<std::int64_t>(std::llround(value.large_count(range)));
  };
  const auto check = [&size, range](const std::string& name, std::int64_t parameters) {
    check_number(name, static_cast<double>(parameters), range, Zero::is_a_value);
    if (size.value != &Layout::allgather_bucket_size || parameters % 2 == 0) return;
    throw Error(name, fmt::format("{} = {} is odd, which DeepSpeed refuses; use {}", name,
                                  parameters, parameters - 1));
  };
  Field field = choices(key.name, member, read, check);
  if (!size.has_auto()) return field;
  return or_word(std::move(field), "auto", member, {size.automatic(hidden)});
}

// "q_proj,v_proj", [q_proj, v_proj] or all-linear.
Field lora_targets(Targets& member) {
  return {"targets",
          [&member](const Value& value) {
            if (value.is("all-linear")) return;
            member = 0;
            for (const Value& item : value.items()) member |= read_bits(item, kTargetNames);
          },
          [&member](const std::string& key) {
            check_number(key, member, {1, targets::all_linear}, Zero::is_missing);
          },
          [&member] { return FieldJson(join_targets(member)); }};
}

// Any of `names`, as a list or joined by commas. An empty set is not written.
Field set_of(std::string_view name, unsigned& member, std::span<const std::string_view> names) {
  return {
      name,
      [&member, names](const Value& value) {
        member = 0;
        for (const Value& item : value.items())
          member |= item.is("none") ? 0 : read_bits(item, names);
      },
      [&member, names](const std::string& key) {
        check_number(key, member, {0, (1U << names.size()) - 1.0}, Zero::is_a_value);
      },
      [&member, names] { return member == 0 ? FieldJson() : FieldJson(join_bits(member, names)); },
      "str",
      true};
}

Field rare_flag(std::string_view name, bool& member) { return rare(flag(name, member), member); }

Field lora_section(Lora& member) {
  return {"lora",
          [&member](const Value& value) {
            read_section(value, fields_of(member));
            if (member.rank == 0) value.refuse("needs a rank, as in {rank: 16}");
          },
          [&member](const std::string& key) {
            if (member != Lora{}) check_fields(fields_of(member), key);
          },
          [&member] { return member.rank == 0 ? FieldJson() : section_json(fields_of(member)); },
          "dict[str, float | str]",
          true};
}

Field rare_count(std::string_view name, int& member, int most) {
  return rare(count(name, member, most), member);
}

template <class Enum>
Field rare_choice(std::string_view name, Enum& member) {
  return rare(choice(name, member), member);
}

}  // namespace

Fields fields_of(Model& model) {
  return {
      text("name", model.name),
      required("layers", model.layers, kMaxLayers),
      required("hidden", model.hidden, kMaxWidth),
      count("ffn_hidden", model.ffn_hidden, kMaxWidth),
      required("heads", model.heads, kMaxHeads),
      derived("kv_heads", model.kv_heads, kMaxHeads),
      derived("head_dim", model.head_dim, kMaxHeadDim),
      without_suffixes(required("vocab", model.vocab, kMaxVocab), "kKmM",
                       "is not exact (32k may be 32000 or 32768); write every digit"),
      flag("gated_mlp", model.gated_mlp),
      flag("tied_embeddings", model.tied_embeddings),
      dropout(model.dropout),
      head(model.head),
      choice("norm", model.norm),
      choice("activation", model.activation),
      choice("positions", model.positions),
      count("max_positions", model.max_positions, kMaxSeqLen),
      flag("qkv_bias", model.qkv_bias),
      flag("attention_output_bias", model.attention_output_bias),
      flag("mlp_bias", model.mlp_bias),
      flag("qk_norm", model.qk_norm),
      flag("post_norms", model.post_norms),
      flag("parallel_residual", model.parallel_residual),
      flag("attention_sinks", model.attention_sinks),
      flag("attention_output_gate", model.attention_output_gate),
      count("sliding_window", model.sliding_window, kMaxSeqLen),
      count("full_attention_every", model.full_attention_every, kMaxLayers),
      rare_flag("window_chunked", model.window_chunked),
      rare(flag("pre_norms", model.pre_norms), model.pre_norms, true),
      rare_choice("qk_norm_kind", model.qk_norm_kind),
      rare_flag("value_norm", model.value_norm),
      rare_flag("keys_as_values", model.keys_as_values),
      rare_flag("qkv_clip", model.qkv_clip),
      rare_flag("attention_head_gate", model.attention_head_gate),
      rare_choice("soft_cap", model.soft_cap),
      rare(required("residual_streams", model.residual_streams, kMaxStreams),
           model.residual_streams, 1),
      layer_types_field(model.layer_types),
      layer_pattern_field(model.layer_pattern),
      count("experts", model.experts, kMaxExperts),
      count("top_k", model.top_k, kMaxExperts),
      count("expert_ffn_hidden", model.expert_ffn_hidden, kMaxWidth),
      count("shared_expert_ffn_hidden", model.shared_expert_ffn_hidden, kMaxWidth),
      flag("shared_expert_gate", model.shared_expert_gate),
      count("dense_layers", model.dense_layers, kMaxLayers),
      flag("router_bias", model.router_bias),
      rare_count("expert_latent", model.expert_latent, kMaxWidth),
      rare_flag("expert_norms", model.expert_norms),
      rare_flag("router_scales_inputs", model.router_scales_inputs),
      count("q_lora_rank", model.q_lora_rank, kMaxWidth),
      count("kv_lora_rank", model.kv_lora_rank, kMaxWidth),
      count("qk_nope_head_dim", model.qk_nope_head_dim, kMaxHeadDim / 2),
      count("qk_rope_head_dim", model.qk_rope_head_dim, kMaxHeadDim / 2),
      count("v_head_dim", model.v_head_dim, kMaxHeadDim),
      rare_count("output_lora_rank", model.output_lora_rank, kMaxWidth),
      rare_count("output_groups", model.output_groups, kMaxHeads),
      rare_count("compress_ratio", model.compress_ratio, kMaxHeadDim),
      count("index_top_k", model.index_top_k, kMaxSeqLen),
      count("index_heads", model.index_heads, kMaxHeads),
      count("index_head_dim", model.index_head_dim, kMaxHeadDim),
      rare_count("index_block", model.index_block, kMaxSeqLen),
      count("linear_value_heads", model.linear_value_heads, kMaxHeads),
      count("linear_key_heads", model.linear_key_heads, kMaxHeads),
      count("linear_key_head_dim", model.linear_key_head_dim, kMaxHeadDim),
      count("linear_value_head_dim", model.linear_value_head_dim, kMaxHeadDim),
      text("block_pattern", model.block_pattern),
      count("mamba_heads", model.mamba_heads, kMaxHeads),
      count("mamba_head_dim", model.mamba_head_dim, kMaxHeadDim),
      count("mamba_state_dim", model.mamba_state_dim, kMaxHeadDim),
      count("mamba_groups", model.mamba_groups, kMaxHeads),
      count("mamba_chunk", model.mamba_chunk, kMaxHeadDim),
      count("conv_kernel", model.conv_kernel, 64),
      count("mtp_layers", model.mtp_layers, 16),
      flag("norm_in_fp32", model.norm_in_fp32),
      rare_flag("router_in_fp32", model.router_in_fp32),
      rare_choice("joined_projections", model.joined_projections),
      rare_flag("peft_skips_experts", model.peft_skips_experts),
      derived("context_length", model.context_length, kMaxRequestTokens),
      vision_field(model.vision),
      traced_field(model.traced),
      quantization_field(model.quantization),
      number("norm_epsilon", model.norm_epsilon, {1e-30, 1}),
      flag("norm_zero_centered", model.norm_zero_centered),
      number("attention_dropout", model.attention_dropout, {0, 1}),
      number("hidden_dropout", model.hidden_dropout, {0, 1}),
      number("swiglu_alpha", model.swiglu_alpha, {0.001, 1000}),
      number("swiglu_limit", model.swiglu_limit, {0, 1e6}),
      number("swiglu_offset", model.swiglu_offset, {-1000, 1000}),
      number("rotary_base", model.rotary_base, {1, 1e12}),
      number("rotary_fraction", model.rotary_fraction, {0.001, 1}),
      choice("rotary_scaling", model.rotary_scaling),
      number("rotary_scaling_factor", model.rotary_scaling_factor, {0.001, 1e6}),
      count("rotary_original_positions", model.rotary_original_positions, kMaxSeqLen),
      number("yarn_beta_fast", model.yarn_beta_fast, {0.001, 1e6}),
      number("yarn_beta_slow", model.yarn_beta_slow, {0.001, 1e6}),
      flag("yarn_truncate", model.yarn_truncate),
      number("yarn_mscale", model.yarn_mscale, {-1000, 1000}),
      number("yarn_mscale_all_dim", model.yarn_mscale_all_dim, {0, 1000}),
      flag("index_rope_interleaved", model.index_rope_interleaved),
      choice("router_score", model.router_score),
      flag("router_normalize", model.router_normalize),
      number("router_scale", model.router_scale, {0.001, 1000}),
      count("router_groups", model.router_groups, kMaxExperts),
      count("router_group_top_k", model.router_group_top_k, kMaxExperts),
      flag("router_balance_bias", model.router_balance_bias),
      text("config_only", model.config_only),
  };
}

Fields fields_of(Device& device) {
  return {
      text("name", device.name),
      choice("architecture", device.architecture),
      number("memory", device.memory, kDeviceBytes, Zero::is_missing),
      required("sms", device.sms, 1 << 16),
      number("bf16_tflops", device.bf16_tflops, kRate, Zero::is_missing),
      number("fp8_tflops", device.fp8_tflops, {0, kRate.most}),
      number("fp32_tflops", device.fp32_tflops, {kRate.least / 2, kRate.most}, Zero::takes_default),
      number("memory_gb_s", device.memory_gb_s, kRate, Zero::is_missing),
      number("scale_up_gb_s", device.scale_up_gb_s, kRate, Zero::is_missing),
      required("gpus_per_node", device.gpus_per_node, kMaxGpusPerNode),
      count("nvlink_domain", device.nvlink_domain, kMaxGpus),
      number("nic_gbit", device.nic_gbit, {kRate.least, 1e5}, Zero::takes_default),
      number("host_gb_s", device.host_gb_s, kRate, Zero::takes_default),
      number("host_memory_per_gpu", device.host_memory_per_gpu, kDeviceBytes, Zero::takes_default),
      flag("peer_to_peer", device.peer_to_peer),
      number("max_power_w", device.max_power_w, kWatts, Zero::stays_open),
      number("power_w", device.power_w, kWatts, Zero::stays_open),
      rare(number("fp4_tflops", device.fp4_tflops, {0, kRate.most}), device.fp4_tflops),
  };
}

Fields fields_of(Cluster& cluster) {
  return {
      required("gpus", cluster.gpus, kMaxGpus),
      derived("gpus_per_node", cluster.gpus_per_node, kMaxGpusPerNode),
      derived("nvlink_domain", cluster.nvlink_domain, kMaxGpus),
      number("node_network_gbit", cluster.node_network_gbit, {kRate.least, 1e9},
             Zero::takes_default),
      memory_margin(cluster),
      text("profile", cluster.profile),
      number("host_memory", cluster.host_memory, kDeviceBytes, Zero::takes_default),
      number("price_per_gpu_hour", cluster.price_per_gpu_hour, {1e-6, 1e9}, Zero::stays_open),
  };
}

Fields fields_of(Lora& lora) {
  return {required("rank", lora.rank, kMaxHeadDim),
          lora_targets(lora.targets),
          choice("base_precision", lora.base_precision),
          flag("quantize_experts", lora.quantize_experts),
          rare(number("dropout", lora.dropout, {0, 1}), lora.dropout),
          rare_flag("double_quant", lora.double_quant),
          rare(set_of("modules_to_save", lora.modules_to_save, kTableNames), lora.modules_to_save),
          rare_flag("fp32_base", lora.fp32_base),
          rare_flag("fp32_adapters", lora.fp32_adapters),
          rare_flag("fp32_tables", lora.fp32_tables),
          rare_flag("reentrant", lora.reentrant),
          rare_flag("dora", lora.dora),
          rare_flag("target_experts", lora.target_experts)};
}

Fields fields_of(Training& training) {
  return {
      choice("framework", training.framework),
      required("seq_len", training.seq_len, kMaxSeqLen),
      without_suffixes(required("global_batch", training.global_batch, kMaxGlobalBatch), "mM",
                       "looks like tokens, but counts sequences; divide it by seq_len"),
      choice("precision", training.precision),
      or_word(choice("grad_precision", training.grad_precision), "fp16", training.grad_precision,
              GradPrecision::bf16),
      choice("attention", training.attention),
      flag("fused_kernels", training.fused_kernels),
      choice("loss", training.loss),
      choice("dispatcher", training.dispatcher),
      number("capacity_factor", training.capacity_factor, {0, 256}),
      optional_count("document_len", training.document_len, kMaxSeqLen),
      choice("optimizer", training.optimizer),
      lora_section(training.lora),
      choice("fp8_recipe", training.fp8_recipe),
      flag("fp8_weights", training.fp8_weights),
      flag("cuda_graphs", training.cuda_graphs),
      flag("grouped_gemm", training.grouped_gemm),
      flag("ep_overlap", training.ep_overlap),
      number("expert_imbalance", training.expert_imbalance, {1, kMaxExperts}, Zero::stays_open),
      tokens(training.tokens),
      or_word(optional_count("images", training.images, kMaxSeqLen), "0", training.images, 0),
      optional_count("image_tokens", training.image_tokens, kMaxSeqLen),
      set_of("frozen", training.frozen, kFrozenNames),
      or_word(optional_count("vision_gpus", training.vision_gpus, kMaxGpus), "0",
              training.vision_gpus, 0),
      flag("master_weights", training.master_weights),
      flag("fused_optimizer", training.fused_optimizer),
      set_of("cuda_graph_scope", training.cuda_graph_scope, kGraphNames),
      rare(number("label_smoothing", training.label_smoothing, {0, 1}), training.label_smoothing),
  };
}

Fields fields_of(Serving& serving) {
  constexpr Range kMilliseconds{0.01, 1e9};
  constexpr int kMaxRequests = 1 << 20;
  return {
      choice("engine", serving.engine),
      choice("weight_precision", serving.weight_precision),
      choice("kv_precision", serving.kv_precision),
      derived("block_size", serving.block_size, kMaxSeqLen),
      share("memory_fraction", serving.memory_fraction),
      number("max_memory", serving.max_memory, kDeviceBytes, Zero::stays_open),
      size_or_zero("reserved_memory", serving.reserved_memory),
      optional_count("max_model_len", serving.max_model_len, kMaxRequestTokens),
      optional_count("max_prefill_tokens", serving.max_prefill_tokens, kMaxRequestTokens),
      derived("max_batch", serving.max_batch, kMaxRequests),
      flag("chunked_prefill", serving.chunked_prefill),
      derived("input_tokens", serving.input_tokens, kMaxSeqLen),
      derived("output_tokens", serving.output_tokens, kMaxSeqLen),
      optional_count("concurrency", serving.concurrency, 1 << 28),
      flag("static_batch", serving.static_batch),
      number("max_ttft_ms", serving.max_ttft_ms, kMilliseconds, Zero::stays_open),
      number("max_tpot_ms", serving.max_tpot_ms, kMilliseconds, Zero::stays_open),
  };
}

Fields fields_of(LayoutChoices& layout, int hidden) {
  Fields fields;
  const auto add = [&]<class Item>(const LayoutKey& key, std::vector<Item>& member) {
    if constexpr (std::is_same_v<Item, int>) {
      fields.push_back(sizes(key.name, member, key.least, key.most));
    } else if constexpr (std::is_same_v<Item, std::int64_t>) {
      fields.push_back(deepspeed_size(key, member, hidden));
    } else if constexpr (std::is_same_v<Item, Modules>) {
      fields.push_back(module_sets(member));
    } else {
      fields.push_back(alternatives(key.name, member));
    }
  };
  for_each_layout_key(add, layout);
  return fields;
}

Fields fields_of(Job& job, JobKind kind) {
  if (kind == JobKind::training) return fields_of(job.training);
  if (kind == JobKind::rl) return fields_of(job.rl ? *job.rl : job.rl.emplace());
  return fields_of(job.serving ? *job.serving : job.serving.emplace());
}

const Field* find_field(const Fields& fields, std::string_view name) {
  const auto field = std::find_if(fields.begin(), fields.end(),
                                  [&](const Field& each) { return each.name == name; });
  return field == fields.end() ? nullptr : &*field;
}

FieldJson section_json(const Fields& fields) {
  FieldJson section = FieldJson::object();
  for (const Field& field : fields) {
    if (FieldJson value = field.write(); !value.is_null()) section[field.name] = std::move(value);
  }
  return section;
}

void check_fields(const Fields& fields, std::string_view section) {
  std::string key = std::string(section) + '.';  // one buffer: every estimate comes through here
  for (const Field& field : fields) {
    if (field.check) field.check(key.erase(section.size() + 1).append(field.name));
  }
}

}  // namespace autotune
