"""Watches every operator of a pass: its traffic, its matrices and the life of its tensors."""

import os
import sys
import time
import weakref
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from autotune._trace.ghost import Ghost, UntraceableError, is_view, run, storage_of, tensors_in
from autotune._trace.ledger import Event, MatrixUse, Node, Section, Storage, Tally
from autotune._trace.weights import Weights

# Where the first of the two factors is among the arguments.
_PRODUCTS = {"mm": 0, "bmm": 0, "_grouped_mm": 0, "addmm": 1, "baddbmm": 1}
_LOOKUPS = frozenset({"embedding", "index", "index_select", "gather"})
_FP32_UNDER_AUTOCAST = frozenset(
    {"_softmax", "_log_softmax", "native_layer_norm", "pow", "exp", "log", "softplus", "rsqrt"}
)
_LIBRARIES = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__))


def _newest_node() -> int:
    return int(torch._C._autograd._get_sequence_nr()) - 1


def _site() -> tuple[Any, int] | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return (frame.f_code, frame.f_lasti) if frame else None


def _bytes_of(tensor: Any, storage: Storage) -> int:
    return min(int(tensor.numel() * tensor.element_size()), storage.size)


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, weights: Weights, batch: int, length: int, deadline: float) -> None:
        super().__init__()
        self.weights, self.length, self.tokens = weights, length, batch * length
        self.before, self.after, self.logits = Section(), Section(), Section()
        self.section = self.before
        self.nodes: dict[int, Node] = {}
        self.events: list[Event] = []
        self.embedded: Any = None
        self.follows_plan = True  # each split tensor ends in a matrix whose rows are split
        self._saved: list[Storage] = []
        self._backward: Node | None = None
        self._deadline = deadline

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def storage(self, tensor: Any) -> Storage:
        memory = storage_of(tensor)
        if not hasattr(memory, "traced"):
            memory.traced = Storage(memory.nbytes(), None)
        known: Storage = memory.traced
        return known

    def pack(self, tensor: Any) -> Any:
        """Autograd keeps a tensor. The result has no node, which would make a cycle."""
        storage = self.storage(tensor)
        if storage.owner is not None:
            if not storage.savers:
                self._saved.append(storage)
                if storage.data and storage.owner not in (self.before, self.after):
                    storage.owner = self.section
            storage.savers.append(_newest_node())
        self.section.last_saver = _newest_node()
        if type(tensor) is Ghost:
            return Ghost(tensor.meta)
        with torch._C._DisableTorchDispatch():
            return tensor.detach()

    def attended(self, call: dict[str, int | bool], output: Any) -> None:
        storage = self.storage(output)
        storage.core, storage.wide = True, False
        self.nodes[_newest_node()].casts = True
        self.section.attention.append(call | {"split": storage.split})

    def end_forward(self) -> None:
        for storage in self._saved:
            if storage.alive and storage.owner is not None:
                storage.owner.kept.append(storage)
        self._backward = Node(self.logits, 0)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if time.thread_time() > self._deadline:
            raise UntraceableError("its code takes too long to follow")
        inputs = list(tensors_in((args, kwargs) if kwargs else args))
        result = run(func, args, kwargs, inputs)
        read = [self.storage(each) for each in inputs]
        node = self._node(read)
        if is_view(func) and func is not torch.ops.aten.lift_fresh.default:
            return result
        name = func.overloadpacket.__name__
        made = self._flow(name, read, node)
        if name in _PRODUCTS and self._backward is None:
            left, right = args[_PRODUCTS[name] :][:2]
            self._multiply(name == "_grouped_mm", left, right, result, made, node)
        elif name == "embedding" and read[0].weight == self.weights.table and self.embedded is None:
            self.embedded = result
        elif name == "mul" and self._backward is None and any(each.weight for each in read):
            node.weighted = True
        written = [(each, self._write(each, made, node, name)) for each in tensors_in(result)]
        if name not in _PRODUCTS and "empty" not in name and not self._is_lookup(name, read):
            self._count_traffic(name, list(zip(inputs, read, strict=True)), written, node)
        return result

    def _is_lookup(self, name: str, read: list[Storage]) -> bool:
        return name == "embedding" and read[0].weight == self.weights.table

    def _node(self, read: list[Storage]) -> Node:
        if self._backward is not None:
            running = torch._C._current_autograd_node()
            if running is not None:
                self._backward = self.nodes.get(running._sequence_nr(), self._backward)
            return self._backward
        node = Node(self.section, len(self.section.matrices), any(each.split for each in read))
        self.nodes.setdefault(_newest_node(), node)  # an operator without a gradient makes none
        self.section.weights.update(each.weight for each in read)
        return node

    def _flow(self, name: str, read: list[Storage], node: Node) -> Storage:
        """What an operator's results take over from its inputs."""
        made = Storage(0, node.section, split=node.split)
        made.data = self._backward is not None or any(each.data for each in read)
        made.wide = (
            name in _FP32_UNDER_AUTOCAST
            or any(each.wide for each in read)
            or (not made.data and node.section is self.before)  # such as the rotary tables
        )
        weights = [] if made.data else [each for each in read if each.weight]
        made.weight = max(weights, key=lambda each: each.size).weight if weights else ""
        return made

    def _multiply(
        self, grouped: bool, left: Any, right: Any, result: Any, made: Storage, node: Node
    ) -> None:
        flops = 2 * result.numel() * left.shape[-1]
        source, weight = self.storage(left), self.storage(right)
        inputs, outputs = right.shape[-2:]
        if source.weight:
            source, weight = weight, source
            outputs, inputs = left.shape[-2:]
        node.casts, made.wide = not grouped, grouped
        node.weighted = bool(weight.weight)
        if not (source.data and self.weights.holds(weight.weight, inputs, outputs)):
            for name in ["products"] + ["fp32_products"] * (result.dtype == torch.float32):
                node.section.amounts[Tally(name, made.data, made.split)] += flops
            return
        if weight.weight == self.weights.output:
            self.section = self.logits
            made.owner = Section()  # the planner has the logits themselves
        use = self.section.matrices.setdefault(weight.weight, MatrixUse(inputs, outputs, source))
        use.rows += flops / (2 * use.inputs * use.outputs * self.tokens)
        use.node = _newest_node()
        split = self.weights.splits.get(weight.weight)
        self.follows_plan &= source.split == (split == "row")
        made.split = split == "column"

    def _write(self, tensor: Any, made: Storage, node: Node, name: str) -> Storage:
        memory = storage_of(tensor)
        if hasattr(memory, "traced") and name != "lift_fresh":  # in place
            storage: Storage = memory.traced
            if storage.owner is not None:
                storage.data |= made.data
                storage.split |= made.split
            return storage
        floats = tensor.is_floating_point()
        storage = memory.traced = Storage(
            memory.nbytes(),
            made.owner,
            narrow=floats and tensor.element_size() == 2,
            data=made.data,
            square=not made.weight and tensor.shape.count(self.length) > 1,
            weight=made.weight,
            split=made.split,
            wide=floats and made.wide,
        )
        self.events.append(Event(storage, node, self._backward is not None))
        weakref.finalize(memory, _free, self.events, storage)
        if self._backward is None and storage.grows:
            site = _site(), name
            node.section.sites[site] += storage.size
            node.section.visits[site] += 1
        return storage

    def _count_traffic(
        self,
        name: str,
        read: list[tuple[Any, Storage]],
        written: list[tuple[Any, Storage]],
        node: Node,
    ) -> None:
        if name in _LOOKUPS:
            read = written
        elif name.endswith("_like") or name.startswith("new_"):
            read = []
        elif name in ("copy_", "fill_", "zero_"):
            read = read[1:]
        what = "forward_traffic" if self._backward is None else "backward_traffic"
        # The host's time for an operator is fitted to this count, which has no statistics of a row.
        if self._backward is None:
            rows = (storage.data and tensor.shape[-1:] > (1,) for tensor, storage in read + written)
            node.section.kernels += any(rows)
        for tensor, storage in read + written:
            tally = Tally(what, storage.grows, storage.split)
            node.section.amounts[tally] += _bytes_of(tensor, storage)


def _free(events: list[Event], storage: Storage) -> None:
    storage.alive = False
    events.append(Event(storage))
