"""Turns a meta model's tensors into ghosts, and knows each parameter by its name."""

import re
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from autotune._trace.ghost import Ghost, UntraceableError, storage_of
from autotune._trace.ledger import Storage

_SPLITS = {
    "colwise": "column",
    "rowwise": "row",
    "colwise_gather_output": "gathered",
    "rowwise_split_input": "scattered",
    "embedding_rowwise": "row",
}
_WHOLE = ("replicated_with_grad_allreduce", "mla_kv_a_proj")


class Weights:
    def __init__(self, model: Any) -> None:
        self.shapes: dict[str, tuple[int, ...]] = {}  # a tied parameter has only its first name
        self._names: dict[int, str] = {}
        self._haunt(model)
        table, output = model.get_input_embeddings(), model.get_output_embeddings()
        if not hasattr(table, "weight") or not isinstance(output, torch.nn.Linear):
            raise UntraceableError("it lacks one table of tokens, or one linear head")
        self.table, self.output = self.name_of(table.weight), self.name_of(output.weight)
        self.linears: dict[str, tuple[int, int]] = {}  # inputs and outputs
        for module in model.modules():
            if isinstance(module, torch.nn.Linear | Conv1D) and module.weight.dim() == 2:
                first, second = module.weight.shape
                sides = (first, second) if isinstance(module, Conv1D) else (second, first)
                self.linears[self.name_of(module.weight)] = sides
        self.splits: dict[str, str] = {}
        self.splits_table = self.splits_output = False
        self._read_plan(model, table, output)

    def name_of(self, parameter: Any) -> str:
        return self._names[id(parameter)]

    def count(self, name: str) -> int:
        return int(torch.Size(self.shapes[name]).numel())

    def holds(self, name: str, inputs: int, outputs: int) -> bool:
        """Whether the parameter is one or more whole matrices of this shape."""
        if len(self.shapes.get(name, ())) < 2:
            return False
        if name in self.linears:
            return self.linears[name] == (inputs, outputs)
        return self.count(name) % (inputs * outputs) == 0

    def _haunt(self, model: Any) -> None:
        ghosts: dict[int, Any] = {}
        for name, parameter in model.named_parameters():
            ghost = ghosts[id(parameter)] = Ghost(torch.empty_like(parameter.data, device="meta"))
            ghost.requires_grad_(parameter.requires_grad)._is_param = True
            storage = storage_of(ghost)
            storage.traced = Storage(storage.nbytes(), None, weight=name, wide=True)
            self.shapes[name], self._names[id(ghost)] = tuple(parameter.shape), name
        for module in model.modules():
            for name, parameter in module._parameters.items():
                module._parameters[name] = ghosts.get(id(parameter), parameter)
            for members in (module._buffers, vars(module)):
                for name, member in members.items():
                    if isinstance(member, torch.Tensor) and member.is_meta:
                        members[name] = Ghost(member.detach())

    def _read_plan(self, model: Any, table: Any, output: Any) -> None:
        """A plan with any other style is not followed at all."""
        plan = getattr(model, "_tp_plan", None) or {}
        if not all(style in _SPLITS or style in _WHOLE for style in plan.values()):
            return
        for name, module in model.named_modules():
            split = _SPLITS.get(plan.get(re.sub(r"(?<=\.)\d+(?=\.|$)", "*", name), ""))
            if split is None or getattr(module, "weight", None) is None:
                continue
            if module is table:
                self.splits_table = True
            elif module is output:
                self.splits_output = True
            else:
                self.splits[self.name_of(module.weight)] = split
