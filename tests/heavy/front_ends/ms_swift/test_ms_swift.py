"""ms-swift reads from a command the job that we import, and from an exported one the plan."""

import pytest
from compare import ZERO, check_example, check_export, check_import, sample_of
from real_ms_swift import read
from sweeping import examples

BATCH = "--max_length 2048 --per_device_train_batch_size 2 --gradient_accumulation_steps 4"
FULL = f"swift sft {BATCH} --tuner_type full"
MEGATRON = "megatron sft --max_length 4096 --micro_batch_size 1 --global_batch_size 32"
LAYERS = "--recompute_granularity full --recompute_method uniform --recompute_num_layers 1"
COMMANDS = {
    "defaults": "swift sft",
    "pre-training": "swift pt --max_length 2048",
    "accumulation to 16": "swift sft --max_length 2048 --per_device_train_batch_size 3",
    "full": FULL,
    "fp16": f"{FULL} --torch_dtype float16",
    "fp32 weights": f"{FULL} --torch_dtype float32",
    "no checkpointing": f"{FULL} --gradient_checkpointing false",
    "lora": f"swift sft {BATCH} --lora_rank 32 --target_modules q_proj v_proj",
    "dora": f"swift sft {BATCH} --use_dora true",
    "4 bits": f"swift sft {BATCH} --quant_method bnb --quant_bits 4",
    "4 bits with fp32 scales": f"swift sft {BATCH} --quant_method bnb --quant_bits 4 "
    "--bnb_4bit_use_double_quant false",
    "packing": f"{FULL} --packing true --packing_length 8192 --attn_impl flash_attn",
    **{name: f"{FULL} --deepspeed {name}" for name in ("zero0", "zero1", "zero2", "zero3")},
    **{name: f"{FULL} --deepspeed {name}" for name in ("zero2_offload", "zero3_offload")},
    "own zero": f"{FULL} --deepspeed zero2.json",
    "fsdp2": f"{FULL} --fsdp fsdp2",
    "ulysses": f"{FULL} --deepspeed zero3 --sequence_parallel_size 2 --attn_impl flash_attn",
    "megatron's defaults": "megatron sft",
    "megatron": MEGATRON,
    "megatron pt": MEGATRON.replace("sft", "pt"),
    "megatron tp": f"{MEGATRON} --tensor_model_parallel_size 2 --sequence_parallel true",
    "megatron sp alone": f"{MEGATRON} --sequence_parallel true",
    "megatron pp": f"{MEGATRON} --pipeline_model_parallel_size 2 --context_parallel_size 2",
    "megatron recompute": f"{MEGATRON} {LAYERS}",
    "megatron lora": f"{MEGATRON} --tuner_type lora",
    "megatron lora on qkv": f"{MEGATRON} --tuner_type lora --target_modules linear_qkv",
    "megatron fp8": f"{MEGATRON} --fp8_format e4m3",
    "megatron fp16": f"{MEGATRON} --torch_dtype float16",
    "megatron unsharded": f"{MEGATRON} --use_distributed_optimizer false",
    "megatron host": f"{MEGATRON} --optimizer_cpu_offload true "
    "--use_precision_aware_optimizer true",
    "moe": f"{MEGATRON} --expert_model_parallel_size 2 --tensor_model_parallel_size 2 "
    "--sequence_parallel true",
}
HEAD = "model: dense\ndataset: data.jsonl\nmax_length: 1024\n"
CONFIGS = {
    "swift": HEAD + "tuner_type: full\nper_device_train_batch_size: 2\ndeepspeed: zero2\n",
    "megatron": HEAD + "micro_batch_size: 2\nglobal_batch_size: 32\n",
}


def launch(name):
    """The files, and the model."""
    model = "moe" if name == "moe" else "dense"
    command = f"{COMMANDS[name]} --model {model} --dataset data.jsonl".replace(" --", " \\\n  --")
    return {"train.sh": f"# a comment\nNPROC_PER_NODE=4 \\\n{command}\n", **ZERO}, model


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_imports_as_ms_swift_reads_it(name):
    check_import(read, *launch(name), gpus=4)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_imports_as_ms_swift_reads_it(name):
    check_import(read, {"config.yaml": CONFIGS[name]})


@pytest.mark.parametrize(
    ("name", "pins"),
    [
        ("lora", "micro_batch=4 recompute=none"),
        ("accumulation to 16", "micro_batch=2"),
        ("full", "micro_batch=1 zero_stage=3"),
        ("full", "framework=deepspeed zero_stage=2"),
        ("no checkpointing", "recompute=full"),
        ("zero2", "zero_stage=3 offload=parameters"),
        ("zero2", "zero_stage=2 offload=optimizer"),
        ("zero3_offload", "zero_stage=1 offload=none"),
        ("own zero", "zero_stage=3"),
        ("fsdp2", "zero_stage=3 recompute=none"),
        ("fsdp2", "zero_stage=0"),
        ("fsdp2", "zero_stage=3 micro_batch=1 sync_each_batch=true"),
        ("ulysses", "cp=1"),
        ("megatron", "tp=2 pp=1 micro_batch=2"),
        ("megatron", "tp=1 pp=2 vpp=2 recompute=full"),
        ("megatron", "cp=2 recompute=none"),
        ("megatron", "zero_stage=1 offload=optimizer"),
        ("megatron tp", "tp=1"),
        ("megatron pp", "pp=1 cp=1"),
        ("megatron recompute", "recompute=selective"),
        ("megatron recompute", "recompute=none"),
        ("megatron lora", "tp=2"),
        ("megatron host", "offload=none"),
        ("moe", "ep=4 tp=1"),
        ("moe", "ep=1 tp=2 etp=2"),
    ],
)
def test_ms_swift_reads_the_plan_from_an_export(name, pins):
    files, model = launch(name)
    check_export(read, files, pins, model, gpus=4)


@pytest.mark.parametrize(("name", "pins"), [("swift", "zero_stage=3"), ("megatron", "tp=2")])
def test_ms_swift_reads_the_plan_from_an_exported_config(name, pins):
    check_export(read, {"config.yaml": CONFIGS[name]}, pins)


def sample(group):
    return sample_of("AUTOTUNE_MS_SWIFT", examples.ms_swift, lambda one: one.group == group)


@pytest.mark.parametrize(
    ("root", "example"), sample("ms-swift: swift") + sample("ms-swift: megatron")
)
def test_an_example_imports_as_ms_swift_reads_it(root, example):
    check_example(read, root, example)
