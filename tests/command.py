"""Runs the built command, as a user would."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("AUTOTUNE_BUILD", "build")
BINARY = BUILD / "autotune"
SERVING_EXAMPLES = sorted((ROOT / "examples").glob("serve-*.yaml"))
RL_EXAMPLES = sorted((ROOT / "examples").glob("rl-*.yaml"))
EXAMPLES = sorted({*(ROOT / "examples").glob("*.yaml")} - {*SERVING_EXAMPLES, *RL_EXAMPLES})
MEGATRON_EXAMPLES = [path for path in EXAMPLES if "framework:" not in path.read_text()]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def autotune(*arguments, **options):
    return subprocess.run([BINARY, *arguments], capture_output=True, encoding="utf-8", **options)


def run(verb, job, *overrides):
    """`verb` may carry options. A job is a file's path, its text, or a dict."""
    arguments = [*verb.split(), *(word for setting in overrides for word in ("--set", setting))]
    if isinstance(job, Path):
        return autotune(*arguments, job)
    with tempfile.TemporaryDirectory() as folder:
        text = job if isinstance(job, str) else json.dumps(job)
        Path(folder, "job.yaml").write_text(text, encoding="utf-8")
        return autotune(*arguments, "job.yaml", cwd=folder)


def ask(verb, job, *overrides):
    """The JSON of a legal job, whether or not it fits."""
    done = run(f"{verb} --json", job, *overrides)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def pinning(layout):
    """The overrides that pin a layout from the JSON."""
    return [f"layout.{key}={json.dumps(value)}" for key, value in layout.items()]
