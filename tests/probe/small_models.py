"""Each architecture at a size that a CPU runs at once."""

import json

import autotune

_SIZES = {"layers": 1, "hidden": 128, "ffn_hidden": 384, "heads": 8, "head_dim": 16, "vocab": 500}
_GROUPED = {"kv_heads": 4}
_EXPERTS = {"experts": 8, "top_k": 2, "expert_ffn_hidden": 192}
_GPT2 = {"base": "gpt2", "kv_heads": 8, "dropout": False}

MODELS = {
    "llama": {"base": "llama3-8b", **_GROUPED},
    "mistral": {"base": "mistral-7b", **_GROUPED, "sliding_window": 16},
    "qwen2": {"base": "qwen2.5-7b", **_GROUPED},
    "qwen3": {"base": "qwen3-8b", **_GROUPED},
    "gemma2": {"base": "gemma2-9b", **_GROUPED, "sliding_window": 16},
    "gemma3_text": {"base": "gemma3-27b", "vision": "none", **_GROUPED},
    "mixtral": {"base": "mixtral-8x7b", **_GROUPED, **_EXPERTS},
    "qwen2_moe": {
        **_EXPERTS,
        "qkv_bias": True,
        "shared_expert_ffn_hidden": 256,
        "shared_expert_gate": True,
    },
    "qwen3_moe": {"base": "qwen3-30b-a3b", **_GROUPED, **_EXPERTS},
    "deepseek_v3": {
        **_EXPERTS,
        "head_dim": None,
        "shared_expert_ffn_hidden": 192,
        "q_lora_rank": 48,
        "kv_lora_rank": 32,
        "qk_nope_head_dim": 16,
        "qk_rope_head_dim": 8,
        "v_head_dim": 24,
    },
    "gpt_oss": {"base": "gpt-oss-20b", **_GROUPED, **_EXPERTS},
    "gpt_neox": {**_GPT2, "positions": "rotary", "max_positions": None, "parallel_residual": True},
    "gpt2": {**_GPT2, "vocab": 501},
}


def estimate_of(name, **keys):
    if name in ("gemma2", "gpt_oss"):
        keys = {"attention": "unfused"} | keys
    model = {key: value for key, value in (_SIZES | MODELS[name]).items() if value is not None}
    defaults = {"gpu": "h100", "gpus": 1, "seq_len": 32, "global_batch": 1}
    return autotune.estimate({"model": model}, framework="transformers", **defaults | keys)


def job_of(estimate):
    return json.loads(estimate._answer.job_json())
