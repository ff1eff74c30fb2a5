"""What the command and the package write never costs the user a file."""

import json
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from autotune import Error
from autotune._probe.files import save, set_aside, write_atomically
from command import BINARY, ROOT, ask, autotune

STORED = ROOT / "tests/stored/format-1"
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
    "vocab_size": 32000,
}
FIT = ("fit", "hardware.yaml", "--out")
RUNS = "tp,micro_batch,outcome,step_s\n1,1,oom,\n"


@pytest.fixture(autouse=True)
def _in_a_users_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("hardware.yaml", "fitted.yaml"):
        shutil.copy(STORED / name, name)
    rest = (STORED / "tune.yaml").read_text().split("\n", 1)[1]
    Path("job.yaml").write_text(f"model: config.json\n{rest}")
    Path("config.json").write_text(json.dumps(CONFIG))
    Path("runs.csv").write_text(RUNS)
    Path("link").symlink_to("job.yaml")
    Path("twin").hardlink_to("config.json")


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        "search job.yaml --report job.yaml",
        "search job.yaml --report new/../job.yaml",
        "estimate job.yaml --report link",
        "estimate job.yaml --against tp=2 --report twin",
        "sweep job.yaml --over gpus=2,4 --report config.json",
        "estimate job.yaml --report fitted.yaml",
        "fit hardware.yaml --out hardware.yaml",
        "fit . --out ./hardware.yaml",
        "fit hardware.yaml --job job.yaml --out config.json",
        "calibrate runs.csv --job job.yaml --out runs.csv",
        "calibrate runs.csv --job job.yaml --out twin",
        "calibrate runs.csv --job job.yaml --out fitted.yaml",
        "profile job.yaml --hardware --device cpu --out . --aiob link",
    ],
)
def test_no_output_replaces_an_input(words):
    before = contents()
    done = autotune(*words.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert "would replace the input" in done.stderr
    assert contents() == before


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hardware.yaml", "profile --hardware --device cpu"),
        ("baselines.yaml", "profile --device cpu"),
        ("profile.yaml", "tune --run train{flags}"),
    ],
)
def test_a_job_that_has_the_name_of_a_result_is_spared(name, words):
    shutil.copy("job.yaml", name)
    assert "would replace the input" in autotune(*words.split(), name, "--out", ".").stderr


def test_a_folder_is_fitted_again_into_the_profile_that_lies_in_it():
    assert autotune("fit", ".", "--job", "job.yaml", "--out", "fitted.yaml").returncode == 0


@pytest.mark.parametrize(
    "words", ["search job.yaml --report out", "fit . --out out", "estimate job.yaml --report out"]
)
def test_a_closed_pipe_loses_no_file(words):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([BINARY, *words.split()], stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == -signal.SIGPIPE
    assert Path("out").read_text().rstrip().endswith(("</html>", "complete: true"))


@pytest.mark.parametrize("room", [100, 10_000], ids=["for neither", "for the new file alone"])
def test_a_failed_write_names_its_file_and_changes_nothing(room):
    Path("old").write_text("x" * 20_000)
    before = contents()
    done = autotune(
        *FIT, "old", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    )
    assert done.returncode == 2
    assert "error: old: cannot be written: " in done.stderr
    assert contents() == before


def after_setting_aside(path):
    set_aside(path)
    write_atomically(path, b"new", 0o640)


WRITERS = {
    "command": lambda path: autotune(*FIT, path),
    "package": lambda path: save(path, b"new"),
    "probe": after_setting_aside,
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_a_rewrite_keeps_the_link_and_the_mode_and_so_does_the_backup(write):
    real, backup, link = Path("team/real"), Path("team/real.1.bak"), Path("mine")
    real.parent.mkdir()
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    write(link)
    assert link.is_symlink()
    assert (real.read_text() != "old", backup.read_text()) == (True, "old")
    assert {path.stat().st_mode & 0o777 for path in real.parent.iterdir()} == {0o640}


def test_the_packages_failed_write_names_its_file_and_changes_nothing():
    Path("old").write_text("x" * 20_000)
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(Error, match=r"old.*cannot be written"):
            save(Path("old"), b"new")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents() == before


def test_a_config_may_hold_the_numbers_that_only_python_writes():
    odd = [float("inf"), float("-inf"), float("nan"), {"__float__": "Infinity"}, 'a \\" NaN']
    Path("config.json").write_text(json.dumps({"time_step_limit": odd} | CONFIG))
    per_layer = 4 * 1024**2 + 3 * 1024 * 4096 + 2 * 1024
    plan = ask("estimate", Path("job.yaml"), "profile=null")
    assert plan["model"]["parameters"] == 2 * per_layer + 2 * 32000 * 1024 + 1024
