"""Quantized checkpoints, against transformers' own modules and calculations by hand."""

import json
import re

import autotune
import pytest
import torch
import transformers
from command import run

GIB = 2**30
# Four layers, each with 4 x 1024 x 1024 weights of attention and 3 x 1024 x 4096 of its MLP.
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 8,
    "vocab_size": 1024,
}
LAYER, MLP, HEAD = 16 * 2**20, 12 * 2**20, 2**20
LINEAR = 4 * LAYER
ROWS = 4 * (5 * 1024 + 2 * 4096)
OTHER_BYTES = 2 * (2 * HEAD + 9 * 1024)
BLOCKS = {"quant_method": "fp8", "weight_block_size": [128, 128]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}
FP8 = {"num_bits": 8, "type": "float"}
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 128}


def compressed(weights, targets=("Linear",), ignore=("lm_head",), **more):
    groups = {"group_0": {"weights": weights, "targets": list(targets)}}
    return {"quant_method": "compressed-tensors", "config_groups": groups, "ignore": ignore} | more


@pytest.fixture
def checkpoint(tmp_path):
    def write(settings, config=LLAMA, **sizes):
        text = json.dumps(config | sizes | {"quantization_config": settings}, indent=1)
        (tmp_path / "config.json").write_text(text)
        return str(tmp_path)

    return write


def served(model, gpu="h100", gpus=1, **keys):
    return autotune.estimate(model, gpu=gpu, gpus=gpus, serving={}, **keys)


def weights(model, **keys):
    return served(model, **keys).stages[0].memory.weights


