"""The fields that programs read."""

import functools
import json

import pytest
from command import EXAMPLES, ask, pinning, run
from jobs import DENSE, TOO_BIG

LAYOUT_KEYS = """tp pp dp cp ep etp vpp schedule micro_batch first_stage_layers last_stage_layers
    pipeline_layout sequence_parallel zero_stage shard_size reshard_after_forward recompute
    recompute_layers recompute_modules cp_exchange tp_overlap dp_overlap order offload
    reduce_bucket_size allgather_bucket_size stage3_prefetch_bucket_size
    stage3_param_persistence_threshold stage3_max_live_parameters stage3_max_reuse_distance
    ep_overlap cuda_graphs dispatcher sync_each_batch eval_batch"""
MEMORY_KINDS = "weights gradients optimizer activations logits transient buffers"

each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)


@functools.cache
def plans_of(example):
    return ask("search", example)["plans"]


@each_example
def test_an_estimate_has_every_field_and_its_parts_add_up(example):
    assert plans_of(example)
    for plan in plans_of(example):
        assert plan["format"] == 1
        assert plan["model"]["parameters"] >= plan["model"]["active_parameters"] > 0
        assert set(plan["layout"]) == set(LAYOUT_KEYS.split())
        assert plan["fits"] == (plan["required_bytes"] <= plan["capacity_bytes"])
        assert 0 <= plan["oom_risk"] <= 1
        assert plan["step_s_range"][0] < plan["step_s"] < plan["step_s_range"][1]
        assert 0 < plan["mfu"] < 1
        tokens = plan["training"]["seq_len"] * plan["training"]["global_batch"]
        assert plan["tokens_per_s"] == pytest.approx(tokens / plan["step_s"])
        assert sum(plan["time"].values()) == pytest.approx(plan["step_s"])
        assert min(plan["time"].values()) >= 0
        assert len(plan["stages"]) == plan["layout"]["pp"]
        for peak in ("peak_allocated_bytes", "peak_reserved_bytes"):
            assert plan[peak] == max(stage[peak] for stage in plan["stages"])
        for stage in plan["stages"]:
            assert list(stage["memory"]) == MEMORY_KINDS.split()
            assert sum(stage["memory"].values()) == stage["peak_allocated_bytes"]
            assert stage["layers"] == sum(stage["chunk_layers"])


@each_example
def test_a_plans_layout_can_be_pasted_into_the_job(example):
    for plan in plans_of(example):
        again = ask("estimate", example, *pinning(plan["layout"]))
        for key in ("layout", "step_s", "stages"):
            assert again[key] == plan[key]


@each_example
def test_safe_plans_come_first_and_then_by_expected_throughput(example):
    expected = [
        (plan["oom_risk"] <= 0.02, (1 - plan["oom_risk"]) / plan["step_s"])
        for plan in plans_of(example)
    ]
    assert expected == sorted(expected, reverse=True)


def test_defaults_show():
    plan = ask("estimate", DENSE)
    assert plan["cluster"]["gpus_per_node"] == 8
    assert plan["training"]["framework"] == "megatron"
    assert plan["training"].pop("dispatcher") == "auto"  # it is settled for each layout
    assert "auto" not in plan["training"].values()


def test_top_limits_the_plans_and_threads_change_nothing():
    alone = run("search --json --top 3 --threads 1", DENSE).stdout
    assert alone == run("search --json --top 3 --threads 5", DENSE).stdout
    result = json.loads(alone)
    assert result["candidates"] > len(result["plans"]) == 3


def test_when_nothing_fits_each_suggestion_does():
    result = ask("search", TOO_BIG)
    assert result["plans"] == []
    assert not result["closest"]["fits"]
    assert result["suggestions"]
    for suggestion in result["suggestions"]:
        changed = ask("search --top 1", TOO_BIG, f"{suggestion['key']}={suggestion['value']}")
        assert changed["plans"] == [suggestion["best"]]
