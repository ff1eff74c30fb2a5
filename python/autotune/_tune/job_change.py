"""Whether the user has changed a journal's job. A newer autotune may only complete it otherwise."""

import json
from collections.abc import Collection
from typing import Any

from autotune import _core
from autotune._error import Error
from autotune._probe.job_keys import ABSENT_UNLESS_SET, flattened

NAMES = {"model.name", "cluster.gpu.name"}  # of a preset or a device, whose figures are not stated
# The first journals did not list what the user had stated. These were the defaults then.
FIRST_DEFAULTS = {
    "cluster.memory_margin": "0B",
    "training.framework": "megatron",
    "training.precision": "bf16",
    "training.dispatcher": "auto",
    "training.capacity_factor": 0,
    "training.optimizer": "adam",
    "training.fp8_recipe": "tensorwise",
    "training.fp8_weights": True,
    "training.cuda_graphs": False,
    "training.grouped_gemm": True,
    "training.ep_overlap": False,
    "training.expert_imbalance": 1,
}


def _surely_stated(job: dict[str, Any]) -> set[str]:
    return {
        key
        for key, value in job.items()
        if key.startswith(ABSENT_UNLESS_SET) or value != FIRST_DEFAULTS.get(key, value)
    }


def _cost(model: dict[str, Any], seq_len: int) -> tuple[float, float]:
    job = {
        "model": model,
        "cluster": {"gpu": "h100", "gpus": 1},
        "training": {"framework": "other", "seq_len": seq_len, "global_batch": 1},
    }
    figures = _core.parse_job(json.dumps(job, ensure_ascii=False), []).estimate().fields()
    return figures["step_s"], figures["peak_allocated_bytes"]


def _changes_the_model(key: str, value: object, job: dict[str, Any]) -> bool:
    """A config's sizes are no keys of the job, so they are judged by the work that they make."""
    model, seq_len = job["model"], job["training"]["seq_len"]
    try:
        return _cost(model | {key.split(".")[1]: value}, seq_len) != _cost(model, seq_len)
    except Error:
        return True


def change_of(
    stored: dict[str, Any],
    was_stated: Collection[str] | None,
    job: dict[str, Any],
    stated: set[str],
) -> str:
    """The first change in words; empty if there is none."""
    old, new = flattened(stored), flattened(job)
    chosen = NAMES | stated | set(_surely_stated(old) if was_stated is None else was_stated)
    for key in old | new:
        if (before := old.get(key)) == (now := new.get(key)):
            continue
        known_then = key in old or key.startswith(ABSENT_UNLESS_SET)
        of_model = key.startswith("model.") and key.count(".") == 1 and known_then
        if key in chosen or (of_model and _changes_the_model(key, before, job)):
            return f"{key} was {json.dumps(before)}, and is {json.dumps(now)}"
    return ""
