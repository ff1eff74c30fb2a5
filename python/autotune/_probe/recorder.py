"""Watches a training loop for a few steps, and says what its phases keep and take."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .meters import meter_for
from .parts import Parts
from .passes import PHASES, Mark, Marker, Pass, local
from .steps import TIMED_STEPS, WARM_UP_STEPS
from .steps import steps_needed as steps_needed


@dataclass(frozen=True)
class Recording:
    """docs/profiling.md defines each entry of `bytes` and `seconds`."""

    layers: int
    layer_parameters: int  # on this rank
    micro_batch: int
    seq_len: int
    bytes: dict[str, int]
    seconds: dict[str, float]  # a layer's are those of one
    spread: float  # of a layer's time: the interquartile range over the median
    peak_bytes: int  # of a whole pass, above the weights, gradients and optimizer state


def _kept_by_layer(one: Pass) -> int:
    """Its output is the next unit's input, and counts there."""
    if one.keeps_input:
        # Megatron's experts also free what they held from the last pass, which hides the input.
        return max(one.last_layer_bytes, one.hidden_bytes)
    return one.last_layer_bytes - one.hidden_bytes


def _bytes_of(one: Pass, layers: int) -> dict[str, int]:
    marks = one.marks
    start = marks["start"].allocated
    embedding = marks["embedding_forward"].allocated - start - one.hidden_bytes
    before_head = start + embedding + layers * _kept_by_layer(one)
    everything = marks["head_forward"].allocated
    return {
        "layer": _kept_by_layer(one),
        "embedding": embedding,
        "loss": everything - before_head,
        "forward_peak": marks["layer_forward"].peak - before_head,
        "loss_peak": max(marks["head_forward"].peak, marks["head_backward"].peak) - everything,
        "backward_peak": marks["layer_backward"].peak - before_head,
    }


class Recorder:
    """Calls `on_done` in step `steps_needed(timed_steps)`, and leaves the layers recomputed."""

    def __init__(
        self, parts: Parts, on_done: Callable[[Recording], None], timed_steps: int = TIMED_STEPS
    ) -> None:
        self._parts, self._on_done = parts, on_done
        self._counted_step = WARM_UP_STEPS + timed_steps
        self._meter = meter_for(next(parts.model.parameters()).device.type)
        self._passes: list[list[Pass]] = [[]]  # by step
        self._updates: dict[int, list[Mark]] = {}  # by step, after each optimizer
        self._with_gradients: list[Any] = []
        self._counting = False
        self._marker = Marker(parts, self._meter, self._start_pass, self._end_pass)
        self._handle = register_optimizer_step_post_hook(self._end_update)

    @property
    def step(self) -> int:
        return len(self._passes) - 1

    def close(self) -> None:
        self._marker.remove()
        self._handle.remove()
        if self._counting:
            self._counting = False
            self._meter.stop_counting()

    def _start_pass(self) -> None:
        if self.step in self._updates:
            self._passes.append([])
            if self.step == self._counted_step + 1:
                self._parts.recompute()
        # Gradients are state, as they are from a step's second micro-batch on.
        for parameter in self._with_gradients:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        if self.step == self._counted_step and not self._counting:
            self._counting, self._marker.timing = True, False
            self._meter.start_counting()

    def _end_pass(self, finished: Pass) -> None:
        self._passes[-1].append(finished)
        self._with_gradients = [p for p in self._parts.model.parameters() if p.grad is not None]

    def _end_update(self, *_: object) -> None:
        if not self._passes[-1]:
            return
        self._updates.setdefault(self.step, []).append(self._marker.mark())
        if self.step > self._counted_step:
            self.close()
            self._on_done(self._recording())

    def _timings(self) -> dict[str, list[float]]:
        timings: dict[str, list[float]] = {name: [] for name in (*PHASES, "optimizer")}
        for step in range(WARM_UP_STEPS, self._counted_step):
            for one in self._passes[step]:
                for before, phase in pairwise(("start", *PHASES)):
                    seconds = self._meter.seconds(
                        one.marks[before].resumed, one.marks[phase].moment
                    )
                    share = len(self._parts.layers) if phase.startswith("layer") else 1
                    timings[phase].append(seconds / share)
            start, end = self._passes[step][-1].marks[PHASES[-1]], self._updates[step][-1]
            timings["optimizer"].append(self._meter.seconds(start.moment, end.moment))
        return timings

    def _recording(self) -> Recording:
        layers = self._parts.layers
        counted = self._passes[self._counted_step][-1]
        updates = self._updates[self._counted_step]
        at_rest = max(counted.marks[PHASES[-1]].allocated, updates[-1].allocated)
        sizes = _bytes_of(counted, len(layers)) | {
            "recomputed_layer": _kept_by_layer(self._passes[-1][-1]),
            "optimizer_peak": max(mark.peak for mark in updates) - at_rest,
        }
        timings = self._timings()
        both = map(sum, zip(timings["layer_forward"], timings["layer_backward"], strict=True))
        low, middle, high = statistics.quantiles(both, n=4, method="inclusive")
        highest = max(counted.marks[phase].peak for phase in PHASES)
        return Recording(
            layers=len(layers),
            layer_parameters=sum(local(each).numel() for each in layers[-1].parameters()),
            micro_batch=counted.shape[0],
            seq_len=counted.shape[1],
            bytes={name: max(0, size) for name, size in sizes.items()},
            seconds={name: self._meter.typical(each) for name, each in timings.items()},
            spread=(high - low) / middle,
            peak_bytes=highest - counted.marks["start"].allocated,
        )
