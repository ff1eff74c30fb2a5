"""Tensors that have a shape and no memory, and that pass for the CPU's.

Meta tensors would make masks and positions meta too, and models branch on their values. Beside a
ghost those stay real: an operator runs for real unless it reads a ghost.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing

_aten = torch.ops.aten
_MOST_REAL_FLOATS = 1 << 22
_MOST_REAL_INTEGERS = 1 << 23
_NEEDS_VALUES = frozenset({torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output})
_MOST_SHAPES = 50_000
_shapes: dict[Any, Any] = {}  # PyTorch infers most of them in Python, which is slow


class UntraceableError(Exception):
    """Its message completes "it cannot be traced, as"."""


class Ghost(torch.Tensor):  # type: ignore[misc]
    meta: Any
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, meta: Any) -> Any:
        ghost = torch.Tensor._make_wrapper_subclass(
            cls, meta.shape, meta.stride(), meta.storage_offset(), dtype=meta.dtype, device="cpu"
        )
        ghost.meta = meta
        return ghost

    def __repr__(self) -> str:
        return f"Ghost({tuple(self.shape)}, {self.dtype})"

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        return run(func, args, kwargs, list(tensors_in((args, kwargs))))


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            if isinstance(each, torch.Tensor):
                yield each
            elif isinstance(each, list | tuple | dict):
                yield from tensors_in(each)


def storage_of(tensor: Any) -> Any:
    return (tensor.meta if type(tensor) is Ghost else tensor).untyped_storage()


def is_view(func: Any) -> bool:
    return bool(func.is_view or func is _aten._unsafe_view.default)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, list | tuple):
        return tuple([_mapped(each, change) for each in value])
    return value


def _geometry(tensor: Any) -> Any:
    return slice(tensor.shape, tensor.stride(), tensor.dtype)  # which _mapped takes for a leaf


def _empty(shape: Any, stride: Any, dtype: Any) -> Any:
    return torch.empty_strided(shape, stride, dtype=dtype, device="meta")


def _meta_of(tensor: Any) -> Any:
    if type(tensor) is Ghost:
        return tensor.meta
    return _empty(tensor.shape, tensor.stride(), tensor.dtype)


def _on_meta(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    kwargs = {key: _mapped(value, _meta_of) for key, value in kwargs.items()}
    if "device" in kwargs:
        kwargs["device"] = torch.device("meta")
    return func(*_mapped(args, _meta_of), **kwargs)


def _rebuilt(known: Any) -> Any:
    if isinstance(known, slice):
        return Ghost(_empty(known.start, known.stop, known.step))
    return tuple(_rebuilt(each) for each in known) if isinstance(known, tuple) else known


def _key_of(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple([_key_of(each) for each in value])
    return type(value), value  # 1 and 1.0 give different dtypes


def _inferred(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    key = (func, _key_of(args), _key_of(tuple(kwargs.items())))
    if key not in _shapes:
        if len(_shapes) > _MOST_SHAPES:
            _shapes.clear()
        _shapes[key] = _mapped(_on_meta(func, args, kwargs), _geometry)
    return _rebuilt(_shapes[key])


def _is_unknown(tensor: Any) -> bool:
    return type(tensor) is Ghost or hasattr(tensor.untyped_storage(), "overwritten")


def _evenly_chosen(indices: Any, among: int) -> Any:
    """A router's choice is real and balanced, so that a loop over experts can follow it."""
    return (torch.arange(indices.numel()) % among).view(indices.shape)


def _mutated(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    target = kwargs.get("out", args[0])
    if torch.Tag.inplace_view not in func.tags:
        if type(target) is not Ghost:
            target.untyped_storage().overwritten = True
        return target
    if type(target) is not Ghost:
        return func(*args, **kwargs)
    target.meta = target.meta.detach()
    _on_meta(func, args, kwargs)
    return return_and_correct_aliasing(func, args, kwargs, target)


def _may_be_large(func: Any, args: Any, kwargs: dict[str, Any], inputs: list[Any]) -> bool:
    if not inputs:
        return bool(args) and isinstance(args[0], list) and "device" in kwargs
    if func._schema.is_mutable or _NEEDS_VALUES.intersection(func.tags):
        return False
    return func is _aten.repeat.default or math.prod(map(torch.numel, inputs)) > _MOST_REAL_FLOATS


def _without_ghosts(func: Any, args: Any, kwargs: dict[str, Any], inputs: list[Any]) -> Any:
    """A large result becomes a ghost. Integers may be larger, since they are likelier read."""
    if func is _aten.rand.default:  # so that LayerDrop drops nothing
        return torch.ones(*args, **kwargs)
    if _may_be_large(func, args, kwargs, inputs):
        empty = _inferred(func, args, kwargs)
        if type(empty) is Ghost and empty.numel() > (
            _MOST_REAL_FLOATS if empty.is_floating_point() else _MOST_REAL_INTEGERS
        ):
            return empty
    return func(*args, **kwargs)


def run(func: Any, args: Any, kwargs: dict[str, Any], inputs: list[Any]) -> Any:
    """One operator of ATen. `inputs` are the tensors among its arguments."""
    if is_view(func):
        if type(args[0]) is not Ghost:
            return func(*args, **kwargs)
        return _mapped(_on_meta(func, args, kwargs), Ghost)
    if not any(map(_is_unknown, inputs)):
        return _without_ghosts(func, args, kwargs, inputs)
    if func._schema.is_mutable:
        return _mutated(func, args, kwargs)
    if func is _aten.index.Tensor and not any(map(_is_unknown, inputs[1:])):
        return Ghost(func(_meta_of(args[0]), args[1]))  # a real mask decides the shape
    if func in (_aten._local_scalar_dense.default, _aten.nonzero.default):
        raise UntraceableError("its code branches on the values of its activations or buffers")
    result = _inferred(func, args, kwargs)
    if func is _aten.topk.default:
        return result[0], _evenly_chosen(result[1], args[0].shape[args[2] if args[2:] else -1])
    return result
