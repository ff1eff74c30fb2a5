"""Transformer Engine runs the attention kernel that a plan is priced with."""

import json

import pytest
import real_engine
import yaml
from command import ROOT, ask, run

CAPABILITIES = {"a100": (8, 0), "l40s": (8, 9), "h100": (9, 0), "b200": (10, 0)}
MODELS = {path.stem: yaml.safe_load(path.read_text()) for path in ROOT.glob("data/models/*/*.yaml")}
# The others are refused for Megatron, or have sparse attention and its own kernels.
PRESETS = sorted(
    name
    for name, model in MODELS.items()
    if not model.keys()
    & {"post_norms", "block_pattern", "index_top_k", "yarn_beta_fast", "qk_norm_kind"}
)


def job_of(name, gpu, seq_len):
    """Eight layers have a model's kinds of attention, and leave room for long sequences."""
    return {
        "model": {"base": name, "layers": 8, "max_positions": seq_len},
        "cluster": {"gpu": gpu, "gpus": 64},
        "training": {"seq_len": seq_len, "global_batch": 2**19 // seq_len},
    }


def kernels(launch, gpu):
    old = [word for word in launch["arguments"] if word.startswith("--original-max")]
    if old:  # the flag is newer than the tests' megatron-core, and attention does not read it
        at = launch["arguments"].index(*old)
        del launch["arguments"][at : at + 2]
    return real_engine.kernels(launch, 64, CAPABILITIES[gpu])


@pytest.mark.parametrize("gpu", CAPABILITIES)
@pytest.mark.parametrize("name", PRESETS)
def test_the_best_plans_get_their_kernel(name, gpu):
    checked = 0
    for seq_len, keys in ((4096, []), (65536, []), (4096, ["cp=2"]), (4096, ["document_len=512"])):
        job = job_of(name, gpu, seq_len)
        found = run("search --top 1 --json", job, *keys)
        if found.returncode != 0:
            continue  # nothing fits, or the GPU has no kernel that packs
        (plan,) = json.loads(found.stdout)["plans"]
        launch = ask("export --to megatron", job | {"layout": plan["layout"]}, *keys)
        assert kernels(launch, gpu) == {plan["training"]["attention"]}, (seq_len, keys)
        checked += 1
    assert checked > 0


@pytest.mark.parametrize(
    ("name", "gpu", "kernel", "keys"),
    [
        ("gpt-oss-20b", "a100", "flash2", []),
        ("gpt-oss-20b", "h100", "flash3", []),
        ("gpt2", "h100", "flash3", []),
        ("mistral-7b", "h100", "cudnn", ["dropout=true"]),
        ("qwen3-next-80b-a3b", "l40s", "flash2", []),
    ],
)
def test_it_has_no_kernel_where_we_refuse(name, gpu, kernel, keys):
    job = job_of(name, gpu, 4096)
    refused = run("export --to megatron", job, *keys, f"attention={kernel}")
    assert f"Transformer Engine has no {kernel} kernel" in refused.stderr
    launch = ask("export --to megatron", job, *keys, "attention=unfused")
    launch["arguments"] += {
        "cudnn": ["--attention-backend", "fused"],
        "flash2": ["--attention-backend", "flash", "--flash-attention-version", "2"],
        "flash3": ["--attention-backend", "flash", "--flash-attention-version", "3"],
    }[kernel]
    assert not any(kernels(launch, gpu))
