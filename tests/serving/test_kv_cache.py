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


# layers x KV heads on the rank x head size x (key and value) x bytes; integers have a scale
@pytest.mark.parametrize(
    ("model", "keys", "token"),
    [
        ("llama2-7b", {}, 32 * 32 * 128 * 2 * 2),
        ("llama3-8b", {"block_size": 48}, 32 * 8 * 128 * 2 * 2),
        ("llama3-8b", {"kv_precision": "int4"}, 32 * 8 * 2 * (64 + 4)),
        ("llama3-70b", {"gpus": 4, "kv_precision": "fp8"}, 80 * 2 * 128 * 2),
        ("llama3-70b", {"gpus": 16}, 80 * 1 * 128 * 2 * 2),
        ("llama3-70b", {"gpus": 8, "pp": 2, "block_size": 1}, 40 * 2 * 128 * 2 * 2),
        ("deepseek-v2-lite", {"gpus": 2, "block_size": 64}, 27 * (512 + 64) * 2),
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
        lengths = {"input_tokens": tokens - 16, "output_tokens": 16}
        plan = served("qwen3-next-80b-a3b", 4, 2, engine="sglang", **lengths)
        assert plan.kv_bytes_per_request == (state + tokens * token) // 2


# A layer's state at tp 4 is 536,576 bytes, or 524 tokens of 1 KiB.
def test_vllm_enlarges_its_blocks_until_one_holds_a_state():
    plan = served("qwen3-next-80b-a3b", 4, input_tokens=1000, output_tokens=100)
    assert plan.serving.block_size == 528
    assert plan.kv_bytes_per_request == (36 + 12 * 3) * 528 * 1024


def test_sglang_sets_a_state_aside_for_each_request_that_it_may_run():
    state, token = 36 * (32 * 128 * 128 * 4 + 3 * 8192 * 2) // 4, 12 * 256 * 2 * 2
    keys = {"engine": "sglang", "memory_fraction": 0.75}
    few, more = (served("qwen3-next-80b-a3b", 4, max_batch=batch, **keys) for batch in (8, 108))
    assert few.kv_tokens - more.kv_tokens == pytest.approx(100 * state / token, abs=1)
    most = served("qwen3-next-80b-a3b", 4, **keys)
    assert most.serving.max_batch == most.max_concurrency < 2048


# Gemma 3 has 10 layers with full attention, so vLLM makes six groups of ten from its other 52.
def test_vllm_pays_for_whole_groups_of_layers():
    plan = served("gemma3-27b", input_tokens=500, output_tokens=12)
    assert plan.kv_bytes_per_request == 70 * 512 * 16 * 128 * 2 * 2


def test_sglang_splits_its_pools_for_the_usual_request():
    short, long = (served("gemma3-27b", 2, engine="sglang", input_tokens=n) for n in (100, 32000))
    assert short.kv_window_share == 1
    assert long.kv_tokens * long.kv_window_share > 1024 * long.max_concurrency
    layer = 8 * 128 * 2 * 2
    for plan in (short, long):
        pools = plan.kv_tokens * (10 + 52 * plan.kv_window_share) * layer
        assert pools == pytest.approx(plan.stages[0].memory.kv_cache)
    assert long.max_concurrency == long.kv_tokens // 33024 > 2 * (short.kv_tokens // 33024)


def shared_experts(engine, **serving):
    keys = {"gpu": "h200", "gpus": 16, "tp": 1, "ep": 16}
    return autotune.estimate("deepseek-v3", serving={"engine": engine, **serving}, **keys)


# Two buffers with a row of 7,168 values for each of 8 choices of 16 replicas' 8,192 tokens.
def test_experts_that_gather_hold_the_tokens_of_all_replicas():
    plan = shared_experts("vllm", max_prefill_tokens=8192, max_model_len=4096)
    assert plan.token_exchange == "all-gather"
    assert 28 * GIB < plan.stages[0].memory.activations < 32 * GIB
    usual = shared_experts("vllm")
    assert usual.serving.max_prefill_tokens == 2048
    assert usual.kv_tokens > 1.5 * plan.kv_tokens


def test_deepep_takes_no_more_than_1024_tokens_from_a_rank():
    plan = shared_experts("sglang", input_tokens=8, output_tokens=8, memory_fraction=0.7)
    assert (plan.token_exchange, plan.serving.max_batch) == ("deepep", 1024)
    assert plan.stages[0].memory.activations >= 4 * 256 * 1024 * 7168 * 2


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
