#!/usr/bin/env python3
"""The planner's speed in CPU time, beside that of llm-analysis on the same machine.

It needs a release build with the tests on, PyYAML, and `pip install --no-deps llm-analysis fire
termcolor`. The exit status is 1 if a figure misses its goal.
"""

import argparse
import csv
import itertools
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "scripts"))

from seeded_jobs import training_job  # noqa: E402

Job = dict[str, Any]

DEEPSEEK: Job = {
    "model": "deepseek-v3",
    "cluster": {"gpu": "h800", "gpus": 2048},
    "training": {"seq_len": 4096, "global_batch": 15360, "precision": "fp8"},
}
ROWS = 10_000
JOBS = 500
RUN_COLUMNS = ["tp", "pp", "cp", "vpp", "micro_batch", "sequence_parallel", "zero_stage"]
RUN_COLUMNS += ["recompute", "recompute_layers", "tp_overlap", "cp_exchange", "pipeline_layout"]


class Figure(NamedTuple):
    name: str
    value: float
    least: float | None = None
    most: float | None = None

    def misses(self) -> bool:
        return self.value < (self.least or 0) or self.value > (self.most or self.value)

    def __str__(self) -> str:
        goal = f"at least {self.least:g}" if self.least else ""
        goal = f"at most {self.most:g}" if self.most else goal
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        return f"{self.name:64}{value:>10}  {goal}{' MISSED' * self.misses()}".rstrip()


def run(build: Path, *arguments: str, job: Job | None = None) -> tuple[float, int, str]:
    """The command's CPU seconds, its exit status and its output."""

    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = spent()
    command = [str(build / "autotune"), *arguments]
    ran = subprocess.run(command, input=json.dumps(job), capture_output=True, text=True)
    return spent() - start, ran.returncode, ran.stdout


def llm_analysis_rate() -> float:
    """Its estimates in a CPU second, of a model that has Llama 3 70B's layers."""
    try:
        from llm_analysis.analysis import train  # type: ignore[import-not-found, unused-ignore]
    except ImportError:
        sys.exit("this needs llm-analysis: pip install --no-deps llm-analysis fire termcolor")
    layouts = list(itertools.product([2, 4, 8], [1, 2, 4, 8], [0, 2])) * 20
    rates = []
    for _ in range(3):
        start = time.process_time()
        for tp, pp, recompute in layouts:
            train(
                "upstage_Llama-2-70b-instruct-v2", "h100-sxm-80gb", log_level="CRITICAL",
                total_num_gpus=256, global_batch_size=256, batch_size_per_gpu=1, seq_len=4096,
                tp_size=tp, pp_size=pp, activation_recomputation=recompute, ds_zero=1,
                total_num_tokens=10**12,
            )  # fmt: skip
        rates.append(len(layouts) / (time.process_time() - start))
    return max(rates)


def searches(build: Path) -> Iterator[Figure]:
    theirs = llm_analysis_rate()
    lines = subprocess.check_output([build / "search_speed"], text=True).splitlines()[1:]
    goals = {"Llama 3 70B, 256 GPUs": 0.1, "DeepSeek-V3, 16,384 GPUs": 0.6}
    for line in lines:
        name, _, cpu_s, _, rate, _ = line.strip().rsplit(maxsplit=5)
        if "no pruning" not in name:
            yield Figure(f"search: {name}, CPU s", float(cpu_s), most=goals.get(name))
            continue
        yield Figure("llm-analysis, estimates a CPU second", theirs)
        yield Figure("search without pruning, layouts a CPU second", float(rate))
        yield Figure("  times as many", float(rate) / theirs, least=300)


def sweep(build: Path) -> Iterator[Figure]:
    cpu_s, status, _ = run(build, "sweep", "/dev/stdin", "--over", "gpus=64..4096", job=DEEPSEEK)
    assert status == 0
    yield Figure("sweep: DeepSeek-V3, 64 to 4,096 GPUs, CPU s", cpu_s, most=4)


def made_up_runs(build: Path) -> Iterator[Job]:
    """The plans of many jobs, no two alike, on a cluster that is a fifth slower than predicted."""
    noise = random.Random(0)
    for seq_len, batch, gpus, model in itertools.product(
        [2048, 4096, 8192, 1024], [256, 512, 1024], [32, 64, 128, 256],
        ["llama3-8b", "llama3-70b", "qwen3-32b"],
    ):  # fmt: skip
        training = {"seq_len": seq_len, "global_batch": batch}
        job = {"model": model, "cluster": {"gpu": "h100", "gpus": gpus}, "training": training}
        found = run(build, "search", "/dev/stdin", "--top", "100", "--json", job=job)[2]
        for plan in json.loads(found)["plans"]:
            layout = plan["layout"]
            if layout["recompute"] == "selective" or layout["offload"] != "none":
                continue
            row = {"model": model, "gpu": "h100", "gpus": gpus} | training
            row |= {key: str(layout[key]).replace("True", "true") for key in RUN_COLUMNS}
            yield row | {"step_s": f"{plan['step_s'] * 1.2 * noise.lognormvariate(0, 0.03):.4g}"}


def calibrate(build: Path) -> Iterator[Figure]:
    rows = list(itertools.islice(made_up_runs(build), ROWS))
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "runs.csv")
        with table.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
        cpu_s, status, _ = run(build, "calibrate", str(table), "--out", f"{folder}/profile.yaml")
    assert status == 0
    yield Figure(f"calibrate: {len(rows):,} rows, CPU s", cpu_s, most=10)


def seeded(build: Path) -> Iterator[Figure]:
    """A job that is refused, as for keys that contradict each other, does not count."""
    times: dict[int, float] = {}
    for seed in itertools.count():
        cpu_s, _, answer = run(build, "search", "/dev/stdin", job=training_job(seed, False))
        if answer:
            times[seed] = cpu_s
        if len(times) == JOBS:
            break
    slowest = max(times, key=times.__getitem__)
    name = f"{JOBS} seeded searches with advice"
    yield Figure(f"{name}: the median, CPU s", statistics.median(times.values()))
    yield Figure(f"{name}: the slowest (seed {slowest}), CPU s", times[slowest], most=3)


def main() -> int:
    parts: dict[str, Callable[[Path], Iterator[Figure]]]
    parts = {part.__name__: part for part in (searches, sweep, calibrate, seeded)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="(default: build/)")
    parser.add_argument("--only", choices=parts, action="append", help="one part; repeatable")
    options = parser.parse_args()
    missed = False
    for name in options.only or parts:
        for figure in parts[name](options.build.resolve()):
            print(figure, flush=True)
            missed |= figure.misses()
    return missed


if __name__ == "__main__":
    sys.exit(main())
