"""Finds the architecture of transformers that has a job's features."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import transformers

from autotune._error import Error

Settings = dict[str, Any]

DROPOUT_RATE = 0.1
_CLIP = 8.0  # OLMo's; no value costs more than another

# Llama's. A number counts as whether it is above 0, and `kv_heads` and `head_dim` as whether they
# differ from their defaults.
_PLAIN: Settings = {
    "mtp_layers": False,
    "experts": False,
    "kv_lora_rank": False,
    "block_pattern": False,
    "linear_value_heads": False,
    "index_top_k": False,
    "attention_output_gate": False,
    "norm": "rms",
    "positions": "rotary",
    "gated_mlp": True,
    "qk_norm": False,
    "post_norms": False,
    "parallel_residual": False,
    "qkv_bias": False,
    "attention_output_bias": False,
    "mlp_bias": False,
    "attention_sinks": False,
    "sliding_window": False,
    "full_attention_every": False,
    "shared_expert_ffn_hidden": False,
    "shared_expert_gate": False,
    "dense_layers": False,
    "router_bias": False,
    "kv_heads": False,
    "head_dim": False,
    "v_head_dim": False,
}
# A job has these only where they are not Llama's.
_RARE: Settings = {
    **dict.fromkeys(("traced", "layer_types", "output_lora_rank", "index_block"), False),
    **dict.fromkeys(("window_chunked", "value_norm", "keys_as_values", "qkv_clip"), False),
    **dict.fromkeys(("attention_head_gate", "expert_latent", "expert_norms"), False),
    **dict.fromkeys(("router_scales_inputs", "norm_in_fp32", "router_in_fp32"), False),
    "pre_norms": True,
    "qk_norm_kind": "head",
    "soft_cap": "auto",
    "joined_projections": "none",
}
_PLAIN = _RARE | _PLAIN


def _features(model: Settings) -> Settings:
    return {key: type(plain)(model.get(key, plain)) for key, plain in _PLAIN.items()} | {
        "kv_heads": model["kv_heads"] != model["heads"],
        "head_dim": model["head_dim"] * model["heads"] != model["hidden"],
        "v_head_dim": model["v_head_dim"] > 0 and not model["kv_lora_rank"],
    }


def _activation(model: Settings, gelu: str = "gelu_pytorch_tanh") -> str:
    return {"silu": "silu", "gelu": gelu, "squared-relu": "relu2"}[model["activation"]]


def _decoder(model: Settings) -> Settings:
    return {
        "num_hidden_layers": model["layers"],
        "hidden_size": model["hidden"],
        "intermediate_size": model["ffn_hidden"],
        "num_attention_heads": model["heads"],
        "num_key_value_heads": model["kv_heads"],
        "head_dim": model["head_dim"],
        "hidden_act": _activation(model),
        "attention_dropout": DROPOUT_RATE * model["dropout"],
        "attention_bias": model["attention_output_bias"],
    }


def _llama(model: Settings) -> Settings:
    return _decoder(model) | {"mlp_bias": model["mlp_bias"]}


def _mistral(model: Settings) -> Settings:
    return _decoder(model) | {"sliding_window": model["sliding_window"] or None}


def _windowed(model: Settings) -> Settings:
    window, every = model["sliding_window"], model["full_attention_every"]
    kinds = [
        "sliding_attention" if window and (not every or number % every) else "full_attention"
        for number in range(1, model["layers"] + 1)
    ]
    return _mistral(model) | {"use_sliding_window": bool(window), "layer_types": kinds}


def _gemma(model: Settings) -> Settings:
    settings = _windowed(model)
    return settings | {"hidden_activation": settings.pop("hidden_act")}


def _experts(model: Settings) -> Settings:
    return {
        "num_local_experts": model["experts"],
        "num_experts_per_tok": model["top_k"],
        "intermediate_size": model["expert_ffn_hidden"],
    }


def _qwen_moe(model: Settings) -> Settings:
    return _decoder(model) | {
        "num_experts": model["experts"],
        "num_experts_per_tok": model["top_k"],
        "moe_intermediate_size": model["expert_ffn_hidden"],
        "shared_expert_intermediate_size": model["shared_expert_ffn_hidden"],
        "mlp_only_layers": list(range(model["dense_layers"])),
        "norm_topk_prob": model["router_normalize"],
        "qkv_bias": model["qkv_bias"],
    }


def _partial_rotary(model: Settings) -> Settings:
    return _decoder(model) | {"partial_rotary_factor": model["rotary_fraction"]}


def _olmo(model: Settings) -> Settings:
    return _decoder(model) | {"clip_qkv": _CLIP if model.get("qkv_clip") else None}


def _deepseek_experts(model: Settings, model_type: str) -> Settings:
    shared, rest = divmod(model["shared_expert_ffn_hidden"], model["expert_ffn_hidden"] or 1)
    if rest:
        raise _refusal("shared_expert_ffn_hidden", model, model_type)
    return {
        "n_routed_experts": model["experts"],
        "num_experts_per_tok": model["top_k"],
        "moe_intermediate_size": model["expert_ffn_hidden"],
        "n_shared_experts": shared,
        "first_k_dense_replace": model["dense_layers"] if model["experts"] else model["layers"],
        "n_group": model["router_groups"] or 1,
        "topk_group": model["router_group_top_k"] or 1,
        "norm_topk_prob": model["router_normalize"],
        "num_mtp_layers": 0,
    }


def _deepseek(model: Settings) -> Settings:
    same = ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
    return (
        _decoder(model)
        | _deepseek_experts(model, "deepseek_v3")
        | {
            **{key: model[key] for key in same},
            "head_dim": model["qk_rope_head_dim"],
            "q_lora_rank": model["q_lora_rank"] or None,
        }
    )


def _glm4_moe(model: Settings) -> Settings:
    own = {"attention_bias": model["qkv_bias"], "use_qk_norm": model["qk_norm"]}
    return _partial_rotary(model) | _deepseek_experts(model, "glm4_moe") | own


def _deepseek_v4(model: Settings) -> Settings:
    types = model.get("layer_types", [{}])
    pattern = model.get("layer_pattern", range(len(types)))
    kinds, rates = [], {"compressed_sparse_attention": 4, "heavily_compressed_attention": 128}
    for layer in range(model["layers"]):
        own = types[pattern[layer % len(pattern)]]
        ratio, indexed = ((model | own).get(key, 0) for key in ("compress_ratio", "index_top_k"))
        kind = "compressed_sparse_attention" if indexed else "heavily_compressed_attention"
        if own.keys() - {"compress_ratio", "index_top_k"} or (
            ratio and kind in kinds and rates[kind] != ratio
        ):
            raise _refusal("layer_types", model, "deepseek_v4")
        kinds.append(kind if ratio else "sliding_attention")
        rates[kind] = ratio or rates[kind]
    if model["shared_expert_ffn_hidden"] != model["expert_ffn_hidden"]:
        raise _refusal("shared_expert_ffn_hidden", model, "deepseek_v4")
    return (
        _partial_rotary(model)
        | _experts(model)
        | _indexer(model)
        | {
            **{key: model[key] for key in ("q_lora_rank", "sliding_window", "swiglu_limit")},
            "layer_types": kinds,
            "compress_rates": rates,
            "o_lora_rank": model["output_lora_rank"],
            "o_groups": model["output_groups"],
            "hc_mult": model.get("residual_streams", 1),
        }
    )


def _indexer(model: Settings) -> Settings:
    return {
        "index_topk": model["index_top_k"],
        "index_n_heads": model["index_heads"],
        "index_head_dim": model["index_head_dim"],
    }


def _delta_net(model: Settings) -> Settings:
    return {
        "full_attention_interval": model["full_attention_every"] or model["layers"] + 1,
        "linear_num_value_heads": model["linear_value_heads"],
        "linear_num_key_heads": model["linear_key_heads"],
        "linear_key_head_dim": model["linear_key_head_dim"],
        "linear_value_head_dim": model["linear_value_head_dim"],
        "linear_conv_kernel_dim": model["conv_kernel"],
    }


def _nemotron_h(model: Settings) -> Settings:
    pattern = model["block_pattern"]
    settings = _decoder(model) | {
        "hybrid_override_pattern": pattern * (model["layers"] // len(pattern)),
        "mlp_hidden_act": _activation(model),
    }
    if "M" in pattern:
        settings |= {
            "mamba_num_heads": model["mamba_heads"],
            "mamba_head_dim": model["mamba_head_dim"],
            "ssm_state_size": model["mamba_state_dim"],
            "n_groups": model["mamba_groups"],
            "chunk_size": model["mamba_chunk"],
            "conv_kernel": model["conv_kernel"],
        }
    if "E" in pattern:
        if not model["shared_expert_ffn_hidden"]:
            raise _refusal("shared_expert_ffn_hidden", model, "nemotron_h")
        settings |= {
            "n_routed_experts": model["experts"],
            "num_experts_per_tok": model["top_k"],
            "moe_intermediate_size": model["expert_ffn_hidden"],
            "moe_shared_expert_intermediate_size": model["shared_expert_ffn_hidden"],
            "moe_latent_size": model.get("expert_latent"),
            "n_group": model["router_groups"] or 1,
            "topk_group": model["router_group_top_k"] or 1,
        }
    return settings


def _gpt_neox(model: Settings) -> Settings:
    return _decoder(model) | {
        "hidden_act": _activation(model, "gelu"),
        "hidden_dropout": DROPOUT_RATE * model["dropout"],
        "use_parallel_residual": model["parallel_residual"],
        "rotary_pct": model["rotary_fraction"],
    }


def _gpt2(model: Settings) -> Settings:
    rates = dict.fromkeys(
        ("attn_pdrop", "resid_pdrop", "embd_pdrop"), DROPOUT_RATE * model["dropout"]
    )
    return rates | {
        "n_layer": model["layers"],
        "n_embd": model["hidden"],
        "n_inner": model["ffn_hidden"],
        "n_head": model["heads"],
        "n_positions": model["max_positions"],
        "activation_function": _activation(model, "gelu_new"),
    }


@dataclass(frozen=True)
class _Architecture:
    model_type: str
    settings: Callable[[Settings], Settings]
    free: str  # the features that its config can set; `attention_bias` is both biases at once
    fixed: Settings = field(default_factory=dict)  # the others, where they are not Llama's

    def lacks(self, features: Settings) -> list[str]:
        own = _PLAIN | self.fixed
        free = self.free.split()
        if "attention_bias" in free:
            own |= dict.fromkeys(("qkv_bias", "attention_output_bias"), features["qkv_bias"])
        return [key for key in own if key not in free and own[key] != features[key]]


def _with(*features: str) -> Settings:
    return dict.fromkeys(features, True)


_HEADS = "kv_heads head_dim"
_WINDOWS = f"{_HEADS} sliding_window full_attention_every"
_GPT = {"norm": "layer", "gated_mlp": False, "mlp_bias": True}
_WHOLE_NORM = {"qk_norm": True, "qk_norm_kind": "projection"}
_ARCHITECTURES = (
    _Architecture("llama", _llama, f"{_HEADS} attention_bias mlp_bias"),
    _Architecture("mistral", _mistral, f"{_HEADS} sliding_window"),
    _Architecture("qwen2", _windowed, _WINDOWS, _with("qkv_bias")),
    _Architecture("qwen3", _windowed, f"{_WINDOWS} attention_bias", _with("qk_norm")),
    _Architecture(
        "gemma2",
        _gemma,
        f"{_HEADS} full_attention_every attention_bias",
        _with("post_norms", "sliding_window"),
    ),
    _Architecture(
        "gemma3_text",
        _gemma,
        f"{_HEADS} full_attention_every attention_bias",
        _with("post_norms", "sliding_window", "qk_norm"),
    ),
    _Architecture(
        "mixtral",
        lambda model: _mistral(model) | _experts(model),
        f"{_HEADS} sliding_window",
        _with("experts"),
    ),
    _Architecture(
        "qwen2_moe",
        _qwen_moe,
        f"{_HEADS} qkv_bias dense_layers",
        _with("experts", "shared_expert_ffn_hidden", "shared_expert_gate"),
    ),
    _Architecture(
        "qwen3_moe", _qwen_moe, f"{_HEADS} attention_bias dense_layers", _with("experts", "qk_norm")
    ),
    _Architecture(
        "deepseek_v3",
        _deepseek,
        "head_dim experts dense_layers shared_expert_ffn_hidden",
        _with("kv_lora_rank"),
    ),
    _Architecture(
        "glm_moe_dsa",
        lambda model: _deepseek(model) | _indexer(model),
        "head_dim experts dense_layers shared_expert_ffn_hidden",
        _with("kv_lora_rank", "index_top_k"),
    ),
    _Architecture(
        "qwen3_next",
        lambda model: _qwen_moe(model) | _delta_net(model),
        f"{_HEADS} full_attention_every attention_bias dense_layers",
        _with("linear_value_heads", "attention_output_gate", "qk_norm")
        | _with("experts", "shared_expert_ffn_hidden", "shared_expert_gate"),
    ),
    _Architecture(
        "nemotron_h",
        _nemotron_h,
        f"{_HEADS} experts shared_expert_ffn_hidden expert_latent",
        _with("block_pattern") | {"gated_mlp": False, "positions": "none"},
    ),
    _Architecture(
        "gpt_oss",
        lambda model: _windowed(model) | _experts(model),
        f"{_HEADS} full_attention_every attention_bias",
        _with("experts", "mlp_bias", "router_bias", "attention_sinks", "sliding_window"),
    ),
    _Architecture("gpt_neox", _gpt_neox, "attention_bias parallel_residual", _GPT),
    _Architecture(
        "gpt2",
        _gpt2,
        "",
        _GPT | _with("qkv_bias", "attention_output_bias") | {"positions": "learned"},
    ),
    _Architecture("gemma", _decoder, f"{_HEADS} attention_bias", _with("norm_in_fp32")),
    _Architecture(
        "phi3",
        lambda model: _mistral(model) | _partial_rotary(model),
        f"{_HEADS} sliding_window",
        {"joined_projections": "all"},
    ),
    _Architecture("olmo", _olmo, f"{_HEADS} attention_bias qkv_clip", {"norm": "weightless"}),
    _Architecture(
        "olmo3",
        _windowed,
        f"{_WINDOWS} attention_bias",
        _WHOLE_NORM | {"pre_norms": False, "post_norms": True},
    ),
    _Architecture(
        "minimax_m2",
        lambda model: _partial_rotary(model) | _experts(model),
        _HEADS,
        _WHOLE_NORM | _with("experts"),
    ),
    _Architecture(
        "glm4",
        lambda model: _partial_rotary(model) | {"attention_bias": model["qkv_bias"]},
        f"{_HEADS} qkv_bias",
        {"post_norms": True, "soft_cap": "none", "joined_projections": "mlp"},
    ),
    _Architecture(
        "glm4_moe",
        _glm4_moe,
        f"{_HEADS} qkv_bias qk_norm dense_layers",
        _with("experts", "shared_expert_ffn_hidden", "router_in_fp32"),
    ),
    _Architecture(
        "qwen3_5_text",
        lambda model: _decoder(model) | _delta_net(model),
        f"{_HEADS} full_attention_every attention_bias",
        _with("linear_value_heads", "attention_output_gate", "qk_norm"),
    ),
    _Architecture(
        "deepseek_v4",
        _deepseek_v4,
        f"{_HEADS} layer_types",
        _with("output_lora_rank", "sliding_window", "attention_sinks", "index_top_k")
        | _with("experts", "shared_expert_ffn_hidden", "norm_in_fp32"),
    ),
)

_WITHOUT_SDPA = ("gemma2", "gpt_oss", "deepseek_v4")  # for their soft-capping, and their sinks
_WAY_OUT = "measure your own training script with --run"


def _refusal(key: str, model: Settings, nearest: str) -> Error:
    value = model.get(key, _PLAIN[key])
    stated = "" if isinstance(value, list | dict) else f" = {str(value).lower()}"
    return Error(
        f"model.{key}{stated}: no architecture that autotune builds has it"
        f" with the model's other features (the nearest is {nearest}); {_WAY_OUT}",
        f"model.{key}",
    )


def config_of(job: Settings) -> Any:
    """The settings that only reach launch flags, such as the rotary base, keep their defaults."""
    model, training = job["model"], job["training"]
    features = _features(model)
    nearest = min(_ARCHITECTURES, key=lambda each: len(each.lacks(features)))
    if lacking := nearest.lacks(features):
        raise _refusal(lacking[0], model, nearest.model_type)
    unfused = training["attention"] == "unfused"
    if nearest.model_type in _WITHOUT_SDPA and not unfused:
        raise Error(
            f"training.attention = {training['attention']}: transformers cannot run"
            f" {nearest.model_type} on PyTorch's fused attention; set it to unfused, or {_WAY_OUT}",
            "training.attention",
        )
    settings = nearest.settings(model)
    if "head" in model:
        settings["num_labels"] = model["head"]
    return transformers.AutoConfig.for_model(
        nearest.model_type,
        **settings,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id")),
        vocab_size=model["vocab"],
        tie_word_embeddings=model["tied_embeddings"],
        use_cache=False,
        attn_implementation="eager" if unfused else "sdpa",
    )
