"""The tokens' way to their experts and back takes the calls that Megatron's dispatcher makes."""

import csv
import io
from collections import Counter

import pytest
import real_megatron
import torch
from command import ask
from megatron.core.transformer.moe.moe_layer import MoELayer
from no_gpu import tensors_on
from torch.utils._python_dispatch import TorchDispatchMode

GPUS, TOKENS, HIDDEN = 8, 256, 256
COLLECTIVES = {
    "alltoall_base_": "all_to_all",
    "_allgather_base_": "all_gather",
    "_reduce_scatter_base_": "reduce_scatter",
}
ON_THE_WAY = ("dispatch", "row_scores", "etp_gather", "etp_scatter", "combine")


class Calls(TorchDispatchMode):
    """Counts collectives, by kind and by the bytes of their whole buffer."""

    def __init__(self):
        super().__init__()
        self.seen = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if kind := COLLECTIVES.get(func.overloadpacket.__name__):
            self.seen[kind, max(args[0].nbytes, args[1].nbytes)] += 1
        return func(*args, **(kwargs or {}))


def real_calls(launch, tp):
    model = real_megatron.start(launch, GPUS).model
    model.transformer.moe_permute_fusion = False  # its kernels need a GPU
    with (
        real_megatron.launched(launch, GPUS) as args,
        real_megatron.process_groups(args, 0),
        tensors_on("meta"),
    ):
        (chunk,) = real_megatron.build_chunks(model)
        layer = next(module for module in chunk.modules() if isinstance(module, MoELayer)).eval()
        tokens = torch.empty(TOKENS // tp, 1, HIDDEN, dtype=torch.bfloat16)
        scores, chosen = layer.router(tokens)
        way = layer.token_dispatcher
        with Calls() as calls:
            sent = way.token_dispatch(*way.dispatch_preprocess(tokens, chosen, scores))
            rows, *_ = way.dispatch_postprocess(*sent)
            way.token_combine(way.combine_preprocess(rows))
    return calls.seen


@pytest.mark.parametrize(("experts", "etp"), [(8, 1), (32, 1), (32, 2), (8, 2)])
def test_a_forward_pass_moves_the_same_bytes(experts, etp):
    model = {"layers": 1, "hidden": HIDDEN, "ffn_hidden": 512, "heads": 4, "vocab": 1024}
    job = {
        "model": model | {"experts": experts, "top_k": 2, "expert_ffn_hidden": 128},
        "cluster": {"gpu": "h100", "gpus": GPUS},
        "training": {"seq_len": TOKENS, "global_batch": GPUS // etp, "capacity_factor": 1},
        "layout": {"tp": etp, "pp": 1, "ep": 4, "etp": etp, "micro_batch": 1},
    }
    rows = csv.DictReader(io.StringIO(ask("export --to aicb", job)["text"]))
    ours = Counter(
        (row["comm_type"].removeprefix("CommType."), int(row["msg_size"]))
        for row in rows
        if row["stage"] in [f"forward.{name}" for name in ON_THE_WAY]
    )
    assert ours == real_calls(ask("export --to megatron", job), etp)
