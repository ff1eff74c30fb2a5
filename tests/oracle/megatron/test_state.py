"""Megatron accepts and refuses each optimizer and offload as we do, and FSDP shards LoRA so."""

import contextlib

import peft
import pytest
import real_fsdp
import real_megatron
import torch
from command import ask, run
from megatron.training.training import get_megatron_optimizer_config
from same_job import assert_same_job
from test_fsdp import CUBLAS_WORKSPACE, reduce_in_the_last_pass
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from transformers import AutoModelForCausalLM, LlamaConfig

MODEL = {"layers": 4, "hidden": 256, "ffn_hidden": 768, "heads": 4, "vocab": 1024}
JOB = {
    "model": MODEL,
    "cluster": {"gpu": "h100", "gpus": 8},
    "training": {"seq_len": 256, "global_batch": 32},
    "layout": {"tp": 1, "pp": 1, "micro_batch": 1},
}
ACTIVATIONS = ["--cpu-offloading-num-layers", "3"]
ON_HOST = ["--optimizer-cpu-offload", "--use-precision-aware-optimizer"]


def start(launch):
    started = real_megatron.start(launch, 8)
    if started.args.optimizer_cpu_offload:  # otherwise its check imports Transformer Engine
        with real_megatron.refusals():
            get_megatron_optimizer_config(started.args)
    return started


@pytest.mark.parametrize(
    "keys",
    [
        "optimizer=adam-bf16",
        "optimizer=adam-bf16 precision=fp8",
        "optimizer=muon tp=2 pp=2",
        "optimizer=muon zero_stage=0",
        "offload=optimizer pp=2",
        "offload=optimizer precision=fp8 fp8_recipe=delayed",
        "offload=optimizer precision=fp8 fp8_weights=false",
        "offload=activations tp=2",
        "offload=optimizer+activations",
    ],
)
def test_megatron_starts_the_same_job(keys, monkeypatch):
    monkeypatch.setattr(  # Transformer Engine's
        "megatron.core.transformer.transformer_block.get_cpu_offload_context",
        lambda *_, **__: (contextlib.nullcontext(), None),
    )
    plan = ask("estimate", JOB, *keys.split())
    started = start(ask("export --to megatron", JOB, *keys.split()))
    args = started.args
    if args.use_layer_wise_distributed_optimizer:  # Muon's form of it
        args.use_distributed_optimizer = True
    assert_same_job(started, MODEL, plan)
    assert args.optimizer == ("muon" if "muon" in keys else "adam")
    moments = torch.bfloat16 if "adam-bf16" in keys else torch.float32
    assert (args.exp_avg_dtype, args.exp_avg_sq_dtype) == (moments, moments)
    assert args.optimizer_cpu_offload == ("offload=optimizer" in keys)
    assert started.model.transformer.cpu_offloading == ("activations" in keys)


@pytest.mark.parametrize(
    ("key", "flags", "others", "theirs"),
    [
        ("offload=activations", ACTIVATIONS, "pp=2", "Pipeline parallelism with CPU offloading"),
        ("offload=activations", ACTIVATIONS, "recompute=full", "recomputation is enabled"),
        ("offload=optimizer", ON_HOST, "precision=fp8", "--fp8-recipe delayed"),
        ("offload=optimizer", ON_HOST, "zero_stage=0", "only supported with distributed optimizer"),
        ("offload=optimizer", ON_HOST, "optimizer=muon", "only supported with adam"),
        (
            "optimizer=muon",
            ["--optimizer", "muon"],
            "zero_stage=3",
            "FSDP does not support the muon",
        ),
    ],
)
def test_both_refuse(key, flags, others, theirs):
    ours = run("estimate", JOB, others, key)
    assert ours.returncode == 2
    assert key.split("=")[1] in ours.stderr
    launch = ask("export --to megatron", JOB, others)
    launch["arguments"] += flags
    with pytest.raises(real_megatron.RefusalError, match=theirs):
        start(launch)


def test_a_rank_holds_what_fully_shard_allocates_for_lora():
    training = {"framework": "transformers", "seq_len": 2, "global_batch": 16, "lora": {"rank": 8}}
    plan = ask("estimate", JOB | {"training": training})
    config = LlamaConfig(
        num_hidden_layers=MODEL["layers"],
        hidden_size=MODEL["hidden"],
        intermediate_size=MODEL["ffn_hidden"],
        num_attention_heads=MODEL["heads"],
        vocab_size=MODEL["vocab"],
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear"))
    with real_fsdp.fake_world(8):
        policy = MixedPrecisionPolicy(torch.bfloat16, torch.bfloat16)
        options = {"mesh": init_device_mesh("cpu", (8,)), "mp_policy": policy}
        for unit in (*model.model.layers, model.model.embed_tokens, model.lm_head, model):
            fully_shard(unit, **options)
        live = real_fsdp.LiveBytes()
        with torch.no_grad():
            live.watch(weight.to_local() for weight in model.parameters())
        with live:
            for last in (False, True):
                reduce_in_the_last_pass(model, last)
                model(torch.zeros((1, 2), dtype=torch.long)).logits.float().sum().backward()
        weights = real_fsdp.shard_bytes(model.parameters())

    ours = plan["stages"][0]["memory"]
    assert ours["weights"] == weights
    peak = plan["peak_allocated_bytes"] - CUBLAS_WORKSPACE - ours["optimizer"]
    assert live.peak == pytest.approx(peak, rel=0.05)
