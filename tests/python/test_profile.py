"""`profile` and `fit` as library calls."""

import json
import os
import subprocess
import sys

import autotune
import pytest
from command import BUILD, ROOT
from command import autotune as command

TINY = ROOT / "examples/tiny.yaml"
STORED = ROOT / "tests/stored/format-1"


def test_fit_writes_and_reports_what_the_command_does(tmp_path):
    done = command("fit", STORED / "hardware.yaml", "--out", tmp_path / "command.yaml")
    result = autotune.fit(STORED / "hardware.yaml", out=tmp_path / "library.yaml")
    assert result.profile == (tmp_path / "command.yaml").read_text()
    assert result.profile == (tmp_path / "library.yaml").read_text()
    assert done.stdout.startswith(result.report)
    assert done.stderr == "".join(f"warning: {each}\n" for each in result.warnings)


def test_kernels_that_the_library_measures_change_an_estimate(tmp_path):
    summary = autotune.profile(TINY, out=tmp_path, hardware=True, device="cpu", seconds=1)
    assert "hardware.yaml" in summary
    autotune.fit(tmp_path, out=tmp_path / "profile.yaml")
    measured = autotune.estimate(TINY, profile=tmp_path / "profile.yaml")
    assert measured.step_s != autotune.estimate(TINY).step_s


def test_a_measurement_that_fails_raises_its_own_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BUILD / "python"))
    with pytest.raises(autotune.Error, match="no-such-program") as caught:
        autotune.profile(TINY, out=tmp_path, run="no-such-program {flags}")
    assert caught.value.kind == "failed"


def test_a_measurement_never_replaces_its_job(tmp_path):
    job = tmp_path / "hardware.yaml"
    job.write_text(TINY.read_text())
    with pytest.raises(autotune.Error, match=r"hardware\.yaml"):
        autotune.profile(job, out=tmp_path, hardware=True, device="cpu")
    assert job.read_text() == TINY.read_text()


def test_a_request_of_another_format_is_refused():
    done = subprocess.run(
        [sys.executable, "-m", "autotune._request", json.dumps({"format": 2})],
        env=os.environ | {"PYTHONPATH": str(BUILD / "python")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert "another version" in done.stderr
