"""Starts exported Trainer scripts on one GPU, with a checkpoint of random weights."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from comparison import HERE, Job, Row, failure, measure, sizes_at_the_limit, step_rows

PLAIN = "framework=transformers tp=1 pp=1 zero_stage=0 recompute=none offload=none"
BATCH = "seq_len=2048 global_batch=4 micro_batch=2"
CASES = {
    "all weights": BATCH,
    "TRL's loss, recomputed": f"{BATCH} loss=chunked recompute=full",
    "LoRA": f"{BATCH} loss=chunked lora.rank=16",
    "QLoRA": f"{BATCH} loss=chunked lora.rank=16 lora.base_precision=int4 recompute=full",
    "FSDP": f"{BATCH} zero_stage=3",
    "DeepSpeed's ZeRO-2": f"{BATCH} framework=deepspeed fused_kernels=false zero_stage=2",
}
LLAMA_1B = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "vocab_size": 128256,
}
TINY = {"num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 256, "vocab_size": 128}


def write_inputs(folder: Path, cpu: bool) -> None:
    import tokenizers
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(
        "llama",
        num_attention_heads=32,
        num_key_value_heads=8,
        tie_word_embeddings=True,
        **TINY if cpu else LLAMA_1B,
    )
    with torch.device("meta"):  # a GPU that this process has used would have less memory free
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.to_empty(device="cpu").tie_weights()
    noise = 0.02 * torch.randn(config.hidden_size)
    for weight in model.parameters():
        weight.data.view(-1, config.hidden_size)[:] = noise
    model.save_pretrained(folder / "model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "end": 1}, unk_token="a"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end")
    tokenizer.save_pretrained(folder / "model")
    (folder / "data").mkdir(exist_ok=True)
    row = json.dumps({"input_ids": [token % config.vocab_size for token in range(2048)]})
    (folder / "data/train.jsonl").write_text(f"{row}\n" * 256)


def cases(device: str, model: str) -> dict[str, str]:
    if device == "cpu":
        return {"a tiny model": "seq_len=32 global_batch=2 micro_batch=1 loss=chunked"}
    limits = sizes_at_the_limit(device, f"{PLAIN} {model} seq_len=2048")
    return CASES | {f"all weights, {size} x 2k tokens": keys for size, keys in limits.items()}


def rows(device: str, folder: Path) -> Iterator[Row]:
    write_inputs(folder, device == "cpu")
    model = f"model={folder / 'model'}"
    inputs = ["--model_name_or_path", f"{folder}/model", "--dataset_name", f"{folder}/data"]
    trial = ["--output_dir", f"{folder}/out", "--max_steps", "8", "--save_strategy", "no"]
    trial += ["--use_cpu", "true"] * (device == "cpu")
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": f"{HERE / 'in_trainer'}:{HERE}:{os.environ.get('PYTHONPATH', '')}",
        "HF_HOME": str(folder / "cache"),
    }
    for name, settings in cases(device, model).items():
        job = Job.on(device, f"{model} {PLAIN} {settings}")
        try:
            plan, launch = job.ask("estimate"), job.ask("export", "--to", "trainer")
        except RuntimeError as error:
            yield failure(name, str(error))
            continue
        (folder / "train.sh").write_text(launch["text"])
        measured = measure(["bash", folder / "train.sh", *inputs, *trial], environment)
        yield from step_rows(name, measured, plan)
