"""Each front end's file is read with that tool's own defaults, and no other's."""

import json

import autotune
import pytest
from front_ends import (
    ACCELERATED,
    AXOLOTL,
    LLAMA_FACTORY,
    RUNS,
    SWIFT,
    SWIFT_MEGATRON,
    TRL,
    saved,
    swift,
)
from importing import holds, mentions

CLUSTER = {"gpu": "h100", "gpus": 8}
LOADED_IN_BF16 = {"precision": "bf16", "master_weights": False}
# The keys of `training`, of its `lora`, and of `current`.
EXPECTED = {
    "axolotl": (LOADED_IN_BF16 | {"seq_len": 2048}, {}, {"recompute": "none", "zero_stage": 0}),
    "axolotl with LoRA": ({"optimizer": "adam-8bit"}, {"rank": 16}, {"recompute": "full"}),
    "axolotl on FSDP 1": ({"master_weights": True}, {}, {"zero_stage": 3}),
    "axolotl on FSDP 2": (LOADED_IN_BF16, {}, {"zero_stage": 3, "recompute": "full"}),
    "axolotl on DeepSpeed": ({"framework": "deepspeed"}, {}, {"zero_stage": 2, "dp_overlap": True}),
    "LLaMA-Factory": (
        {"seq_len": 2048},
        {"rank": 8, "targets": "all-linear"},
        {"recompute": "full"},
    ),
    "LLaMA-Factory in full": ({"master_weights": True, "precision": "bf16"}, {}, {"zero_stage": 0}),
    "LLaMA-Factory on DeepSpeed": ({}, {}, {"zero_stage": 3, "reduce_bucket_size": 4096**2}),
    "LLaMA-Factory's command": ({"seq_len": 1024, "global_batch": 128}, {"rank": 8}, {}),
    "LLaMA-Factory's v1": ({"grad_precision": "fp32"}, {}, {"zero_stage": 3, "recompute": "full"}),
    "LLaMA-Factory on Megatron": ({"framework": "megatron"}, {}, {"zero_stage": 0}),
    "TRL": ({"seq_len": 1024, "loss": "chunked", "precision": "bf16"}, {}, {"recompute": "full"}),
    "TRL with QLoRA": ({}, {"rank": 16, "targets": "q_proj,v_proj", "base_precision": "int4"}, {}),
    "ms-swift": ({"precision": "bf16"}, {"rank": 8, "dropout": 0.05}, {"recompute": "full"}),
    "ms-swift in full": (LOADED_IN_BF16, {}, {"zero_stage": 0}),
    "ms-swift on DeepSpeed": (
        {"framework": "deepspeed"},
        {},
        {"zero_stage": 3, "dp_overlap": False},
    ),
    "ms-swift on FSDP": ({"master_weights": True}, {}, {"zero_stage": 3}),
    "Megatron-SWIFT": (
        {"framework": "megatron", "precision": "bf16", "attention": "flash2"},
        {},
        {"zero_stage": 1, "tp": 2, "recompute": "selective", "micro_batch": 1},
    ),
    "Megatron-SWIFT with experts": ({"grouped_gemm": True}, {"rank": 8}, {"ep": 4, "etp": 1}),
    "the Trainer": ({"framework": "transformers", "loss": "gathered"}, {}, {"zero_stage": 0}),
    "the Trainer on FSDP": ({}, {}, {"zero_stage": 3, "recompute": "full"}),
    "Accelerate on FSDP": ({}, {}, {"zero_stage": 3, "recompute": "full"}),
    "Accelerate on DeepSpeed": ({"framework": "deepspeed"}, {}, {"zero_stage": 2}),
}


def imported(folder, files, **keys):
    return autotune.import_job(saved(folder, files), **CLUSTER | keys)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_is_read_with_its_tools_defaults(name, tmp_path):
    training, lora, current = EXPECTED[name]
    job = imported(tmp_path, RUNS[name]).job
    holds(job["training"], **{"global_batch": 64} | training)
    assert ("lora" in job["training"]) == bool(lora)
    holds(job["training"].get("lora", {}), **lora)
    holds(job["current"], **current)


