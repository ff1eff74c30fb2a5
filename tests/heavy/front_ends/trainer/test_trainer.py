"""The Trainer, TRL and Accelerate read the job that we import, and from an export the plan."""

import pytest
from compare import ZERO, check_example, check_export, check_import, sample_of
from real_trainer import read
from sweeping import examples

MODEL = "--model_name_or_path dense"
BATCH = f"{MODEL} --max_length 2048 --per_device_train_batch_size 2 --gradient_accumulation_steps 4"
TRAINER = f"torchrun --nproc_per_node 4 train.py {BATCH}"
TRL = f"torchrun --nproc_per_node 4 trl/scripts/sft.py {BATCH}"
COMMANDS = {
    "the Trainer's defaults": f"torchrun --nproc_per_node 4 train.py {MODEL} --max_length 512",
    "bf16": f"{TRAINER} --bf16",
    "fp16": f"{TRAINER} --fp16 True --gradient_checkpointing",
    "zero 2": f"{TRAINER} --bf16 --deepspeed zero2.json",
    "zero 3 on the host": f"{TRAINER} --bf16 --deepspeed zero3_offload.json",
    "fsdp": f"{TRAINER} --bf16 --fsdp 'full_shard auto_wrap'",
    "fsdp that keeps weights": f"{TRAINER} --bf16 --fsdp 'shard_grad_op auto_wrap'",
    "fsdp on the host": f"{TRAINER} --bf16 --fsdp 'full_shard offload auto_wrap'",
    "TRL's defaults": f"trl sft {MODEL} --nproc_per_node 4",
    "TRL": TRL,
    "TRL in bf16": f"{TRL} --dtype bfloat16",
    "TRL in fp16": f"{TRL} --fp16",
    "TRL in fp32": f"{TRL} --bf16 false --gradient_checkpointing false",
    "TRL's lora": f"{TRL} --use_peft",
    "lora on all": f"{TRL} --use_peft --lora_r 64 --lora_target_modules all-linear",
    "4 bits with 8-bit scales": f"{TRL} --use_peft --load_in_4bit --use_bnb_nested_quant",
    "4 bits": f"{TRL} --use_peft --load_in_4bit --lora_target_modules q_proj o_proj",
    "lora's rank without peft": f"{TRL} --lora_r 64",
}
MACHINE = "compute_environment: LOCAL_MACHINE\nnum_machines: 1\nnum_processes: 4\n"
MIXED = MACHINE + "mixed_precision: bf16\n"
FSDP = MIXED + "distributed_type: FSDP\nfsdp_config:\n"
FSDP2 = FSDP + "  fsdp_version: 2\n"
DEEPSPEED = "distributed_type: DEEPSPEED\ndeepspeed_config:\n"
MESH = "parallelism_config:\n  parallelism_config_dp_shard_size: 2\n  parallelism_config_"
LAUNCHERS = {
    "ddp": MIXED + "distributed_type: MULTI_GPU\n",
    "ddp in fp32": MACHINE + "distributed_type: MULTI_GPU\n",
    "fsdp's defaults": FSDP + "  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP\n",
    "fsdp 1": FSDP + "  fsdp_version: 1\n  fsdp_sharding_strategy: SHARD_GRAD_OP\n",
    "fsdp 2": FSDP2 + "  fsdp_reshard_after_forward: true\n",
    "fsdp 2 that keeps weights": FSDP2 + "  fsdp_reshard_after_forward: false\n",
    "fsdp 2 on the host": FSDP2 + "  fsdp_offload_params: true\n",
    "fsdp 2 that recomputes": FSDP2 + "  fsdp_activation_checkpointing: true\n",
    "hybrid shards": FSDP2 + MESH + "dp_replicate_size: 2\n",
    "cp": FSDP2 + MESH + "cp_size: 2\n",
    "deepspeed's defaults": MIXED + DEEPSPEED + "  zero3_init_flag: false\n",
    "zero 3": MIXED + DEEPSPEED + "  zero_stage: 3\n  offload_optimizer_device: cpu\n",
    "deepspeed's own file": MACHINE + DEEPSPEED + "  deepspeed_config_file: zero2.json\n",
}
HEAD = "model_name_or_path: dense\ndataset_name: data\n"
CONFIGS = {
    "defaults": HEAD,
    "lora": HEAD + "use_peft: true\nlora_target_modules: [q_proj, k_proj]\nmax_length: 4096\n",
    "zero 2": HEAD + "deepspeed: zero2.json\ngradient_accumulation_steps: 2\n",
}


