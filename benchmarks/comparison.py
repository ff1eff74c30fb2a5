"""What the benchmarks that put measured figures beside predicted ones share."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
BINARY = Path(os.environ.get("AUTOTUNE", ROOT / "build/autotune"))
GIB = 2**30


@dataclass(frozen=True)
class Row:
    case: str
    figure: str
    measured: str
    predicted: str = ""
    error: str = ""


def compared(case: str, figure: str, measured: float, predicted: float) -> Row:
    error = f"{predicted / measured - 1:+.1%}"
    return Row(case, figure, f"{measured:.4g}", f"{predicted:.4g}", error)


def failure(case: str, why: str) -> Row:
    return Row(case, "failed", " ".join(why.split())[-200:])


def table(lines: Iterable[Sequence[str]]) -> str:
    """In Markdown."""
    heading, *rows = ([cell.replace("|", "/") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, ["---"] * len(heading), *rows])


@dataclass(frozen=True)
class Job:
    """A job file of the examples, with `settings` as after --set, separated by spaces."""

    file: Path
    settings: str

    @staticmethod
    def on(device: str, settings: str) -> Job:
        """On one GPU unless the settings say otherwise; for `cpu`, a tiny model."""
        if device == "cpu":
            return Job(ROOT / "examples/tiny.yaml", f"gpus=1 {settings}")
        return Job(ROOT / "examples/llama3-70b.yaml", f"gpu={device} gpus=1 {settings}")

    def arguments(self) -> list[str]:
        return [str(self.file), *(f"--set={setting}" for setting in self.settings.split())]

    def ask(self, *verb: str) -> dict[str, Any]:
        command = [str(BINARY), *verb, *self.arguments(), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if not done.stdout:
            raise RuntimeError(done.stderr)
        return dict(json.loads(done.stdout))


def sizes_at_the_limit(device: str, settings: str) -> dict[int, str]:
    """The largest micro-batch that is said to fit, and the next. On a CPU, only the first."""

    def at(size: int) -> str:
        return f"{settings} global_batch={size} micro_batch={size}"

    if device == "cpu":
        return {1: at(1)}
    size = 1
    while Job.on(device, at(size + 1)).ask("estimate")["fits"]:
        size += 1
    return {each: at(each) for each in (size, size + 1)}


def measure(command: Sequence[str | Path], environment: dict[str, str]) -> dict[str, Any]:
    """What step_meter.py printed in that program, or its `failure`."""
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    _, found, result = done.stdout.rpartition("\nRESULT ")
    if found:
        return dict(json.loads(result.splitlines()[0]))
    if "OutOfMemoryError" in done.stderr:
        return {}
    print(done.stdout, done.stderr, sep="\n", flush=True)
    return {"failure": done.stderr}


def step_rows(case: str, measured: dict[str, Any], plan: dict[str, Any]) -> Iterator[Row]:
    """The first of several ranks runs on a fake process group, so that only its memory counts."""
    if "failure" in measured:
        yield failure(case, measured["failure"])
        return
    yield Row(case, "fits", str(bool(measured)), f"{plan['fits']}, risk {plan['oom_risk']:.0%}")
    for kind in ("allocated", "reserved"):
        if kind in measured:
            predicted = plan["stages"][0][f"peak_{kind}_bytes"]
            yield compared(case, f"{kind} GiB", measured[kind] / GIB, predicted / GIB)
    if "outside" in measured:
        yield Row(case, "GiB outside PyTorch", f"{measured['outside'] / GIB:.2f}")
    if measured and plan["cluster"]["gpus"] == 1:
        yield compared(case, "step s", measured["step_s"], plan["step_s"])
