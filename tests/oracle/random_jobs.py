"""Small seeded jobs with a pinned layout, about half of them illegal.

They stay clear of the rules that live in Transformer Engine, which needs a GPU: cp with a sliding
window, attention sinks, unfused attention or too few heads for all-to-all; fp8 with sides that are
no multiple of 16; tp_overlap across NVLink domains.
"""

import random

MODULES = ["core_attn", "layernorm", "mla_up_proj", "mlp", "moe", "moe_act", "shared_experts"]


class Dice(random.Random):
    def chance(self, share):
        return self.random() < share

    def mostly(self, usual, odd, share=0.08):
        return self.choice(odd if self.chance(share) else usual)


def attention(dice, latent):
    heads = dice.mostly([12, 24], [6, 8], 0.2)
    if latent:
        return {
            "heads": heads,
            "q_lora_rank": 96,
            "kv_lora_rank": 144,
            "qk_nope_head_dim": 32,
            "qk_rope_head_dim": 48,
            "v_head_dim": dice.choice([16, 32]),
        }
    return {
        "heads": heads,
        "kv_heads": dice.choice([n for n in (1, 2, 3, 4, 12, heads) if heads % n == 0]),
        "head_dim": dice.mostly([48, 96], [10, 16], 0.2),
        "qk_norm": dice.chance(0.3),
        "rotary_base": dice.choice([10000, 500000]),
        "rotary_fraction": dice.choice([1, 0.5]),
    }


def experts(dice):
    shared = dice.mostly([0, 192], [50])
    return {
        "experts": dice.mostly([12, 24], [3, 8], 0.2),
        "top_k": dice.choice([2, 3]),
        "expert_ffn_hidden": dice.mostly([192], [51]),
        "shared_expert_ffn_hidden": shared,
        "shared_expert_gate": shared > 0 and dice.chance(0.5),
        "dense_layers": dice.choice([0, 1, 3]),
        "router_normalize": dice.chance(0.5),
    }


def random_model(dice, kind):
    latent = kind == "mla"
    activation = dice.choice(["silu", "silu", "gelu", "squared-relu"])
    model = {
        "layers": dice.randint(10, 14),
        "hidden": dice.mostly([192], [130]),
        "ffn_hidden": dice.mostly([384], [250]),
        "vocab": 1536,  # needs no padding at any tp here
        "activation": activation,
        "gated_mlp": activation == "silu",
        "norm": dice.choice(["rms", "layer"]),
        "tied_embeddings": dice.chance(0.3),
        "dropout": dice.chance(0.2),
        "mtp_layers": dice.mostly([0], [1, 2], 0.3),
    } | attention(dice, latent)
    if kind == "moe" or (latent and dice.chance(0.7)):
        model |= experts(dice)
    if not latent:
        biased = dice.chance(0.25) and not model.get("shared_expert_ffn_hidden")
        model["qkv_bias"] = biased or dice.chance(0.2)
        model["attention_output_bias"] = model["mlp_bias"] = biased
        if "experts" in model:
            model["router_bias"] = biased
        if not model["mtp_layers"] and dice.chance(0.2):
            model |= {"positions": "learned", "rotary_base": 10000, "rotary_fraction": 1}
    return model


def random_split(dice, model, chunks):
    """As Megatron's string: even where that is possible, or with short ends, or anyhow."""
    layers = [0] * chunks
    places = dice.choice([range(chunks), [*range(1, chunks - 1), 0, chunks - 1], None])
    for layer in range(model["layers"]):
        layers[places[layer % len(places)] if places else dice.randrange(chunks)] += 1
    parts = ["t" * count for count in layers]
    last_layer = max(i for i, count in enumerate(layers) if count)
    parts[dice.randint(last_layer, chunks - 1)] += "m" * model["mtp_layers"]
    return "E" + "|".join(parts) + "L"


def recomputation(dice, model, vpp):
    kind = dice.choice(["none", "selective", "full"])
    if kind == "full":
        return {"recompute": kind, "recompute_layers": vpp}
    if kind == "none":
        return {"recompute": kind}
    needs = {"mla_up_proj": "kv_lora_rank", "moe_act": "experts"}
    fitting = [name for name in MODULES if needs.get(name, "layers") in model]
    chosen = dice.sample(dice.mostly([fitting], [MODULES], 0.3), 2)
    return {"recompute": kind, "recompute_modules": ",".join(chosen)}


