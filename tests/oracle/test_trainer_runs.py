"""Each export trains a tiny model for two steps on CPU ranks, and the Trainer runs the plan."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers
from command import ask, run

LAYERS, LENGTH, STEPS = 4, 32, 2
SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": LAYERS}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}
WORDS = [f"w{number}" for number in range(128)]
TEXT = list(range(1, 1 + 2 * LENGTH))

# All that a launch adds to an export, beside the model, the data and the length of the run.
# watch_trainer/cpu_switches.py has the two that no argument sets.
CPU_ARGUMENTS = ["--use_cpu", "true"]
CPU_VARIABLES = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
DEEPSPEED_VARIABLES = {"DS_ACCELERATOR": "cpu"}

LORA = "lora.rank=4"
QLORA = "lora.rank=4 lora.base_precision=int4"
TABLES = "lora.modules_to_save=[embed_tokens,lm_head]"
DEEPSPEED = "framework=deepspeed fused_kernels=false"  # Liger's kernels need a GPU
TRL = "loss=chunked"
SMALL_BUFFERS = (
    "reduce_bucket_size=auto stage3_prefetch_bucket_size=auto stage3_max_live_parameters=2e4 "
    "stage3_param_persistence_threshold=0 stage3_max_reuse_distance=0"
)
CASES = {
    "QLoRA alone": ("trl", f"gpus=1 zero_stage=0 {TRL} {QLORA} recompute=full optimizer=adam-8bit"),
    "LoRA over fp32": ("trl", f"zero_stage=0 {TRL} {LORA} lora.fp32_base=true"),
    "LoRA over fp32 shards": ("trainer", f"zero_stage=3 {LORA} lora.fp32_base=true"),
    "QLoRA beside fp32": ("trl", f"gpus=1 zero_stage=0 {TRL} {QLORA} lora.fp32_base=true"),
    "QLoRA beside fp32 shards": ("trainer", f"zero_stage=3 {TRL} {QLORA} lora.fp32_base=true"),
    "reentrant": ("trl", f"zero_stage=0 {TRL} {LORA} lora.reentrant=true recompute=full"),
    "DoRA": ("trl", f"zero_stage=0 {TRL} {LORA} lora.dora=true recompute=full"),
    "DoRA on FSDP": ("trainer", f"zero_stage=3 {TRL} {LORA} lora.dora=true"),
    "QDoRA on ZeRO-2": ("trainer", f"{DEEPSPEED} zero_stage=2 {TRL} {QLORA} lora.dora=true"),
    "DoRA on ZeRO-3": ("trainer", f"{DEEPSPEED} zero_stage=3 {TRL} {LORA} lora.dora=true"),
    "DDP": ("trainer", "zero_stage=0 recompute=full recompute_layers=2"),
    "FSDP": ("trl", f"zero_stage=3 {TRL} recompute=full"),
    "FSDP that syncs": ("trl", f"zero_stage=3 {TRL} sync_each_batch=true"),
    "a script that syncs": ("trainer", "zero_stage=2 sync_each_batch=true"),
    "LoRA on FSDP": ("trainer", f"zero_stage=2 {LORA} lora.targets=[q_proj,down_proj]"),
    "LoRA with the tables": ("trl", f"gpus=1 zero_stage=0 {TRL} {QLORA} {TABLES}"),
    "the tables on FSDP": ("trainer", f"zero_stage=3 {TRL} {LORA} {TABLES}"),
    "the tables on ZeRO-3": ("trainer", f"{DEEPSPEED} zero_stage=3 {TRL} {LORA} {TABLES}"),
    "QLoRA on FSDP": ("trainer", f"zero_stage=3 {TRL} {QLORA} recompute=full recompute_layers=2"),
    "FSDP in bf16": ("trl", f"zero_stage=3 {TRL} master_weights=false fused_optimizer=false"),
    "bf16 alone": ("trainer", "gpus=1 zero_stage=0 master_weights=false"),
    "ZeRO-2 in bf16": ("trainer", f"{DEEPSPEED} zero_stage=2 master_weights=false"),
    "tp": ("trainer", f"tp=2 zero_stage=0 {TRL}"),
    "ZeRO-0": ("trainer", f"{DEEPSPEED} gpus=1 zero_stage=0 {LORA} precision=fp32"),
    "ZeRO-1 and AutoTP": ("trainer", f"{DEEPSPEED} tp=2 zero_stage=1 recompute=full"),
    "ZeRO-2": ("trl", f"{DEEPSPEED} zero_stage=2 {TRL} document_len=8 reduce_bucket_size=auto"),
    "ZeRO-3 with small buffers": ("trainer", f"{DEEPSPEED} zero_stage=3 {SMALL_BUFFERS}"),
    "QLoRA on ZeRO-3": ("trainer", f"{DEEPSPEED} zero_stage=3 {TRL} {QLORA} recompute=full"),
}
QUICK = ("FSDP", "ZeRO-2")


def write_inputs(folder, **settings):
    """A checkpoint with its tokenizer, and copies of a text that is longer than a sequence."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS), initializer_range=0.2, **SIZES, **HEADS, **settings
    )
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder / "model")
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w127")
    tokenizer.save_pretrained(folder / "model")
    (folder / "data").mkdir()
    row = json.dumps({"text": " ".join(WORDS[word] for word in TEXT)})
    (folder / "data/train.jsonl").write_text(f"{row}\n" * 32)
    return folder


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="module")
def first_loss(inputs):
    model = transformers.LlamaForCausalLM.from_pretrained(inputs / "model", dtype=torch.float32)
    tokens = torch.tensor([TEXT[:LENGTH]])
    return model(input_ids=tokens, labels=tokens).loss.item()