@pytest.mark.parametrize(
    ("settings", "precision", "linear_bytes"),
    [
        (None, "bf16", 2 * LINEAR),
        ({"quant_method": "fp8"}, "fp8", LINEAR),
        (BLOCKS, "fp8", LINEAR + 4 * LINEAR // 128**2),
        ({"quant_method": "fbgemm_fp8"}, "fp8", LINEAR + 4 * ROWS),
        ({"quant_method": "mxfp8"}, "fp8", LINEAR + LINEAR // 32),
        (AWQ, "int4", LINEAR // 2 + 2 * LINEAR // 128 + LINEAR // 128 // 2),
        (GPTQ | {"group_size": 32}, "int4", LINEAR // 2 + 2 * LINEAR // 32),
        (GPTQ | {"bits": 8, "group_size": -1}, "int8", LINEAR + 2 * ROWS),
        ({"quant_algo": "NVFP4", "group_size": 16}, "nvfp4", LINEAR // 2 + LINEAR // 16),
        (compressed(FP8 | {"strategy": "channel"}), "fp8", LINEAR + 4 * ROWS),
        (compressed(INT4), "int4", LINEAR // 2 + 2 * LINEAR // 128),
        (compressed(INT4 | {"type": "float", "group_size": 32}), "mxfp4", LINEAR * 17 // 32),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "int8", LINEAR + 4 * ROWS),
        ({"load_in_4bit": True}, "int4", LINEAR // 2 + 4 * LINEAR // 64),
        (
            {"load_in_4bit": True, "bnb_4bit_use_double_quant": True},
            "int4",
            LINEAR // 2 + LINEAR // 64 + 4 * LINEAR // 64 // 256,
        ),
    ],
)
def test_weights_take_their_bits_and_their_scales(checkpoint, settings, precision, linear_bytes):
    plan = served(checkpoint(settings))
    assert plan.serving.weight_precision == precision
    assert plan.stages[0].memory.weights == OTHER_BYTES + linear_bytes


# Each weight that goes from 16 bits to fp8 saves one byte.
@pytest.mark.parametrize(
    ("settings", "saved"),
    [
        ({"quant_method": "fp8", "modules_to_not_convert": ["gate", "lm_head"]}, LINEAR),
        ({"quant_method": "fp8", "ignored_layers": ["model.layers.*.self_attn"]}, 4 * MLP),
        ({"quant_method": "fp8", "ignored_layers": ["qkv_proj", "o_proj"]}, 4 * MLP),
        ({"quant_algo": "FP8", "exclude_modules": ["model.layers.0*"]}, 3 * LAYER),
        ({"quant_algo": "FP8", "exclude_modules": ["language_model.model.layers.3"]}, 3 * LAYER),
        (compressed(FP8, ignore=["lm_head", r"re:.*layers\.[01]\.mlp.*"]), LINEAR - 2 * MLP),
        (compressed(FP8, targets=["re:.*mlp.*"]), 4 * MLP),
        (compressed(FP8, ignore=[]), LINEAR + HEAD),
        (
            {
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {"model.layers.2.mlp.down_proj": {"quant_algo": "FP8"}},
            },
            MLP // 3,
        ),
    ],
)
def test_a_list_picks_modules_and_layers(checkpoint, settings, saved):
    assert weights(checkpoint(settings)) == OTHER_BYTES + 2 * LINEAR - saved


def test_gptq_gives_some_layers_other_bits_in_a_file_and_inside_a_job(checkpoint):
    settings = GPTQ | {"dynamic": {r"-:.*\.0\..*": {}, r"+:.*\.[1-2]\..*": {"bits": 8}}}
    expected = OTHER_BYTES + 2 * LAYER + 2 * LAYER + LAYER // 2 + 3 * 2 * LAYER // 128
    assert weights(checkpoint(settings)) == expected
    assert weights(LLAMA | {"quantization_config": settings}) == expected


def test_each_stage_holds_the_formats_of_its_own_layers(checkpoint):
    model = checkpoint({"quant_algo": "FP8", "exclude_modules": ["model.layers.0.*"]})
    first, last = (stage.memory.weights for stage in served(model, gpus=2, pp=2).stages)
    assert first - last == LAYER - 2 * 1024  # the last stage has the final norm


SIZES = {"num_hidden_layers": 4, "hidden_size": 128, "num_attention_heads": 4, "vocab_size": 256}
DENSE = SIZES | {"intermediate_size": 192, "num_key_value_heads": 2, "pad_token_id": 0}
EXPERTS = DENSE | {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
LATENT = {"q_lora_rank": 48, "kv_lora_rank": 32, "num_key_value_heads": 4, "n_routed_experts": 16}
JOINED = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}
JOINED |= {"in_proj_ba": "in_proj_qkvz"}


@pytest.mark.parametrize(
    "config",
    [
        transformers.LlamaConfig(**DENSE, attention_bias=True),
        transformers.Phi3Config(**DENSE),
        transformers.GPTNeoXConfig(**SIZES, intermediate_size=192),
        transformers.MixtralConfig(**DENSE),
        transformers.Qwen2MoeConfig(**EXPERTS, num_experts=4, shared_expert_intermediate_size=96),
        transformers.Qwen3NextConfig(**EXPERTS, num_experts=4, shared_expert_intermediate_size=96),
        transformers.DeepseekV3Config(**EXPERTS | LATENT, first_k_dense_replace=1),
    ],
    ids=lambda config: config.model_type,
)
def test_a_list_of_transformers_own_modules_keeps_their_weights_wide(checkpoint, config):
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    kinds = {}
    for name, tensor in model.named_parameters():
        module = name.removesuffix(".weight")
        *owner, last = re.sub(r"\d+\.", "", module).split(".")
        is_matrix = tensor.ndim > 1 and "layers" in owner and last != "conv1d"
        if is_matrix and not last.endswith("gate"):
            kinds.setdefault((*owner, JOINED.get(last, last)), {})[module] = tensor.numel()
    assert len(kinds) >= 4

    def without(modules):
        settings = {"quant_method": "fp8", "modules_to_not_convert": list(modules)}
        return weights(checkpoint(settings, json.loads(config.to_json_string())))

    narrow = without([])
    for modules in kinds.values():
        assert without(modules) - narrow == sum(modules.values()), modules


def test_a_file_beside_the_config_gives_the_weights_and_the_cache(checkpoint, tmp_path):
    folder = checkpoint(None)
    settings = {"quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": "FP8"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings))
    for model in (folder, f"{folder}/config.json", transformers.AutoConfig.from_pretrained(folder)):
        plan = served(model)
        assert plan.stages[0].memory.weights == OTHER_BYTES + LINEAR
        assert plan.kv_bytes_per_token == 4 * 2 * 1024
    assert served(folder, kv_precision="bf16").kv_bytes_per_token == 4 * 2 * 1024 * 2


def test_a_precision_that_agrees_keeps_the_checkpoint_and_another_replaces_it(checkpoint):
    model = checkpoint(compressed(FP8, targets=["re:.*mlp.*"], kv_cache_scheme=FP8))
    assert served(model, weight_precision="fp8").to_json() == served(model).to_json()
    other = served(model, weight_precision="bf16")
    assert other.stages[0].memory.weights == OTHER_BYTES + 2 * LINEAR
    assert other.serving.kv_precision == "bf16"
    assert "a checkpoint in bf16" in str(other.export("vllm"))
    assert weights(model, quantization="none") == OTHER_BYTES + 2 * LINEAR


def test_a_stored_job_keeps_its_quantization(checkpoint, tmp_path):
    plan = served(checkpoint(AWQ | {"modules_to_not_convert": ["model.layers.1.", "attn"]}))
    narrow = 3 * MLP
    assert plan.stages[0].memory.weights == OTHER_BYTES + 2 * LINEAR - narrow * (1.5 - 2.5 / 128)
    (tmp_path / "job.yaml").write_text(plan._answer.job_json())
    assert autotune.estimate(tmp_path / "job.yaml").to_json() == plan.to_json()


# vLLM logs 64.38 or 65.97 GiB of weights for gpt-oss-120b, by its kernel.
def test_models_published_only_in_quantized_form_fit_where_people_run_them():
    plan = served("gpt-oss-120b")
    assert plan.fits
    assert 64.38 * GIB < plan.stages[0].memory.weights < 65.97 * GIB
    assert served("deepseek-v3", "h200", 8, tp=8).fits
    assert not served("deepseek-v3", "h200", 8, tp=8, weight_precision="bf16").fits
    assert served("kimi-k2", "h200", 16, tp=16).fits


MOE = {"model_type": "qwen3_moe", "num_experts": 8, "num_experts_per_tok": 2}
MOE |= {"num_key_value_heads": 8, "moe_intermediate_size": 768}


@pytest.mark.parametrize(
    ("settings", "sizes", "keys", "cut"),
    [
        (AWQ, {"intermediate_size": 33 * 128}, {"tp": 2}, "fc2"),
        (AWQ, {"intermediate_size": 34 * 128}, {"tp": 2}, None),
        (AWQ | {"modules_to_not_convert": ["mlp"]}, {"intermediate_size": 4224}, {"tp": 2}, None),
        (BLOCKS, {"num_attention_heads": 16, "num_key_value_heads": 2}, {"tp": 2}, "qkv"),
        (BLOCKS, MOE, {"tp": 4}, None),
        (BLOCKS, MOE, {"tp": 4, "engine": "sglang"}, "expert_fc2"),
        (BLOCKS, MOE, {"tp": 4, "ep": 4, "engine": "sglang"}, None),
        (AWQ, MOE, {"tp": 4}, None),
        (compressed(INT4), MOE, {"tp": 4}, "expert_fc2"),
        ({"load_in_4bit": True}, {}, {"tp": 2}, "bitsandbytes"),
    ],
)
def test_tp_may_not_cut_weights_that_share_a_scale(checkpoint, settings, sizes, keys, cut):
    model = checkpoint(settings, **sizes)
    if cut is None:
        assert served(model, gpus=keys["tp"], **keys).fits
    else:
        with pytest.raises(autotune.Error, match=f"layout.tp = .*{cut}"):
            served(model, gpus=keys["tp"], **keys)


@pytest.mark.parametrize(
    ("settings", "says"),
    [
        ({"quant_method": "hqq"}, "quant_method = hqq is not supported"),
        ({"quant_algo": "INT3"}, "quant_algo = INT3 is not supported"),
        ({"bits": 4}, "lacks quant_method"),
        (GPTQ | {"bits": 3}, "bits = 3 is not supported"),
        (BLOCKS | {"weight_block_size": [128]}, "must be two sizes"),
        ({"quant_algo": "FP8", "kv_cache_quant_algo": "NVFP4"}, "kv_cache_quant_algo = NVFP4"),
        (compressed(FP8, ignore=["re:(mlp"]), "cannot read"),
        (compressed(FP8, ignore=["re:.*k_proj"]), "quantized differently"),
        ("fp8", "must be an object"),
    ],
)
def test_what_cannot_be_read_stops_serving_but_not_training(checkpoint, settings, says):
    job = {"model": checkpoint(settings), "cluster": {"gpu": "h100", "gpus": 1}}
    done = run("estimate", job | {"serving": {}})
    assert done.returncode == 2
    assert re.search(r"config\.json:\d+: ", done.stderr)
    assert says in " ".join(done.stderr.split())
    assert run("estimate", job | {"serving": {"weight_precision": "int4"}}).returncode == 0
    assert run("estimate", job | {"training": {"seq_len": 512, "global_batch": 1}}).returncode == 0


def test_training_is_as_from_16_bits_and_says_what_it_starts_from(checkpoint):
    keys = {"gpu": "h100", "gpus": 1, "seq_len": 512, "global_batch": 1}
    wide = autotune.estimate(checkpoint(None), **keys)
    plan = autotune.estimate(checkpoint(BLOCKS), **keys)
    assert (plan.step_s, plan.stages) == (wide.step_s, wide.stages)
    assert set(plan.notes) - set(wide.notes) == {
        "The checkpoint is in fp8. Training starts from its weights converted to bf16."
    }
    lora = {"framework": "transformers", "lora": {"rank": 8, "base_precision": "int4"}}
    notes = autotune.estimate(checkpoint(BLOCKS), **keys, **lora).notes
    assert any("starts from frozen weights in int4" in note for note in notes)


def test_a_v100_serves_in_fp16_and_has_no_kernels_for_narrow_floats(checkpoint):
    assert served(checkpoint(None), "v100").serving.weight_precision == "fp16"
    with pytest.raises(autotune.Error, match="fp8 does not exist on v100"):
        served(checkpoint(BLOCKS), "v100")
