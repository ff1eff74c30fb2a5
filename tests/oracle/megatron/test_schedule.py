"""Each stage runs its passes in the order in which megatron-core's schedules run them."""

import random

import driver
import pytest
from real_megatron import gpt_config_from_args, launched, process_groups, run_schedule


def megatrons_order(pp, vpp, micro_batches, stage):
    flags = f"""
        --num-layers {pp * vpp} --hidden-size 8 --num-attention-heads 1 --vocab-size 8
        --seq-length 8 --max-position-embeddings 8 --micro-batch-size 1
        --pipeline-model-parallel-size {pp} --num-virtual-stages-per-pipeline-rank {vpp}
    """
    launch = {"environment": {}, "arguments": flags.split()}
    with launched(launch, gpus=pp) as args, process_groups(args, rank=stage):
        return run_schedule(gpt_config_from_args(args).transformer, micro_batches)


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("seed", range(150))
def test_a_stage_runs_megatrons_order(seed, interleaved):
    rng = random.Random(seed)
    if interleaved:
        pp, vpp = rng.randint(2, 8), rng.randint(2, 5)
        micro_batches = pp * rng.randint(1, 4)
    else:
        pp, vpp, micro_batches = rng.randint(1, 12), 1, rng.randint(1, 20)
    question = {"pp": pp, "vpp": vpp, "micro_batches": micro_batches, "stage": rng.randrange(pp)}
    assert driver.answers([question]) == [megatrons_order(**question)]
