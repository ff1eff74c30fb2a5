#!/usr/bin/env python3
"""Launch exported flags in real Megatron on one GPU, and print measured beside predicted.

A layout of several GPUs runs as its first rank on a fake process group, so that only its memory
counts. It needs PyTorch with CUDA, megatron-core, and Megatron-LM's pretrain_gpt.py.
"""

from __future__ import annotations

import argparse
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

from comparison import HERE, Job, Row, measure, sizes_at_the_limit, step_rows

PLAIN = "framework=megatron tp=1 pp=1 micro_batch=1"
LLAMA = "model=llama3-8b model.layers=8 global_batch=4"
SMALL = "model=llama3.2-1b rotary_scaling_factor=8"  # which every megatron-core takes
CASES = {
    "Llama 3 8B, 8 layers": LLAMA,
    "the same, MLP recomputed": f"{LLAMA} recompute_modules=mlp",
    "the same, 5 layers recomputed": f"{LLAMA} recompute_layers=5",
    "4 layers of 32k tokens, recomputed": f"{LLAMA} seq_len=32768 recompute=full global_batch=1"
    " model.layers=4",
    "Llama 3.2 1B, micro-batch 2": f"{SMALL} seq_len=4096 global_batch=8 micro_batch=2",
    "GPT-2, micro-batch 32": "model=gpt2 seq_len=1024 global_batch=64 micro_batch=32",
    "Llama 3 8B, tp 4, dp 2": "model=llama3-8b gpus=8 tp=4 global_batch=4",
    "Llama 3 70B, tp 8, pp 4, vpp 5": "model=llama3-70b gpus=256 tp=8 pp=4 vpp=5 global_batch=64",
}
ON_CPU = "seq_len=32 zero_stage=0 dp_overlap=false tp_overlap=false sequence_parallel=false"
TRIAL = (
    "--mock-data --tokenizer-type NullTokenizer --train-iters 20 --lr 1e-5 --eval-iters 0"
    " --eval-interval 1000 --split 100,0,0 --num-workers 2"
)
FIRST_RANK = {"RANK": "0", "LOCAL_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29517"}


def program(script: Path) -> list[str]:
    """The script under megatron_rank.py. The plan's flags follow."""
    return [sys.executable, str(HERE / "megatron_rank.py"), str(script), *TRIAL.split()]


def cases(device: str) -> dict[str, str]:
    if device == "cpu":
        return {"a tiny model": sizes_at_the_limit(device, ON_CPU)[1]}
    limits = sizes_at_the_limit(device, f"{PLAIN} {SMALL} seq_len=1024")
    return CASES | {f"Llama 3.2 1B, {size} x 1k tokens": keys for size, keys in limits.items()}


def rows(device: str, script: Path, only: list[int] | None = None) -> Iterator[Row]:
    for number, (name, settings) in enumerate(cases(device).items()):
        if only is not None and number not in only:
            continue
        job = Job.on(device, f"{PLAIN} {settings}")
        plan, launch = job.ask("estimate"), job.ask("export", "--to", "megatron")
        gpus = plan["cluster"]["gpus"]
        command = [*program(script), *launch["arguments"], *["--fake-process-group"] * (gpus > 1)]
        environment = launch["environment"] | FIRST_RANK | {"WORLD_SIZE": str(gpus)}
        yield from step_rows(name, measure(command, environment), plan)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", type=Path, metavar="PRETRAIN_GPT_PY")
    parser.add_argument("--gpu", required=True, help="as cluster.gpu")
    parser.add_argument("--only", type=int, nargs="+", help="the cases' numbers, from 0")
    args = parser.parse_args()
    print(*(field.name for field in dataclasses.fields(Row)), sep="\t")
    for row in rows(args.gpu, args.script, args.only):
        print(*dataclasses.astuple(row), sep="\t", flush=True)


if __name__ == "__main__":
    main()