def files(kind, name):
    if kind == "config":
        return {"config.yaml": CONFIGS[name], **ZERO}
    if kind == "command":
        return {"train.sh": COMMANDS[name] + "\n", **ZERO}
    precision = " --bf16" * ("DEEPSPEED" in LAUNCHERS[name])  # there the Trainer must be told too
    script = f"accelerate launch --config_file launch.yaml train.py {BATCH}{precision}\n"
    return {"train.sh": script, "launch.yaml": LAUNCHERS[name], **ZERO}


KINDS = {"command": COMMANDS, "launcher": LAUNCHERS, "config": CONFIGS}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in KINDS for name in KINDS[kind]])
def test_a_file_imports_as_the_trainer_reads_it(kind, name):
    check_import(read, files(kind, name), gpus=4)


@pytest.mark.parametrize(
    ("kind", "name", "pins"),
    [
        ("command", "bf16", "micro_batch=4 recompute=full zero_stage=0"),
        ("command", "bf16", "zero_stage=3"),
        ("command", "bf16", "framework=deepspeed zero_stage=2"),
        ("command", "zero 2", "zero_stage=3 offload=optimizer"),
        ("command", "fsdp", "zero_stage=0"),
        ("command", "fsdp", "zero_stage=3 micro_batch=1 sync_each_batch=true"),
        (
            "config",
            "zero 2",
            "framework=transformers zero_stage=3 micro_batch=1 sync_each_batch=true",
        ),
        ("command", "fsdp", "zero_stage=3 reshard_after_forward=false"),
        ("command", "TRL", "recompute=none micro_batch=1"),
        ("command", "lora on all", "zero_stage=3 recompute=full"),
        ("launcher", "ddp", "zero_stage=3"),
        ("launcher", "ddp", "framework=deepspeed zero_stage=2"),
        ("launcher", "fsdp 1", "zero_stage=3 reshard_after_forward=true"),
        ("launcher", "fsdp 2", "zero_stage=0 micro_batch=8"),
        ("launcher", "fsdp 2", "zero_stage=3 offload=parameters recompute=full"),
        ("launcher", "fsdp 2 that recomputes", "recompute=none"),
        ("launcher", "cp", "cp=1"),
        ("launcher", "zero 3", "zero_stage=1 offload=none"),
        ("launcher", "deepspeed's own file", "zero_stage=3 micro_batch=1"),
        ("config", "defaults", "micro_batch=2 recompute=none"),
        ("config", "defaults", "zero_stage=3 recompute=full"),
        ("config", "lora", "micro_batch=1"),
        ("config", "zero 2", "zero_stage=3"),
    ],
)
def test_the_trainer_reads_the_plan_from_an_export(kind, name, pins):
    check_export(read, files(kind, name), pins, gpus=4)


def states_its_model(example):
    """Some of TRL's programs keep all their settings in their code."""
    return all("--model_name_or_path" in text for text in example.written.values())


@pytest.mark.parametrize(
    ("root", "example"),
    sample_of("AUTOTUNE_TRL", examples.trl, states_its_model)
    + sample_of(
        "AUTOTUNE_LLAMA_FACTORY", examples.llama_factory, lambda e: e.group == "Accelerate"
    ),
)
def test_an_example_imports_as_the_trainer_reads_it(root, example):
    check_example(read, root, example)