def test_the_file_that_a_job_imports_to_plans_the_same(tmp_path):
    file = saved(tmp_path, RUNS["ms-swift on DeepSpeed"])
    (tmp_path / "job.yaml").write_text(autotune.import_job(file, **CLUSTER).text)
    assert (
        autotune.estimate(tmp_path / "job.yaml").step_s == autotune.estimate(file, **CLUSTER).step_s
    )


def test_swift_accumulates_up_to_sixteen_sequences_and_counts_its_processes(tmp_path):
    script = "NNODES=2 NPROC_PER_NODE=3 swift sft --model Qwen/Qwen3-8B --max_length 512"
    job = autotune.import_job(saved(tmp_path, {"a.sh": script})).job
    holds(job["cluster"], gpus=6)
    holds(job["training"], global_batch=18)


@pytest.mark.parametrize(("gpu", "precision"), [("h100", "bf16"), ("t4", "fp16")])
def test_axolotls_auto_is_what_the_gpu_has(gpu, precision, tmp_path):
    holds(
        imported(tmp_path, RUNS["axolotl with LoRA"], gpu=gpu).job["training"], precision=precision
    )


def test_a_tool_that_lists_linear_modules_gives_routed_experts_no_adapters(tmp_path):
    job = imported(tmp_path, {"a.yaml": LLAMA_FACTORY}, model="qwen3-30b-a3b").job
    holds(job["training"]["lora"], targets="q_proj,k_proj,v_proj,o_proj")


def test_axolotl_adapts_the_experts_that_it_names_beside_all_linear_layers(tmp_path):
    text = (
        AXOLOTL
        + "adapter: lora\nlora_r: 8\nlora_target_linear: true\nlora_target_modules: [down_proj]"
    )
    job = imported(tmp_path, {"a.yml": text}, model="qwen3-30b-a3b").job
    holds(job["training"]["lora"], targets="q_proj,k_proj,v_proj,o_proj,down_proj")


@pytest.mark.parametrize(("method", "base"), [("", "bf16"), ("--quant_method bnb", "int4")])
def test_swift_quantises_only_by_a_named_method(method, base, tmp_path):
    job = imported(tmp_path, {"a.sh": swift(f"--quant_bits 4 {method}")}).job
    assert job["training"]["lora"].get("base_precision", "bf16") == base


@pytest.mark.parametrize(
    ("files", "twice"),
    [
        ({"a.yml": AXOLOTL + "adapter: qlora\nload_in_4bit: true\nlora_r: 8"}, True),
        ({"a.yaml": LLAMA_FACTORY + "quantization_bit: 4"}, True),
        ({"a.yaml": LLAMA_FACTORY + "quantization_bit: 4\nquantization_method: hqq"}, False),
        ({"a.yaml": LLAMA_FACTORY + "quantization_bit: 8"}, False),
        ({"a.sh": swift("--quant_bits 4 --quant_method bnb")}, True),
        ({"a.sh": swift("--quant_bits 4 --quant_method hqq")}, False),
        ({"a.yaml": TRL + "use_peft: true\nload_in_4bit: true"}, False),
    ],
)
def test_each_tool_has_its_own_default_for_double_quantisation(files, twice, tmp_path):
    assert imported(tmp_path, files).job["training"]["lora"].get("double_quant", False) == twice


@pytest.mark.parametrize(
    ("keys", "twice"),
    [
        ("", True),
        ("bnb_config_kwargs:", True),
        ("bnb_4bit_use_double_quant: false", False),
        ("bnb_config_kwargs: {bnb_4bit_use_double_quant: false}", False),
    ],
)
def test_axolotls_experts_with_fp32_scales_get_their_room(keys, twice, tmp_path):
    text = AXOLOTL + "adapter: qlora\nload_in_4bit: true\nlora_r: 8\nquantize_moe_experts: true\n"
    found = imported(tmp_path, {"a.yml": text + keys}, model="qwen3-30b-a3b")
    assert found.job["training"]["lora"].get("double_quant", False) == twice
    assert any("double quantisation" in line for line in found.unmodelled) != twice


def test_axolotls_switch_for_the_experts_does_nothing_to_a_dense_model(tmp_path):
    text = AXOLOTL + "adapter: qlora\nload_in_4bit: true\nlora_r: 8\n"
    found = imported(tmp_path, {"a.yml": text + "bnb_4bit_use_double_quant: false"})
    assert found.job["training"]["lora"]["double_quant"]


