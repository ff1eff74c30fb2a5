#!/usr/bin/env python3
"""Estimates for each CPU second from Python, beside llm-analysis.

llm-analysis pins an old transformers, so give it an environment of its own:

    python -m venv .cache/theirs && .cache/theirs/bin/pip install llm-analysis
    benchmarks/python_speed.py --beside .cache/theirs/bin/python
"""

import argparse
import random
import subprocess
import time
from collections.abc import Callable
from typing import Any

import autotune

JOB: dict[str, Any] = {"gpu": "h100", "gpus": 256, "seq_len": 4096, "global_batch": 256}
GRID: dict[str, list[Any]] = {
    "tp": [1, 2, 4, 8],
    "cp": [1, 2, 4],
    "pp": [1, 2, 4, 8, 16],
    "micro_batch": [1, 2, 4],
    "dp_overlap": [True, False],
    "recompute_layers": [0, 1, 2, 3, 4, 5],
}
ROUNDS = 5

# Its model has the shape of Llama 3 70B, but for the vocabulary.
THEIRS = """
import logging, time
from llm_analysis import analysis, config, logger
logger.logger.setLevel(logging.CRITICAL)
model = config.get_model_config_by_name("upstage_Llama-2-70b-instruct-v2")
gpu = config.get_gpu_config_by_name("h100-sxm-80gb")
dtype = config.get_dtype_config_by_name("w16a16e16")
def rate():
    start = time.process_time()
    for tp, pp in [(8, 2), (8, 4), (4, 8), (8, 8)] * 250:
        sizes = config.ParallelismConfig(tp_size=tp, pp_size=pp, dp_size=256 // tp // pp)
        analysis.LLMAnalysis(model, gpu, dtype, sizes).training(
            batch_size_per_gpu=1, global_batch_size=256, seq_len=4096,
            activation_recomputation=analysis.ActivationRecomputation.FULL,
            ds_zero=analysis.DSZeRO.STAGE_1)
    return 1000 / (time.process_time() - start)
print(max(rate() for _ in range(5)))
"""


def rate(count: int, work: Callable[[int], object]) -> float:
    """The best of some rounds. Each has another length, and so finds no earlier prices."""
    best = 0.0
    for _ in range(ROUNDS):
        JOB["seq_len"] += 128
        start = time.process_time()
        work(count)
        best = max(best, count / (time.process_time() - start))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", metavar="PYTHON", help="one that has llm-analysis")
    beside = parser.parse_args().beside
    table = autotune.estimate_many("llama3-70b", over=GRID, **JOB)
    legal = [row for row, error in enumerate(table["error"]) if error is None]
    columns = {key: [table[key][row] for row in legal] for key in GRID}
    layouts = [{key: table[key][row] for key in GRID} for row in legal]

    mixed = random.Random(0).sample(legal, len(legal))
    shuffled = {key: [table[key][row] for row in mixed] for key in GRID}

    def many(rows: dict[str, list[Any]]) -> Callable[[int], object]:
        return lambda _: autotune.estimate_many("llama3-70b", rows=rows, **JOB)

    def loop(read: Callable[[autotune.Estimate], object]) -> Callable[[int], object]:
        return lambda _: [read(autotune.estimate("llama3-70b", **JOB, **each)) for each in layouts]

    def other_jobs(count: int) -> object:
        jobs = (JOB | {"global_batch": 256 + 8 * more} for more in range(count))
        return [autotune.estimate("llama3-70b", **job, tp=8, pp=4).step_s for job in jobs]

    rates = {
        "a loop that reads fits and step_s": loop(lambda plan: (plan.fits, plan.step_s)),
        "a loop that reads every field": loop(lambda plan: plan.to_dict()),
        "a loop with another job each time": other_jobs,
        "estimate_many": many(columns),
        "estimate_many, with its rows shuffled": many(shuffled),
    }
    theirs = 0.0
    if beside:
        theirs = float(subprocess.check_output([beside, "-c", THEIRS], stderr=subprocess.DEVNULL))
        print(f"{theirs:>9,.0f}  llm-analysis")
    for name, work in rates.items():
        ours = rate(len(layouts), work)
        print(f"{ours:>9,.0f}  {name}" + (f": {ours / theirs:.1f} times" if theirs else ""))
    print(f"Each round has {len(layouts):,} different layouts of Llama 3 70B on 256 GPUs.")


if __name__ == "__main__":
    main()
