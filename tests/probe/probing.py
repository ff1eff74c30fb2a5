"""Requests as `autotune profile` makes them, and ways to run and read them."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import autotune
import yaml
from command import ROOT

PYTHON = sys.executable
ENVIRONMENT = {"PYTHONPATH": str(ROOT / "build/python"), "OMP_NUM_THREADS": "1"}
MODEL = {"layers": 2, "hidden": 64, "ffn_hidden": 192, "heads": 4, "vocab": 256}


def job_of(tp=1, seq_len=32, **model):
    found = autotune.estimate(
        MODEL | model, gpu="h100", gpus=2, seq_len=seq_len, global_batch=2, tp=tp, micro_batch=1
    )
    return json.loads(found._answer.job_json())


def baseline(tp, seq_len, **changes):
    return {
        "kind": "dense",
        "tp": tp,
        "seq_len": seq_len,
        "micro_batch": 1,
        "job": job_of(tp, seq_len, layers=1),
        "arguments": [],
        "environment": {},
        "refusal": "",
    } | changes


def request(out, points=((1, 32), (2, 32), (1, 64)), **changes):
    fields = {
        "job": job_of(),
        "out": str(out),
        "device": "cpu",
        "run": "",
        "timeout_s": 300,
        "batch": [],
        "seq": [],
        "tp": [1],
        "sharded": False,
        "gpus": 2,
        "baselines": [baseline(*point) for point in points],
    }
    settings = fields | changes
    head = {"format": 1, "verb": "profile", "job": settings.pop("job")}
    texts = {key: list(os.fsencode(settings.pop(key))) for key in ("run", "out")}
    return json.dumps(head | texts | {"settings": settings})


def start(text, **environment):
    return subprocess.Popen(
        [PYTHON, "-m", "autotune._request", text],
        env=os.environ | ENVIRONMENT | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def probe(text, **environment):
    process = start(text, **environment)
    stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def read(out):
    return yaml.safe_load((out / "baselines.yaml").read_text(encoding="utf-8"))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