def test_an_override_that_removes_the_adapters_gives_the_job_of_a_file_without_them(tmp_path):
    removed = imported(tmp_path, {"a.yaml": TRL + "use_peft: true\n"}, training={"lora": None})
    assert removed.job == imported(tmp_path, {"a.yaml": TRL}).job


SYNCS = '{"gradient_accumulation_kwargs": {"sync_each_batch": true}}'


@pytest.mark.parametrize(
    ("files", "syncs"),
    [
        ({"a.yaml": TRL + "fsdp: full_shard auto_wrap\n"}, False),
        ({"a.yaml": TRL + f"fsdp: full_shard auto_wrap\naccelerator_config: {SYNCS}\n"}, True),
        ({"a.sh": swift(f"--fsdp fsdp2 --accelerator_config '{SYNCS}'")}, True),
        ({"a.sh": swift("--fsdp fsdp2 --accelerator_config b.json"), "b.json": SYNCS}, True),
        (RUNS["LLaMA-Factory's v1"], True),
    ],
)
def test_fsdp_that_reduces_each_micro_batch_is_read(files, syncs, tmp_path):
    found = imported(tmp_path, files)
    assert found.job["current"].get("sync_each_batch", False) == syncs
    assert not mentions(found.unmodelled, "accelerator_config")


def test_ddp_that_reduces_each_micro_batch_is_listed(tmp_path):
    found = imported(tmp_path, {"a.yaml": TRL + f"accelerator_config: {SYNCS}\n"})
    assert mentions(found.unmodelled, "sync_each_batch", "one reduction a step")


BOTH = "embed_tokens,lm_head"


@pytest.mark.parametrize(
    ("files", "tables"),
    [
        ({"a.yaml": TRL + "use_peft: true\nlora_modules_to_save: [lm_head]\n"}, "lm_head"),
        (
            {
                "a.yml": AXOLOTL
                + "adapter: lora\nlora_r: 8\nlora_modules_to_save:\n- embed_tokens\n- lm_head"
            },
            BOTH,
        ),
        ({"a.yaml": LLAMA_FACTORY + "additional_target: embed_tokens,lm_head"}, BOTH),
        ({"a.yaml": LLAMA_FACTORY + "resize_vocab: true"}, BOTH),
        ({"a.yaml": LLAMA_FACTORY + "add_special_tokens: <tool>"}, BOTH),
        ({"a.sh": swift("--modules_to_save all-embedding all-norm")}, "embed_tokens"),
        ({"a.sh": swift("--modules_to_save all-norm")}, None),
    ],
)
def test_the_tables_that_lora_trains_whole_are_read(files, tables, tmp_path):
    found = imported(tmp_path, files)
    assert found.job["training"]["lora"].get("modules_to_save") == tables
    assert not mentions(found.unmodelled, "modules_to_save")


QLORA_OF_AXOLOTL = AXOLOTL + "adapter: qlora\nload_in_4bit: true\nlora_r: 64\n"
EIGHT_BITS_OF_AXOLOTL = AXOLOTL + "adapter: lora\nload_in_8bit: true\nlora_r: 64\n"
REENTRANT = "gradient_checkpointing_kwargs: {use_reentrant: true}\n"


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (LLAMA_FACTORY, ""),
        (LLAMA_FACTORY + "additional_target: lm_head\n", "fp32_tables"),
        (LLAMA_FACTORY + "additional_target: lm_head\npure_bf16: true\n", ""),
        (LLAMA_FACTORY + "quantization_bit: 4\n", "fp32_adapters"),
        (LLAMA_FACTORY + "quantization_bit: 4\npure_bf16: true\n", ""),
        (LLAMA_FACTORY + "quantization_bit: 8\n", "fp32_adapters reentrant"),
        (LLAMA_FACTORY + "quantization_bit: 8\nuse_reentrant_gc: false\n", "fp32_adapters"),
        (LLAMA_FACTORY + "use_dora: true\n", "dora"),
        (QLORA_OF_AXOLOTL, "fp32_adapters"),
        (QLORA_OF_AXOLOTL + "peft_use_dora: true\n", "fp32_adapters dora"),
        (EIGHT_BITS_OF_AXOLOTL, "fp32_adapters reentrant"),
        (EIGHT_BITS_OF_AXOLOTL + REENTRANT.replace("true", "false"), "fp32_adapters"),
        (TRL + "use_peft: true\n", "fp32_base"),
        (TRL + "use_peft: true\nuse_dora: true\n", "fp32_base dora"),
        (TRL + "use_peft: true\nload_in_4bit: true\n", "fp32_base"),
        (TRL + "use_peft: true\nload_in_4bit: true\ndtype: bfloat16\n", ""),
        (TRL + "use_peft: true\nload_in_8bit: true\ndtype: bfloat16\n", ""),
        (TRL + "use_peft: true\nload_in_8bit: true\ndtype: bfloat16\n" + REENTRANT, "reentrant"),
    ],
)
def test_what_a_tool_holds_beyond_trl_in_16_bits_is_read(text, flags, tmp_path):
    job = imported(tmp_path, {"a.yaml": text}).job
    known = ("fp32_base", "fp32_adapters", "fp32_tables", "reentrant", "dora")
    assert [name for name in known if job["training"]["lora"].get(name)] == flags.split()