def sharding(dice, pp, ranks):
    stage = dice.choice([0, 1, 2, 3, 3]) if pp == 1 else dice.mostly([0, 1, 1], [2, 3])
    return {
        "zero_stage": stage,
        "shard_size": dice.choice([0, *(n for n in (1, 2, 4) if ranks % n == 0)]),
        "dp_overlap": stage > 1 or dice.chance(0.5),  # the flags cannot turn Megatron-FSDP's off
    }


def random_layout(dice, model):
    tp, cp = dice.choice([1, 2, 2, 3, 4]), dice.choice([1, 1, 2])
    pp, dp = dice.choice([1, 1, 2, 3, 4]), dice.choice([1, 2, 4])
    vpp = dice.choice([1, 1, 2, 3]) if pp > 1 else dice.mostly([1], [2])
    chunks = pp * vpp + (1 < pp * vpp < 12 and pp > 1 and dice.chance(0.03))
    layout = {
        "tp": tp,
        "pp": pp,
        "dp": dp,
        "cp": cp,
        "vpp": vpp,
        "micro_batch": dice.choice([1, 2]),
        "pipeline_layout": random_split(dice, model, chunks),
        "sequence_parallel": tp > 1 and dice.chance(0.85),
        "tp_overlap": tp in (2, 4) and dice.chance(0.3),
        "cp_exchange": dice.choice(["ring", "all-gather"]),
        "order": dice.mostly(["tp-cp-ep-dp-pp"], ["tp-cp-ep-pp-dp"], 0.2),
    } | recomputation(dice, model, vpp)
    layout |= sharding(dice, pp, dp * cp)
    if model.get("kv_heads", model["heads"]) % (tp * cp) == 0 and dice.chance(0.3):
        layout["cp_exchange"] = "all-to-all"
    if "experts" in model:
        grids = [(ep, etp) for ep in (1, 2, 3, 4) for etp in (1, 1, 2)]
        fitting = [(ep, etp) for ep, etp in grids if tp * cp * dp % (ep * etp) == 0]
        layout["ep"], layout["etp"] = dice.mostly(fitting, grids, 0.2)
    else:
        layout["ep"] = dice.mostly([1], [2], 0.03)
    return layout


def runnable(kernel, model):
    """In place of one that Transformer Engine lacks for the model."""
    if model["dropout"] and "sliding_window" in model:
        return "unfused"
    newer = kernel == "flash3" and (model["dropout"] or "kv_lora_rank" in model)
    return "cudnn" if newer or (kernel != "unfused" and model.get("attention_sinks")) else kernel


def random_job(seed, kind):
    dice = Dice(f"{kind} {seed}")
    model = random_model(dice, kind)
    layout = random_layout(dice, model)
    if layout["cp"] == 1 and kind != "mla" and dice.chance(0.3):
        model |= {"sliding_window": 16, "full_attention_every": dice.choice([0, 2])}
        model["attention_sinks"] = dice.chance(0.5)
    gpus = layout["tp"] * layout["pp"] * layout["cp"] * layout["dp"]
    if gpus > layout["dp"] and dice.chance(0.03):
        gpus += 1
    precision = dice.choice(["bf16", "bf16", "fp16", "fp32"])
    kernels = ["flash2", "flash3", "cudnn"] * (precision != "fp32")
    kernels += ["unfused"] * (layout["cp"] == 1)
    if not kernels:
        precision, kernels = "bf16", ["cudnn"]
    training = {
        "seq_len": dice.mostly([192], [190, 195, 196], 0.15),
        "global_batch": dice.mostly([96], [4, 16, 20, 30], 0.25),
        "precision": precision,
        "grad_precision": "fp32" if precision == "fp32" else dice.choice(["fp32", "bf16"]),
        "attention": runnable(dice.choice(kernels), model),
        "fused_kernels": dice.chance(0.8),
        "capacity_factor": dice.mostly([0], [1.25], 0.3) if "experts" in model else 0,
        "dispatcher": dice.choice(["auto", "all-to-all", "deepep", "deepep"]),
    }
    cluster = {"gpu": "h100-sxm-80gb", "gpus": gpus, "nvlink_domain": dice.choice([8, 64])}
    return {"model": model, "cluster": cluster, "training": training, "layout": layout}
