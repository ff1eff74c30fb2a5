"""Under ZeRO-3 a rank gathers what the real DeepSpeed does, in as many calls."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
from command import ask
from test_fsdp import CUBLAS_WORKSPACE

HIDDEN = (4096, 8192, 12288, 20480)  # layers of 0.2 to 5 times the reuse distance
DEFAULT_BUCKETS = 2 * 2 * 5e8  # of gradients, and its copy


@pytest.fixture(scope="module")
def real():
    command = [sys.executable, Path(__file__).with_name("real_deepspeed.py"), *map(str, HIDDEN)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def job(hidden, layers, recompute):
    model = {"layers": layers, "hidden": hidden, "ffn_hidden": 4 * hidden, "heads": 32}
    return {
        "model": model | {"vocab": 2, "gated_mlp": False},
        "cluster": {"gpu": "h100", "gpus": 256},
        "training": {"framework": "deepspeed", "seq_len": 128, "global_batch": 256},
        "layout": {"tp": 1, "pp": 1, "micro_batch": 1, "zero_stage": 3, "recompute": recompute},
    }


@pytest.mark.parametrize("recompute", ["none", "full"])
@pytest.mark.parametrize("hidden", HIDDEN)
@pytest.mark.long
def test_a_step_gathers_matrix_by_matrix(real, hidden, recompute):
    ours, theirs = job(hidden, real["layers"], recompute), real[f"{hidden} {recompute}"]
    rows = csv.DictReader(io.StringIO(ask("export --to aicb", ours)["text"]))
    gathers = [int(row["msg_size"]) for row in rows if row["comm_type"] == "CommType.all_gather"]
    matrices = [size for size in gathers if size > hidden**2]

    # The last layers of the forward pass are still there for the backward pass, and a call may
    # take a small matrix along.
    assert 0.95 <= sum(matrices) / 2 / theirs["parameters"] <= 1.15
    assert 0.95 <= len(matrices) / theirs["calls"] <= 1.2

    buffers = ask("estimate", ours)["stages"][0]["memory"]["buffers"]
    live = (buffers - DEFAULT_BUCKETS - CUBLAS_WORKSPACE) / 2
    assert theirs["live"] <= live <= 1.3 * theirs["live"]