@pytest.mark.parametrize("text", [QLORA_OF_AXOLOTL, TRL + "use_peft: true\nlora_dropout: 0\n"])
def test_experts_that_a_file_names_as_parameters_get_adapters(text, tmp_path):
    text += "lora_target_modules: [q_proj]\n"
    named = "lora_target_parameters: [gate_up_proj, mlp.experts.down_proj]\n"
    counts = []
    for more in ("", named):
        file = saved(tmp_path, {"a.yaml": text + more})
        keys = {"model": "gpt-oss-20b", "lora.rank": 8} | CLUSTER
        counts.append(autotune.estimate(file, **keys).model.trainable_parameters)
    # 24 layers of 32 experts, each with matrices of 2880 by 5760 and by 2880.
    assert counts[1] - counts[0] == 24 * 32 * 8 * (2880 + 5760 + 2880 + 2880)


def test_label_smoothing_undoes_the_chunked_loss(tmp_path):
    found = imported(tmp_path, {"a.yaml": TRL + "label_smoothing_factor: 0.1\n"})
    assert found.job["training"]["loss"] == "gathered"
    assert found.job["training"]["label_smoothing"] == 0.1
    for off in ("0", "0.0"):
        found = imported(tmp_path, {"a.yaml": TRL + f"label_smoothing_factor: {off}\n"})
        assert found.job["training"]["loss"] == "chunked"


def test_trls_options_for_loading_win_over_its_arguments(tmp_path):
    text = TRL + "model_init_kwargs: {dtype: bfloat16}\n"
    holds(imported(tmp_path, {"a.yaml": text}).job["training"], master_weights=False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TRL + "model_init_kwargs: {distributed_config: {tp_size: 2}}", "model_init_kwargs"),
        (TRL + "accelerator_config: {split_batches: true}", "split_batches"),
        (TRL + "accelerator_config: {gradient_accumulation_kwargs: {num_steps: 2}}", "num_steps"),
        (TRL + "use_peft: true\nlora_modules_to_save: [mlp]", "lora_modules_to_save"),
        (LLAMA_FACTORY + "use_asft_loss: true", "use_asft_loss"),
    ],
)
def test_a_setting_that_changes_the_memory_is_not_passed_over(text, words, tmp_path):
    lines = imported(tmp_path, {"a.yaml": text}).unmodelled
    assert any(words in line and not line.startswith("Also") for line in lines)


def test_adapters_that_replace_the_files_take_none_of_its_quantisation(tmp_path):
    files = {"a.yaml": LLAMA_FACTORY + "quantization_bit: 4"}
    lora = imported(tmp_path, files, training={"lora": {"rank": 4}}).job["training"]["lora"]
    assert lora.get("base_precision", "bf16") == "bf16"
    assert "double_quant" not in lora


def test_frozen_weights_that_trl_loads_in_fp32_count_beside_a_margin_and_any_rank(tmp_path):
    (tmp_path / "a.yaml").write_text(TRL + "use_peft: true\nlora_target_modules: all-linear\n")
    keys = {"gpu": "h100", "gpus": 1, "memory_margin": "1GiB", "lora.rank": 1}
    weights = autotune.estimate(tmp_path / "a.yaml", **keys).stages[0].memory.weights
    assert weights == pytest.approx(4 * 8.19e9, rel=0.01)


