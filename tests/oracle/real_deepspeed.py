"""Prints what DeepSpeed's stage 3 gathers in a step of a GPT, on one CPU rank.

Its arguments are hidden sizes. The model has SCALE times fewer weights than such a one, and each of
DeepSpeed's default thresholds is that much lower.
"""

import json
import os
import sys
from collections import Counter
from unittest import mock

os.environ |= {"DS_ACCELERATOR": "cpu", "LOCAL_RANK": "0", "RANK": "0", "WORLD_SIZE": "1"}

import deepspeed
import torch
from deepspeed.runtime.zero.config import DeepSpeedZeroConfig
from deepspeed.runtime.zero.partitioned_param_coordinator import PartitionedParameterCoordinator
from torch import nn
from torch.utils.checkpoint import checkpoint

NARROWER = 64
SCALE = NARROWER**2
LAYERS = 24
GATHER = "_PartitionedParameterCoordinator__all_gather_params"
LIVE = "_PartitionedParameterCoordinator__n_available_params"
THRESHOLDS = ("max_live_parameters", "max_reuse_distance", "prefetch_bucket_size")


class Layer(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.attention_norm, self.mlp_norm = (nn.RMSNorm(hidden) for _ in range(2))
        self.qkv, self.out = nn.Linear(hidden, 3 * hidden, False), nn.Linear(hidden, hidden, False)
        self.up, self.down = (
            nn.Linear(hidden, 4 * hidden, False),
            nn.Linear(4 * hidden, hidden, False),
        )
        self.attention, self.activation = nn.Identity(), nn.GELU()

    def forward(self, x):
        q, k, v = self.qkv(self.attention_norm(x)).chunk(3, -1)
        x = x + self.out(self.attention(q * k * v))
        return x + self.down(self.activation(self.up(self.mlp_norm(x))))


class Stack(nn.Module):
    def __init__(self, hidden, recomputes):
        super().__init__()
        self.layers = nn.ModuleList(Layer(hidden) for _ in range(LAYERS))
        self.recomputes = recomputes

    def forward(self, x):
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=True) if self.recomputes else layer(x)
        return x.mean()


def measure(hidden, recomputes):
    seen = Counter()
    gather = getattr(PartitionedParameterCoordinator, GATHER)

    def watched(coordinator, parameters, forward):
        missing = sum(
            each.ds_numel for each in parameters if each.ds_status.name == "NOT_AVAILABLE"
        )
        gather(coordinator, parameters, forward)
        seen.update(calls=int(missing > hidden), parameters=missing * SCALE)
        seen["live"] = max(seen["live"], getattr(coordinator, LIVE) * SCALE)

    model = Stack(hidden, recomputes)
    zero = {f"stage3_{key}": getattr(DeepSpeedZeroConfig(), key) // SCALE for key in THRESHOLDS}
    zero |= {"stage": 3, "stage3_param_persistence_threshold": hidden}  # norms alone
    config = {
        "train_batch_size": 1,
        "zero_optimization": zero,
        "zero_allow_untested_optimizer": True,
    }
    optimizer = torch.optim.SGD(model.parameters())
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    with mock.patch.object(PartitionedParameterCoordinator, GATHER, watched):
        for _ in range(2):  # the first step records the order of the modules
            seen.clear()
            engine.backward(engine(torch.randn(2, hidden, requires_grad=True)))
            engine.step()
    return seen


if __name__ == "__main__":
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    with mock.patch("deepspeed.comm.torch.build_shm_op", return_value=None):  # it would compile
        results = {
            f"{hidden} {recompute}": measure(int(hidden) // NARROWER, recompute == "full")
            for hidden in sys.argv[1:]
            for recompute in ("none", "full")
        }
    print(json.dumps(results | {"layers": LAYERS}))
