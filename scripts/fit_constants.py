#!/usr/bin/env python3
"""Regenerate every constant under data/fitted/ from published measurements.

DATA holds gpus.csv, kernels/{gemm,attention,collectives}.csv, runs/*.csv, field_runs/*.csv,
serving/*.csv with hf_configs/, and rl_steps.csv; docs/accuracy.md describes them. This script only
translates the tables: the fit is in scripts/fitting/, on the library's own model.
"""

from __future__ import annotations

import argparse
import csv
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
Row = dict[str, str]

JOB_KEYS = {
    "model": "layers hidden ffn_hidden heads kv_heads head_dim vocab gated_mlp tied_embeddings"
    " dropout experts top_k expert_ffn_hidden shared_expert_ffn_hidden dense_layers q_lora_rank"
    " kv_lora_rank qk_nope_head_dim qk_rope_head_dim v_head_dim mtp_layers",
    "cluster": "gpu gpus gpus_per_node node_network_gbit",
    "training": "framework seq_len global_batch precision grad_precision attention fused_kernels"
    " loss capacity_factor",
    "layout": "tp pp dp cp ep etp vpp micro_batch first_stage_layers last_stage_layers"
    " sequence_parallel zero_stage recompute recompute_layers cp_exchange tp_overlap dp_overlap",
}

SERVING_KEYS = (
    "engine weight_precision kv_precision memory_fraction max_model_len max_prefill_tokens"
    " max_batch block_size input_tokens output_tokens concurrency static_batch"
)

# The kernels that training uses. Serving engines' own, and deterministic ones, are left out.
ATTENTION_KERNELS = {
    "flash_attn": "flash2",
    "flash_attn_fa2": "flash2",
    "flash_attention": "flash2",
    "pyt_flash_attention": "flash2",
    "flash_attn_fa3": "flash3",
    "cudnn": "cudnn",
    "pyt_cudnn": "cudnn",
    "te": "cudnn",
    "te-strided": "cudnn",
}
COLLECTIVES = {"alltoall": "all_to_all", "sendrecv": "send"}

# Gbit/s for each GPU, where a machine is known not to have its GPU's usual network.
NIC_GBIT = {"alcf-polaris-slingshot": 100}


def rows_of(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def timing(kind: str, row: Row, *fields: object) -> str:
    head = (kind, row["source"], row["gpu"], float(row["time_us"]) * 1e-6)
    return " ".join(map(str, head + fields))


def gemms(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        source, fp8 = row["source"], row["dtype"] == "fp8"
        # Training runs fp8 on cuBLASLt with one scale a tensor. SGLang has kernels of its own.
        if row["dtype"] == "fp8_block" or (fp8 and "sglang" in source):
            continue
        sides = (row[key] for key in ("m", "n", "k", "batch"))
        accumulates, with_cast = "fp32out" in source, fp8 and source.startswith("aic")
        yield timing("gemm", row, row["dtype"], *sides, int(accumulates), int(with_cast))


def attentions(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        name = row["kernel"].removesuffix("-v128")
        if name in ATTENTION_KERNELS and row["dtype"] == "bf16" and row["pass"] != "decode":
            sizes = (row[key] for key in ("batch", "seq_len", "heads", "kv_heads", "head_dim"))
            v_dim = row["head_dim"] if name == row["kernel"] else 128
            backward = int(row["pass"] == "bwd")
            yield timing(
                "attention", row, ATTENTION_KERNELS[name], *sizes, v_dim, row["causal"], backward
            )


def collectives(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        name = COLLECTIVES.get(row["op"], row["op"])
        nic = NIC_GBIT.get(row["source"], 0)
        yield timing("collective", row, name, row["bytes"], row["ranks"], row["nodes"], nic)


def sections(row: Row, columns: dict[str, str]) -> str:
    return ", ".join(
        section + ": {" + ", ".join(f"{key}: {row[key]}" for key in keys.split() if row[key]) + "}"
        for section, keys in columns.items()
    )


def run(row: Row) -> str:
    measured = (row[key] or "0" for key in ("step_s", "peak_allocated_gib", "peak_reserved_gib"))
    sweep = "_".join(row["sweep"].split()) or "-"
    head = ("run", row["source"], sweep, row["outcome"], *measured, row["memory_rank"] or "max")
    settings = row.get("settings", "").split()
    return " ".join((*head, str(len(settings)), *settings)) + " {" + sections(row, JOB_KEYS) + "}"


def runs(data: Path) -> list[Row]:
    tables = sorted([*(data / "runs").glob("*.csv"), *(data / "field_runs").glob("*.csv")])
    return [row for table in tables for row in rows_of(table)]


def evidence(data: Path) -> Iterator[str]:
    for row in rows_of(data / "gpus.csv"):
        if best := row["max_achieved_bf16_tflops"]:
            yield f"best {row['slug']} {best}"
    yield from gemms(rows_of(data / "kernels/gemm.csv"))
    yield from attentions(rows_of(data / "kernels/attention.csv"))
    yield from collectives(rows_of(data / "kernels/collectives.csv"))
    yield from map(run, runs(data))


def deployments(data: Path) -> Iterator[str]:
    for table in sorted((data / "serving").glob("*.csv")):
        for row in rows_of(table):
            model = row["model"]
            if model.endswith(".json"):
                model = json.dumps(str(data.resolve() / "hf_configs" / model))
            if row["concurrency"] != "1":  # under load, it mostly measures the client's queue
                row["ttft_ms"] = ""
            figures = ("kv_tokens", "ttft_ms", "tpot_ms", "output_tokens_per_s")
            keys = {"cluster": "gpu gpus", "serving": SERVING_KEYS, "layout": "tp pp"}
            head = (row["source"], *(row[key] or "0" for key in figures))
            yield " ".join(head) + f" {{model: {model}, {sections(row, keys)}}}"


def rl_steps(data: Path) -> Iterator[str]:
    for row in rows_of(data / "rl_steps.csv"):
        row["seq_len"], row["rollout"] = row["max_seq_len"], f"{{tp: {row['rollout_tp']}}}"
        keys = {
            "cluster": "gpu gpus",
            "training": "seq_len global_batch",
            "rl": "rollouts prompt_tokens response_tokens rollout",
            "layout": "tp cp ep pp vpp",
        }
        yield f"{row['step_s']} {{model: {row['model']}, {sections(row, keys)}}}"


def fit(program: str, lines: Iterator[str], *arguments: Path | str) -> None:
    build = ROOT / "build"
    subprocess.run(["cmake", "--build", build, "--target", program], check=True)
    subprocess.run([build / program, *arguments], input="\n".join(lines), text=True, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, default=ROOT / "data/fitted")
    parser.add_argument(
        "--start", choices=("serving", "rl"), help="keep the constants before these"
    )
    parser.add_argument("--leave-out", nargs="*", metavar="SOURCE", help="by default, each in turn")
    args = parser.parse_args()
    every = sorted({row["source"] for row in runs(args.data)})
    if args.start is None:
        fit(
            "fit_constants",
            evidence(args.data),
            args.out,
            *(every if args.leave_out is None else args.leave_out),
        )
    # Each fit builds on the constants that data/fitted/ has by then.
    if args.start != "rl":
        fit("fit_serving", deployments(args.data), args.out)
    fit("fit_rl", rl_steps(args.data), args.out)


if __name__ == "__main__":
    main()
