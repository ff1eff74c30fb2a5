"""Checks that a sharded model computes what the whole one does."""

from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor

from autotune._error import Error
from autotune._probe.models import build_model, labels_for
from autotune._probe.tensor_parallel import shard

# In fp32, sums in another order differ by about 1e-6, and a missing one by about 1.
TOLERANCE = 1e-3


def _run(job: dict[str, Any], device: str, mesh: Any) -> tuple[Any, Any]:
    """The model with its gradients, and its logits. The seed gives every call the same start."""
    torch.manual_seed(0)
    tokens = torch.randint(job["model"]["vocab"], (2, job["training"]["seq_len"]), device=device)
    model = build_model(job, device).eval()  # without dropout
    with torch.no_grad():  # biases start at 0, which would hide one that every rank adds
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.add_(torch.randn_like(parameter), alpha=0.02)
    if mesh is not None:
        shard(model, mesh)
    output = model(input_ids=tokens, labels=labels_for(job, tokens))
    output.loss.backward()
    return model, output.logits.detach()


def _difference(found: Any, expected: Any) -> Any:
    found, expected = (t.full_tensor() if isinstance(t, DTensor) else t for t in (found, expected))
    size = expected.norm().clamp(min=torch.finfo(expected.dtype).tiny)
    return ((found - expected).norm() / size).nan_to_num(nan=torch.inf)


def check_agreement(job: dict[str, Any], device: str, mesh: Any) -> float:
    """The largest relative difference of the logits, or of a parameter's gradient, on any rank.

    The job must be in fp32: 16-bit rounding is as large as a small fault, and reroutes tokens.
    """
    whole, expected_logits = _run(job, device, None)
    for parameter in whole.parameters():
        parameter.data, parameter.grad = parameter.grad, None
    shard(whole, mesh)  # which now lays its gradients out as the sharded model's
    expected = dict(whole.named_parameters())

    sharded, logits = _run(job, device, mesh)
    with torch.no_grad():
        differences = {"the logits": _difference(logits, expected_logits)} | {
            f"the gradients of {name}": _difference(parameter.grad, expected[name])
            for name, parameter in sharded.named_parameters()
        }
    worst = torch.stack(list(differences.values()))
    dist.all_reduce(worst, dist.ReduceOp.MAX, mesh.get_group())
    for name, difference in zip(differences, worst.tolist(), strict=True):
        if difference > TOLERANCE:
            raise Error(
                f"sharded over {mesh.size()} ranks, {name} differ from the unsharded model's by"
                f" {difference:.1e} of their norm, and rounding explains at most {TOLERANCE:.0e};"
                " check that every rank has the same software and that collectives work"
            )
    return float(worst.max())
