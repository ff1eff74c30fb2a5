"""Stands in for the kernels that keep other tensors on a GPU than on a CPU."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from autotune._trace.ghost import Ghost
from autotune._trace.recorder import Recorder

_WINDOW_KEYS = {"sliding_attention": "sliding_window", "chunked_attention": "attention_chunk_size"}


class _FusedAttention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, query: Any, key: Any, value: Any, mask: Any) -> Any:
        batch, heads, length, _ = query.shape
        width = value.shape[-1]
        by_head = query.stride(1) > query.stride(2)  # the output takes the queries' order
        inner = (length * width, width) if by_head else (width, heads * width)
        output = query.new_empty_strided(
            (batch, heads, length, width), (heads * length * width, *inner, 1)
        )
        context.save_for_backward(query, key, value, mask, output)
        return output

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        query, key, value, mask, _ = context.saved_tensors
        scores = None  # a learned mask's gradient is that of every score
        if context.needs_input_grad[3]:
            scores = gradient.new_empty((*query.shape[:3], key.shape[2])).sum_to_size(mask.shape)
        return (*(torch.empty_like(each) for each in (query, key, value)), scores)


def _window_of(module: Any, given: dict[str, Any]) -> int:
    if "sliding_window" in given:
        return int(given["sliding_window"] or 0)
    config, index = getattr(module, "config", None), getattr(module, "layer_idx", None)
    kinds = getattr(config, "layer_types", None)
    kind = kinds[index] if kinds and index is not None else "sliding_attention"
    return int(getattr(config, _WINDOW_KEYS.get(kind, ""), None) or 0)


class GpuKernels(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._settings: dict[str, int | bool] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.scaled_dot_product_attention:
            func = self._attend
        elif func is torch.nn.functional.dropout:
            func = _dropout
        return func(*args, **kwargs or {})

    @contextlib.contextmanager
    def plain_masks(self) -> Iterator[None]:
        """Takes windows and caps out of transformers' call, since the planner prices both."""
        usual = ALL_ATTENTION_FUNCTIONS["sdpa"]

        def attend(module: Any, query: Any, key: Any, value: Any, *args: Any, **given: Any) -> Any:
            if type(query) is not Ghost:  # another thread's model
                return usual(module, query, key, value, *args, **given)
            mask = args[0] if args else given.pop("attention_mask", None)
            window = _window_of(module, given)
            plain = mask is not None and not self._recorder.storage(mask).data
            if plain and 0 < window <= key.shape[2] and getattr(module, "is_causal", True):
                mask = None
            self._settings = {"window": window, "capped": given.pop("softcap", None) is not None}
            return usual(module, query, key, value, mask, *args[1:], **given)

        ALL_ATTENTION_FUNCTIONS["sdpa"] = attend
        try:
            yield
        finally:
            del ALL_ATTENTION_FUNCTIONS["sdpa"]
            if ALL_ATTENTION_FUNCTIONS["sdpa"] is not usual:
                ALL_ATTENTION_FUNCTIONS["sdpa"] = usual

    def _attend(
        self,
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        **others: Any,
    ) -> Any:
        settings, self._settings = self._settings, {}
        if query.dim() != 4 or query.shape[0] * query.shape[2] != self._recorder.tokens:
            return torch.nn.functional.scaled_dot_product_attention(
                query, key, value, attn_mask, dropout_p, is_causal, **others
            )
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            attn_mask = attn_mask.to(query.dtype)  # each call makes a bias of its own
        output = _FusedAttention.apply(query, key, value, attn_mask)
        call = {"heads": query.shape[1], "kv_heads": key.shape[1], "qk_dim": query.shape[3]}
        call |= {"v_dim": value.shape[3], "masked": not is_causal, "dropout": dropout_p > 0}
        self._recorder.attended(call | settings, output)
        return output


def _dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """Its mask has one byte an element."""
    return torch.native_dropout(input, p, True)[0] if training and p > 0 else input
