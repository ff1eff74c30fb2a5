#!/usr/bin/env python3
"""Replay published sweeps of layouts as the cluster, to judge the tuner and the calibration.

DATA is that of scripts/fit_constants.py. The constants for a sweep are fitted without the runs and
the kernel timings of its source. docs/calibration.md has the figures.
"""

from __future__ import annotations

import argparse
import json
import math
import random
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import mean, median
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "scripts"))

from fit_constants import Row, evidence, rows_of, run  # noqa: E402

SAFE_RISK = 0.02
TRIALS = 5
NEAR = 1.01  # of the best step time
DRAWS = 100  # of the runs to calibrate on, for each sweep
FEWEST_TIMED = 3


@dataclass
class Sweep:
    source: str
    name: str
    rows: list[Row]

    @property
    def times(self) -> dict[int, float]:
        return {i: float(row["step_s"]) for i, row in enumerate(self.rows) if row["step_s"]}

    def regret(self, tried: list[int]) -> float:
        """The best trial's step time over the best of all."""
        times = self.times
        return min((times[i] for i in tried if i in times), default=math.inf) / min(times.values())


@dataclass
class Errors:
    """Over the runs that a calibration did not see."""

    time: float
    inside: float
    half_width: float


@dataclass
class Replay:
    sweep: Sweep
    tuned: list[int]
    ranked: list[int]
    errors: dict[int, Errors]  # by the number of runs calibrated on
    floor: float  # the median error that is left on the runs themselves, if all are calibrated on

    def random_chance(self, trials: int) -> float:
        count = len(self.sweep.rows)
        far = sum(self.sweep.regret([i]) > NEAR for i in range(count))
        return 1 - math.comb(far, min(trials, count)) / math.comb(count, min(trials, count))


def sweeps_of(data: Path) -> list[Sweep]:
    groups = defaultdict(list)
    for table in sorted((data / "runs").glob("*.csv")):
        for row in rows_of(table):
            if row["sweep"] and (row["step_s"] or row["outcome"] == "oom"):
                groups[row["source"], row["sweep"]].append(row)
    sweeps = (Sweep(source, name, rows) for (source, name), rows in groups.items())
    return [sweep for sweep in sweeps if len(sweep.times) >= FEWEST_TIMED]


def answers(program: str, lines: list[str], *arguments: str) -> list[str]:
    command = [str(ROOT / "build" / program), *arguments]
    text = "\n".join(lines)
    done = subprocess.run(command, input=text, text=True, check=True, stdout=subprocess.PIPE)
    return done.stdout.splitlines()


def constants_without(source: str, gpus: set[str], data: Path, keep: Path | None) -> dict[str, str]:
    file = keep / f"without-{source}.txt" if keep else None
    if file and file.exists():
        lines = file.read_text().splitlines()
    else:
        others = [line for line in evidence(data) if not line.split()[1].startswith(source)]
        lines = answers("print_constants", others, *sorted(gpus))
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("\n".join(lines))
    return {line.split()[0]: line for line in lines}


def errors_of(sweep: Sweep, draws: list[tuple[int, ...]], predictions: list[Any]) -> Errors:
    unseen = [
        (step_s, predicted[i]["step_s"], *predicted[i]["step_s_range"])
        for seen, predicted in zip(draws, predictions, strict=True)
        for i, step_s in sweep.times.items()
        if i not in seen
    ]
    return Errors(
        median(abs(predicted / measured - 1) for measured, predicted, _, _ in unseen),
        mean(low <= measured <= high for measured, _, low, high in unseen),
        median((high - low) / 2 / predicted for _, predicted, low, high in unseen),
    )


def calibrate_on(runs: tuple[int, ...]) -> str:
    return " ".join(["calibrate", *map(str, runs)])


def standing(plan: dict[str, Any]) -> tuple[bool, bool, float]:
    """A search's order: safe plans, then tight ones, each by the time that is expected."""
    risk = plan["oom_risk"]
    return not plan["fits"], risk > SAFE_RISK, -(1 - risk) / plan["step_s"]


