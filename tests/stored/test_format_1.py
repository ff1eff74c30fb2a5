"""Files in format 1, as autotune first wrote them, open whole. The files never change."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from command import BINARY, BUILD, call

VARIABLES = os.environ | {"AUTOTUNE_PYTHON": sys.executable, "PYTHONPATH": str(BUILD / "python")}
TRIAL = "sh -c 'for i in 1 2 3 4 5 6 7 8; do echo step_s: 8.{tp}{micro_batch}; done'"
LAYOUT = ["--set", "tp=1", "--set", "micro_batch=2"]


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "stored"))


def read(name):
    return yaml.safe_load(Path(name).read_text())


def answer(*words):
    return json.loads(call(BINARY, *words, "--json", env=VARIABLES))


def test_a_job_with_every_key_keeps_its_values():
    job = read("baselines.yaml")["job"]
    job["model"]["norm_epsilon"] = float(job["model"]["norm_epsilon"])  # PyYAML wants a point
    Path("job.json").write_text(json.dumps(job))
    assert job["training"].items() <= answer("estimate", "job.json", *LAYOUT)["training"].items()


def test_measurements_give_the_same_timings_and_bytes():
    call(BINARY, "fit", "baselines.yaml", "hardware.yaml", "--out", "again.yaml")
    then, now = read("fitted.yaml"), read("again.yaml")
    assert now["sources"] == then["sources"]
    assert [c["timings"] for c in now["curves"]] == [c["timings"] for c in then["curves"]]
    peaks = [
        answer("estimate", "tune.yaml", *LAYOUT, "--set", f"profile={name}")["peak_allocated_bytes"]
        for name in ("fitted.yaml", "again.yaml")
    ]
    assert peaks[0] == pytest.approx(peaks[1], rel=0.01)


def test_layer_times_are_fitted():
    call(BINARY, "fit", "layer_times_rank0.csv", "--job", "tune.yaml", "--out", "again.yaml")
    assert {curve["timings"] for curve in read("again.yaml")["curves"]} == {8}


def test_a_warm_up_reaches_a_serving_plan():
    call(BINARY, "fit", "warmup.yaml", "--out", "again.yaml")
    assert read("again.yaml")["warmup"]["peaks"] == read("warmup.yaml")["warmup"]["peaks"]
    plan = answer("estimate", "serving.yaml", "--set", "profile=serving-profile.yaml")
    assert "The warm-up peak is the profile's." in plan["notes"]


def test_a_calibrated_profile_predicts_the_run_that_it_learned_from():
    before = answer("estimate", "tune.yaml", *LAYOUT)["step_s"]
    after = answer("estimate", "tune.yaml", *LAYOUT, "--set", "profile=tuned/profile.yaml")
    assert abs(after["step_s"] - 8.12) < abs(before - 8.12)


def test_a_journal_resumes_with_all_its_trials():
    trials = json.loads(Path("tuned/journal.json").read_text())["trials"]
    tuned = answer("tune", "tune.yaml", "--trials", str(len(trials)), "--run", TRIAL)
    assert [run["source"] for run in tuned["runs"]] == [trial["source"] for trial in trials]
    assert [run["measured"] for run in tuned["runs"]] == [trial["measured"] for trial in trials]
    assert not list(Path("tuned").glob("trial-*"))
