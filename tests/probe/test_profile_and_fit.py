"""profile, fit and search on real layers, as a user runs them."""

import os
import re

import autotune as planner
import pytest
from command import ROOT, ask, autotune
from probing import ENVIRONMENT, PYTHON
from test_against_pytorch import peak_of, record

TINY = ROOT / "examples/tiny.yaml"
VARIABLES = os.environ | ENVIRONMENT | {"AUTOTUNE_PYTHON": PYTHON, "GLOO_SOCKET_IFNAME": "lo"}
SCRIPT = (
    f"{PYTHON} -m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 "
    f"--local-addr 127.0.0.1 --nproc-per-node {{tp}} {ROOT}/examples/train_tiny.py --device cpu "
    "--config {config} --seq-len {seq_len} --micro-batch {micro_batch} --steps {steps}"
)


def measure(folder, *options):
    done = autotune("profile", TINY, "--device", "cpu", "--out", folder, *options, env=VARIABLES)
    assert done.returncode == 0, done.stderr
    done = autotune("fit", folder, "--out", folder / "profile.yaml")
    assert done.returncode == 0, done.stderr
    return folder / "profile.yaml"


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    return measure(tmp_path_factory.mktemp("measured"))


def test_the_search_uses_the_profile_and_says_so(profile):
    best = ask("search", TINY, f"profile={profile}")["plans"][0]
    assert any("activations and their peaks" in n and "layers' times" in n for n in best["notes"])
    assert best["step_s"] != ask("search", TINY)["plans"][0]["step_s"]


@pytest.mark.parametrize("tp", [1, 4])
def test_three_points_predict_the_peak_of_a_deeper_longer_model(profile, tp):
    keys = {"layers": 5, "seq_len": 1536, "gpus": tp, "tp": tp, "global_batch": 1}
    predicted = planner.estimate(TINY, profile=profile, zero_stage=3, **keys)  # weights in bf16
    assert peak_of(predicted) == pytest.approx(record(predicted).peak_bytes, rel=0.03)


# The job claims fused kernels, and the script has none. gloo may free a buffer late.
@pytest.mark.long
def test_the_users_own_script_corrects_what_the_job_gets_wrong(tmp_path):
    profile = measure(tmp_path, "--set=fused_kernels=true", "--set=vocab=64", "--run", SCRIPT)
    keys = {"vocab": 64, "layers": 6, "seq_len": 1536, "gpus": 2, "tp": 2, "global_batch": 1}
    keys["zero_stage"] = 3
    real = record(planner.estimate(TINY, **keys)).peak_bytes
    assert peak_of(planner.estimate(TINY, fused_kernels=True, **keys)) < 0.75 * real
    corrected = planner.estimate(TINY, fused_kernels=True, profile=profile, **keys)
    assert peak_of(corrected) == pytest.approx(real, rel=0.1)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda text: text[: text.rindex('"seconds"')], ":11: the file is cut"),
        (lambda text: text.replace('"loss_peak":', '"lost":'), ":9: loss_peak is missing"),
        (lambda text: text.replace('"tp": 4', '"tp": 3'), ":10: baselines.tp = 3"),
        (lambda text: text.replace('"dense"', '"moe"'), ":9: baselines.kind = moe"),
        (lambda text: text.replace("format: 1", "format: 2"), ":1: format = 2 is newer"),
        (lambda text: text.replace('"ok"', '"out-of-memory"'), ":8: baselines"),
        (lambda _: "step,loss\n1,2.5\n", ":1: `fit` reads only"),
    ],
)
def test_a_bad_file_is_refused_by_its_line_and_the_old_profile_stays(
    profile, tmp_path, change, says
):
    (tmp_path / "bad.yaml").write_text(change((profile.parent / "baselines.yaml").read_text()))
    before = profile.read_bytes()
    done = autotune("fit", tmp_path / "bad.yaml", "--out", profile)
    assert (done.returncode, profile.read_bytes()) == (2, before)
    assert f"bad.yaml{says}" in done.stderr


@pytest.mark.parametrize(
    ("pattern", "other"),
    [('"type": "cpu"', '"type": "cuda"'), ('"cpu", "name": "[^"]*"', '"cpu", "name": "Other"')],
    ids=["type", "name"],
)
def test_baselines_of_two_devices_are_not_fitted_together(profile, tmp_path, pattern, other):
    first = profile.parent / "baselines.yaml"
    (tmp_path / "same.yaml").write_text(first.read_text())
    (tmp_path / "other.yaml").write_text(re.sub(pattern, other, first.read_text()))
    assert autotune("fit", first, tmp_path / "same.yaml", "--out", tmp_path / "a").returncode == 0
    done = autotune("fit", first, tmp_path / "other.yaml", "--out", tmp_path / "b")
    assert (done.returncode, "other.yaml:1: these baselines" in done.stderr) == (2, True)


def test_a_file_saved_on_windows_gives_the_same_fit(profile, tmp_path):
    text = (profile.parent / "baselines.yaml").read_text()
    (tmp_path / "saved.yaml").write_text(text + "\n", encoding="utf-8-sig", newline="\r\n")
    assert autotune("fit", tmp_path / "saved.yaml", "--out", tmp_path / "out").returncode == 0
    layers = [
        file.read_text().split("layers:\n")[1].split("sources:")[0]
        for file in (profile, tmp_path / "out")
    ]
    assert layers[0] == layers[1]


def test_a_python_without_the_package_is_named(tmp_path):
    for python, says in [(PYTHON, "has no autotune package"), ("absent", "cannot be started")]:
        done = autotune("profile", TINY, "--out", tmp_path, env={"AUTOTUNE_PYTHON": python})
        assert done.returncode == 2
        assert says in done.stderr
