"""What the oracles of vLLM and SGLang share: plans, their checkpoints' configs, and forks."""

import gc
import json
import multiprocessing
import os
import subprocess
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import autotune
from autotune._probe.architectures import config_of
from command import ROOT
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

# write_config gives transformers' names, and the servers read these from their published configs.
_NOT_WRITTEN = {"deepseek-v4-flash", "minimax-m2.5", "nemotron-3-super-120b-a12b"}
_NOT_WRITTEN |= {"qwen3-vl-8b", "qwen3.5-35b-a3b"}
PRESETS = sorted({path.stem for path in (ROOT / "data/models").glob("*/*.yaml")} - _NOT_WRITTEN)
CAPABILITIES = {"a100": (8, 0), "l40s": (8, 9), "h100": (9, 0), "h200": (9, 0), "b200": (10, 0)}

# The quantization_config of each method that a preset is published in.
_PUBLISHED = {
    "fp8": {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
    "mxfp4": {
        "quant_method": "mxfp4",
        "modules_to_not_convert": ["model.layers.*.self_attn", "model.embed_tokens", "lm_head"],
    },
}


def best_plan(model, gpu, engine, **keys):
    """On the fewest GPUs that hold the model, unless the keys say how many."""
    keys["vision"] = "none"  # write_config writes the decoder alone
    for gpus in [keys.pop("gpus")] if "gpus" in keys else [1, 8, 16, 32, 64]:
        found = autotune.search(model, gpu=gpu, gpus=gpus, serving={"engine": engine}, **keys)
        if found.plans:
            return found.plans[0]
    raise AssertionError(f"no plan fits:\n{found}")


def model_of(plan):
    return json.loads(plan._answer.job_json())["model"]


def write_config(plan, folder, **more):
    """The config.json of the plan's checkpoint, from the classes of transformers."""
    model = model_of(plan)
    config = config_of({"model": model | {"mtp_layers": 0}, "training": {"attention": "unfused"}})
    config.architectures = [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[config.model_type]]
    config.dtype = "bfloat16"
    config.max_position_embeddings = model.get("context_length") or model["max_positions"]
    if model["router_score"] == "sigmoid" and model["kv_lora_rank"]:
        config.update({"scoring_func": "sigmoid", "topk_method": "noaux_tc"})
    if model["linear_value_heads"]:
        config.full_attention_interval = model["full_attention_every"]
    if stored := model.get("quantization"):
        config.quantization_config = _PUBLISHED.get(stored["method"])
    config.update(more)
    config.save_pretrained(folder)
    return folder


@dataclass
class Command:
    arguments: list[str]
    environment: dict[str, str]  # what the export adds

    def without(self, *flags):
        """Leaves flags of one value each to the engine."""
        places = {self.arguments.index(flag) + step for flag in flags for step in (0, 1)}
        kept = [word for place, word in enumerate(self.arguments) if place not in places]
        return Command(kept, self.environment)


def command_of(plan, folder, node=0):
    """What the engine gets when bash runs the export."""
    script = "vllm() { env -0; printf '%s\\0' '' \"$@\"; }; python3() { vllm \"$@\"; }\n"
    given = {"PATH": os.environ["PATH"], "MODEL": str(folder)}
    given |= {"HEAD": "127.0.0.1", "NODE_RANK": str(node)}
    text = plan.export(plan.serving.engine).text
    words = subprocess.check_output(["bash", "-c", script + text], env=given, text=True)
    variables, arguments = (part.rstrip("\0").split("\0") for part in words.split("\0\0"))
    pairs = dict(variable.split("=", 1) for variable in variables)
    added = pairs.keys() - given.keys() - {"_", "PWD", "SHLVL"}
    return Command(arguments, {name: pairs[name] for name in added})


def stay_offline():
    def refuse(event, arguments):
        if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
            raise RuntimeError(f"the engine tried {event}{arguments[1:]}")

    sys.addaudithook(refuse)


def in_child(function, *arguments):
    """An engine keeps what it learns of its GPU and config in globals, so each start is a fork."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_with_trace, function, *arguments).result()


class RefusedError(Exception):
    """The engine did not start."""


def _with_trace(function, *arguments):
    gc.freeze()  # or a collection would copy all of the parent's memory
    try:
        return function(*arguments)
    except (Exception, SystemExit):
        raise RefusedError(traceback.format_exc()) from None
