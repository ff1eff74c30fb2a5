"""Times the embedding, one block and the head of a model on one rank, at one size."""

import copy
import inspect
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch
from transformers import Cache

from .meters import Meter, meter_for
from .models import adamw, build_model
from .parts import find_parts
from .passes import PHASES, Marker, Pass
from .steps import TIMED_STEPS, WARM_UP_STEPS

SECONDS_TO_TIME = 0.2
MOST_REPEATS = 50

UNITS = ("embedding", "layer", "head")  # as in PHASES
Times = dict[tuple[str, str], float]  # seconds, by unit and operation


def _typical(once: Callable[[], Times], meter: Meter) -> Times:
    for _ in range(WARM_UP_STEPS):
        once()
    samples = defaultdict(list)
    deadline = time.monotonic() + SECONDS_TO_TIME
    for repeat in range(MOST_REPEATS):
        if repeat >= TIMED_STEPS and time.monotonic() > deadline:
            break
        for key, seconds in once().items():
            samples[key].append(seconds)
    return {key: meter.typical(each) for key, each in samples.items()}


def _append_in_place(cache: Any) -> None:
    """Makes every step write the same next token, as an engine does: with no copy of the rest."""
    rehearsal = copy.deepcopy(cache)
    held: list[Any] = []

    def update(keys: Any, values: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if not held:
            held.extend(rehearsal.update(keys, values, *args, **kwargs))
        for whole, last in zip(held, (keys, values), strict=True):
            whole[..., -1:, :] = last
        return tuple(held)

    cache.update = update


class Timer:
    """The head includes the last norm and, in training, the loss. A critic's has one output."""

    def __init__(self, job: dict[str, Any], device: str, critic: bool, mesh: Any = None) -> None:
        torch.manual_seed(0)
        self._model = model = build_model(job, device, mesh)
        self._vocab, self._device, self._critic = job["model"]["vocab"], device, critic
        if critic:
            head = torch.nn.Linear(job["model"]["hidden"], 1, bias=False)
            model.set_output_embeddings(head.to(device, model.dtype))
        parts = find_parts(model)
        assert parts is not None
        self._parts, self._meter = parts, meter_for(device)

    def _optimizers(self) -> dict[str, Any]:
        """A tied weight counts for the embedding and for the head."""
        model = self._model
        tables = (each for each in model.modules() if isinstance(each, torch.nn.Embedding))
        embedding = {each.weight for each in tables}
        layer = set(self._parts.layers[0].parameters())
        head = set(model.parameters()) - embedding - layer | {model.get_output_embeddings().weight}
        return {
            unit: adamw(weights)
            for unit, weights in zip(UNITS, (embedding, layer, head), strict=True)
        }

    def _loss(self, tokens: Any) -> Any:
        if self._critic:
            return self._model(input_ids=tokens).logits.float().square().mean()
        return self._model(input_ids=tokens, labels=tokens).loss

    def _training(self, tokens: Any) -> Times:
        meter, optimizers = self._meter, self._optimizers()
        passes: list[Pass] = []

        def step() -> Times:
            self._loss(tokens).backward()
            marks, times = passes.pop().marks, {}
            for before, phase in pairwise(("start", *PHASES)):
                unit, direction = phase.split("_")
                operation = "fwd" if direction == "forward" else "bwd"
                times[unit, operation] = meter.seconds(marks[before].resumed, marks[phase].moment)
            for unit, optimizer in optimizers.items():
                meter.give_head_start()
                start = meter.now()
                optimizer.step()
                times[unit, "opt"] = meter.seconds(start, meter.now())
            self._model.zero_grad()
            return times

        self._model.train()
        marker = Marker(self._parts, meter, lambda: None, passes.append)
        try:
            return _typical(step, meter)
        finally:
            marker.remove()
            self._model.zero_grad()

    @contextmanager
    def _marking_layer(self, moments: list[Any]) -> Iterator[None]:
        """Adds the embedding's end, the layer's start and end, and the head's start."""
        meter = self._meter

        def enter(*_: object) -> None:
            moments.append(meter.now())
            meter.give_head_start()  # a model may have waited for the device to make its masks
            moments.append(meter.now())

        def leave(*_: object) -> None:
            moments.extend([meter.now()] * 2)

        layer = self._parts.layers[0]
        with layer.register_forward_pre_hook(enter), layer.register_forward_hook(leave):
            yield

    def _generate(self, operation: str, tokens: Any, cache: Any) -> tuple[Times, Any]:
        # The second is its name in older releases.
        known = inspect.signature(self._model.forward).parameters
        keyword = "cache" if "cache" in known else "past_key_values"
        self._meter.give_head_start()
        moments = [self._meter.now()]
        with self._marking_layer(moments):
            output = self._model(input_ids=tokens, use_cache=True, **{keyword: cache})
        moments.append(self._meter.now())
        output.logits.sum()  # under tp, a gather holds its buffer until something reads it
        spans = zip(UNITS, moments[::2], moments[1::2], strict=True)
        times = {(unit, operation): self._meter.seconds(start, end) for unit, start, end in spans}
        return times, next(each for each in output.values() if isinstance(each, Cache))

    def _generation(self, tokens: Any) -> Times:
        """The prefill, and then one token against the cache that it left."""

        def sampled(_head: Any, args: tuple[Any, ...]) -> Any:
            """An engine needs the logits of the last token alone, and a critic every value."""
            return args if self._critic else (args[0][:, -1:],)

        self._model.eval()
        head, meter = self._model.get_output_embeddings(), self._meter
        with torch.no_grad(), head.register_forward_pre_hook(sampled, prepend=True):
            prefill = _typical(lambda: self._generate("fwd_gen_0", tokens, None)[0], meter)
            _, cache = self._generate("fwd_gen_0", tokens, None)
            _append_in_place(cache)
            last = tokens[:, -1:]
            return prefill | _typical(lambda: self._generate("fwd_gen_1", last, cache)[0], meter)

    def time(self, batch: int, seq_len: int) -> Times:
        tokens = torch.randint(self._vocab, (batch, seq_len), device=self._device)
        return self._training(tokens) | self._generation(tokens)
