"""Megatron-Bridge's overrides give megatron-core's configs what Megatron's own flags give them.

Bridge itself runs in tests/heavy. Its `model`, `optimizer` and `ddp` are megatron-core's.
"""

import dataclasses
import enum

import pytest
import real_megatron
import yaml
from command import ask, run
from megatron.core.distributed import DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig
from megatron.core.transformer.pipeline_parallel_layer_layout import PipelineParallelLayerLayout
from megatron.training.argument_utils import gpt_config_from_args
from megatron.training.config.instantiate_utils import instantiate

EXPORT = "export --to megatron-bridge"
JOB = {
    "model": {"base": "llama3-8b", "layers": 8},
    "cluster": {"gpu": "h100", "gpus": 16},
    "training": {"seq_len": 4096, "global_batch": 64},
    "layout": {"tp": 2, "pp": 1, "micro_batch": 1},
}
MOE = "model=qwen3-30b-a3b layers=8 ep=4 etp=1"
NEWER_FIELDS = {"fp8_output_proj", "moe_use_grouped_tensor"}  # tests/heavy/bridge has them
FOR_FINE_TUNING = {"calculate_per_token_loss", "average_in_collective"}


def plain(value):
    if isinstance(value, dict):
        return instantiate(value)
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, PipelineParallelLayerLayout):
        return value.input_data
    return value.name if isinstance(value, enum.Enum) else value


@pytest.mark.parametrize(
    "keys",
    [
        "zero_stage=0 precision=fp16 fused_kernels=false dp_overlap=false",
        "pp=2 vpp=2 tp_overlap=true recompute=full recompute_layers=2 attention=flash3",
        "pp=2 first_stage_layers=3 precision=fp8 order=tp-cp-ep-pp-dp shard_size=2",
        "pp=2 vpp=2 pipeline_layout=Et|ttt|tttt|L grad_precision=bf16 optimizer=adam-bf16",
        "cp=8 cp_exchange=two-level offload=optimizer+activations",
        "zero_stage=3 shard_size=4 document_len=512",
        f"{MOE} recompute=selective recompute_modules=moe_act,layernorm",
        f"{MOE} cuda_graphs=true capacity_factor=1.25",
        f"{MOE} ep_overlap=true dispatcher=all-to-all",
    ],
)
def test_each_override_is_what_megatron_makes_of_the_flags(keys):
    written = yaml.safe_load(ask(EXPORT, JOB, *keys.split())["text"])
    launch = ask("export --to megatron", JOB, *keys.split())
    with real_megatron.launched(launch, gpus=16) as args:
        model = gpt_config_from_args(args)
        model.transformer.use_te_rng_tracker = args.te_rng_tracker
        model.finalize()

    expected = {"seq_length": args.seq_length, "recompute_modules": args.recompute_modules}
    for key, value in written["model"].items():
        if key in NEWER_FIELDS | FOR_FINE_TUNING:
            continue
        theirs = expected[key] if key in expected else getattr(model, key)
        assert plain(value) == plain(theirs), key
    for section, config in (("optimizer", OptimizerConfig), ("ddp", DistributedDataParallelConfig)):
        assert set(written[section]) <= {field.name for field in dataclasses.fields(config)}
    for section in ("train", "optimizer", "ddp", "dist", "checkpoint"):
        for key, value in written.get(section, {}).items():
            unused = key == "data_parallel_sharding_strategy" and not args.use_megatron_fsdp
            assert unused or key in FOR_FINE_TUNING or plain(value) == getattr(args, key), key

    precision = written["mixed_precision"]
    for key in ("bf16", "fp16", "fp8", "fp8_param", "params_dtype", "pipeline_dtype"):
        assert plain(precision[key]) == getattr(model, key), key
    assert precision["grad_reduce_in_fp32"] == args.accumulate_allreduce_grads_in_fp32
    assert written["dataset"].get("inter_document_masking", False) == ("document_len" in keys)
    assert written["env_vars"] == launch["environment"]


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ("framework=deepspeed", "training.framework"),
        ("head=1", "model.head"),
        ("loss=chunked", "training.loss"),
        ("document_len=512 micro_batch=2", "layout.micro_batch"),
        ("document_len=512 cp=2", "layout.cp"),
        ("zero_stage=3 order=tp-cp-ep-pp-dp", "layout.order"),
    ],
)
def test_what_bridge_lacks_is_refused(keys, fault):
    done = run(EXPORT, JOB, *keys.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert f"cannot express {fault}:" in done.stderr


def test_sparse_attention_is_refused_as_bridge_splits_it_by_itself():
    refusal = run(EXPORT, JOB, "model=glm-5", "layers=8", "mtp_layers=0", "ep=8", "etp=1").stderr
    assert "cannot express model.index_top_k" in refusal
