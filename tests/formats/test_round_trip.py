"""Export to Megatron, then import, gives the same job."""

import contextlib
import json
import random

import autotune
import pytest
from command import MEGATRON_EXAMPLES, ROOT
from importing import imported
from oracle.random_jobs import random_job

# No flag says these: a name, what a checkpoint states for serving, what depends on the data, and a
# choice that Megatron makes itself.
OF_THE_DATA = ("document_len", "expert_imbalance")
UNSAID = {"name", "context_length", "quantization", "vision", *OF_THE_DATA, "tokens"}
UNSAID |= {"peft_skips_experts"}  # of transformers' code
UNSAID |= {"ep_overlap", "cuda_graphs", "dispatcher"}  # compared in the layouts
PRESETS = sorted(path.stem for path in (ROOT / "data" / "models").glob("*/*.yaml"))
WITHOUT_FLAGS = {
    "deepseek-v4-flash",
    "minimax-m2.5",
    "nemotron-3-nano-30b-a3b",
    "nemotron-3-super-120b-a12b",
}


def said(section):
    return {key: value for key, value in section.items() if key not in UNSAID}


def assert_round_trip(folder, job, **keys):
    launch = autotune.export(job, to="megatron", **keys)
    plan = autotune.estimate(job, **keys | {"layout": launch.layout})
    original = json.loads(plan._answer.job_json())
    cluster = {key: value for key, value in original["cluster"].items() if key != "gpus"}
    data = {key: original["training"].get(key) for key in OF_THE_DATA}
    result = imported(folder, str(launch), cluster=cluster, **data)
    (folder / "job.yaml").write_text(result.text)
    again = autotune.estimate(folder / "job.yaml")

    assert result.unmodelled == []
    assert result.job["cluster"] == original["cluster"]
    assert said(result.job["training"]) == said(original["training"])
    assert again.layout == plan.layout
    assert again.dispatcher == plan.dispatcher
    assert (again.step_s, again.stages) == (plan.step_s, plan.stages)
    return said(result.job["model"]), said(original["model"])


def with_speedups(job, dice):
    training, layout = job["training"], job["layout"]
    if training["precision"] == "bf16" and dice.random() < 0.3:
        training["precision"] = "fp8"
        training["fp8_recipe"] = dice.choice(["tensorwise", "delayed", "blockwise"])
        training["fp8_weights"] = layout["zero_stage"] > 0 and dice.random() < 0.5
    if "experts" in job["model"]:
        training["grouped_gemm"] = dice.random() < 0.7
        training["ep_overlap"] = dice.random() < 0.1
    training["cuda_graphs"] = dice.random() < 0.15
    training["optimizer"] = dice.choice(["adam"] * 6 + ["adam-bf16", "muon"])
    layout["offload"] = dice.choice(["none"] * 5 + ["optimizer", "activations"])
    return job


@pytest.mark.parametrize("kind", ["dense", "moe", "mla"])
def test_a_random_job_survives_export_and_import(kind, tmp_path):
    legal = []
    for seed in range(400):
        job = with_speedups(random_job(seed, kind), random.Random(seed))
        with contextlib.suppress(autotune.Error):
            autotune.export(job, to="megatron")
            legal.append(job)
    whole_nodes = [
        job for job in legal if job["cluster"]["gpus"] < 8 or job["cluster"]["gpus"] % 8 == 0
    ]
    assert len(whole_nodes) > 30
    for job in whole_nodes:
        print(job)
        model, original = assert_round_trip(tmp_path, job)
        assert model == original


@pytest.mark.parametrize("example", MEGATRON_EXAMPLES, ids=lambda path: path.stem)
def test_an_examples_best_plan_survives_export_and_import(example, tmp_path):
    model, original = assert_round_trip(tmp_path, example)
    assert model == original


@pytest.mark.parametrize("preset", sorted(set(PRESETS) - WITHOUT_FLAGS))
def test_a_preset_survives_export_and_import(preset, tmp_path):
    keys = {"gpu": "h100", "gpus": 8, "seq_len": 1024, "global_batch": 8, "post_norms": False}
    if preset.startswith("gemma"):
        keys["activation"] = "silu"
    if preset == "kimi-k2":
        keys["yarn_beta_fast"] = 32
    model, original = assert_round_trip(tmp_path, preset, tp=1, pp=1, micro_batch=1, **keys)
    assert model == original
