"""`export --like` hands a file back with a plan's settings, and with nothing else changed."""

import dataclasses
import difflib
import json
import random
import re
import subprocess

import autotune
import command
import pytest
from front_ends import (
    AXOLOTL,
    LLAMA_FACTORY,
    MEGATRON,
    RUNS,
    SECRET,
    SWIFT,
    TRAINER,
    TRL,
    ZERO,
    saved,
    swift,
)
from importing import holds, mentions

CLUSTER = {"gpu": "h100", "gpus": 8}
# What may stand on a line that an export changes.
OF_A_PLAN = re.compile(
    r"batch.size|accumulation|checkpointing|deepspeed|zero|fsdp|shard|auto_wrap|offload|optim|"
    r"bf16|parallel|recompute|overlap|pipeline|distributed|processes|PROC_PER|cp.comm|reentrant|"
    r"CONNECTIONS|state_dict_type|cpu_ram|quant_storage|unsloth_gc|mixed_precision|_dtype|--tp-"
    r"|nproc|version: 2|accelerator_config|sync_each_batch"
)


def changed_lines(before, after):
    lines = difflib.ndiff(before.splitlines(keepends=True), after.splitlines(keepends=True))
    return [line[2:] for line in lines if line[0] in "+-" and line[2:].strip()]


def check_round_trip(folder, files, plan, launch, **keys):
    assert launch.files or not launch.changes, launch.text
    for edited in launch.files:
        before = files[edited.path.rpartition("/")[2]]
        for line in changed_lines(before, edited.text):
            assert OF_A_PLAN.search(line), line
        assert re.findall(r"(?m)^ *#.*", edited.text) == re.findall(r"(?m)^ *#.*", before)
        (folder / edited.path).write_bytes(edited.text.encode())
    again = autotune.estimate(folder / next(iter(files)), **keys)
    assert again.layout == plan.layout
    assert again.step_s == plan.step_s
    assert again.required_bytes == plan.required_bytes
    assert again.training == plan.training


@pytest.mark.parametrize("name", RUNS)
def test_every_plan_of_a_search_is_written_and_read_back(name, tmp_path):
    dice = random.Random(name)
    plans = 0
    for _ in range(4):
        memory = dice.choice(["24GiB", "40GiB", "80GiB", "180GiB"])
        keys = {"gpu": {"base": "h100", "memory": memory}, "gpus": dice.choice([2, 4, 8])}
        found = autotune.search(saved(tmp_path, RUNS[name]), top=30, **keys).plans
        for plan in dice.sample(found, min(4, len(found))):
            file = saved(tmp_path, RUNS[name])
            check_round_trip(tmp_path, RUNS[name], plan, plan.export(like=file), **keys)
            plans += 1
    assert plans > 0


@pytest.mark.parametrize("name", RUNS)
def test_the_layout_that_runs_changes_nothing(name, tmp_path):
    file = saved(tmp_path, RUNS[name])
    launch = autotune.estimate(file, **CLUSTER).export(like=file)
    assert launch.changes == []
    assert launch.text == RUNS[name][file.name]


@pytest.mark.parametrize("name", RUNS)
def test_a_search_keeps_the_batch_the_precision_and_the_adapters(name, tmp_path):
    file = saved(tmp_path, RUNS[name])
    before = autotune.import_job(file, **CLUSTER).job["training"]
    for edited in autotune.export(file, **CLUSTER).files:
        (tmp_path / edited.path).write_text(edited.text)
    assert autotune.import_job(file, **CLUSTER).job["training"] == before


