"""The ranks as real processes, which meet on loopback."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from command import BINARY, BUILD, ROOT, ask, autotune, call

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

    def start_rank(rank, ranks, launcher="torchrun", timeout=60, options=(), **variables):
        place = dict(zip(LAUNCHERS[launcher], map(str, (ranks, rank, rank)), strict=True))
        process = subprocess.Popen(
            [*command(tmp_path, timeout), *options],
            env=os.environ | meeting | place | variables,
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


@pytest.mark.long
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
    assert any(re.search(r"in a node, the network('s latency)?\. Defaults", n) for n in notes)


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


@pytest.mark.parametrize(
    "stranger",
    [{"SLURM_JOB_ID": "8"}, {"AUTOTUNE_RUN_ID": "theirs"}, {"options": ["--set", "layers=2"]}],
    ids=["allocation", "run", "job file"],
)
def test_a_rank_of_another_job_is_turned_away_and_harms_nothing(start, stranger):
    first = start(0, 2, "srun", SLURM_JOB_ID="7")
    status, errors = ending(start(1, 2, "srun", **{"SLURM_JOB_ID": "7"} | stranger))
    assert status == 2
    assert "belongs to another job" in errors
    start(1, 2, "srun", SLURM_JOB_ID="7")
    assert first.stderr.readline().startswith("collectives")


def listening_on(port):
    """The addresses, as the kernel lists them."""
    tables = [path for path in map(Path, ("/proc/net/tcp", "/proc/net/tcp6")) if path.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    return [row[1][:-5] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]


def test_rank_0_listens_on_the_one_address_of_its_hosts_name(start):
    port = free_port()
    first = start(0, 2, MASTER_ADDR=socket.gethostname(), AUTOTUNE_PORT=port)
    while not (addresses := listening_on(int(port))):
        assert first.poll() is None, ending(first)
        time.sleep(0.02)
    assert len(addresses) == 1
    assert int(addresses[0], 16) != 0


def test_pytorchs_store_and_gloo_listen_on_loopback_alone():
    pytest.importorskip("torch")
    pytest.importorskip("psutil")
    code = (
        "import os, psutil, torch.distributed as dist\n"
        "from autotune._probe.sharded.meeting import meeting\n"
        "dist.init_process_group('gloo', **meeting())\n"
        "sockets = psutil.Process().net_connections()\n"
        "print({each.laddr.ip for each in sockets if each.status == 'LISTEN'})"
    )
    variables = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), "1") | {
        "RANK": "0",
        "MASTER_ADDR": "localhost",
        "MASTER_PORT": free_port(),
        "PYTHONPATH": str(BUILD / "python"),
    }
    assert call(sys.executable, "-c", code, env=os.environ | variables) == "{'127.0.0.1'}\n"


@pytest.mark.parametrize(("ranks", "kept"), [(1, "gemm"), (2, "all-reduce")])
def test_an_interrupt_keeps_what_was_timed(start, tmp_path, ranks, kept):
    processes = [start(rank, ranks, options=["--set", "layers=2"]) for rank in range(ranks)]
    next(line for line in processes[0].stderr if "s left" in line)
    processes[0].send_signal(signal.SIGINT)
    assert [ending(process)[0] for process in processes] == [130] * ranks
    assert re.search(rf"{kept}.*median_s", (tmp_path / "hardware.yaml").read_text())
    done = autotune("fit", tmp_path, "--out", tmp_path / "profile.yaml")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_rank_that_dies_or_freezes_midway_is_named(start, fate):
    first, second, third = start(0, 3, timeout=5), start(1, 3), start(2, 3)
    assert first.stderr.readline().startswith("collectives")
    third.send_signal(fate)
    for process in (first, second):
        status, errors = ending(process)
        assert status == 2
        assert "rank 2 ended, or gave no sign" in errors
