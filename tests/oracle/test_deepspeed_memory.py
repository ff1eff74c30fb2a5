"""A rank's peak is the one that the real DeepSpeed reaches under the exported config."""

import json
import sys
from pathlib import Path

import pytest
from command import ask, call

# One token a micro-batch leaves next to no activations.
MODEL = {"layers": 16, "hidden": 6144, "ffn_hidden": 16384, "heads": 48, "vocab": 32768}
MODEL |= {"tied_embeddings": False}
JOB = {
    "model": MODEL,
    "cluster": {"gpu": "h100", "gpus": 8},
    "training": {"framework": "deepspeed", "seq_len": 1, "global_batch": 16},
    "layout": {"tp": 1, "pp": 1, "micro_batch": 1},
}
CASES = [
    "zero_stage=0",
    "zero_stage=1",
    "zero_stage=1 dp_overlap=false",
    "zero_stage=1 grad_precision=fp32",
    "zero_stage=2",
    "zero_stage=2 grad_precision=fp32",
    "zero_stage=3",
    "zero_stage=3 grad_precision=fp32",
]


@pytest.fixture(scope="module")
def real():
    configs = {keys: ask("export --to deepspeed", JOB, *keys.split())["text"] for keys in CASES}
    cases = json.dumps({keys: (json.loads(text), MODEL) for keys, text in configs.items()})
    printed = call(sys.executable, Path(__file__).with_name("deepspeed_memory.py"), input=cases)
    return json.loads(printed.splitlines()[-1])


@pytest.mark.parametrize("keys", CASES)
def test_a_rank_holds_what_deepspeed_allocates(real, keys):
    """The estimate keeps the buckets through the optimizer's step, which frees some of them."""
    ours = ask("estimate", JOB, *keys.split())["peak_allocated_bytes"]
    assert 0.97 <= ours / real[keys] <= 1.07
