"""A small training script that knows nothing of autotune: transformers, split by PyTorch.

    autotune profile examples/tiny.yaml --device cpu --out measured --run 'torchrun
        --standalone --nproc-per-node {tp} examples/train_tiny.py --device cpu --config {config}
        --seq-len {seq_len} --micro-batch {micro_batch} --steps {steps}'

`autotune tune` reads the step_s that it prints; docs/tuning.md has that command.
All ranks form one tensor-parallel group. The model must name its layers as Llama does.
"""

import argparse
import os
import sys
import time
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import AutoConfig, AutoModelForCausalLM


def split(model: torch.nn.Module, device: str) -> None:
    plan = {
        "model.embed_tokens": RowwiseParallel(input_layouts=Replicate()),
        "model.layers.*.self_attn.[qkv]_proj": ColwiseParallel(),
        "model.layers.*.self_attn.o_proj": RowwiseParallel(),
        "model.layers.*.mlp.gate_proj": ColwiseParallel(),
        "model.layers.*.mlp.up_proj": ColwiseParallel(),
        "model.layers.*.mlp.down_proj": RowwiseParallel(),
        "lm_head": ColwiseParallel(output_layouts=Replicate()),
    }
    parallelize_module(model, init_device_mesh(device, (dist.get_world_size(),)), plan)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a model on random tokens.")
    parser.add_argument("--config", required=True, help="a folder with a config.json")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--micro-batch", type=int, default=1)
    parser.add_argument("--global-batch", type=int, default=0, help="default: one micro-batch")
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()

    if args.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
    torch.manual_seed(0)  # the ranks of a group read the same tokens
    config = AutoConfig.from_pretrained(args.config, use_cache=False)
    model = AutoModelForCausalLM.from_config(config, dtype=config.dtype or torch.bfloat16)
    model.to(args.device).train()
    if dist.get_world_size() > 1:
        split(model, args.device)

    # One fused kernel cannot take both the split weights and the whole ones.
    groups: dict[type, list[Any]] = {}
    for parameter in model.parameters():
        groups.setdefault(type(parameter), []).append(parameter)
    optimizer = torch.optim.AdamW([{"params": each} for each in groups.values()], fused=True)

    shape = (args.micro_batch, args.seq_len)
    micro_batches = max(1, args.global_batch // args.micro_batch)
    for step in range(args.steps):
        began = time.perf_counter()
        for _ in range(micro_batches):
            tokens = torch.randint(config.vocab_size, shape, device=args.device)
            loss = model(input_ids=tokens, labels=tokens).loss / micro_batches
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            last = loss.item() * micro_batches  # this waits for the device
            print(f"step {step + 1}: loss {last:.3f}, step_s: {time.perf_counter() - began:.5f}")
    dist.destroy_process_group()
    sys.stdout.flush()
    os._exit(0)  # gloo's threads outlive the group, and can abort the interpreter's shutdown


if __name__ == "__main__":
    main()
