"""Marks the boundaries between the phases of one micro-batch, with hooks."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .meters import Meter
from .parts import Parts

# Each begins where the one before it ends.
PHASES = (
    "embedding_forward",
    "layer_forward",
    "head_forward",
    "head_backward",
    "layer_backward",
    "embedding_backward",
)


@dataclass(frozen=True)
class Mark:
    moment: Any  # at which the phase before ends
    resumed: Any  # and the next one begins
    allocated: int  # 0 in a timed pass
    peak: int  # since the mark before


@dataclass
class Pass:
    """`marks` has the start, and then the end of each phase that was seen."""

    marks: dict[str, Mark] = field(default_factory=dict)
    shape: tuple[int, ...] = ()  # of the tokens
    hidden_bytes: int = 0  # of a layer's input
    last_layer_bytes: int = 0  # by which it grew the memory
    keeps_input: bool = True  # whether the last layer's input lives until the backward pass


def local(tensor: Any) -> Any:
    """The plain tensor inside a DTensor, or inside a collective's result."""
    return getattr(tensor, "_local_tensor", getattr(tensor, "elem", tensor))


def _tensors(values: object) -> list[Any]:
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _first(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _tensors((kwargs.get(name), args, kwargs))[0]


def tokens_shape(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[int, ...]:
    """The micro-batch and the sequence length, from a model's arguments."""
    return tuple(_first("input_ids", args, kwargs).shape[:2])


class Marker:
    """Calls `on_start` before each training pass, and `on_end` after its backward half."""

    def __init__(
        self,
        parts: Parts,
        meter: Meter,
        on_start: Callable[[], None],
        on_end: Callable[[Pass], None],
    ) -> None:
        self._meter, self._on_start, self._on_end = meter, on_start, on_end
        self.timing = True  # or else counting bytes, which takes the host too long to do both
        self._pass: Pass | None = None
        self._last_input: Callable[[], object] = lambda: None
        first, last = parts.layers[0], parts.layers[-1]
        self._handles = [
            parts.model.register_forward_pre_hook(self._start, with_kwargs=True),
            first.register_forward_pre_hook(self._enter_first, with_kwargs=True),
            last.register_forward_pre_hook(self._enter_last, with_kwargs=True),
            last.register_forward_hook(self._leave_last),
            parts.model.register_forward_hook(self._leave_model),
        ]
        # A script may compute its loss outside the model, or call the engine without this function.
        self._backward = torch.autograd.backward
        torch.autograd.backward = self._call_backward

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()
        torch.autograd.backward = self._backward
        self._pass = None

    def mark(self, head_start: bool = False) -> Mark:
        moment = self._meter.now()
        if not self.timing:
            return Mark(moment, moment, self._meter.allocated(), self._meter.take_peak())
        if not head_start:
            return Mark(moment, moment, 0, 0)
        self._meter.give_head_start()
        return Mark(moment, self._meter.now(), 0, 0)

    def _allocated(self) -> int:
        return 0 if self.timing else self._meter.allocated()

    def _end_phase(self, phase: str, head_start: bool = False) -> None:
        if self._pass is not None and phase not in self._pass.marks:
            self._pass.marks[phase] = self.mark(head_start)

    def _in_forward(self) -> Pass | None:
        """None also while a layer is being recomputed."""
        return None if self._pass is None or "layer_forward" in self._pass.marks else self._pass

    def _start(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._pass = None
        if model.training and torch.is_grad_enabled():
            self._on_start()
            self._pass = Pass({"start": self.mark(head_start=True)}, tokens_shape(args, kwargs))

    def _enter_first(self, _layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if current := self._in_forward():
            # A model may have waited for the device while it made its masks.
            self._end_phase("embedding_forward", head_start=True)
            hidden = _first("hidden_states", args, kwargs)
            current.hidden_bytes = local(hidden).nbytes
            if hidden.requires_grad:
                hidden.register_hook(lambda _: self._end_phase("layer_backward"))

    def _enter_last(self, _layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if current := self._in_forward():
            hidden = local(_first("hidden_states", args, kwargs))
            self._last_input = weakref.ref(hidden.untyped_storage())
            current.last_layer_bytes = -self._allocated()

    def _leave_last(self, _layer: Any, _args: object, output: object) -> None:
        if current := self._in_forward():
            current.last_layer_bytes += self._allocated()
            self._end_phase("layer_forward")
            hidden = _tensors(output)[0]
            if hidden.requires_grad:
                hidden.register_hook(lambda _: self._end_phase("head_backward"))

    def _leave_model(self, _model: Any, _args: object, output: object) -> None:
        if self._pass is not None:
            outputs = list(output.values()) if isinstance(output, dict) else output
            for tensor in _tensors(outputs):
                if tensor.requires_grad:
                    tensor.register_hook(self._reach_output)

    def _begin_backward(self) -> None:
        if self._pass is not None and "head_forward" not in self._pass.marks:
            self._pass.keeps_input = self._last_input() is not None
            self._end_phase("head_forward")

    def _call_backward(self, *args: Any, **kwargs: Any) -> None:
        self._begin_backward()
        self._backward(*args, **kwargs)

    def _reach_output(self, _gradient: Any) -> None:
        self._begin_backward()
        torch.autograd.Variable._execution_engine.queue_callback(self._finish)

    def _finish(self) -> None:
        if self._pass is not None:
            self._end_phase("layer_backward")  # if the embedding is frozen
            self._end_phase("embedding_backward")
            finished, self._pass = self._pass, None
            self._on_end(finished)
