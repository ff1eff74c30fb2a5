"""Holds `autotune import` and `export --like` to what a front end reads from the same files."""

import json
import os
import random
import re
from pathlib import Path

import pytest
from command import autotune
from one_rank import in_child
from sweeping.trial import MOE, VISION

PROJECTIONS = ["down_proj", "gate_proj", "k_proj", "o_proj", "q_proj", "up_proj", "v_proj"]
BITS = {"int4": 4, "int8": 8}
# A file may differ in these, as an expected failure, if `import` tells the user so.
ADMITTED = {
    "lora_rank": "LoRA is priced",
    "lora_targets": "priced with an adapter|lora_target_parameters",
    "master_weights": "LoRA is priced|master weights",
    "precision": "fp8 true",
    "ep": "expert_parallel_size",
}
SAMPLE = int(os.environ.get("AUTOTUNE_SAMPLE", "20"))
SIZES = {
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 40960,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
}
EXPERTS = {"num_experts": 64, "num_experts_per_tok": 4, "moe_intermediate_size": 256}
TOWER = {"depth": 4, "hidden_size": 256, "num_heads": 4, "intermediate_size": 512}
TOWER |= {"out_hidden_size": 1024, "deepstack_visual_indexes": [1]}


def config(kind, name, **keys):
    return {"model_type": kind, "architectures": [name], "torch_dtype": "bfloat16", **keys}


def vision_config(kind, name, sizes):
    text = {"model_type": f"{kind}_text", **sizes}
    return config(kind, f"{name}ForConditionalGeneration", text_config=text, vision_config=TOWER)


CONFIGS = {
    "dense": config("qwen3", "Qwen3ForCausalLM", **SIZES),
    "moe": config("qwen3_moe", "Qwen3MoeForCausalLM", **SIZES, **EXPERTS),
    "vision": vision_config("qwen3_vl", "Qwen3VL", SIZES),
    "vision_moe": vision_config("qwen3_vl_moe", "Qwen3VLMoe", SIZES | EXPERTS),
}
AUTO = {
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    "bf16": {"enabled": "auto"},
}
ON_HOST = {"offload_optimizer": {"device": "cpu"}, "offload_param": {"device": "cpu"}}
ZERO = {
    "zero2.json": AUTO | {"zero_optimization": {"stage": 2}},
    "zero3_offload.json": AUTO | {"zero_optimization": {"stage": 3, **ON_HOST}},
}


def write(files):
    for name, text in files.items():
        path = Path(name.partition(":")[0])  # a recipe is FILE.py:function
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text if isinstance(text, str) else json.dumps(text, indent=2))


def write_models():
    write({f"{name}/config.json": config for name, config in CONFIGS.items()})


def sharding_of(job, layout):
    framework, stage = job["training"]["framework"], layout["zero_stage"]
    if framework in ("deepspeed", "megatron"):
        return {"sharder": framework, "zero_stage": stage}
    ranks = job["cluster"]["gpus"] // (layout.get("tp", 1) * layout.get("pp", 1))
    return {
        "sharder": "fsdp" if stage else "none",
        "reshard": stage == 3 and layout.get("reshard_after_forward", layout.get("pp", 1) == 1),
        "syncs": layout.get("sync_each_batch", False),
        "replicas": ranks // (layout.get("shard_size") or ranks),
    }


def facts_of(job, layout):
    """In the words that the real_*.py programs print."""
    training, offload = job["training"], layout.get("offload", "none")
    stage_layers = job["model"]["layers"] / layout.get("pp", 1)
    lora = training.get("lora") or {}
    targets = lora.get("targets", "all-linear")
    experts = ("gate_proj", "up_proj", "down_proj") if lora.get("target_experts") else ()
    return {
        **{key: training[key] for key in ("global_batch", "seq_len", "precision")},
        **{key: layout.get(key, 1) for key in ("tp", "pp", "cp", "ep", "etp", "vpp")},
        **sharding_of(job, layout),
        "gpus": job["cluster"]["gpus"],
        "micro_batch": layout["micro_batch"],
        "recompute": layout["recompute"],
        "skips_layers": 0 < layout.get("recompute_layers", 0) < stage_layers,
        "sequence_parallel": layout.get("sequence_parallel", False),
        "offload": {"all": "parameters", "activations": "none"}.get(offload, offload.split("+")[0]),
        "offloads_activations": offload == "all" or "activations" in offload,
        "master_weights": training["master_weights"],
        "fp32_base": lora.get("fp32_base", False),
        "lora_rank": lora.get("rank") or None,
        "dora": lora.get("dora", False),
        "lora_targets": PROJECTIONS
        if targets == "all-linear"
        else sorted({*targets.split(","), *experts}),
        "lora_bits": "4, twice"
        if lora.get("double_quant")
        else BITS.get(lora.get("base_precision")),
    }


