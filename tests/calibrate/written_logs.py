"""Logs in the form that the trainers write, of runs whose figures the tests choose."""

import json

from command import autotune

MIB = 2**20
GIB = 2**30

# Llama 2 7B on 8 GPUs.
ARGUMENTS = {
    "accumulate_allreduce_grads_in_fp32": True,
    "add_bias_linear": False,
    "attention_backend": "AttnBackend.auto",
    "attention_dropout": 0.0,
    "bf16": True,
    "config_logger_dir": "",
    "ffn_hidden_size": 11008,
    "fp16": False,
    "fp8": None,
    "global_batch_size": 64,
    "hidden_dropout": 0.0,
    "hidden_size": 4096,
    "micro_batch_size": 1,
    "normalization": "RMSNorm",
    "num_attention_heads": 32,
    "num_layers": 32,
    "pipeline_model_parallel_size": 2,
    "position_embedding_type": "rope",
    "seq_length": 4096,
    "sequence_parallel": True,
    "swiglu": True,
    "tensor_model_parallel_size": 2,
    "transformer_impl": "transformer_engine",
    "untie_embeddings_and_output_weights": True,
    "use_distributed_optimizer": True,
    "vocab_size": None,
    "world_size": 8,
}
SAME_JOB = {
    "model": "llama2-7b",
    "cluster": {"gpu": "h100", "gpus": 8},
    "training": {"seq_len": 4096, "global_batch": 64},
    "current": {"tp": 2, "pp": 2, "sequence_parallel": True, "tp_overlap": False},
}
OUT_OF_MEMORY = "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."


def arguments(**changes):
    listed = [f"  {k} {'.' * (48 - len(k))} {v}" for k, v in (ARGUMENTS | changes).items()]
    return [
        f"{'-' * 24} arguments {'-' * 24}",
        *listed,
        f"{'-' * 20} end of arguments {'-' * 21}",
        " > padded vocab (size: 32000) with 0 dummy tokens (new size: 32000)",
    ]


def iteration(step, seconds, batch=64, skipped=0):
    return (
        f" [2026-01-01 10:00:00] iteration {step:8}/  500000 | consumed samples: {step * 64:12} |"
        f" elapsed time per iteration (ms): {seconds * 1000:.1f} | learning rate: 1.0E-04 |"
        f" global batch size: {batch:5} | lm loss: 7.1E+00 |"
        f" number of skipped iterations: {skipped:3} | number of nan iterations:   0 |"
    )


def memory(rank, allocated, reserved, after=2):
    return (
        f"[Rank {rank}] (after {after} iterations) memory (MB) | allocated: 100.5 |"
        f" max allocated: {allocated} | reserved: 200.0 | max reserved: {reserved}"
    )


def megatron(seconds=3.5, **changes):
    steps = [iteration(step, seconds * (9 if step < 3 else 1)) for step in range(1, 9)]
    peaks = memory(0, 30000.0, 32000.0) + memory(5, 31000.5, 33000.0)
    return [*arguments(**changes), *steps[:2], peaks, *steps[2:]]


def titan_step(step, rate, gib=50.25, rank=0):
    return (
        f"[rank{rank}]:[titan] 2026-01-01 10:00:00,001 - root - INFO - \x1b[31mstep: {step:2}  "
        f"\x1b[32mloss:  7.12345  \x1b[36mmemory: {gib:5.2f}GiB(35.46%)  \x1b[34mtps: {rate:,}  "
        "\x1b[35mmfu: 41.15%\x1b[39m"
    )


def calibrate(folder, *options, **files):
    """Each file is its lines, its text or its bytes."""
    for name, content in files.items():
        text = "".join(f"{line}\n" for line in content) if isinstance(content, list) else content
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return autotune("calibrate", *files, "--out", "profile.yaml", *options, cwd=folder)


def runs_of(folder, *options, **files):
    done = calibrate(folder, "--json", *options, **files)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["runs"]
