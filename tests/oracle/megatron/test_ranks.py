"""Rank groups equal megatron-core's."""

import random
from unittest import mock

import driver
import pytest
import torch
from command import ask
from megatron.core import parallel_state
from torch.testing._internal.distributed.fake_pg import FakeStore

AXES = ["tp", "cp", "ep", "dp", "pp"]


def random_grid(rng):
    """Megatron's generators have cp or ep, never both. Ours wants ep next to dp."""
    sizes = {axis: rng.choice([1, 1, 2, 3, 4]) for axis in AXES}
    sizes[rng.choice(["cp", "ep"])] = 1
    pair = rng.choice([["ep", "dp"], ["dp", "ep"]])
    order = [axis for part in rng.sample([["tp"], ["cp"], ["pp"], pair], 4) for axis in part]
    return sizes, "-".join(a for a in order if sizes[a] > 1 or a == "dp" or rng.random() < 0.5)


def test_any_token_in_any_order_gives_megatrons_groups():
    rng = random.Random(1)
    questions, expected = [], []
    for _ in range(500):
        sizes, order = random_grid(rng)
        generator = parallel_state.RankGenerator(**sizes, order=order)
        for names in (1, 2, rng.randint(3, 5)):
            token = "-".join(rng.sample(AXES, names))
            carved = {"dp": sizes["dp"] * sizes["ep"], "order": order, "token": token}
            questions.append(sizes | carved)
            expected.append(generator.get_ranks(token))
    for question, ours, theirs in zip(questions, driver.answers(questions), expected, strict=True):
        assert ours == theirs, question


def random_layout(rng):
    tp, cp, dp, pp = (rng.choice(s) for s in ([1, 2, 4], [1, 1, 2, 3], [1, 2, 3, 4], [1, 2, 3]))
    order = rng.choice(["tp-cp-ep-dp-pp", "tp-cp-ep-pp-dp", "cp-tp-dp-ep-pp", "ep-dp-tp-cp-pp"])
    stage = tp * cp * dp
    grids = [(e, t) for e in range(1, 49) for t in (1, 2, 4) if stage % (e * t) == 0]
    if not order.endswith("pp"):
        grids = [(e, t) for e, t in grids if e * t == tp * cp]
    ep, etp = rng.choice(grids)
    return {"tp": tp, "cp": cp, "dp": dp, "pp": pp, "ep": ep, "etp": etp, "order": order}


def megatrons_groups(layout, gpus):
    """Every group that initialize_model_parallel creates, under its description."""
    created = {}
    real = parallel_state.create_group

    def record(ranks, *args, group_desc, **kwargs):
        created.setdefault(group_desc, []).append(ranks)
        return real(ranks, *args, group_desc=group_desc, **kwargs)

    torch.distributed.init_process_group("fake", FakeStore(), rank=0, world_size=gpus)
    try:
        with mock.patch.object(parallel_state, "create_group", record):
            parallel_state.initialize_model_parallel(
                tensor_model_parallel_size=layout["tp"],
                pipeline_model_parallel_size=layout["pp"],
                context_parallel_size=layout["cp"],
                expert_model_parallel_size=layout["ep"],
                expert_tensor_parallel_size=layout["etp"],
                order=layout["order"],
                create_gloo_process_groups=False,
            )
    finally:
        parallel_state.destroy_model_parallel()
        torch.distributed.destroy_process_group()
    return created


DESCRIPTIONS = {
    "tp": "TENSOR_MODEL_PARALLEL_GROUP",
    "cp": "CONTEXT_PARALLEL_GROUP",
    "dp": "DATA_PARALLEL_GROUP",
    "pp": "PIPELINE_MODEL_PARALLEL_GROUP",
    "dp-cp": "DATA_PARALLEL_GROUP_WITH_CP",
    "ep": "EXPERT_MODEL_PARALLEL_GROUP",
    "etp": "EXPERT_TENSOR_PARALLEL_GROUP",
    "edp": "EXPERT_DATA_PARALLEL_GROUP",
}


@pytest.mark.parametrize("seed", range(300))
def test_the_command_lists_the_groups_that_megatron_creates(seed):
    layout = random_layout(random.Random(seed))
    gpus = layout["tp"] * layout["cp"] * layout["dp"] * layout["pp"]
    sizes = {"layers": 6, "hidden": 256, "ffn_hidden": 512, "heads": 4, "vocab": 512}
    job = {
        "model": sizes | {"experts": 288, "top_k": 2},
        "cluster": {"gpu": "h100", "gpus": gpus},
        "training": {"seq_len": 384, "global_batch": 12},
        "layout": layout,
    }
    theirs = megatrons_groups(layout, gpus)
    assert ask("ranks", job)["groups"] == {name: theirs[d] for name, d in DESCRIPTIONS.items()}
