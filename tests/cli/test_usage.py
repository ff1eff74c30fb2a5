"""Options, exit statuses, and which stream gets what."""

import os
import pty
import re
import subprocess

import pytest
from command import BINARY, EXAMPLES, ask, autotune, run
from jobs import DENSE, TOO_BIG, dense

VERBS = ["search", "estimate", "ranks", "export --to megatron"]


def test_version():
    done = autotune("--version")
    assert done.returncode == 0
    assert re.fullmatch(r"autotune \d+\.\d+\.\d+\n", done.stdout)


@pytest.mark.parametrize("verb", ["", "search", "estimate", "ranks", "export"])
def test_help_fits_a_screen(verb):
    done = autotune(*verb.split(), "--help")
    assert (done.returncode, done.stderr) == (0, "")
    assert ("--json" if verb else "Exit status") in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 100


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("", "verb"),
        ("serach JOB", "serach"),
        ("search", "JOB"),
        ("search JOB --top 0", "--top"),
        ("search JOB --top many", "--top"),
        ("search JOB --top 99999999999999999999", "--top"),
        ("search JOB --threads -1", "--threads"),
        ("search JOB --set", "--set"),
        ("search JOB --set layout.tp", "layout.tp"),
        ("search JOB --frobnicate", "--frobnicate"),
        ("search JOB other.yaml", "other.yaml"),
        ("search no-such.yaml", "no-such.yaml"),
        ("export JOB", "--to"),
        ("export JOB --to fortran", "megatron"),
        ("ranks JOB --token dp-xx", "dp-xx"),
    ],
)
def test_a_wrong_command_line_exits_2(words, says):
    done = autotune(*(EXAMPLES[0] if word == "JOB" else word for word in words.split()))
    assert (done.returncode, done.stdout) == (2, "")
    assert says in done.stderr


@pytest.mark.parametrize("verb", VERBS)
@pytest.mark.parametrize(
    "setting",
    [
        "cluster.gpus=0",
        "training.seq_len=-1",
        "model.layers=1e99",
        "model.hidden=wide",
        "cluster.gpu=h1000",
        "layout.tpp=2",
        "layout.tp=3",
    ],
)
def test_bad_input_exits_2_with_its_key(verb, setting):
    done = run(verb, DENSE, setting)
    assert (done.returncode, done.stdout) == (2, "")
    assert setting.partition("=")[0] in done.stderr


def test_an_illegal_layout_is_reported_at_its_line():
    job = "model: llama3-8b\ncluster: {gpu: h100, gpus: 6}\n"
    job += "training: {seq_len: 8192, global_batch: 6}\nlayout:\n  tp: 6\n"
    assert "job.yaml:5: layout.tp = 6" in run("estimate", job).stderr


@pytest.mark.parametrize("verb", VERBS)
def test_a_result_goes_to_stdout_alone(verb):
    done = run(verb, DENSE)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("\n")


@pytest.mark.parametrize("verb", ["search", "estimate", "export --to megatron"])
def test_a_job_that_does_not_fit_exits_1_and_says_by_how_much(verb):
    done = run(verb, TOO_BIG)
    assert done.returncode == 1
    assert "GiB too much" in " ".join((done.stdout + done.stderr).split())


def test_the_last_override_wins_wherever_it_stands():
    done = autotune(
        "ranks", "--set", "cluster.gpus=8", EXAMPLES[-1], "--set", "cluster.gpus=2", "--json"
    )
    assert '"dp":[[0,1]]' in done.stdout


def test_an_override_may_hold_a_list():
    plans = ask("search --top 99", DENSE, "layout.tp=[2, 4]")["plans"]
    assert {plan["layout"]["tp"] for plan in plans} == {2, 4}


def test_a_full_disk_is_not_success():
    with open("/dev/full", "w") as full:
        done = subprocess.run([BINARY, "ranks", EXAMPLES[0]], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2
    assert b"cannot write" in done.stderr


@pytest.mark.parametrize(
    ("environment", "coloured"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
)
def test_a_terminal_gets_colour_unless_it_declines(environment, coloured):
    screen, terminal = pty.openpty()
    with subprocess.Popen([BINARY, "ranks", EXAMPLES[0]], stdout=terminal, env=environment):
        os.close(terminal)
        shown = b""
        while b"ranks in each" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert (b"\x1b[" in shown) == coloured


@pytest.mark.parametrize("verb", VERBS)
def test_control_characters_never_reach_the_terminal(verb):
    done = run(verb, dense(model={"name": "a\x1b[2J\nb\x07\x9b"}))
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", done.stdout + done.stderr)
    assert "model.name" in done.stderr
