"""Run one rank of Megatron-LM's pretrain_gpt.py for a few steps, and print what it measured.

    megatron_rank.py PRETRAIN_GPT_PY FLAG...

Transformer Engine is not needed. Megatron's own layers, schedule, loss, buffers and optimizer run,
and PyTorch's kernels stand in for the fused ones, keeping the same tensors. With
STEP_METER=off it only trains, for `autotune profile --run` and `tune` to watch.
"""

from __future__ import annotations

import functools
import os
import runpy
import sys
import types
from pathlib import Path
from typing import Any

import torch
from step_meter import StepMeter
from torch.nn.attention import SDPBackend, sdpa_kernel

WITHOUT_TRANSFORMER_ENGINE = (
    "--transformer-impl local --no-rope-fusion --no-persist-layer-norm --no-masked-softmax-fusion"
)


def accumulate(inputs: torch.Tensor, gradient: torch.Tensor, total: torch.Tensor) -> None:
    inputs, gradient = inputs.flatten(0, -2), gradient.flatten(0, -2)
    torch.addmm(total, gradient.T, inputs, out_dtype=total.dtype, out=total)


def attend(_: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *__: Any, **___: Any) -> Any:
    q, k, v = (tensor.contiguous().permute(1, 2, 0, 3) for tensor in (q, k, v))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if q.is_cuda else SDPBackend.FLASH_ATTENTION):
        out = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=True, enable_gqa=True
        )
    return out.permute(2, 0, 1, 3).flatten(2)


def norm(_: Any, config: Any, hidden_size: int, eps: float = 1e-5, **__: Any) -> torch.nn.Module:
    kind = torch.nn.RMSNorm if config.normalization == "RMSNorm" else torch.nn.LayerNorm
    return kind(hidden_size, eps)


@functools.cache
def dummy_gradient(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.zeros(shape, dtype=dtype, device="cuda")


def stand_in_for_fused_kernels() -> None:
    kernels = types.ModuleType("fused_weight_gradient_mlp_cuda")
    vars(kernels).update(wgrad_gemm_accum_fp32=accumulate, wgrad_gemm_accum_fp16=accumulate)
    sys.modules[kernels.__name__] = kernels
    torch.optim.AdamW.__init__ = functools.partialmethod(torch.optim.AdamW.__init__, fused=True)

    from megatron.core.datasets import utils
    from megatron.core.tensor_parallel import layers
    from megatron.core.transformer import dot_product_attention, torch_norm

    utils.compile_helpers = lambda: None  # the wheel has them built
    dot_product_attention.DotProductAttention.forward = attend
    torch_norm.WrappedTorchNorm.__new__ = norm
    layers.HAVE_TE = True
    layers.get_dummy_wgrad = lambda shape, dtype, **_: dummy_gradient(tuple(shape), dtype).detach()


def main() -> None:
    sys.argv.pop(0)
    sys.path.append(str(Path(sys.argv[0]).parent))
    stand_in_for_fused_kernels()
    sys.argv += WITHOUT_TRANSFORMER_ENGINE.split()
    if os.environ.get("STEP_METER") != "off":
        StepMeter()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