def differences(ours, theirs):
    assert "refused" not in theirs, theirs["refused"]
    implied = {"accumulation", "loaded_in"}  # by the global batch; by the precision and the masters
    if theirs["lora_rank"]:
        implied.add("master_weights")  # a job's key describes the weights that are frozen here
        if "loaded_in" in theirs and ours["sharder"] in ("none", "fsdp"):
            wide = theirs["loaded_in"] == "fp32" and theirs["precision"] != "fp32"
            theirs = theirs | {"fp32_base": wide}
    return {
        key: f"{key}: autotune {ours.get(key)}, the tool {value}"
        for key, value in theirs.items()
        if key not in implied and ours.get(key) != value
    }


def assert_imported(found, theirs):
    wrong = differences(facts_of(found["job"], found["job"]["current"]), theirs)
    listed = "\n".join(found["unmodelled"])
    if wrong and all(key in ADMITTED and re.search(ADMITTED[key], listed) for key in wrong):
        pytest.xfail("listed as not modelled: " + "; ".join(wrong.values()))
    assert not wrong, "; ".join(wrong.values())


def setting(*overrides):
    return [word for override in ["gpu=h100", *overrides] for word in ("--set", override)]


def ask(verb, file, overrides, *options):
    done = autotune(verb, file, "--json", *setting(*overrides), *options)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def given(file, model, gpus):
    """A script of these tests says how many GPUs it takes."""
    return [f"model={model}"] * bool(model) + [f"gpus={gpus}"] * (not file.endswith(".sh"))


def check_import(read, files, model="dense", gpus=8):
    """The first of `files` is the one that the user names."""
    write(files)
    file = next(iter(files))
    found = ask("import", file, given(file, model, gpus))
    assert_imported(found, in_child(read, file, model, gpus))


def check_export(read, files, pins, model="dense", gpus=8):
    """The tool reads the plan from the export, and the batch, precision and LoRA from before."""
    write(files)
    file = next(iter(files))
    before = in_child(read, file, model, gpus)
    assert "refused" not in before, before["refused"]
    settings = [*given(file, model, gpus), *pins.split()]
    job = ask("import", file, settings)["job"]
    launch = ask("export", file, settings, "--like", file)
    twice = (job["training"].get("lora") or {}).get("double_quant", False)
    planned = job["training"] | launch["layout"] | {"lora.double_quant": twice}
    for key, _, value in (pin.partition("=") for pin in pins.split()):
        assert str(planned[key]).lower() == value
    write({changed["path"]: changed["text"] for changed in launch["files"]})
    after = in_child(read, file, model, gpus)
    wrong = differences(facts_of(job, launch["layout"]), after)
    assert not wrong, "; ".join(wrong.values())
    kept = ("global_batch", "seq_len", "precision", "lora_rank", "lora_targets")
    kept += () if "lora.double_quant" in pins else ("lora_bits",)
    assert {key: after.get(key) for key in kept} == {key: before.get(key) for key in kept}


def sample_of(variable, examples_in, keep=lambda _: True):
    """Parameters for a seeded sample of the examples in the checkout that `variable` names."""
    if not os.environ.get(variable):
        reason = f"{variable} names no checkout"
        return [pytest.param(None, None, marks=pytest.mark.skip(reason=reason))]
    root = Path(os.environ[variable]).resolve()
    examples = [one for one in examples_in(root) if not one.left_out and keep(one)]
    assert examples, f"{root} has no examples"
    chosen = random.Random(0).sample(examples, min(SAMPLE, len(examples)))
    return [pytest.param(root, one, id=one.name) for one in sorted(chosen, key=lambda e: e.name)]


def model_for(example):
    """Ours, of the same kind."""
    if MOE.search(example.model):
        return "vision_moe" if VISION.search(example.model) else "moe"
    return "vision" if VISION.search(example.model) else "dense"


def check_example(read, root, example):
    """In a folder of links, since the tools write beside their input."""
    model = model_for(example)
    for entry in root.iterdir():
        Path(entry.name).symlink_to(entry)
    write(example.written)
    file, gpus = example.files[0], example.gpus or 8
    theirs = in_child(read, file, model, gpus)
    if "refused" in theirs:
        pytest.skip("the tool does not start it here: " + theirs["refused"].splitlines()[-1][:200])
    done = autotune("import", *example.files, "--json", *setting(f"model={model}", f"gpus={gpus}"))
    if done.returncode == 2:  # sweep_examples.py counts these
        pytest.skip("autotune refuses it: " + done.stderr.strip()[:200])
    assert done.returncode == 0, done.stderr
    assert_imported(json.loads(done.stdout), theirs)
