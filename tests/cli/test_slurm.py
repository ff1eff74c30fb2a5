"""The sbatch script, run by bash with stand-ins for Slurm and the launchers."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from command import ask, run

EXPORT = "export --to slurm"
JOB = {
    "model": "llama3-8b",
    "cluster": {"gpu": "h100", "gpus": 16},
    "training": {"seq_len": 4096, "global_batch": 96},
    "layout": {"tp": 2, "pp": 1, "micro_batch": 1},
}
TARGETS = {
    "megatron": "megatron",
    "deepspeed": "trainer",
    "transformers": "trainer",
    "torchtitan": "torchtitan",
}
ALONE = "framework=transformers gpus=1 tp=1 lora.rank=8"
SCONTROL = '#!/bin/bash\n[[ $* == "show hostnames n[7-8]" ]] && printf "%s\\n" n7 n8\n'
SRUN = """#!/bin/bash
while [[ $1 == --* ]]; do shift; done
for ((node = 0; node < NODES; ++node)); do SLURM_NODEID=$node "$@" || exit; done
"""
LAUNCHER = f"""#!{sys.executable} -I
import json, os, sys
print(json.dumps([os.path.basename(sys.argv[0]), sys.argv[1:], dict(os.environ)]))
sys.exit(int(os.environ.get("STATUS", 0)))
"""


def directives(script):
    """As sbatch reads them: up to the first line that is no comment."""
    found = {}
    for line in script.split("\n"):
        if not line.startswith("#"):
            break
        if line.startswith("#SBATCH "):
            name, _, value = line.removeprefix("#SBATCH --").partition("=")
            found[name] = value
    return found


def submit(script, folder, *arguments, **environment):
    """The finished script, and what each node started."""
    tools = folder / "bin"
    tools.mkdir()
    programs = {"scontrol": SCONTROL, "srun": SRUN, "torchrun": LAUNCHER, "python": LAUNCHER}
    for name, text in (programs | {"job": script}).items():
        (tools / name).write_text(text)
        (tools / name).chmod(0o755)
    environment |= {
        "PATH": f"{tools}:{os.environ['PATH']}",
        "NODES": directives(script)["nodes"],
        "SLURM_JOB_ID": "1234",
        "SLURM_JOB_NODELIST": "n[7-8]",
        "SLURM_CPUS_ON_NODE": "96",
    }
    done = subprocess.run(
        [tools / "job", *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    return done, [json.loads(line) for line in done.stdout.splitlines()]


def after(flag, arguments):
    return arguments[arguments.index(flag) + 1]


def test_each_node_starts_torchrun_with_megatrons_flags(tmp_path):
    script, flags = run(EXPORT, JOB).stdout, ask("export --to megatron", JOB)
    assert {"nodes": "2", "gpus-per-node": "8"}.items() <= directives(script).items()
    done, nodes = submit(script, tmp_path, "pretrain_gpt.py", "--data-path", "my data")
    assert (done.returncode, done.stderr, len(nodes)) == (0, "", 2)
    for rank, (program, arguments, environment) in enumerate(nodes):
        own = (
            f"--node-rank {rank} --nproc-per-node 8 --nnodes 2 --master-addr n7 --master-port 21234"
        )
        user = ["pretrain_gpt.py", "--data-path", "my data"]
        assert (program, arguments) == ("torchrun", own.split() + user + flags["arguments"])
        assert flags["environment"].items() <= environment.items()


def test_a_partly_used_node_starts_fewer_ranks(tmp_path):
    _, nodes = submit(run(EXPORT, JOB, "gpus=12").stdout, tmp_path, "train.py")
    assert [after("--nproc-per-node", arguments) for _, arguments, _ in nodes] == ["8", "4"]


def test_torchtitans_recipe_reaches_its_program(tmp_path):
    own = ask("export --to torchtitan", JOB, "framework=torchtitan")
    _, nodes = submit(run(EXPORT, JOB, "framework=torchtitan").stdout, tmp_path)
    program, arguments, environment = nodes[1]
    assert (program, after("-m", arguments)) == ("torchrun", "torchtitan.train")
    assert "\0".join(own["arguments"]) in "\0".join(arguments)
    saved = (
        tmp_path / environment["PYTHONPATH"] / f"{after('--module', arguments)}.py"
    ).read_text()
    assert len(saved) > 100
    assert own["text"].endswith(saved)


@pytest.mark.parametrize("framework", ["deepspeed", "transformers"])
def test_a_program_of_your_own_gets_the_trainers_arguments(framework, tmp_path):
    keys = [f"framework={framework}", "tp=1", "cp=2"]
    own = ask("export --to trainer", JOB, *keys)
    _, nodes = submit(run(EXPORT, JOB, *keys).stdout, tmp_path, "train.py", "my data")
    program, arguments, environment = nodes[1]
    assert (program, after("--node-rank", arguments)) == ("torchrun", "1")
    assert "\0".join(["train.py", "my data", *own["arguments"]]) in "\0".join(arguments)
    assert "--max_length" not in arguments
    assert own["environment"].items() <= environment.items()
    if framework == "deepspeed":
        saved = (tmp_path / after("--deepspeed", arguments)).read_text()
        assert saved == run("export --to deepspeed", JOB, *keys).stdout


def test_without_a_program_trl_trains(tmp_path):
    script = run(EXPORT, JOB, *ALONE.split(), "loss=chunked").stdout
    _, [(program, arguments, _)] = submit(script, tmp_path, "--dataset_name", "my data")
    assert (program, arguments[:4]) == (
        "python",
        ["-m", "trl.scripts.sft", "--dataset_name", "my data"],
    )
    assert (after("--lora_r", arguments), after("--dtype", arguments)) == ("8", "bfloat16")


@pytest.mark.parametrize(
    "keys", ["head=1", "loss=fused", "optimizer=adam-bf16", "recompute_layers=20"]
)
def test_trl_does_not_start_a_plan_that_it_cannot_run(keys, tmp_path):
    keys = ["framework=transformers", "loss=chunked", keys]
    done, nodes = submit(run(EXPORT, JOB, *keys).stdout, tmp_path, "--dataset_name", "data")
    assert (done.returncode, nodes) == (2, [])
    assert "cannot express" in run("export --to trl", JOB, *keys).stderr


@pytest.mark.parametrize("framework", ["deepspeed", "transformers"])
def test_the_trainer_can_recompute_what_a_search_finds(framework):
    job = JOB | {"layout": {}}
    plans = ask("search --top 20", job, f"framework={framework}", "seq_len=16384")["plans"]
    counts = {plan["layout"]["recompute_layers"] for plan in plans}
    assert counts - {0, 32}
    assert counts <= {0, *(len(range(0, 32, every)) for every in range(1, 33))}


def test_a_node_that_fails_fails_the_job(tmp_path):
    assert submit(run(EXPORT, JOB).stdout, tmp_path, "train.py", STATUS="3")[0].returncode == 3


def test_without_a_program_nothing_starts(tmp_path):
    done, nodes = submit(run(EXPORT, JOB).stdout, tmp_path)
    assert (done.returncode, nodes) == (2, [])
    assert done.stderr.startswith("usage:")


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs ShellCheck")
@pytest.mark.parametrize(
    ("target", "keys"),
    [
        *(("slurm", f"framework={name}") for name in TARGETS),
        ("slurm", "gpus=12"),
        ("trainer", "framework=deepspeed gpus=12"),
        ("trainer", "framework=transformers loss=fused"),
        ("trainer", ALONE),
    ],
)
def test_shellcheck_finds_nothing(target, keys):
    script = ask(f"export --to {target}", JOB, *keys.split())["text"]
    assert max(map(len, script.splitlines())) <= 100
    done = subprocess.run(["shellcheck", "-"], input=script, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (["framework=nanotron"], "training.framework = nanotron"),
        (["framework=deepspeed", "pp=2"], "cannot express layout.pp"),
        (['name="x\\ntouch a"'], "control character"),
    ],
)
def test_what_the_script_cannot_start_is_refused(keys, reason):
    done = run(EXPORT, JOB, *keys)
    assert (done.returncode, done.stdout) == (2, "")
    assert reason in done.stderr


@pytest.mark.parametrize(
    "name", ["</script>", "$(touch a) `touch b` '\"", "x --nodes=9 END_OF_PLAN"]
)
def test_a_models_name_changes_only_the_jobs_name(name, tmp_path):
    named = JOB | {"model": {"base": "llama3-8b", "name": name}}
    for framework, target in [*TARGETS.items(), ("megatron", "megatron-bridge")]:
        asked = (f"export --to {target}", f"framework={framework}")
        assert ask(asked[0], named, asked[1])["text"] == ask(asked[0], JOB, asked[1])["text"]
    script = run(EXPORT, named).stdout
    assert set(directives(script)["job-name"]) <= set(name + "_") - set("<>/$()`'\"# =\n")
    assert directives(script)["nodes"] == "2"
    assert submit(script, tmp_path, "train.py")[0].returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["bin"]