@pytest.mark.parametrize(
    "asked",
    [
        {"seq_len": 512},
        {"global_batch": 256},
        {"lora": {"rank": 4, "targets": "q_proj,v_proj"}},
        {"lora": {"rank": 32, "base_precision": "int4"}},
        {"lora": {"rank": 32, "base_precision": "int4", "double_quant": True}},
        {"lora": {"rank": 32, "base_precision": "int4", "double_quant": False}},
        {"lora": {"rank": 32, "dora": True}},
        {"lora": {"rank": 32, "modules_to_save": "embed_tokens,lm_head"}},
        {"lora": {"rank": 32, "base_precision": "int8"}, "zero_stage": 0},
        {"label_smoothing": 0.1},
        {"framework": "deepspeed"},
        {"optimizer": "adam-8bit"},
        {"attention": "flash2"},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["axolotl", "LLaMA-Factory", "TRL with QLoRA", "ms-swift"])
def test_what_is_asked_for_is_written(name, asked, tmp_path):
    file = saved(tmp_path, RUNS[name])
    wanted = autotune.import_job(file, **CLUSTER, **asked).job["training"]
    file.write_text(autotune.export(file, **CLUSTER, **asked).text)
    assert autotune.import_job(file, **CLUSTER).job["training"] == wanted


def test_a_job_file_keeps_what_it_leaves_out_as_the_trainers_file_has_it(tmp_path):
    file = saved(tmp_path, RUNS["axolotl with LoRA"])
    job = {"model": "qwen3-8b", "cluster": CLUSTER, "layout": {"micro_batch": 1}}
    job["training"] = {"seq_len": 2048, "global_batch": 16}
    file.write_text(autotune.export(job, like=file).text)
    again = autotune.import_job(file, **CLUSTER).job
    holds(again["training"], global_batch=16, optimizer="adam-8bit")
    holds(again["training"]["lora"], rank=16)
    holds(again["current"], micro_batch=1)


def test_ms_swift_keeps_its_own_default_for_accelerate_when_a_plan_syncs(tmp_path):
    file = saved(tmp_path, {"a.sh": swift("--fsdp fsdp2")})
    text = autotune.export(file, **CLUSTER, micro_batch=1, zero_stage=3, sync_each_batch=True).text
    assert '"sync_each_batch": true' in text
    assert '"dispatch_batches": false' in text


def test_a_search_of_a_file_offloads_where_that_is_much_faster(tmp_path):
    text = TRL + "fsdp: full_shard auto_wrap\nmax_length: 2048\n"
    file = saved(tmp_path, {"a.yaml": text})
    keys = {"gpu": "l40s", "gpus": 4, "global_batch": 64}
    plain = autotune.search(file, **keys, offload="none").plans[0]
    found = autotune.search(file, **keys)
    assert not plain.tight
    assert found.plans[0].step_s < 0.75 * plain.step_s
    assert not found.needs_offload
    assert "offload" in autotune.export(file, **keys).text


@pytest.mark.parametrize(
    ("more", "asked"),
    [("", {"lora.rank": 16}), ("use_peft: true\n", {"lora.fp32_base": False})],
    ids=["LoRA is added", "fp32 is given up"],
)
def test_trl_is_told_to_load_frozen_weights_in_the_plans_16_bits(more, asked, tmp_path):
    file = saved(tmp_path, {"a.yaml": TRL + more})
    keys = {"gpu": "h100", "gpus": 1}
    plan = autotune.search(file, **keys, **asked).plans[0]
    assert plan.stages[0].memory.weights == pytest.approx(2 * 8.19e9, rel=0.02)
    file.write_text(plan.export(like=file).text)
    assert "dtype: bfloat16" in file.read_text()
    assert autotune.estimate(file, **keys).required_bytes == plan.required_bytes


def test_a_flag_that_a_job_file_turns_off_is_off_in_the_trainers_file(tmp_path):
    file = saved(tmp_path, {"a.yaml": LLAMA_FACTORY + "quantization_bit: 4\n"})
    lora = {"rank": 8, "base_precision": "int4", "double_quant": False}
    training = {"framework": "transformers", "seq_len": 2048, "global_batch": 16, "lora": lora}
    job = {"model": "qwen3-8b", "cluster": CLUSTER, "training": training}
    assert "double_quantization: false" in autotune.export(job, like=file).text


@pytest.mark.parametrize(
    "text",
    [TRL + "use_peft: true\n", LLAMA_FACTORY + "lora_dropout: 0.1\n"],
    ids=["TRL", "LLaMA-Factory"],
)
def test_dropout_is_not_left_on_adapters_of_experts(text, tmp_path):
    file = saved(tmp_path, {"a.yaml": text})
    keys = CLUSTER | {"model": "qwen3-30b-a3b", "lora.targets": "all-linear"}
    with pytest.raises(autotune.Error, match="peft refuses"):
        autotune.export(file, **keys)
    assert "lora_dropout: 0" in autotune.export(file, **keys | {"lora.dropout": 0}).text


def test_trls_dora_over_four_bits_is_kept_off_fsdp(tmp_path):
    text = TRL + "use_peft: true\nload_in_4bit: true\nuse_dora: true\n"
    file = saved(tmp_path, {"a.yaml": text})
    assert {plan.layout.zero_stage for plan in autotune.search(file, **CLUSTER).plans} == {0}
    for wide in (False, True):
        with pytest.raises(autotune.Error, match="FSDP"):
            autotune.export(file, to="trl", zero_stage=3, **CLUSTER | {"lora.fp32_adapters": wide})


def test_a_file_with_copies_of_tied_tables_is_kept_off_fsdp(tmp_path):
    file = saved(tmp_path, {"a.yaml": TRL + "use_peft: true\nlora_modules_to_save: [lm_head]\n"})
    for tied in (False, True):
        plans = autotune.search(file, **CLUSTER | {"model.tied_embeddings": tied}).plans
        assert any(plan.layout.zero_stage > 0 for plan in plans) != tied


def test_bf16_weights_beside_fp32_routers_are_refused_under_fsdp(tmp_path):
    file = saved(tmp_path, {"a.yaml": TRL})
    keys = CLUSTER | {"model": "deepseek-v3", "model.layers": 4, "model.mtp_layers": 0}
    with pytest.raises(autotune.Error, match="routers in fp32"):
        autotune.export(file, to="trl", zero_stage=3, master_weights=False, **keys)


def test_evaluation_gets_no_larger_batch_than_the_plans(tmp_path):
    file = saved(tmp_path, {"a.yaml": TRL + "eval_strategy: epoch\n"})
    text = autotune.export(file, **CLUSTER, tp=1, pp=1, micro_batch=1).text
    assert "per_device_eval_batch_size: 1" in text


def test_a_file_that_runs_out_of_memory_as_it_evaluates_does_not_fit_until_it_is_edited(tmp_path):
    text = LLAMA_FACTORY + "cutoff_len: 8192\n"
    keys = {"gpu": "h100", "gpus": 1}
    assert autotune.estimate(saved(tmp_path, {"a.yaml": text}), **keys).fits
    file = saved(tmp_path, {"a.yaml": text + "eval_strategy: steps\n"})
    evaluating = autotune.estimate(file, **keys)
    assert evaluating.layout.eval_batch == 8
    assert not evaluating.fits  # 10 bytes for each of 8 * 8192 * 151936 logits are 93 GiB
    assert "eval_batch" in evaluating.notes[0]
    file.write_text(autotune.export(file, **keys).text)
    assert autotune.estimate(file, **keys).fits


def test_a_config_for_accelerate_that_is_not_at_hand_is_not_replaced(tmp_path):
    text = TRL + "fsdp: full_shard auto_wrap\naccelerator_config: elsewhere.json\n"
    file = saved(tmp_path, {"a.yaml": text})
    plans = autotune.search(file, **CLUSTER).plans
    assert not any(plan.layout.sync_each_batch for plan in plans)
    assert "accelerator_config: elsewhere.json" in autotune.export(file, **CLUSTER).text
    with pytest.raises(autotune.Error, match="sync_each_batch"):
        autotune.export(file, **CLUSTER, micro_batch=1, zero_stage=3, sync_each_batch=True)


def test_a_job_file_with_four_bits_leaves_the_tools_double_quantisation_on(tmp_path):
    text = RUNS["axolotl"]["a.yml"] + "adapter: qlora\nload_in_4bit: true\nlora_r: 8\n"
    file = saved(tmp_path, {"a.yml": text + "lora_target_linear: true\n"})
    job = {"model": "qwen3-8b", "cluster": CLUSTER}
    job["training"] = {"seq_len": 2048, "global_batch": 16}
    job["training"] |= {"framework": "transformers", "lora": {"rank": 8, "base_precision": "int4"}}
    assert "double_quant" not in autotune.export(job, like=file).text


@pytest.mark.parametrize(
    ("name", "keys", "key"),
    [
        ("LLaMA-Factory in full", {"tp": 2, "zero_stage": 3}, "layout.tp"),
        ("ms-swift", {"framework": "megatron", "attention": "flash2"}, "training."),
        ("Megatron-SWIFT", {"order": "tp-cp-ep-pp-dp", "pp": 2, "tp": 2, "cp": 1}, "layout.order"),
    ],
)
def test_a_plan_that_the_tool_cannot_be_told_is_refused(name, keys, key, tmp_path):
    with pytest.raises(autotune.Error, match="cannot be written into") as refusal:
        autotune.export(saved(tmp_path, RUNS[name]), **CLUSTER, **keys)
    assert refusal.value.key.startswith(key)


@pytest.mark.parametrize("name", ["axolotl", "ms-swift", "Accelerate on FSDP", "Megatron-LM"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"], ids=["LF", "CRLF"])
def test_patch_makes_the_same_files_from_the_diff(name, ending, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mark = "" if ending == "\n" else "\ufeff"
    files = {file: mark + text.replace("\n", ending) for file, text in RUNS[name].items()}
    file = saved(tmp_path, files).name
    keys = CLUSTER | {"micro_batch": 1, "recompute": "none", "gpu": "b200"}
    diff = autotune.export(file, diff=True, **keys).text
    edited = autotune.export(file, **keys).files
    assert SECRET not in diff
    subprocess.run(["patch", "--binary", "-p0"], input=diff.encode(), check=True)
    assert edited
    for each in edited:
        assert (tmp_path / each.path).read_bytes().decode() == each.text
        assert each.text.startswith(mark)
        assert each.text.count("\n") == each.text.count(ending)


def test_a_shared_deepspeed_config_is_edited_only_on_request(tmp_path):
    file = saved(tmp_path, RUNS["axolotl on DeepSpeed"])
    launch = autotune.export(file, zero_stage=3, **CLUSTER)
    assert [edited.path for edited in launch.files] == [str(file)]
    assert '"eps": 1.0e-08' in launch.text  # which YAML 1.1 would otherwise read as a text
    config = autotune.export(file, like=tmp_path / "zero.json", zero_stage=3, **CLUSTER).text
    assert json.loads(config)["zero_optimization"]["stage"] == 3
    assert json.loads(config)["optimizer"] == json.loads(ZERO)["optimizer"]


def test_a_tools_own_config_is_named_where_it_has_the_plan(tmp_path):
    file = saved(tmp_path, RUNS["ms-swift on DeepSpeed"])
    assert "--deepspeed zero2 " in autotune.export(file, zero_stage=2, **CLUSTER).text


def test_bash_runs_the_edited_script_with_the_plans_flags(tmp_path):
    file = saved(tmp_path, {"a.sh": SWIFT})
    text = autotune.export(file, gpu="h100", gpus=4, global_batch=64, micro_batch=4).text
    show = 'swift() { echo "$NPROC_PER_NODE $*"; }\n'
    words = subprocess.check_output(["bash", "-c", show + text], text=True).split()
    assert words[0] == "4"
    assert words[words.index("--per_device_train_batch_size") + 1] == "4"
    assert words[words.index("--gradient_accumulation_steps") + 1] == "4"


@pytest.mark.parametrize(
    "script",
    [
        MEGATRON.replace("KEY=", "TINY=(--micro-batch-size 8)\nKEY="),
        MEGATRON.replace("--micro-batch-size 2", "--$WHAT-batch-size 2").replace(
            "KEY=", "WHAT=micro KEY="
        ),
        MEGATRON.replace("--nproc_per_node 8", "--nnodes 4 --nproc_per_node 8"),
    ],
    ids=["twice", "in parts", "other nodes"],
)
def test_a_script_that_cannot_be_edited_safely_gets_a_list(script, tmp_path):
    launch = autotune.export(saved(tmp_path, {"a.sh": script}), micro_batch=1, **CLUSTER)
    assert launch.files == []
    assert "set --micro-batch-size to 1" in launch.text
    assert all(line.startswith("#") for line in launch.text.splitlines())
    assert mentions(launch.notes, "cannot be edited safely")


def test_a_value_that_an_anchor_shares_is_not_edited(tmp_path):
    text = AXOLOTL.replace("size: 2", "size: &size 2") + "eval_batch_size: *size\n"
    launch = autotune.export(saved(tmp_path, {"a.yml": text}), micro_batch=1, **CLUSTER)
    assert "set micro_batch_size to 1" in launch.text
    assert launch.files == []


def test_a_sweep_over_gpus_holds_the_batch(tmp_path):
    swept = autotune.sweep(saved(tmp_path, {"a.sh": SWIFT}), over={"gpus": [4, 16]}, gpu="h100")
    assert [point.best.training.global_batch for point in swept.points] == [64, 64]


@pytest.mark.parametrize("name", RUNS)
def test_no_secret_reaches_a_job_a_report_or_a_message(name, tmp_path):
    file = saved(tmp_path, RUNS[name])
    keys = ["--set", "gpu=b200", "--set", "gpus=8"]
    for verb in (["import"], ["search", "--report", "page.html"], ["estimate", "--json"]):
        done = command.autotune(verb[0], file, *verb[1:], *keys, cwd=tmp_path)
        assert done.returncode in (0, 1), done.stderr
        assert SECRET not in done.stdout + done.stderr
    assert SECRET not in (tmp_path / "page.html").read_text()
    assert SECRET not in command.autotune("export", file, *keys).stderr


def test_nothing_in_a_file_is_run(tmp_path):
    script = f"touch ran\nX=$(touch ran) {TRAINER.replace('--bf16', '--bf16 --note `touch ran`')}"
    config = AXOLOTL + "x: !!python/object/apply:os.system ['touch ran']\n"
    for name, text in {"a.sh": script, "a.yml": config}.items():
        done = command.autotune(
            "export", saved(tmp_path, {name: text}), "--set", "gpus=8", cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
    assert not (tmp_path / "ran").exists()


def test_the_command_prints_what_python_does(tmp_path):
    file = saved(tmp_path, RUNS["axolotl"])
    keys = ["--set", "gpu=h100", "--set", "gpus=8"]
    launch = autotune.export(file, **CLUSTER)
    assert command.autotune("export", "--like", file, *keys).stdout == launch.text
    as_json = json.loads(command.autotune("export", file, "--json", *keys).stdout)
    assert as_json["files"] == [dataclasses.asdict(each) for each in launch.files]
    searched = command.autotune("search", file, *keys).stdout
    assert launch.changes
    assert all(change in searched for change in launch.changes)
