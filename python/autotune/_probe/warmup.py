"""`profile` of a serving job: the memory of its largest prefill, and of sampling after it."""

import json
import shlex
from typing import Any

import torch

from autotune._error import Error

from .built_in import release_memory
from .files import save
from .meters import meter_for
from .models import build_model, fake_mesh
from .out_of_memory import is_out_of_memory
from .platform_in_use import platform_in_use
from .progress import Progress, say
from .request import Baseline, Request


def _sample(logits: Any) -> Any:
    """As an engine must for a batch in which some request wants log-probabilities."""
    wide = logits.float()
    del logits
    log_probabilities = wide.log_softmax(-1)
    probabilities = wide.softmax(-1)
    chosen = probabilities.div_(torch.empty_like(probabilities).exponential_()).argmax(-1, True)
    return log_probabilities.gather(-1, chosen)


def _peaks(baseline: Baseline, batch: int, device: str) -> tuple[int, int]:
    release_memory()
    with fake_mesh(baseline.tp, device) as mesh, torch.no_grad():
        model = build_model(baseline.job, device, mesh).eval()
        shape = (baseline.micro_batch, baseline.seq_len)
        tokens = torch.randint(baseline.job["model"]["vocab"], shape, device=device)
        meter = meter_for(device)
        meter.start_counting()
        try:
            at_rest = meter.allocated()
            hidden = model.base_model(input_ids=tokens, use_cache=False).last_hidden_state
            prefill = meter.take_peak()
            _sample(model.get_output_embeddings()(hidden.flatten(0, 1)[:batch]))
            return prefill - at_rest, meter.take_peak() - at_rest
        finally:
            meter.stop_counting()


def measure_warmup(request: Request) -> None:
    batch = request.job["serving"]["max_batch"]
    peaks: dict[int, tuple[int, int]] = {}
    too_large = set()
    progress = Progress()
    for done, baseline in enumerate(request.baselines):
        progress.start(str(baseline), done, len(request.baselines))
        try:
            prefill, sampling = _peaks(baseline, batch, request.device)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            say(f"{baseline} ran out of memory, and its tp is skipped.")
            too_large.add(baseline.tp)
            continue
        before = peaks.get(baseline.tp, (0, 0))
        peaks[baseline.tp] = max(before[0], prefill), max(before[1], sampling)
    listed = [
        {"tp": tp, "prefill_bytes": prefill, "sampling_bytes": sampling}
        for tp, (prefill, sampling) in peaks.items()
        if tp not in too_large
    ]
    if not listed:
        raise Error("the warm-up ran out of memory; lower serving.max_prefill_tokens or max_batch")

    platform = platform_in_use(request.device, "transformers")
    fields = {
        "device": platform["device"]["name"],
        "software": platform["software"],
        "warmup": {"job": request.job, "peaks": listed},
    }
    body = "".join(
        f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in fields.items()
    )
    data = f"format: 1\nkind: autotune-warmup\n{body}complete: true\n".encode()
    file = request.out / "warmup.yaml"
    if backup := save(file, data):
        say(f"The earlier {file.name} is kept as {backup.name}.")
    print(f"Wrote {file}. Next: autotune fit {shlex.quote(str(request.out))} --out profile.yaml")
