"""A serving plan, from the command and from Python, down to what bash passes to the engine."""

import os
import subprocess

import autotune
import pytest
import transformers
from command import ROOT, SERVING_EXAMPLES, pinning, run

LLAMA = ROOT / "examples/serve-llama3-70b.yaml"
DEEPSEEK = ROOT / "examples/serve-deepseek-v3.yaml"


@pytest.mark.parametrize("job", SERVING_EXAMPLES, ids=lambda path: path.stem)
def test_python_and_the_command_agree(job):
    found = autotune.search(job)
    best = found.plans[0]
    pins = pinning(vars(best.layout))
    engine = best.serving.engine
    for verb, result, overrides in [
        ("search", found, []),
        ("estimate", autotune.estimate(job, layout=best.layout), pins),
        (f"export --to {engine}", best.export(engine), pins),
    ]:
        assert result.to_json() + "\n" == run(f"{verb} --json", job, *overrides).stdout
        assert str(result) + "\n" == run(verb, job, *overrides).stdout
    assert list(found.to_pandas()["tpot_ms"]) == [plan.tpot_ms for plan in found.plans]
    assert len(found.plot().axes[0].lines) == len(found.plans) + 1  # and the target


def test_an_empty_section_asks_for_serving_with_the_defaults():
    plan = autotune.estimate("llama3-8b", gpu="h100", gpus=1, serving={})
    assert (plan.serving.engine, plan.serving.max_model_len) == ("vllm", None)
    assert (plan.serving.input_tokens, plan.longest_request) == (1024, 131072)


def test_an_empty_section_keeps_the_keys_that_the_job_has(tmp_path):
    job = {"model": "llama3-8b", "gpu": "h100", "gpus": 1, "serving": {"max_model_len": 4096}}
    assert autotune.estimate(job, serving={}).serving.max_model_len == 4096
    file = tmp_path / "job.yaml"
    file.write_text(
        "model: llama3-8b\ncluster: {gpu: h100, gpus: 1}\nserving: {max_model_len: 4096}"
    )
    assert autotune.estimate(file, serving={}).serving.max_model_len == 4096


def launched(to, job, *overrides, **variables):
    """The options that the engine gets when bash runs the export."""
    done = run(f"export --to {to}", job, *overrides)
    assert done.returncode == 0, done.stderr
    programs = 'vllm() { printf \'%s\\0\' "$@"; }; python3() { vllm "$@"; }\n'
    environment = os.environ | {"MODEL": "my model"} | variables
    words = subprocess.check_output(["bash", "-c", programs + done.stdout], env=environment)
    options, name = {"": []}, ""
    for word in words.decode().split("\0")[:-1]:
        if word.startswith("--"):
            options[name := word] = []
        else:
            options[name].append(word)
    return {name: " ".join(values) for name, values in options.items()}


