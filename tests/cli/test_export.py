"""Which plan `export` takes, and the script that it writes."""

import subprocess

import pytest
from command import ROOT, ask, run
from jobs import DENSE, TOO_BIG, dense

EXPORT = "export --to megatron"
PINNED = {"tp": 2, "pp": 2, "micro_batch": 1}


def sourced(script, folder):
    """The arguments and environment that a program would get after `source flags.sh`."""
    (folder / "flags.sh").write_text(script)
    show = 'source flags.sh; printf "%s\\n" "${MEGATRON_ARGS[@]}" -; env'
    done = subprocess.run(["bash", "-ec", show], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    arguments, environment = done.stdout.split("\n-\n")
    return arguments.splitlines(), environment.splitlines()


def test_the_script_gives_bash_what_the_json_says(tmp_path):
    example = ROOT / "examples" / "deepseek-v3-nvidia.yaml"
    launch = ask(EXPORT, example)
    arguments, environment = sourced(run(EXPORT, example).stdout, tmp_path)
    assert arguments == launch["arguments"]
    assert "CUDA_DEVICE_MAX_CONNECTIONS=1" in environment
    assert {f"{name}={value}" for name, value in launch["environment"].items()} <= set(environment)


def test_a_models_name_is_never_run(tmp_path):
    sourced(
        run(EXPORT, dense(model={"name": "x'; touch a; $(touch b) `touch c`"})).stdout, tmp_path
    )
    assert [path.name for path in tmp_path.iterdir()] == ["flags.sh"]


def test_search_prints_the_flags_that_export_writes(tmp_path):
    text = run("search", DENSE).stdout
    script = text[text.index("\nexport ") : text.index("\n)\n") + 3]
    assert sourced(script, tmp_path)[0] == ask(EXPORT, DENSE)["arguments"]


def test_an_open_layout_exports_the_best_plan():
    for layout in ({}, {"tp": 2}, PINNED | {"vpp": [1, 2]}):
        job = dense(layout=layout)
        assert ask(EXPORT, job)["layout"] == ask("search", job)["plans"][0]["layout"]


def test_a_pinned_layout_exports_what_estimate_shows():
    job = dense(layout=PINNED)
    assert ask(EXPORT, job)["layout"] == ask("estimate", job)["layout"]


def test_a_layout_that_does_not_fit_is_exported_with_a_warning():
    done = run(EXPORT, TOO_BIG | {"layout": PINNED})
    assert done.returncode == 1
    assert "--tensor-model-parallel-size 2" in done.stdout
    assert done.stderr.startswith("warning: the plan does not fit")


def test_what_megatron_cannot_run_is_refused():
    done = run(EXPORT, DENSE, "model.post_norms=true")
    assert (done.returncode, done.stdout) == (2, "")
    assert "model.post_norms" in done.stderr


@pytest.mark.parametrize(
    ("framework", "target"),
    [("deepspeed", "trainer"), ("transformers", "trainer"), ("torchtitan", "torchtitan")],
)
def test_search_prints_the_file_of_the_jobs_framework(framework, target):
    job = dense(training={"framework": framework}, layout={"pp": 1}) | {"model": "llama3-8b"}
    printed = run("search", job).stdout.partition(f"As export --to {target}\n")[2]
    exported = ask(f"export --to {target}", job)["text"]
    settings = [line for line in exported.splitlines() if not line.startswith("#")]
    assert len(settings) > 10
    assert "\n".join(settings) in printed
