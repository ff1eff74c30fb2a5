"""benchmarks/on_gpu.sh runs every part on a CPU, so that a GPU is not spent on typing errors."""

import os
import subprocess
import sys

import pytest
from command import BINARY, ROOT


def table_of(folder, *arguments):
    paths = f"{ROOT}/build/python:{ROOT}/tests/oracle"
    variables = {"AUTOTUNE": str(BINARY), "AUTOTUNE_PYTHON": sys.executable, "PYTHONPATH": paths}
    done = subprocess.run(
        [ROOT / "benchmarks/on_gpu.sh", "cpu", "--out", folder, *arguments],
        env=os.environ | variables | {"TORCHDYNAMO_DISABLE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == (folder / "table.md").read_text()
    return done.returncode, [line[2:-2].split(" | ") for line in done.stdout.splitlines()[2:]]


@pytest.mark.long
def test_every_part_gives_figures_beside_predictions(tmp_path):
    status, rows = table_of(tmp_path, "--megatron", ROOT / "tests/probe/megatron_on_cpu.py")
    assert status == 0, rows
    compared = {part for part, *_, error in rows if error.endswith("%")}
    assert compared == {"kernels", "layers", "megatron", "tune", "trainer"}


def test_a_part_that_fails_is_a_row_and_the_next_one_runs(tmp_path):
    status, rows = table_of(tmp_path, "--only", "megatron", "self-check")
    assert status == 1
    assert {row[0]: row[2] for row in rows} == {"self-check": "skipped", "megatron": "failed"}