def job_on(inputs):
    return {
        "model": str(inputs / "model/config.json"),
        "cluster": {"gpu": "h100", "gpus": 2},
        "training": {"framework": "transformers", "seq_len": LENGTH, "global_batch": 8},
        "layout": {"tp": 1, "pp": 1, "micro_batch": 2},
    }


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def train(target, text, plan, inputs, folder):
    """Starts the export as its heading says. Returns what each rank saw."""
    (folder / "plan").write_text(text)
    port = free_port()
    start = ["trl", "sft", "--config", "plan"] if target == "trl" else ["bash", "plan"]
    if "nproc_per_node:" in text:
        start += ["--master_port", port]
    ours = f"--model_name_or_path {inputs}/model --dataset_name {inputs}/data --output_dir out"
    ours += f" --max_steps {STEPS} --logging_steps 1 --learning_rate 1e-3"
    variables = CPU_VARIABLES | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": str(Path(__file__).parent / "watch_trainer"),
        "HF_HOME": str(folder / "cache"),
        "MASTER_PORT": port,
    }
    if plan["training"]["framework"] == "deepspeed":
        variables |= DEEPSPEED_VARIABLES
    with subprocess.Popen(
        [*start, *ours.split(), *CPU_ARGUMENTS],
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=600)
        finally:
            if process.poll() is None:  # torchrun then ends its ranks
                os.killpg(process.pid, signal.SIGTERM)
    assert process.returncode == 0, output
    return [json.loads(path.read_text()) for path in sorted(folder.glob("rank*.json"))]


