"""axolotl reads from a config the job that we import, and from an exported one the plan."""

import pytest
from compare import ZERO, check_example, check_export, check_import, sample_of
from real_axolotl import read
from sweeping import examples

BASE = """\
base_model: dense
datasets:
  - {path: data.jsonl, type: alpaca}
learning_rate: 1e-4  # a comment
"""
BATCH = "sequence_len: 2048\nmicro_batch_size: 2\ngradient_accumulation_steps: 4\n"
LORA = "lora_r: 16\nlora_alpha: 32\n"
FSDP2 = "fsdp_version: 2\nfsdp_config:\n  auto_wrap_policy: TRANSFORMER_BASED_WRAP\n"
FSDP1 = "fsdp: [full_shard, auto_wrap]\nfsdp_config:\n  fsdp_use_orig_params: true\n"
OFFLOAD = "gradient_checkpointing: true\nactivation_offloading: true\n"
RING = "flash_attention: true\ncontext_parallel_size: 2\n"
CONFIGS = {
    "defaults": "micro_batch_size: 1\ngradient_accumulation_steps: 1\n",
    "plain": BATCH,
    "batch_size": "sequence_len: 1024\nmicro_batch_size: 2\nbatch_size: 8\n",
    "fp16": BATCH + "fp16: true\n",
    "fp32": BATCH + "bf16: false\n",
    "checkpointing": BATCH + "gradient_checkpointing: true\n",
    "activation offload": BATCH + OFFLOAD,
    "lora": BATCH + LORA + "adapter: lora\nlora_target_linear: true\n",
    "dora": BATCH + LORA + "adapter: lora\nlora_target_linear: true\npeft_use_dora: true\n",
    "lora on two": BATCH + LORA + "adapter: lora\nlora_target_modules: [q_proj, v_proj]\n",
    "lora with offload": BATCH + LORA + "adapter: lora\nlora_target_linear: true\n" + OFFLOAD,
    "lora keys without an adapter": BATCH + LORA,
    "qlora": BATCH + LORA + "adapter: qlora\nload_in_4bit: true\nlora_target_linear: true\n",
    "qlora with fp32 scales": BATCH
    + LORA
    + "adapter: qlora\nload_in_4bit: true\nlora_target_linear: true\n"
    "bnb_config_kwargs:\n  bnb_4bit_use_double_quant: false\n",
    "8 bits": BATCH + LORA + "adapter: lora\nload_in_8bit: true\nlora_target_linear: true\n",
    "zero 2": BATCH + "deepspeed: zero2.json\n",
    "zero 3 on the host": BATCH + "deepspeed: zero3_offload.json\n",
    "fsdp 1": BATCH + FSDP1,
    "fsdp 2": BATCH + FSDP2,
    "fsdp 2 that reshards": BATCH + FSDP2 + "  reshard_after_forward: true\n",
    "fsdp 2 that syncs": BATCH
    + FSDP2
    + "accelerator_config:\n  gradient_accumulation_kwargs:\n    sync_each_batch: True\n",
    "fsdp 2 that does not": BATCH + FSDP2 + "  reshard_after_forward: false\n",
    "fsdp 2 on the host": BATCH + FSDP2 + "  offload_params: true\n",
    "fsdp 2 that recomputes": BATCH + FSDP2 + "  activation_checkpointing: true\n",
    "hybrid shards": BATCH + FSDP2 + "dp_shard_size: 4\ndp_replicate_size: 2\n",
    "tp": BATCH + FSDP2 + "dp_shard_size: 4\ntensor_parallel_size: 2\n",
    "cp": BATCH + FSDP2 + RING + "dp_shard_size: 4\n",
}


def files(name):
    return {"config.yaml": BASE + CONFIGS[name], **ZERO}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_imports_as_axolotl_reads_it(name):
    check_import(read, files(name))


@pytest.mark.parametrize(
    ("name", "pins"),
    [
        ("plain", "micro_batch=4 recompute=full zero_stage=0"),
        ("plain", "micro_batch=1 zero_stage=3"),
        ("batch_size", "micro_batch=1"),
        ("checkpointing", "recompute=none"),
        ("checkpointing", "recompute=full zero_stage=3"),
        ("lora", "micro_batch=8 zero_stage=3"),
        ("qlora", "micro_batch=1 recompute=full"),
        ("qlora", "lora.double_quant=false"),
        ("qlora with fp32 scales", "lora.double_quant=true"),
        ("plain", "framework=deepspeed zero_stage=2"),
        ("zero 2", "zero_stage=3 offload=optimizer"),
        ("zero 3 on the host", "zero_stage=1 offload=none"),
        ("fsdp 1", "micro_batch=4"),
        ("fsdp 2", "zero_stage=0"),
        ("fsdp 2", "zero_stage=3 micro_batch=1 sync_each_batch=true"),
        ("fsdp 2 that syncs", "zero_stage=3 micro_batch=1 sync_each_batch=false"),
        ("fsdp 2", "zero_stage=3 reshard_after_forward=false"),
        ("fsdp 2", "zero_stage=3 offload=parameters"),
        ("fsdp 2", "zero_stage=3 shard_size=4"),
        ("fsdp 2", "framework=deepspeed zero_stage=3"),
        ("fsdp 2 that recomputes", "recompute=none"),
        ("fsdp 2 that recomputes", "recompute=full zero_stage=0"),
        ("tp", "tp=1 micro_batch=1"),
    ],
)
def test_axolotl_reads_the_plan_from_an_export(name, pins):
    check_export(read, files(name), pins)


@pytest.mark.parametrize(("root", "example"), sample_of("AUTOTUNE_AXOLOTL", examples.axolotl))
def test_an_example_imports_as_axolotl_reads_it(root, example):
    check_example(read, root, example)