def test_the_model_is_the_folder_that_the_file_names(tmp_path):
    (tmp_path / "base").mkdir()
    sizes = {"num_hidden_layers": 3, "hidden_size": 64, "num_attention_heads": 4}
    (tmp_path / "base/config.json").write_text(json.dumps({"model_type": "llama"} | sizes))
    text = AXOLOTL.replace("Qwen/Qwen3-8B", "./base")
    holds(imported(tmp_path, {"a.yml": text}).job["model"], layers=3)


@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("NousResearch/Meta-Llama-3.1-8B-Instruct", "llama3-8b"),
        ("/m/Qwen2.5-7B-Instruct", "qwen2.5-7b"),
    ],
)
def test_a_tuned_checkpoint_has_the_shapes_of_its_base(name, preset, tmp_path):
    assert f"model: {preset}\n" in imported(tmp_path, {"a.yml": f"base_model: {name}"}).text


@pytest.mark.parametrize(
    "name", ["Qwen/Qwen3-8B-AWQ", "Qwen/Qwen2.5-VL-7B-Instruct", "me/Qwen3-8B-pruned"]
)
def test_another_checkpoint_is_not_taken_for_a_preset(name, tmp_path):
    with pytest.raises(autotune.Error, match=f"a.yml:1: {name} .* --set model="):
        imported(tmp_path, {"a.yml": f"base_model: {name}"})


def test_unread_settings_that_may_matter_come_first_and_the_rest_are_one_line(tmp_path):
    text = AXOLOTL + "colour: red\ntorch_compile: true\nflavour: 3\nlora_mlp_kernel: false\n"
    lines = imported(tmp_path, {"a.yml": text}).unmodelled
    assert len(lines) == 2
    assert "a.yml:13: torch_compile" in lines[0]
    assert lines[1].endswith(": colour, flavour, lora_mlp_kernel.")


def test_another_number_of_gpus_says_what_becomes_of_the_batch(tmp_path):
    result = imported(tmp_path, {"a.sh": SWIFT}, gpus=16)
    holds(result.job["training"], global_batch=128)
    assert mentions(result.notes, "start 8 GPUs", "--set global_batch=")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.sh", SWIFT.replace("swift sft", "swift rlhf"), "swift rlhf is not read"),
        ("a.sh", SWIFT_MEGATRON.replace("megatron sft", "newtool fit"), "newtool is not read"),
        ("a.sh", SWIFT_MEGATRON.replace("megatron sft", "python fit.py"), "fit.py is not read"),
        ("a.sh", "python -m verl.trainer.sft_trainer data.max_length=8", "verl is not read"),
        ("a.sh", "tune run full_finetune --config llama.yaml", "torchtune is not read"),
        ("a.sh", "python dpo.py --model_name_or_path m --max_length 8", "rewards or preferences"),
        ("a.sh", "axolotl train gone.yml", "names gone.yml, which is not found"),
        ("a.sh", ACCELERATED, "names launch.yaml, which is not found"),
        ("a.sh", swift("--deepspeed mine.json"), "--deepspeed names mine.json, which is not found"),
        ("a.sh", swift("--max_length lots"), "a.sh:13: training.seq_len = lots"),
        ("a.sh", swift("--torch_dtype float32 --bf16 true"), "add fp16 false"),
        ("a.yml", AXOLOTL + "rl: dpo", "a.yml:12: rl .*rewards or preferences"),
        ("a.yml", AXOLOTL + "Sequence-Len: 8", "given twice"),
        ("a.yaml", LLAMA_FACTORY.replace("sft", "dpo"), "stage dpo trains on rewards"),
        ("a.yaml", "model: {_component_: x}\ntokenizer: {}\ncheckpointer: {}", "of torchtune"),
        ("a.yaml", TRL + "max_length: null", "add --set training.seq_len="),
    ],
)
def test_what_is_not_read_is_refused_with_its_cause(name, text, cause, tmp_path):
    file = saved(tmp_path, {name: text})
    for verb in (autotune.import_job, autotune.search):
        with pytest.raises(autotune.Error, match=cause):
            verb(file, **CLUSTER)
