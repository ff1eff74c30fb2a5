"""A small config of each native family that transformers builds, with every kind of its layers."""

_DENSE = {
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "intermediate_size": 320,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 16,
    "vocab_size": 64,
}
_WINDOWS = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
_MIXTRAL = _DENSE | {"intermediate_size": 96, "num_local_experts": 4, "num_experts_per_tok": 2}
_EXPERTS = {"moe_intermediate_size": 96, "num_experts_per_tok": 2}
_QWEN_MOE = _DENSE | _EXPERTS | {"num_experts": 4}
_SHARED = {"shared_expert_intermediate_size": 64}
_DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_value_heads": 4,
    "linear_num_key_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 48,
}
_MROPE = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}}
_ROUTED = _DENSE | _EXPERTS | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1}
_LATENT = _ROUTED | {
    "first_k_dense_replace": 1,
    "num_key_value_heads": 8,
    "head_dim": 8,
    "q_lora_rank": 48,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 24,
}
_INDEXER = {"index_topk": 8, "index_n_heads": 4, "index_head_dim": 16}
_NEMOTRON = _ROUTED | {
    "hybrid_override_pattern": "ME*-",
    "num_hidden_layers": 4,
    "moe_shared_expert_intermediate_size": 192,
    "mamba_num_heads": 8,
    "mamba_head_dim": 24,
    "ssm_state_size": 16,
    "n_groups": 2,
    "chunk_size": 32,
}
_GEMMA4 = (
    _DENSE
    | _WINDOWS
    | {
        "hidden_size_per_layer_input": 0,
        "global_head_dim": 32,
        "num_global_key_value_heads": 2,
        "attention_k_eq_v": True,
        "final_logit_softcapping": 30.0,
    }
)
_LLAMA4 = _MIXTRAL | {
    "num_experts_per_tok": 1,
    "intermediate_size_mlp": 320,
    "attention_chunk_size": 16,
    "no_rope_layer_interval": 2,
}
_DENSE_FIRST = {"mlp_layer_types": ["dense", "sparse"]}
_NO_DROPOUT = dict.fromkeys(("attn_pdrop", "resid_pdrop", "embd_pdrop"), 0.0)

# A name is a model_type, and then what sets the case apart.
CONFIGS = {
    "deepseek_v2": _LATENT,
    "deepseek_v3": _LATENT,
    "deepseek_v32": _LATENT | _INDEXER,
    "deepseek_v4": _INDEXER
    | _EXPERTS
    | {
        "num_hidden_layers": 3,
        "hidden_size": 128,
        "num_attention_heads": 8,
        "head_dim": 32,
        "vocab_size": 64,
        "n_routed_experts": 4,
        "num_hash_layers": 1,
        "q_lora_rank": 48,
        "o_lora_rank": 32,
        "o_groups": 2,
        "sliding_window": 16,
        "compress_ratios": [0, 4, 128],
        "compress_rate_hca": 16,
    },
    "gemma": _DENSE,
    "gemma2": _DENSE | _WINDOWS,
    "gemma3_text": _DENSE | _WINDOWS,
    "gemma4_text": _GEMMA4,
    "gemma4_text with heads too wide to group": _GEMMA4 | {"global_head_dim": 288},
    "gemma4_text with experts": _GEMMA4
    | {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 96},
    "glm4": _DENSE,
    "glm4_moe": _ROUTED | {"use_qk_norm": True, "attention_bias": True},
    "glm_moe_dsa": _LATENT | _INDEXER,
    "glm_moe_dsa with a shared indexer": _LATENT | _INDEXER | {"indexer_types": ["full", "shared"]},
    "gpt2": {"n_layer": 2, "n_embd": 128, "n_head": 8, "vocab_size": 64} | _NO_DROPOUT,
    "gpt_neox": {key: _DENSE[key] for key in _DENSE.keys() - {"num_key_value_heads", "head_dim"}},
    "gpt_oss": _MIXTRAL | _WINDOWS,
    "granite": _DENSE,
    "granitemoe": _MIXTRAL,
    "llama": _DENSE,
    "llama4_text": _LLAMA4,
    "llama4_text with dense layers between": _LLAMA4
    | {"num_hidden_layers": 3, "interleave_moe_layer_step": 2, "use_qk_norm": False},
    "mimo_v2_flash": _ROUTED
    | {"num_key_value_heads": 2, "head_dim": 24, "v_head_dim": 16, "sliding_window": 16},
    "minimax_m2": _MIXTRAL | {"rotary_dim": 8},
    "minimax_m3_vl_text": _MIXTRAL
    | _DENSE_FIRST
    | {
        "layer_types": ["full_attention", "indexed_attention"],
        "dense_intermediate_size": 320,
        "shared_intermediate_size": 96,
        "rotary_dim": 8,
        "partial_rotary_factor": 0.5,
        "index_n_heads": 4,
        "index_head_dim": 16,
        "index_block_size": 8,
        "index_topk_blocks": 2,
    },
    "ministral": _DENSE | _WINDOWS | {"layer_types": ["full_attention", "sliding_attention"]},
    "ministral3": _DENSE,
    "mistral": _DENSE | {"sliding_window": 16},
    "mixtral": _MIXTRAL,
    "nemotron_h": _NEMOTRON,
    "nemotron_h with latent experts": _NEMOTRON
    | {"hybrid_override_pattern": "*E", "num_hidden_layers": 2, "moe_latent_size": 32},
    "olmo": _DENSE,
    "olmo with clipping": _DENSE | {"clip_qkv": 8.0},
    "olmo2": _DENSE,
    "olmo3": _DENSE | _WINDOWS,
    "olmoe": _DENSE | {"intermediate_size": 96, "num_experts": 4, "num_experts_per_tok": 2},
    "phi3": _DENSE,
    "qwen2": _DENSE,
    "qwen2_5_vl_text": _DENSE | _MROPE,
    "qwen2_moe": _QWEN_MOE | _SHARED,
    "qwen3": _DENSE,
    "qwen3_5_text": _DENSE | _DELTA,
    "qwen3_5_moe_text": _QWEN_MOE | _SHARED | _DELTA,
    "qwen3_moe": _QWEN_MOE,
    "qwen3_moe with dense layers between": _QWEN_MOE
    | {"num_hidden_layers": 3, "decoder_sparse_step": 2},
    "qwen3_next": _QWEN_MOE | _SHARED | _DELTA,
    "qwen3_vl_text": _DENSE | _MROPE,
    "qwen3_vl_moe_text": _QWEN_MOE | _MROPE,
    "step3p5": _ROUTED
    | _DENSE_FIRST
    | _WINDOWS
    | {"share_expert_dim": 96, "num_sliding_attention_heads": 12},
}
