"""The cache's blocks and bytes, against calculations by hand and the caches of transformers."""

import re

import autotune
import pytest
import torch
import transformers
from command import run

GIB = 2**30
H100 = {"base": "h100", "memory": "80GiB"}


def served(model, gpus=1, pp=1, **serving):
    job = {"model": model, "cluster": {"gpu": H100, "gpus": gpus}, "serving": serving}
    return autotune.estimate(job, tp=gpus // pp, pp=pp)


# layers x KV heads on the rank x head size x (key and value) x bytes
@pytest.mark.parametrize(
    ("model", "keys", "token"),
    [
        ("llama2-7b", {}, 32 * 32 * 128 * 2 * 2),
        ("llama3-8b", {"block_size": 48}, 32 * 8 * 128 * 2 * 2),
        ("llama3-8b", {"kv_precision": "int4"}, 32 * 8 * 128),
        ("llama3-70b", {"gpus": 4, "kv_precision": "fp8"}, 80 * 2 * 128 * 2),
        ("llama3-70b", {"gpus": 16}, 80 * 1 * 128 * 2 * 2),
        ("llama3-70b", {"gpus": 8, "pp": 2, "block_size": 1}, 40 * 2 * 128 * 2 * 2),
        ("deepseek-v2-lite", {"gpus": 2}, 27 * (512 + 64) * 2),
    ],
)
def test_blocks_are_what_the_warm_up_and_the_reserve_leave(model, keys, token):
    block = token * keys.get("block_size", 16)
    plan = served(model, memory_fraction=0.75, reserved_memory="3GiB", **keys)
    peak = plan.warmup_peak_bytes
    assert plan.kv_bytes_per_token == token
    assert plan.kv_blocks == (60 * GIB - 3 * GIB - peak) // block
    assert plan.kv_tokens * token == plan.kv_blocks * block

    assert served(model, max_memory=peak + 1000 * block, **keys).kv_blocks == 1000
    assert served(model, max_memory=peak + 1000 * block - 1, **keys).kv_blocks == 999


def test_each_engine_takes_its_fraction_of_something_else():
    token = 32 * 8 * 128 * 2 * 2
    sglang = served("llama3-8b", engine="sglang", memory_fraction=0.5)
    memory = sglang.stages[0].memory
    static = sglang.warmup_peak_bytes - memory.activations - memory.logits
    assert sglang.kv_tokens == (40 * GIB - static) // token
    trtllm = served("llama3-8b", engine="trtllm", memory_fraction=0.5)
    assert trtllm.kv_blocks == (80 * GIB - trtllm.warmup_peak_bytes) // 2 // (32 * token)


# Llama 3 8B's embedding, head and norms have 1,050,939,392 parameters.
@pytest.mark.parametrize(("precision", "size"), [("bf16", 2), ("fp8", 1), ("int4", 0.5 + 2 / 128)])
def test_only_the_layers_matrices_are_narrowed(precision, size):
    wide = 2 * 128256 * 4096 + 65 * 4096
    weights = served("llama3-8b", weight_precision=precision).stages[0].memory.weights
    assert weights == 2 * wide + size * (8_030_261_248 - wide)


SMALL = {
    "num_hidden_layers": 4,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 8,
    "vocab_size": 128,
    "pad_token_id": 0,
}
GROUPED = SMALL | {"num_key_value_heads": 2, "head_dim": 16}


@pytest.mark.parametrize(
    "config",
    [
        transformers.LlamaConfig(**SMALL),
        transformers.Qwen3Config(**GROUPED),
        transformers.MistralConfig(**GROUPED, sliding_window=16),
        transformers.Gemma2Config(**GROUPED, sliding_window=16),
    ],
    ids=["dense", "grouped", "every window", "alternate windows"],
)
def test_the_cache_has_the_bytes_of_transformers_own(config):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)

    def real_bytes(tokens):
        """What the last token attends to: the cache before it, and its own key and value."""
        with torch.no_grad():
            cache = model(torch.ones(1, tokens - 1, dtype=torch.long)).past_key_values
        sides = [side for layer in cache.layers for side in (layer.keys, layer.values)]
        return sum(side.nbytes + side[:, :, :1].nbytes for side in sides)

    for tokens in (10, 16, 100):
        keys = {"block_size": 1, "input_tokens": tokens - 1, "output_tokens": 1}
        plan = autotune.estimate(config, gpu="h100", gpus=1, serving=keys)
        assert plan.kv_bytes_per_token * 10 == real_bytes(10)
        assert plan.kv_bytes_per_request == real_bytes(tokens)


# 36 DeltaNet layers, each with 32 heads of 128 x 128 in fp32 and three inputs of 8,192 channels.
def test_a_recurrent_layer_keeps_a_state_whatever_the_length():
    state = 36 * (32 * 128 * 128 * 4 + 3 * 8192 * 2) // 2
    token = 12 * 1 * 256 * 2 * 2
    for tokens in (1024, 65536):
        plan = served("qwen3-next-80b-a3b", 2, input_tokens=tokens - 16, output_tokens=16)
        assert plan.kv_bytes_per_request == state + tokens * token


def test_the_longest_request_that_fits_is_named_and_fits():
    model = {"base": "llama3-8b", "context_length": "1M"}
    job = {
        "model": model,
        "cluster": {"gpu": "l40s", "gpus": 1},
        "serving": {"max_model_len": "1M"},
    }
    for verb in ("estimate", "search"):
        done = run(verb, job)
        assert done.returncode == 1
        longest = int(
            re.search(r"the longest that does has (\d+)", " ".join(done.stdout.split()))[1]
        )
    assert run("estimate", job, f"max_model_len={longest}").returncode == 0
    assert run("estimate", job, f"max_model_len={longest + 1}").returncode == 1


@pytest.mark.parametrize(
    ("more", "says"),
    [
        ("serving: {}\ntraining: {seq_len: 8k, global_batch: 8}", "both training and serving"),
        ("serving: {memory_fraction: 0.9, max_memory: 60GiB}", "both set the limit"),
        ("serving: {max_memory: 100GiB}", "more than the device's"),
        ("serving: {max_memory: 40GiB, reserved_memory: 40GiB}", "leaves nothing"),
        ("serving: {max_model_len: 2k, input_tokens: 2k, output_tokens: 1}", "less than input"),
        ("serving: {max_prefill_tokens: 128, max_batch: 256}", "less than max_batch"),
        (
            "serving: {chunked_prefill: no, max_prefill_tokens: 2k, max_model_len: 4k}",
            "less than max_model_len",
        ),
        ("serving: {memory_fraction: 1.5}", "memory_fraction"),
        ("serving: {max_model_len: 131073}", "the model's context of 131072"),
        ("serving: {input_tokens: 131000, output_tokens: 73}", "the model's context of 131072"),
        ("serving: {engine: sglang, kv_precision: int8}", "does not exist in SGLang"),
        ("layout: {recompute: full}\nserving: {}", "a key of training"),
        ("layout: {ep: 2}\nserving: {}", "needs a model with experts"),
    ],
)
def test_a_contradiction_is_refused_with_its_line(more, says):
    done = run("estimate", f"model: llama3-8b\ncluster: {{gpu: h100, gpus: 2}}\n{more}\n")
    assert (done.returncode, done.stdout) == (2, "")
    assert "job.yaml:3" in done.stderr
    assert says in done.stderr
