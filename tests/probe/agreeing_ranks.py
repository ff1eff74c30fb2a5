"""One of two ranks: checks each architecture, then two faulty ways to shard. Prints JSON."""

import json
import os

import autotune
import torch.distributed as dist
from autotune._probe import tensor_parallel
from autotune._probe.sharded.agreement import check_agreement
from probe.small_models import MODELS, estimate_of, job_of
from torch.distributed.device_mesh import init_device_mesh


def outcome(name, mesh, **keys):
    job = job_of(estimate_of(name, **keys))
    job["training"]["precision"] = "fp32"
    try:
        return check_agreement(job, "cpu", mesh)
    except autotune.Error as error:
        return str(error)


def main():
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2,))
    outcomes = {name: outcome(name, mesh) for name in MODELS}
    outcomes["critic"] = outcome("llama", mesh, head=1)
    outcomes["dropout"] = outcome("gpt2", mesh, dropout=True)

    tensor_parallel._sum_gradient = lambda *_: None
    outcomes["unsummed gradient"] = outcome("qwen3", mesh)
    # Each rank's sum then lacks the other's part.
    dist._functional_collectives.all_reduce = lambda tensor, *_, **__: tensor
    outcomes["broken collective"] = outcome("llama", mesh)
    if dist.get_rank() == 0:
        print(json.dumps(outcomes), flush=True)
    dist.destroy_process_group()
    os._exit(0)  # gloo's threads outlive the group, and can abort the interpreter's shutdown


if __name__ == "__main__":
    main()
