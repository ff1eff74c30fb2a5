"""Seeded jobs of every framework and engine, legal and not, for compare_builds.py."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parent.parent
PRESET_FILES = {path.stem: path for path in ROOT.glob("data/models/*/*.yaml")}
PRESETS = sorted(PRESET_FILES)
GPUS = sorted(path.stem for path in (ROOT / "data/gpus").glob("*.yaml"))
FRAMEWORKS = ["megatron", "deepspeed", "fsdp", "torchtitan", "transformers"]
FRAMEWORKS += ["megatron-deepspeed", "nanotron", "other"]

Keys = dict[str, Any]
Value = TypeVar("Value")

MODEL_KEYS: dict[str, list[Any]] = {
    "layers": [4, 6, 13, 24],
    "dropout": [True],
    "tied_embeddings": [True, False],
    "head": [1],
    "mtp_layers": [0, 1, 2],
    "sliding_window": [1024, 4096],
    "full_attention_every": [2, 3],
    "post_norms": [True],
    "qk_norm": [True],
    "dense_layers": [0, 1],
}
TRAINING_KEYS: dict[str, list[Any]] = {
    "precision": ["fp16", "fp8", "fp8", "fp32"],
    "grad_precision": ["fp32", "bf16"],
    "attention": ["unfused", "flash2", "flash3", "cudnn"],
    "fused_kernels": [True, False],
    "loss": ["gathered", "parallel", "fused", "chunked"],
    "dispatcher": ["all-to-all", "deepep"],
    "capacity_factor": [1.25],
    "document_len": [512],
    "optimizer": ["adam-bf16", "adam-8bit", "muon"],
    "fp8_recipe": ["delayed", "blockwise", "mxfp8"],
    "fp8_weights": [False],
    "grouped_gemm": [False],
    "expert_imbalance": [1, 1.5],
    "tokens": ["1T"],
}
LAYOUT_KEYS: dict[str, list[Any]] = {
    "sequence_parallel": [True, False],
    "zero_stage": [0, 1, 2, 3],
    "shard_size": [2, 4],
    "reshard_after_forward": [False],
    "recompute": ["full", "full", "selective", "none"],
    "cp_exchange": ["ring", "all-to-all", "all-gather", "two-level"],
    "tp_overlap": [True],
    "dp_overlap": [False],
    "offload": ["optimizer", "parameters", "activations", "optimizer+activations", "all"],
}
SERVING_KEYS: dict[str, list[Any]] = {
    "weight_precision": ["bf16", "fp8", "int4", "mxfp4", "nvfp4"],
    "kv_precision": ["fp8"],
    "max_model_len": [16384],
    "max_batch": [32],
    "concurrency": [8, 100],
    "max_tpot_ms": [30],
    "chunked_prefill": [False],
    "reserved_memory": ["2GB"],
}


class Dice(random.Random):
    def some(self, keys: dict[str, list[Any]], chance: float) -> Keys:
        return {key: self.choice(values) for key, values in keys.items() if self.random() < chance}

    def rarely(self, chance: float, values: Sequence[Value], usual: Value) -> Value:
        return self.choice(values) if self.random() < chance else usual


def _model(dice: Dice) -> tuple[Keys, bool]:
    """A preset with a few changes, and whether it has experts."""
    base = dice.choice(PRESETS)
    text = PRESET_FILES[base].read_text()
    model: Keys = {"base": base}
    model |= dice.some(MODEL_KEYS, 0.05)
    if "block_pattern" in text and dice.random() < 0.5:
        model |= {"layers": 12, "block_pattern": dice.choice(["M-*E", "ME", "M*E-ME"])}
    return model, "experts:" in text


def _cluster(dice: Dice, gpus: int) -> Keys:
    return {"gpu": dice.rarely(0.5, GPUS, "h100"), "gpus": gpus}


def training_job(seed: int, pinned: bool) -> Keys:
    dice = Dice(seed)
    model, moe = _model(dice)
    framework = dice.rarely(0.75, FRAMEWORKS, "megatron")
    training = {"framework": framework, "seq_len": dice.choice([1024, 4096, 16384])}
    training |= {"global_batch": dice.choice([64, 192])} | dice.some(TRAINING_KEYS, 0.1)
    if framework == "megatron":
        training |= dice.some({"cuda_graphs": [True], "ep_overlap": [moe]}, 0.15)
    layout = dice.some(LAYOUT_KEYS, 0.15 if pinned else 0.05)
    layout |= dice.some({"zero_stage": [0, 2, 3]}, 0.3 * pinned)
    tp, pp = dice.rarely(0.4, [2, 4, 8], 1), dice.rarely(0.4, [2, 3, 4], 1)
    if framework in ("transformers", "fsdp"):
        pp = dice.rarely(0.03, [2], 1)
    if framework in ("transformers", "deepspeed") and dice.random() < 0.4:
        tp = pp = 1
        training["lora"] = {"rank": 16} | dice.some(
            {"targets": ["q_proj,v_proj", "o_proj,down_proj"], "base_precision": ["int4", "int8"]},
            0.4,
        )
    cp, dp = dice.rarely(0.15, [2, 4], 1), dice.choice([1, 2, 4, 16])
    if pinned:
        layout |= {"tp": tp, "pp": pp, "cp": cp, "micro_batch": dice.choice([1, 1, 2])}
        layout["vpp"] = dice.rarely(0.3 * (pp > 1), [2, 3], 1)
        if moe:
            layout |= {"ep": dice.choice([1, tp, dp]), "etp": dice.rarely(0.15, [2], 1)}
    cluster = _cluster(dice, tp * pp * cp * dp)
    return {"model": model, "cluster": cluster, "training": training, "layout": layout}


def serving_job(seed: int, pinned: bool) -> Keys:
    dice = Dice(seed)
    model, moe = _model(dice)
    serving: Keys = {"engine": dice.choice(["vllm", "sglang", "trtllm"])}
    serving |= {"input_tokens": dice.choice([333, 2048]), "output_tokens": dice.choice([64, 500])}
    tp, pp, dp = dice.choice([1, 2, 4, 8]), dice.rarely(0.2, [2, 3], 1), dice.choice([1, 2, 4])
    layout = {"tp": tp, "pp": pp, "ep": dice.choice([1, tp, tp * dp]) if moe else 1}
    return {
        "model": model,
        "cluster": _cluster(dice, tp * pp * dp),
        "serving": serving | dice.some(SERVING_KEYS, 0.15),
        "layout": layout if pinned else {},
    }
