"""Fine-tuning and offload, as a user meets them."""

import pytest
from command import ROOT, ask, run

SFT = ROOT / "examples/qwen3-32b-sft.yaml"
QLORA = ROOT / "examples/llama3-70b-qlora.yaml"
ONE_GPU = {
    "model": "llama3-8b",
    "cluster": {"gpu": "h100", "gpus": 1},
    "training": {"framework": "deepspeed", "seq_len": 2048, "global_batch": 8},
}


def test_qwen3_32b_is_fine_tuned_on_16_gpus_without_offload():
    assert {plan["layout"]["offload"] for plan in ask("search", SFT)["plans"]} == {"none"}


def test_the_trainer_accumulates_a_70b_model_only_if_it_reduces_each_micro_batch():
    job = {"model": "llama3-70b", "cluster": {"gpu": "h100", "gpus": 32}}
    job["training"] = {"framework": "transformers", "seq_len": 4096, "global_batch": 256}
    job["layout"] = {"tp": 1, "micro_batch": 1, "recompute": "full", "offload": "none"}
    parameters = 70_553_706_496
    deferred = ask("estimate", job)
    assert deferred["stages"][0]["memory"]["gradients"] == 2 * parameters
    assert not deferred["fits"]
    assert "sync_each_batch: true" in deferred["notes"][0]
    best = ask("search", job, "cp=1")["plans"][0]
    assert best["layout"]["sync_each_batch"]
    assert best["stages"][0]["memory"]["gradients"] == 4 * parameters / 32


@pytest.mark.parametrize("key", ["global_batch=16", "zero_stage=0", "framework=deepspeed"])
def test_a_plan_does_not_ask_for_syncing_where_it_changes_nothing(key):
    keys = ["tp=1", "micro_batch=1", "sync_each_batch=true"]
    assert ask("estimate", SFT, *keys)["layout"]["sync_each_batch"]
    assert not ask("estimate", SFT, *keys, key)["layout"]["sync_each_batch"]


def test_llama3_70b_fits_one_gpu_in_4_bits_and_not_in_16():
    assert ask("search", QLORA)["plans"][0]["layout"]["offload"] == "none"
    assert not ask("search", QLORA, "training.lora.base_precision=bf16", "offload=none")["plans"]


def test_a_search_says_that_it_had_to_offload():
    text = run("search", ONE_GPU).stdout
    assert "Nothing fits without offload" in text
    assert "Any one of these would fit without offload" in text


def test_a_search_offloads_where_that_is_much_faster_than_a_plan_that_barely_fits():
    job = {"model": "qwen3-8b", "cluster": {"gpu": "l40s", "gpus": 4}}
    job["training"] = {"framework": "transformers", "seq_len": 4096, "global_batch": 64}
    plain = ask("search", job, "offload=none")["plans"][0]
    every = ask("search", job, "offload=[none, parameters, activations, all]")["plans"][0]
    assert not plain["tight"]
    assert plain["step_s"] > 2 * every["step_s"]
    found = ask("search", job)
    assert found["plans"][0]["layout"] == every["layout"]
    assert "offload: none gives that one" in found["plans"][0]["notes"][0]
    assert not found["needs_offload"]
    assert not found["remedies"]
    assert ask("search", ONE_GPU)["needs_offload"]


def test_a_search_does_not_offload_for_a_small_gain():
    job = {"model": "qwen3-32b", "cluster": {"gpu": "h200", "gpus": 4}}
    job["training"] = {"framework": "torchtitan", "seq_len": 8192, "global_batch": 64}
    best = ask("search", job)["plans"][0]
    assert best["layout"]["offload"] == "none"
    assert (
        0.75 < ask("search", job, "offload=parameters")["plans"][0]["step_s"] / best["step_s"] < 1
    )


def test_a_full_host_is_named_as_what_does_not_fit():
    done = run("estimate", ONE_GPU, "offload=optimizer", "host_memory=100GiB")
    assert done.returncode == 1
    assert "does not fit the host" in done.stdout
    assert "cluster.host_memory" in done.stdout


def test_a_list_of_offloads_of_which_none_can_run_is_refused():
    keys = ["framework=megatron", "offload=[activations, parameters]", "recompute=full"]
    done = run("search", ONE_GPU, *keys)
    assert done.returncode == 2
    assert "cannot be combined with recomputation" in " ".join(done.stderr.split())
