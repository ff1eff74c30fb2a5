"""One forward and backward pass, in which only the first layer of each kind really runs."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from autotune._trace.ghost import Ghost, UntraceableError, tensors_in
from autotune._trace.kernels import GpuKernels
from autotune._trace.ledger import Section
from autotune._trace.recorder import Recorder
from autotune._trace.weights import Weights

_POSITION = re.compile(r"(^|_)(idx|id|index|layer_num|layer_number|depth)$")
LOOP_LENGTH = 64


class LongLoopError(Exception):
    """A layer takes a step for each token, so it is better traced at LOOP_LENGTH."""


@dataclass
class Layer:
    name: str
    module: Any
    likeness: str  # layers that share it, and the shapes of their inputs, do the same


@dataclass
class Pass:
    recorder: Recorder
    kinds: list[tuple[Layer, Section]] = field(default_factory=list)
    order: list[tuple[Layer, int]] = field(default_factory=list)  # each call, and its kind
    stream: int = 0  # bytes that enter a layer


def _settings(module: Any) -> Iterator[Any]:
    for name, part in module.named_modules():
        yield (
            name,
            type(part),
            [(key, each.shape) for key, each in part.named_parameters("", False)],
        )
        for key, value in vars(part).items():
            if not _POSITION.search(key) and (value is None or isinstance(value, int | str)):
                yield key, value


def find_layers(model: Any, prefix: str = "") -> Iterator[Layer]:
    """The members of the outermost lists of modules. Those of a vision tower will never run."""
    for name, child in model.named_children():
        if not isinstance(child, torch.nn.ModuleList):
            yield from find_layers(child, f"{prefix}{name}.")
            continue
        config = vars(getattr(model, "config", None) or child).values()
        lists = [each for each in config if isinstance(each, list) and len(each) == len(child)]
        for index, layer in enumerate(child):
            if layer is not None and any(each.dim() > 1 for each in layer.parameters()):
                likeness = repr(([each[index] for each in lists], list(_settings(layer))))
                if next(layer.children(), None) is not None:
                    yield Layer(f"{prefix}{name}.{index}.", layer, likeness)


class _Calls:
    def __init__(self, done: Pass, skips: bool) -> None:
        self._done, self._skips = done, skips
        self._known: dict[Any, tuple[int, Any]] = {}

    def __call__(self, layer: Layer, forward: Any, *args: Any, **kwargs: Any) -> Any:
        done, recorder = self._done, self._done.recorder
        inputs = list(tensors_in((args, kwargs)))
        hidden = kwargs.get("hidden_states", inputs[0])
        self._measure_stream(hidden, inputs)
        key = layer.likeness, tuple((each.shape, each.dtype) for each in inputs)
        if key in self._known:
            kind, others = self._known[key]
            done.order.append((layer, kind))
            return hidden if others is None else (hidden, *others)

        section = recorder.section = Section()
        storage = recorder.storage(hidden)
        shared = bool(storage.savers)
        result = forward(*args, **kwargs)
        recorder.section = recorder.after
        if recorder.length > LOOP_LENGTH and recorder.length in section.visits.values():
            raise LongLoopError
        if storage.savers and not shared:
            storage.owner = section
        kind = len(done.kinds)
        done.kinds.append((layer, section))
        done.order.append((layer, kind))
        first, others = (result[0], result[1:]) if isinstance(result, tuple) else (result, None)
        if isinstance(first, torch.Tensor):
            recorder.follows_plan &= not recorder.storage(first).split
            recorder.storage(first).wide = True
            if self._skips and (first.shape, first.dtype) == (hidden.shape, hidden.dtype):
                self._known[key] = kind, others
        return result

    def _measure_stream(self, hidden: Any, inputs: list[Any]) -> None:
        recorder = self._done.recorder
        passed = {id(hidden): hidden}
        for each in inputs:
            storage = recorder.storage(each)
            if storage.data and each.is_floating_point() and storage.owner is not recorder.before:
                passed[id(each)] = each
        size = sum(each.numel() * each.element_size() for each in passed.values())
        self._done.stream = max(self._done.stream, size)


def run_pass(
    model: Any,
    weights: Weights,
    layers: list[Layer],
    shape: tuple[int, int],
    deadline: float,
    skips: bool,
) -> Pass:
    """With `skips`, a layer like an earlier one passes its input on."""
    recorder = Recorder(weights, *shape, deadline)
    done = Pass(recorder)
    calls = _Calls(done, skips)
    for layer in layers:
        forward = functools.partial(type(layer.module).forward, layer.module)
        layer.module.forward = functools.partial(calls, layer, forward)
    # Low ids are padding and other special tokens, and high ones stand for images.
    tokens = torch.full(shape, min(weights.shapes[weights.table][0] - 1, 23))
    recorder.storage(tokens).data = True
    kernels = GpuKernels(recorder)
    saving = torch.autograd.graph.saved_tensors_hooks(recorder.pack, lambda kept: kept)
    with recorder:
        with kernels, kernels.plain_masks(), saving:
            logits = model(input_ids=tokens, use_cache=False, return_dict=True).logits
        if type(logits) is not Ghost or recorder.embedded is None or not done.order:
            raise UntraceableError("its tokens do not pass a table, a list of layers and a head")
        recorder.end_forward()
        torch.autograd.grad(logits, recorder.embedded, torch.empty_like(logits))
    return done