def check_passes(seen, plan):
    layout, training = plan["layout"], plan["training"]
    passes = STEPS * plan["micro_batches"]
    assert (seen["steps"], seen["global_batch"]) == (STEPS, training["global_batch"])
    assert seen["batches"] == [[layout["micro_batch"], LENGTH // layout["cp"]]] * passes
    again = layout["recompute_layers"] if layout["recompute"] == "full" else 0
    assert Counter(seen["passes"].values()) == Counter({passes: LAYERS - again, 2 * passes: again})
    assert seen["loss"] == training["loss"]
    fp32 = training["precision"] == "fp32"
    assert seen["compute"] == ("torch.float32" if fp32 else "torch.bfloat16")
    assert seen["attention"] == ("eager" if fp32 else "sdpa")


def check_state(seen, plan):
    layout, training, memory = plan["layout"], plan["training"], plan["stages"][0]["memory"]
    if training["framework"] == "deepspeed":
        assert seen["zero_stage"] == layout["zero_stage"]
        assert seen["reduce_bucket_size"] == layout["reduce_bucket_size"]
    elif training["optimizer"] == "adam":  # DeepSpeed's also counts its fp32 weights
        assert 2 * seen["moment_bytes"] == memory["optimizer"]
    if training["framework"] == "transformers" and layout["zero_stage"] > 0:
        assert seen["early_gradients"] == layout["sync_each_batch"]
    ranks = layout["dp"] * layout["cp"]
    shards = layout["tp"] * (layout["shard_size"] or ranks if layout["zero_stage"] else 1)
    share = plan["model"]["trainable_parameters"] / shards
    assert seen["moments"] == pytest.approx(share, rel=0.005)  # tp leaves the norms whole
    assert seen["optimizer_bits"] == (8 if training["optimizer"] == "adam-8bit" else 32)
    assert seen["weight_bytes"] == memory["weights"]


@pytest.mark.parametrize(
    ("target", "keys"),
    [
        pytest.param(*case, id=name, marks=[pytest.mark.long] * (name not in QUICK))
        for name, case in CASES.items()
    ],
)
def test_the_live_trainer_runs_the_plan(target, keys, inputs, first_loss, tmp_path):
    keys = ["attention=cudnn", *keys.split()] if "fp32" not in keys else keys.split()
    plan = ask("estimate", job_on(inputs), *keys)
    export = run(f"export --to {target}", job_on(inputs), *keys)
    assert export.returncode == 0, export.stderr
    ranks = train(target, export.stdout, plan, inputs, tmp_path)
    layout, training = plan["layout"], plan["training"]
    assert len(ranks) == layout["tp"] * layout["cp"] * layout["dp"]
    assert list((tmp_path / "out").glob("*.safetensors"))
    for seen in ranks:
        check_passes(seen, plan)
        check_state(seen, plan)
        assert seen["allocator"] == "expandable_segments:True"
        # It is the checkpoint's model that trains, however it is split. Four bits change it more.
        close = 0.05 if "int4" in str(training["lora"]) else 0.005
        assert seen["losses"][0] == pytest.approx(first_loss, rel=close)
        assert seen["losses"][1] < seen["losses"][0]


@pytest.mark.long
def test_copies_of_tied_tables_train_under_deepspeed_and_are_refused_under_fsdp(tmp_path):
    inputs = write_inputs(tmp_path, tie_word_embeddings=True)
    keys = f"attention=cudnn zero_stage=3 {TRL} {LORA} {TABLES}".split()
    assert "tied embeddings" in run("export --to trl", job_on(inputs), *keys).stderr
    keys += DEEPSPEED.split()
    plan = ask("estimate", job_on(inputs), *keys)
    export = run("export --to trl", job_on(inputs), *keys)
    for seen in train("trl", export.stdout, plan, inputs, tmp_path):
        check_state(seen, plan)
        assert seen["losses"][1] < seen["losses"][0]


@pytest.mark.long
@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeeds_muon_trains(stage, inputs, first_loss, tmp_path):
    keys = f"attention=cudnn {DEEPSPEED} zero_stage={stage} {TRL} optimizer=muon".split()
    plan = ask("estimate", job_on(inputs), *keys)
    export = run("export --to trl", job_on(inputs), *keys)
    for seen in train("trl", export.stdout, plan, inputs, tmp_path):
        check_passes(seen, plan)
        assert first_loss * 1.005 > seen["losses"][0] > seen["losses"][1]