def replay(sweep: Sweep, constants: str) -> Replay:
    def ask(requests: list[str]) -> list[Any]:
        lines = [constants, *map(run, sweep.rows), *requests]
        return [json.loads(line) for line in answers("replay_sweep", lines)]

    tuned, plain, fitted = ask(["tune", calibrate_on(()), calibrate_on(tuple(sweep.times))])
    ranked = sorted(range(len(plain)), key=lambda i: standing(plain[i]))
    errors = {}
    for count in (0, 1, 3) if len(sweep.times) > FEWEST_TIMED else ():
        draws = list(combinations(sweep.times, count))
        draws = random.Random(0).sample(draws, min(DRAWS, len(draws)))
        errors[count] = errors_of(sweep, draws, ask([calibrate_on(seen) for seen in draws]))
    return Replay(sweep, tuned, ranked, errors, errors_of(sweep, [()], [fitted]).time)


Columns = dict[str, Callable[[list[Replay]], str]]


def found(order: Callable[[Replay], list[int]]) -> Callable[[list[Replay]], str]:
    return lambda some: str(sum(each.sweep.regret(order(each)) <= NEAR for each in some))


def error(count: int, field: str) -> Callable[[list[Replay]], str]:
    return lambda some: f"{median(getattr(each.errors[count], field) for each in some):.1%}"


TUNING: Columns = {
    "sweeps": lambda some: str(len(some)),
    "tuner": found(lambda each: each.tuned[:TRIALS]),
    "ranking": found(lambda each: each.ranked[:TRIALS]),
    "random": lambda some: f"{sum(each.random_chance(TRIALS) for each in some):.1f}",
    "tuner, 3": found(lambda each: each.tuned[:3]),
    "ranking, 3": found(lambda each: each.ranked[:3]),
    "random, 3": lambda some: f"{sum(each.random_chance(3) for each in some):.1f}",
    "no limit": found(lambda each: each.tuned),
    "its trials": lambda some: f"{mean(len(each.tuned) for each in some):.1f}",
}
CALIBRATION: Columns = {
    "sweeps": lambda some: str(len(some)),
    "no run": error(0, "time"),
    "1 run": error(1, "time"),
    "3 runs": error(3, "time"),
    "mean, 3": lambda some: f"{mean(each.errors[3].time for each in some):.1%}",
    "floor": lambda some: f"{median(each.floor for each in some):.1%}",
    "inside, 0": lambda some: f"{mean(each.errors[0].inside for each in some):.0%}",
    "inside, 3": lambda some: f"{mean(each.errors[3].inside for each in some):.0%}",
    "width, 0": error(0, "half_width"),
    "width, 3": error(3, "half_width"),
}


def print_table(title: str, columns: Columns, replays: list[Replay]) -> None:
    groups = defaultdict(list)
    for each in replays:
        groups[each.sweep.source].append(each)
    groups[f"over {TRIALS} layouts"] = [each for each in replays if len(each.sweep.rows) > TRIALS]
    groups["all"] = replays
    print(f"\n{title}\n{'':16}", *(f"{name:>10}" for name in columns))
    for name, some in groups.items():
        if some:
            print(f"{name:16}", *(f"{cell(some):>10}" for cell in columns.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the fits for the next call")
    args = parser.parse_args()
    targets = ["--target", "print_constants", "replay_sweep"]
    subprocess.run(["cmake", "--build", ROOT / "build", *targets], check=True)

    sweeps = sweeps_of(args.data)
    gpus = {sweep.rows[0]["gpu"] for sweep in sweeps}
    constants = {
        source: constants_without(source, gpus, args.data, args.keep)
        for source in sorted({sweep.source for sweep in sweeps})
    }
    replays = [replay(sweep, constants[sweep.source][sweep.rows[0]["gpu"]]) for sweep in sweeps]

    print_table(f"Sweeps in which {TRIALS} trials came within 1% of the best", TUNING, replays)
    for each in replays:
        if (regret := each.sweep.regret(each.tuned[:TRIALS])) > NEAR:
            print(f"missed by {regret - 1:.1%}: {each.sweep.source} {each.sweep.name}")
    calibrated = [each for each in replays if each.errors]
    print_table("Error in step time on the other runs: median of sweeps", CALIBRATION, calibrated)


if __name__ == "__main__":
    main()
