"""Sharded against unsharded, on two gloo ranks."""

import csv
import json
import os
import socket
import subprocess
import sys

import autotune
import pytest
from autotune._probe.sharded.compare import compare, layers_that_fit
from command import BINARY, BUILD, ROOT
from probe.small_models import MODELS, estimate_of, job_of

TINY = ROOT / "examples/tiny.yaml"


def on_two_ranks(*arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    paths = os.pathsep.join((str(BUILD / "python"), str(ROOT / "tests")))
    settings = {
        "AUTOTUNE_PYTHON": sys.executable,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch.split(), *arguments],
        env=os.environ | settings | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=300,
    )


def profile(out, setting):
    options = f"--sharded --device cpu --seq 64,32 --batch 2 --set {setting}".split()
    return on_two_ranks("--no-python", BINARY, "profile", TINY, *options, "--out", out)


@pytest.fixture(scope="module")
def outcomes():
    done = on_two_ranks("-m", "probe.agreeing_ranks")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", [*MODELS, "critic", "dropout"])
def test_two_ranks_compute_what_one_does(outcomes, case):
    assert 0 < outcomes[case] < 1e-5


def test_a_gradient_that_is_not_summed_is_named(outcomes):
    assert "q_norm.weight differ" in outcomes["unsummed gradient"]


def test_a_collective_that_loses_a_rank_shows_in_the_logits(outcomes):
    assert "the logits differ" in outcomes["broken collective"]


@pytest.mark.long
def test_the_table_the_file_and_the_plot_have_each_length_beside_its_prediction(tmp_path):
    done = profile(tmp_path, "layers=2")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("agree") == 1
    assert (tmp_path / "sharded.png").read_bytes().startswith(b"\x89PNG")
    rows = list(csv.DictReader((tmp_path / "sharded.csv").read_text().splitlines()))
    points = [(int(row["tp"]), int(row["seq_len"])) for row in rows]
    assert points == [(1, 32), (1, 64), (2, 32), (2, 64)]
    for row, (tp, seq_len) in zip(rows, points, strict=True):
        assert 0 < float(row["min_s"]) <= float(row["median_s"]) <= float(row["max_s"])
        assert f"{1000 * float(row['median_s']):12.2f}" in done.stdout
        # A pass is what a step grows by with one more micro-batch.
        keys = {"layers": 2, "gpus": tp, "tp": tp, "seq_len": seq_len, "micro_batch": 2}
        two, three = (
            autotune.estimate(TINY, framework="transformers", global_batch=batch, **keys).step_s
            for batch in (4, 6)
        )
        assert float(row["predicted_s"]) == pytest.approx(three - two, rel=0.01)


@pytest.mark.long
def test_ranks_that_do_not_divide_the_heads_are_refused(tmp_path):
    done = profile(tmp_path, "kv_heads=1")
    assert "error: tp = 2 does not divide the model's 1 KV heads" in done.stderr
    assert "exitcode  : 2" in done.stderr
    assert not list(tmp_path.iterdir())


def test_it_needs_a_launcher(tmp_path, monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(autotune.Error, match="torchrun --nproc-per-node 2"):
        compare(job_of(estimate_of("llama")), "cpu", [], 1, tmp_path)


def test_a_model_is_cut_to_the_layers_that_fit():
    def layers(preset, gigabytes):
        job = job_of(autotune.estimate(preset, gpu="h100", gpus=1, seq_len=256, global_batch=1))
        return layers_that_fit(job, 256, 1, gigabytes * 1e9)

    # With gradients, 405B's tables take 16.8 GB and each layer 12.8; all of 8B takes 32.1.
    assert layers("llama3-405b", 65) == 3
    assert layers("llama3-8b", 65) == 32
    with pytest.raises(autotune.Error, match="one unsharded layer"):
        layers("llama3-405b", 25)