def test_vllm_gets_the_plan_and_a_batch_that_keeps_its_targets():
    plan = autotune.estimate(LLAMA, tp=2, pp=2)
    options = launched("vllm", LLAMA, "tp=2", "pp=2")
    assert options == {
        "": "serve my model",
        "--tensor-parallel-size": "2",
        "--pipeline-parallel-size": "2",
        "--dtype": "bfloat16",
        "--quantization": "fp8",
        "--kv-cache-dtype": "auto",
        "--block-size": "16",
        "--gpu-memory-utilization": "0.9",
        "--max-model-len": "8192",
        "--max-num-batched-tokens": "8192",
        "--max-num-seqs": str(plan.concurrency // 2),
    }


def test_an_absolute_limit_becomes_the_fraction_that_gives_the_same_cache():
    limits = {"max_memory": "60GiB", "reserved_memory": "2GiB"}
    options = launched("vllm", LLAMA, "tp=4", *(f"{key}={size}" for key, size in limits.items()))
    fraction = float(options["--gpu-memory-utilization"])
    planned = autotune.estimate(LLAMA, tp=4, **limits).kv_tokens
    assert 0.999 * planned < autotune.estimate(LLAMA, tp=4, memory_fraction=fraction).kv_tokens
    assert autotune.estimate(LLAMA, tp=4, memory_fraction=fraction).kv_tokens <= planned


@pytest.mark.parametrize("rank", ["0", "1"])
def test_experts_across_nodes_make_one_server_of_both(rank):
    keys = ["tp=2", "ep=16"]
    node = {"HEAD": "first", "NODE_RANK": rank}
    vllm = launched("vllm", DEEPSEEK, "engine=vllm", *keys, **node)
    assert (vllm["--tensor-parallel-size"], vllm["--data-parallel-size"]) == ("2", "8")
    assert "--enable-expert-parallel" in vllm
    assert vllm["--all2all-backend"] == "allgather_reducescatter"
    assert ("--headless" in vllm) == (rank == "1")
    sglang = launched("sglang", DEEPSEEK, *keys, **node)
    assert [sglang[f"--{size}-size"] for size in ("tp", "ep", "attn-dp")] == ["16", "16", "8"]
    assert (sglang["--nnodes"], sglang["--node-rank"]) == ("2", rank)


@pytest.mark.parametrize(
    ("verb", "job", "says"),
    [
        ("export --to sglang", LLAMA, "serving.engine"),
        ("export --to megatron", LLAMA, "vllm"),
        ("export --to vllm", ROOT / "examples/llama3-70b.yaml", "serving"),
        ("ranks", LLAMA, "training"),
    ],
)
def test_a_plan_goes_only_to_its_own_engine(verb, job, says):
    done = run(verb, job)
    assert (done.returncode, done.stdout) == (2, "")
    assert says in done.stderr


def test_a_target_that_nothing_meets_shows_the_nearest_plan():
    done = run("search", LLAMA, "max_tpot_ms=1")
    assert done.returncode == 1
    assert "misses a target" in " ".join(done.stdout.split())


def served_config(folder, gpu="h100", **keys):
    (folder / "config.json").write_text(transformers.LlamaConfig(**keys).to_json_string())
    return {"model": str(folder), "cluster": {"gpu": gpu, "gpus": 1}, "serving": {}}


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(
    "settings",
    [
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        {"quant_method": "awq", "bits": 4},
        {"quant_method": "modelopt", "quant_algo": "FP8"},
    ],
    ids=lambda settings: settings["quant_method"],
)
def test_no_flag_contradicts_a_quantized_checkpoint(engine, settings, tmp_path):
    job = served_config(tmp_path, quantization_config=settings)
    for agreed in ([], ["weight_precision=fp8"]):
        options = launched(engine, job, f"engine={engine}", *agreed)
        assert "--quantization" not in options
        assert options["--dtype"] == "auto"


@pytest.mark.parametrize(("engine", "narrow"), [("vllm", "fp8"), ("sglang", "fp8_e4m3")])
def test_the_cache_is_named_where_auto_would_take_the_checkpoints(engine, narrow, tmp_path):
    settings = {"quant_method": "modelopt", "quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}
    job = served_config(tmp_path, quantization_config=settings)
    assert launched(engine, job, f"engine={engine}")["--kv-cache-dtype"] == narrow
    wide = launched(engine, job, f"engine={engine}", "kv_precision=bf16")
    assert wide["--kv-cache-dtype"] == "bfloat16"


# Llama 2 7B's cache takes 0.5 MiB a token, so an H100 holds about 115,000.
def test_a_server_admits_the_models_context_and_not_only_the_usual_request(tmp_path):
    job = served_config(tmp_path, max_position_embeddings=32768)
    assert launched("vllm", job)["--max-model-len"] == "32768"
    assert launched("vllm", job, "context_length=1M")["--max-model-len"] == "auto"
    assert launched("vllm", job, "chunked_prefill=false")["--max-model-len"] == "8192"
    assert "--context-length" not in launched("sglang", job, "engine=sglang")
    assert (
        launched("sglang", job, "engine=sglang", "max_model_len=4k")["--context-length"] == "4096"
    )


def test_deepep_gets_room_for_the_batch_and_only_the_experts_that_it_can_run():
    keys = {"gpu": "h200", "gpus": 8, "tp": 1, "ep": 8, "serving": {"engine": "sglang"}}
    launch = autotune.estimate("qwen3-30b-a3b", **keys).export("sglang")
    batch = int(launch.arguments[launch.arguments.index("--max-running-requests") + 1]) // 8
    assert 128 < batch <= int(launch.environment["SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"])
    assert "deepep" in launch.arguments
    for model, other in [("gpt-oss-120b", {}), ("qwen3-30b-a3b", {"gpu": "a100"})]:
        plan = autotune.estimate(model, **keys | other)
        assert plan.token_exchange == "all-gather"
        assert "deepep" not in plan.export("sglang").arguments


@pytest.mark.parametrize(
    ("model", "gpu", "serving", "key"),
    [
        ("llama3-8b", "h100", {"block_size": 8}, "serving.block_size"),
        ("glm-5", "h200", {"block_size": 16}, "serving.block_size"),
        ("deepseek-v2-lite", "b200", {"block_size": 16}, "serving.block_size"),
        ("deepseek-v2-lite", "h100", {"kv_precision": "int8"}, "serving.kv_precision"),
        ("deepseek-v2-lite", "a100", {"kv_precision": "fp8"}, "serving.kv_precision"),
        ("glm-5", "a100", {}, "cluster.gpu"),
        ("llama3-8b", "b200", {"engine": "sglang", "block_size": 1}, "serving.block_size"),
        ("glm-5", "h200", {"engine": "sglang", "max_prefill_tokens": 4000}, "max_prefill_tokens"),
    ],
    ids=str,
)
def test_a_plan_without_an_attention_kernel_is_not_exported(model, gpu, serving, key):
    job = {"model": model, "cluster": {"gpu": gpu, "gpus": 32}, "serving": serving}
    done = run(f"export --to {serving.get('engine', 'vllm')}", job)
    assert (done.returncode, done.stdout) == (2, "")
    assert key in done.stderr


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "gptq", "bits": 4, "desc_act": True}, "desc_act"),
        ({"quant_method": "gptq", "bits": 4, "dynamic": {"up": {"desc_act": True}}}, "desc_act"),
    ],
)
def test_a_checkpoint_that_only_sglang_loads_is_not_exported_to_vllm(settings, says, tmp_path):
    job = served_config(tmp_path, quantization_config=settings)
    done = run("export --to vllm", job)
    assert (done.returncode, done.stdout) == (2, "")
    assert says in done.stderr
    assert run("export --to sglang", job, "engine=sglang").returncode == 0
    assert run("export --to vllm", job, "weight_precision=bf16").returncode == 0
