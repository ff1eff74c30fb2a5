#!/usr/bin/env python3
"""Launch exported flags in real Megatron on one GPU, and print measured beside predicted.

A layout of several GPUs runs as its first rank on a fake process group, so that only its memory
counts. It needs PyTorch with CUDA, megatron-core, and Megatron-LM's pretrain_gpt.py.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
GIB = 2**30

LLAMA = "model=llama3-8b model.layers=8 training.global_batch=4"
SMALL = "model=llama3.2-1b training.seq_len=4096"
CASES = {
    "Llama 3 8B, 8 layers": LLAMA,
    "  MLP recomputed": f"{LLAMA} layout.recompute_modules=mlp",
    "  5 layers recomputed": f"{LLAMA} layout.recompute_layers=5",
    "  32k tokens, all recomputed": f"{LLAMA} training.seq_len=32768 layout.recompute=full"
    " training.global_batch=1 model.layers=4",
    "Llama 3.2 1B, micro-batch 2": f"{SMALL} training.global_batch=8 layout.micro_batch=2",
    "GPT-2, micro-batch 32": "model=gpt2 training.seq_len=1024 training.global_batch=64"
    " layout.micro_batch=32",
    "Llama 3 8B, tp 4, dp 2": "model=llama3-8b cluster.gpus=8 layout.tp=4 training.global_batch=4",
    "Llama 3 70B, tp 8, pp 4, vpp 5": "model=llama3-70b cluster.gpus=256 layout.tp=8 layout.pp=4"
    " layout.vpp=5 training.global_batch=64",
}
WITHOUT_TRANSFORMER_ENGINE = (
    "--transformer-impl local --no-rope-fusion --no-persist-layer-norm --no-masked-softmax-fusion"
)
TRIAL = (
    "--mock-data --tokenizer-type NullTokenizer --train-iters 20 --lr 1e-5 --eval-iters 0"
    " --eval-interval 1000 --split 100,0,0 --num-workers 2"
)


def ask(args: argparse.Namespace, verb: list[str], settings: str) -> Any:
    base = f"cluster.gpu={args.gpu} cluster.gpus=1 layout.tp=1 layout.pp=1 layout.micro_batch=1"
    command = [args.binary, *verb, HERE.parent / "examples/llama3-70b.yaml", "--json"]
    for setting in f"{base} {settings}".split():
        command += ["--set", setting]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def launch(script: Path, flags: Any, gpus: int) -> Any:
    command = [sys.executable, HERE / "megatron_rank.py", script, *flags["arguments"]]
    command += f"{WITHOUT_TRANSFORMER_ENGINE} {TRIAL}".split()
    command += ["--fake-process-group"] * (gpus > 1)
    rank = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": str(gpus)}
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29517"}
    environment = os.environ | dict(flags["environment"]) | rank | rendezvous
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    _, found, result = done.stdout.rpartition("\nRESULT ")
    return json.loads(result) if found else {"failure": f"failed:\n{done.stderr[-1500:]}"}


def compare(args: argparse.Namespace, name: str, settings: str) -> None:
    predicted = ask(args, ["estimate"], settings)
    layout, stage = predicted["layout"], predicted["stages"][0]
    gpus = layout["tp"] * layout["pp"] * layout["dp"] * layout["cp"]
    measured = launch(args.script, ask(args, ["export", "--to", "megatron"], settings), gpus)
    line = f"{name:<32} fits: {predicted['fits']!s:<5} ({predicted['required_bytes'] / GIB:.1f})"
    if "failure" in measured:
        print(f"{line}  {measured['failure']}", flush=True)
        return
    for kind in ("allocated", "reserved"):
        line += f"  {kind} {measured[kind] / GIB:.2f} ({stage[f'peak_{kind}_bytes'] / GIB:.2f})"
    line += f"  outside {measured['outside'] / GIB:.2f}"
    if gpus == 1:
        line += f"  step {measured['step_s']:.3f} ({predicted['step_s']:.3f})"
    print(line, flush=True)


def limit_cases(args: argparse.Namespace) -> dict[str, str]:
    """The largest micro-batch that is said to fit, and the next two."""

    def settings(size: int) -> str:
        return (
            f"{SMALL} training.seq_len=1024 training.global_batch={size} layout.micro_batch={size}"
        )

    size = 1
    while ask(args, ["estimate"], settings(size + 1))["fits"]:
        size += 1
    return {f"Llama 3.2 1B, {n} x 1k tokens": settings(n) for n in range(size, size + 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", type=Path, metavar="PRETRAIN_GPT_PY")
    parser.add_argument("--gpu", required=True, help="as cluster.gpu")
    parser.add_argument("--binary", default=HERE.parent / "build/autotune")
    parser.add_argument("--only", type=int, nargs="+", help="the cases' numbers, from 0")
    args = parser.parse_args()
    print("Measured (predicted), in GiB and seconds")
    for number, (name, settings) in enumerate((CASES | limit_cases(args)).items()):
        if args.only is None or number in args.only:
            compare(args, name, settings)


if __name__ == "__main__":
    main()
