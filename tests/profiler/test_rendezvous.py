"""The ranks as real processes, which meet on loopback."""

import os
import re
import signal
import socket
import subprocess
import sys

import pytest
from command import BINARY, ROOT, ask, autotune

TINY = ROOT / "examples/tiny.yaml"
LAUNCHERS = {
    "torchrun": ("WORLD_SIZE", "RANK", "LOCAL_RANK"),
    "srun": ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_LOCALID"),
    "mpirun": ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def command(out, timeout):
    options = f"--hardware --device cpu --seconds 2 --timeout {timeout}"
    return [BINARY, "profile", TINY, *options.split(), "--out", out]


@pytest.fixture
def start(tmp_path):
    meeting = {"MASTER_ADDR": "127.0.0.1", "AUTOTUNE_PORT": free_port()}
    started = []

    def start_rank(rank, ranks, launcher="torchrun", timeout=60):
        place = dict(zip(LAUNCHERS[launcher], map(str, (ranks, rank, rank)), strict=True))
        process = subprocess.Popen(
            command(tmp_path, timeout),
            env=os.environ | meeting | place,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield start_rank
    for process in started:
        process.kill()
        process.wait()
        process.stderr.close()


def ending(process):
    errors = process.communicate(timeout=300)[1]
    return process.returncode, errors


def test_four_ranks_time_every_collective_within_and_across_nodes(start, tmp_path):
    for process in [start(rank, 4, "srun") for rank in (3, 2, 1, 0)]:
        status, errors = ending(process)
        assert status == 0, errors
    text = (tmp_path / "hardware.yaml").read_text()
    rows = re.findall(r"collective: (\S+), \S+ \d+, ranks: (\d), \S+ (\d), median_s", text)
    names = ["all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast", "send"]
    assert set(rows) == {(name, *group) for name in names for group in ("22", "21", "42")}

    assert autotune("fit", tmp_path, "--out", tmp_path / "profile.yaml").returncode == 0
    notes = ask("estimate", TINY, f"cluster.profile={tmp_path / 'profile.yaml'}")["notes"]
    assert any("links in a node, the network. Defaults" in note for note in notes)


def test_it_starts_under_the_real_torchrun(tmp_path):
    pytest.importorskip("torch")
    launch = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()} --no-python"
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch.split(), *command(tmp_path, 60)],
        env=os.environ | {"AUTOTUNE_PORT": free_port()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "ranks: 2" in (tmp_path / "hardware.yaml").read_text()


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_every_rank_is_told_which_one_is_missing(start, launcher):
    for process in [start(2, 3, launcher), start(0, 3, launcher, timeout=3)]:
        status, errors = ending(process)
        assert status == 2
        assert "rank 1 of 3 did not reach 127.0.0.1" in errors


def test_a_rank_gives_up_on_an_absent_rank_0(start):
    status, errors = ending(start(1, 2, timeout=1))
    assert status == 2
    assert "rank 0 did not answer" in errors


def test_ranks_of_two_jobs_do_not_mix(start):
    for process in [start(0, 2), start(1, 4)]:
        assert "unexpected rank 1 of 4" in ending(process)[1]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_rank_that_dies_or_freezes_midway_is_named(start, fate):
    first, second, third = start(0, 3, timeout=5), start(1, 3), start(2, 3)
    assert first.stderr.readline().startswith("collectives")
    third.send_signal(fate)
    for process in (first, second):
        status, errors = ending(process)
        assert status == 2
        assert "rank 2 ended, or gave no sign" in errors
