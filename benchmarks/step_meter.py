"""Measures the steps of any PyTorch training loop from outside, prints the result, and exits."""

from __future__ import annotations

import json
import os
import statistics
import time
from itertools import pairwise
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

WARM_UP_STEPS = 2
TIMED_STEPS = 3


def finish(**result: object) -> None:
    print("\nRESULT", json.dumps(result), flush=True)
    os._exit(0)


def memory() -> dict[str, int]:
    if not torch.cuda.is_initialized():
        return {}
    free, total = torch.cuda.mem_get_info()
    return {
        "allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.max_memory_reserved(),
        "outside": total - free - torch.cuda.memory_reserved(),
    }


class StepMeter:
    """A step may call several optimizers, so it ends at the first forward pass after one."""

    def __init__(self) -> None:
        self._ends: list[float] = []
        self._waiting: Any = None
        register_optimizer_step_post_hook(self._see_update)

    def _see_update(self, *_: object) -> None:
        self._waiting = self._waiting or register_module_forward_pre_hook(self._end_step)

    def _end_step(self, *_: object) -> None:
        self._waiting.remove()
        self._waiting = None
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
            if not self._ends:  # loading the model is no part of a step
                torch.cuda.reset_peak_memory_stats()
        self._ends.append(time.perf_counter())
        if len(self._ends) == WARM_UP_STEPS + TIMED_STEPS:
            timed = pairwise(self._ends[WARM_UP_STEPS - 1 :])
            finish(step_s=statistics.median(end - start for start, end in timed), **memory())
