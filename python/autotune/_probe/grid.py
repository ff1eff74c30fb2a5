"""`profile --batch --seq`: each rank's table of layer timings."""

import csv
import itertools
import json
import os
import shlex
from pathlib import Path
from typing import Any, NamedTuple

import torch

from autotune._error import Error

from .built_in import release_memory
from .files import mode_of, set_aside, write_atomically
from .grid_timing import Timer
from .job_keys import measures_alike
from .out_of_memory import is_out_of_memory
from .platform_in_use import platform_in_use
from .progress import Progress, say
from .request import Request
from .tensor_parallel import fake_mesh

HEADER = "layer_name,op_name,bs,seq_len,time_ns,tp,timed_by"
# By whether the model is a critic: the units that get rows, and their names there.
LAYER_NAMES = {
    False: {"embedding": "embedding_layer", "layer": "block_0", "head": "head"},
    True: {"head": "critic_head"},
}


class _Point(NamedTuple):
    tp: int
    batch: int
    seq_len: int

    def __str__(self) -> str:
        return f"tp {self.tp}, batch {self.batch}, seq_len {self.seq_len}"


def _last_layer_alone(job: dict[str, Any], seq_len: int) -> dict[str, Any]:
    """`fit` takes a block to be the model's last. Both heads are timed, whichever the job has."""
    model = {key: value for key, value in job["model"].items() if key != "head"}
    every = model["full_attention_every"]
    changes = {"layers": 1, "dense_layers": 0, "mtp_layers": 0, "full_attention_every": 0}
    if every and model["layers"] % every == 0:
        changes["sliding_window"] = 0
    if model["max_positions"]:
        changes["max_positions"] = max(model["max_positions"], seq_len + 1)  # for the decoded token
    training = job["training"] | {"seq_len": seq_len + 1}
    return job | {"model": model | changes, "training": training}


def _is_of(note: Path, subject: dict[str, Any]) -> bool:
    try:
        found = dict(json.loads(note.read_bytes()))
    except (OSError, ValueError, TypeError):
        return False
    job = subject["job"]
    return measures_alike(found.get("job"), job) and found | {"job": job} == subject


class _Table:
    """A CSV file has no place for what it is true of, so a hidden file beside it says that."""

    def __init__(self, path: Path, subject: dict[str, Any]) -> None:
        self.path = path
        self._mode = mode_of(path)
        self._rows: list[str] = []
        note, wanted = path.with_name(f".{path.stem}.json"), json.dumps(subject).encode()
        if path.exists():
            text = path.read_text(errors="replace")
            whole = text.startswith(f"{HEADER}\n") and text.endswith("\n")
            if whole and _is_of(note, subject):
                self._rows = text.splitlines()[1:]
            else:
                kept = set_aside(path).name
                say(f"{path} is cut, or of another job, device or software; it is kept as {kept}.")
        write_atomically(note, wanted)

    def has(self, point: _Point) -> bool:
        wanted = [str(size) for size in (point.batch, point.seq_len, point.tp)]
        return any(cells[2:4] + cells[5:6] == wanted for cells in csv.reader(self._rows))

    def add(self, rows: list[str]) -> None:
        self._rows += rows
        text = "".join(f"{row}\n" for row in (HEADER, *self._rows))
        write_atomically(self.path, text.encode(), self._mode)


def _rows(job: dict[str, Any], device: str, point: _Point) -> list[str]:
    """Empty if memory runs out."""
    tp, batch, seq_len = point
    rows = []
    try:
        for critic, names in LAYER_NAMES.items():
            release_memory()
            with fake_mesh(tp, device) as mesh:
                times = Timer(job, device, critic, mesh).time(batch, seq_len)
            rows += [
                f"{name},{operation},{batch},{seq_len},{max(1, round(1e9 * seconds))},{tp},"
                f"autotune-{device}"
                for unit, name in names.items()
                for (timed, operation), seconds in times.items()
                if timed == unit
            ]
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        return []
    return rows


def _launcher_says(*names: str) -> int:
    return int(next((os.environ[name] for name in names if name in os.environ), 0))


def measure_grid(request: Request) -> None:
    rank = _launcher_says("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", "PMI_RANK")
    if request.device == "cuda":
        local = _launcher_says(
            "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID", "MPI_LOCALRANKID"
        )
        torch.cuda.set_device(
            local % torch.cuda.device_count()
        )  # srun may show a rank only its own
    else:
        torch.set_num_threads(1)  # a rank is one core, as under torchrun
    lengths = request.seq or [request.baselines[0].seq_len]
    sizes = itertools.product(request.tp, request.batch or [1], lengths)
    points = [_Point(*each) for each in dict.fromkeys(sizes)]
    job = request.job | {"layout": {}}  # each row has its own tp
    subject = {"job": job} | platform_in_use(request.device, "transformers")
    table = _Table(request.out / f"layer_times_rank{rank}.csv", subject)

    left = [point for point in points if not table.has(point)]
    progress = Progress()
    for done, point in enumerate(left, len(points) - len(left)):
        if rank == 0:
            progress.start(str(point), done, len(points))
        if rows := _rows(_last_layer_alone(job, point.seq_len), request.device, point):
            table.add(rows)
        else:
            say(f"{point} ran out of memory on rank {rank}, and is skipped.")
    if not any(table.has(point) for point in points):
        raise Error("every point ran out of memory; give a smaller --batch or --seq")

    fit = f"autotune fit {shlex.quote(str(request.out))} --job JOB --out profile.yaml"
    if left:
        print(f"Wrote {table.path}. Next: {fit}")
    else:
        print(f"{table.path} is already finished. To measure anew, remove it. Next: {fit}")
