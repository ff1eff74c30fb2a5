"""LLaMA-Factory reads from a file the job that we import, and from an exported one the plan."""

import pytest
from compare import ZERO, check_example, check_export, check_import, sample_of
from real_llama_factory import read
from sweeping import examples

BASE = """\
### model
model_name_or_path: dense
stage: sft
do_train: true
dataset: identity
template: qwen3
output_dir: output
"""
BATCH = "cutoff_len: 4096\nper_device_train_batch_size: 2\ngradient_accumulation_steps: 4\n"
FULL = BATCH + "finetuning_type: full\n"
CONFIGS = {
    "defaults": "",
    "full": FULL + "bf16: true\n",
    "full without a precision": FULL,
    "pure bf16": FULL + "pure_bf16: true\n",
    "fp16": FULL + "fp16: true\n",
    "no checkpointing": FULL + "bf16: true\ndisable_gradient_checkpointing: true\n",
    "the Trainer's checkpointing off": FULL + "bf16: true\ngradient_checkpointing: false\n",
    "lora": BATCH + "bf16: true\nlora_rank: 32\nlora_target: q_proj,v_proj\n",
    "dora": BATCH + "bf16: true\nuse_dora: true\n",
    "4 bits": BATCH + "bf16: true\nquantization_bit: 4\n",
    "4 bits with fp32 scales": BATCH + "quantization_bit: 4\ndouble_quantization: false\n",
    "8 bits": BATCH + "bf16: true\nquantization_bit: 8\nquantization_method: bnb\n",
    "zero 2": FULL + "bf16: true\ndeepspeed: zero2.json\n",
    "zero 3 on the host": FULL + "bf16: true\ndeepspeed: zero3_offload.json\n",
    "fsdp": FULL + "bf16: true\nfsdp: full_shard auto_wrap\n",
}
FLAGS = """\
NPROC_PER_NODE=4 llamafactory-cli train --model_name_or_path dense --stage sft --do_train \\
  --dataset identity --template qwen3 --output_dir output --bf16 --finetuning_type full \\
  --per_device_train_batch_size 2 --gradient_accumulation_steps 2
"""
OVERRIDES = "NPROC_PER_NODE=4 llamafactory-cli train config.yaml cutoff_len=512 lora_rank=4\n"
V1_BASE = "model: dense\nmodel_class: llm\ntrain_dataset: data.yaml\n"
V1_FSDP = "micro_batch_size: 2\nglobal_batch_size: 64\ndist_config:\n  name: fsdp2\n"
V1_CONFIGS = {
    "v1's defaults": "",
    "v1 lora": "peft_config: {name: lora}\nenable_activation_checkpointing: false\n",
    "v1 fsdp": V1_FSDP,
    "v1 fsdp that keeps weights": V1_FSDP + "  reshard_after_forward: false\n",
    "v1 hybrid shards": V1_FSDP + "  mp_replicate_size: 2\n",
    "v1 zero 2": "dist_config: {name: deepspeed, config_file: zero2.json}\n",
}


def files(name):
    text = BASE + CONFIGS[name] if name in CONFIGS else V1_BASE + V1_CONFIGS[name]
    return {"config.yaml": text, **ZERO}


@pytest.mark.parametrize("name", CONFIGS | V1_CONFIGS)
def test_a_config_imports_as_llama_factory_reads_it(name):
    check_import(read, files(name))


@pytest.mark.parametrize("script", [FLAGS, OVERRIDES], ids=["flags", "overrides"])
def test_a_command_imports_as_llama_factory_reads_it(script):
    check_import(read, {"train.sh": script, **files("lora")}, gpus=4)


@pytest.mark.parametrize(
    ("name", "pins"),
    [
        ("defaults", "micro_batch=2"),
        ("full", "micro_batch=4 recompute=none"),
        ("full", "micro_batch=1 zero_stage=3"),
        ("full", "framework=deepspeed zero_stage=2"),
        ("no checkpointing", "recompute=full"),
        ("lora", "micro_batch=8 recompute=none"),
        ("4 bits", "micro_batch=1"),
        ("zero 2", "zero_stage=3 offload=optimizer"),
        ("zero 3 on the host", "zero_stage=1 offload=none"),
        ("fsdp", "zero_stage=0"),
        ("fsdp", "zero_stage=3 micro_batch=1 sync_each_batch=true"),
        ("v1's defaults", "micro_batch=1 recompute=none"),
        ("v1 fsdp", "micro_batch=4 zero_stage=3 reshard_after_forward=false"),
        ("v1 fsdp", "zero_stage=3 offload=parameters"),
    ],
)
def test_llama_factory_reads_the_plan_from_an_export(name, pins):
    check_export(read, files(name), pins)


def test_llama_factory_reads_the_plan_from_an_exported_command():
    check_export(read, {"train.sh": FLAGS}, "micro_batch=4 recompute=none", gpus=4)


@pytest.mark.parametrize(
    ("root", "example"),
    sample_of("AUTOTUNE_LLAMA_FACTORY", examples.llama_factory, lambda e: e.group != "Accelerate"),
)
def test_an_example_imports_as_llama_factory_reads_it(root, example):
    check_example(read, root, example)
