"""A rank's state and peak are those that PyTorch's fully_shard allocates."""

import pytest
from command import ask
from real_fsdp import measure

CUBLAS_WORKSPACE = 64 * 2**20  # in every estimate, and not on a CPU

# Two tokens a micro-batch leave next to no activations.
MODEL = {"layers": 6, "hidden": 256, "ffn_hidden": 768, "heads": 4}
TRAINING = {"seq_len": 2, "global_batch": 32}

KEEP = "layout.reshard_after_forward=false"
CASES = {
    "full shard": ("fsdp", False),
    "fp32 reduction": ("fsdp", False, "training.grad_precision=fp32"),
    "tied": ("fsdp", True),
    "no resharding": ("fsdp", False, KEEP),
    "hybrid": ("fsdp", False, "layout.shard_size=4"),
    "torchtitan": ("torchtitan", False),
    "torchtitan, no resharding": ("torchtitan", False, KEEP),
    "trainer": ("transformers", False),
    "trainer that syncs": ("transformers", False, "layout.sync_each_batch=true"),
    "bf16 state": ("fsdp", False, "training.master_weights=false"),
    "torchtitan, bf16 state": ("torchtitan", False, "training.master_weights=false"),
}


def reduce_every_pass(model, last):
    """FSDP's default."""


def reduce_in_the_last_pass(model, last):
    """The Hugging Face Trainer's no_sync."""
    model.set_requires_gradient_sync(last)


@pytest.mark.parametrize("vocab", [1024, 8192], ids=["small tables", "large tables"])
@pytest.mark.parametrize("case", CASES)
def test_a_rank_holds_what_fully_shard_allocates(case, vocab):
    framework, tied, *overrides = CASES[case]
    model = MODEL | {"vocab": vocab, "tied_embeddings": tied}
    job = {
        "model": model,
        "cluster": {"gpu": "h100", "gpus": 16},
        "training": TRAINING | {"framework": framework},
    }
    plan = ask("estimate", job, *overrides)
    ours = plan["stages"][0]["memory"]
    defers = framework == "transformers" and not plan["layout"]["sync_each_batch"]
    real = measure(
        plan,
        model,
        outer_units=framework != "fsdp",
        before_pass=reduce_in_the_last_pass if defers else reduce_every_pass,
    )

    assert ours["weights"] == real["weights"]
    assert ours["optimizer"] == real["optimizer"]
    if not defers:  # whole gradients are gone when the step ends, and show only in the peak
        assert ours["gradients"] == real["gradients"]
    # The estimate adds one operator's temporaries, which may come at another moment.
    most = plan["peak_allocated_bytes"] - CUBLAS_WORKSPACE
    least = most - ours["transient"] - ours["logits"]
    assert 0.97 * least <= real["peak"] <= 1.01 * most
