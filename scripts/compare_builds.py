#!/usr/bin/env python3
"""Check that two builds of the command give the same answers, to the last digit.

It asks both about the examples, the stored files and seeded jobs. JSON and YAML are compared
once parsed, and a trace's times to 1e-9 of the step. The exit status is 1 if any answer differs.
"""

import argparse
import difflib
import json
import resource
import shelve
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import yaml
from seeded_jobs import FRAMEWORKS, PRESETS, ROOT, serving_job, training_job

TARGETS = {
    "megatron": ["megatron", "megatron-bridge", "slurm"],
    "deepspeed": ["deepspeed", "trainer", "trl", "accelerate"],
    "transformers": ["trainer", "trl", "accelerate", "slurm"],
    "torchtitan": ["torchtitan", "slurm"],
    "vllm": ["vllm"],
    "sglang": ["sglang"],
}
STORED = "tests/stored/format-1"
MOST_SLOWDOWN = 1.1

Question = tuple[tuple[str, ...], str]  # the arguments, and the job on stdin
Answer = tuple[int, str, str]


def about(job: dict[str, Any], verb: str, *options: str) -> Question:
    return (verb, "/dev/stdin", *options), json.dumps(job)


def seeded_questions(seed: int) -> Iterator[Question]:
    make = serving_job if seed % 6 == 0 else training_job
    job = make(seed, True)
    yield about(job, "estimate", "--json")
    task = job.get("serving") or job["training"]
    targets = TARGETS.get(task.get("engine") or task["framework"], [])
    if targets:
        yield about(job, "export", "--to", targets[seed // 6 % len(targets)])
    if seed % 5 == 0:
        yield about(job, "estimate", "--against", "tp=2", *["--json"] * (seed % 2))
    if seed % 7 == 0:
        yield about(job, "export", "--to", ["trace", "aicb", "simai"][seed % 3])
    if seed % 11 == 0:
        yield about(make(seed, False), "search", "--json", "--threads", "1")


def example_searches() -> list[Question]:
    files = sorted(ROOT.glob("examples/*.yaml"))
    return [(("search", f"examples/{file.name}", "--json", "--threads", "1"), "") for file in files]


def questions(jobs: int) -> Iterator[Question]:
    yield from example_searches()
    for preset in PRESETS:
        for framework in FRAMEWORKS:
            training = {"framework": framework, "seq_len": 1024, "global_batch": 32}
            job = {"model": preset, "cluster": {"gpu": "h200", "gpus": 16}, "training": training}
            yield about(job, "search", "--top", "3", "--threads", "1")
    for job_file, profile in (("examples/tiny", "fitted"), (f"{STORED}/tune", "tuned/profile")):
        with_profile = ("--set", f"profile={STORED}/{profile}.yaml")
        yield ("search", f"{job_file}.yaml", "--json", *with_profile), ""
    yield ("sweep", "examples/llama3-70b.yaml", "--over", "gpus=8,64", "--json"), ""
    yield ("ranks", "examples/deepseek-v3-nvidia.yaml", "--json"), ""
    for seed in range(jobs):
        yield from seeded_questions(seed)


def ask(binary: Path, question: Question) -> Answer:
    arguments, job = question
    ran = subprocess.run([binary, *arguments], input=job, capture_output=True, text=True, cwd=ROOT)
    return ran.returncode, ran.stdout, ran.stderr


def same_trace(old: str, new: str) -> bool:
    before, after = (json.loads(text)["traceEvents"] for text in (old, new))
    limit = 1e-9 * max(event.get("ts", 0) for event in before) + 1e-3  # and a rounded nanosecond
    return len(before) == len(after) and all(
        all(abs(a.pop(key, 0) - b.pop(key, 0)) <= limit for key in ("ts", "dur")) and a == b
        for a, b in zip(before, after, strict=True)
    )


def same(question: Question, old: Answer, new: Answer) -> bool:
    if old == new or old[0::2] != new[0::2] or not new[1]:
        return old == new
    if "trace" in question[0]:
        return same_trace(old[1], new[1])
    if {"--json", "deepspeed"} & set(question[0]):
        return bool(json.loads(old[1]) == json.loads(new[1]))
    if {"accelerate", "trl", "megatron-bridge"} & set(question[0]):
        return bool(yaml.safe_load(old[1]) == yaml.safe_load(new[1]))
    return False


def cpu_seconds(binary: Path, question: Question) -> float:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start = spent()
    ask(binary, question)
    return spent() - start


def slower_searches(old: Path, new: Path) -> int:
    slower = 0
    for question in example_searches():
        turns = [(cpu_seconds(old, question), cpu_seconds(new, question)) for _ in range(5)]
        before, after = map(min, zip(*turns, strict=True))
        slower += after > MOST_SLOWDOWN * before
        print(f"{question[0][1]:40} {before:7.3f} s {after:7.3f} s {after / before:6.2f}")
    return slower


def different_answers(old: Path, new: Path, jobs: int, recording: str) -> int:
    asked = list(questions(jobs))
    statuses: Counter[int] = Counter()
    different = 0
    with shelve.open(recording) as recorded, ThreadPoolExecutor(2) as pool:
        missing = [question for question in asked if repr(question) not in recorded]
        for question, answer in zip(missing, pool.map(lambda q: ask(old, q), missing), strict=True):
            recorded[repr(question)] = answer
        for question, after in zip(asked, pool.map(lambda q: ask(new, q), asked), strict=True):
            before = recorded[repr(question)]
            statuses[before[0]] += 1
            if same(question, before, after):
                continue
            different += 1
            was, now = ("\n".join(map(str, answer)).splitlines() for answer in (before, after))
            changes = list(difflib.unified_diff(was, now, n=0, lineterm=""))[2:12]
            print(" ".join(question[0]), question[1], *changes, sep="\n", end="\n\n")
    print(f"{different} of {len(asked)} answers differ; by exit status: {dict(statuses)}")
    return different


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("--jobs", type=int, default=4000, help="seeded ones (default: 4000)")
    parser.add_argument("--recording", help="a file that keeps OLD's answers for the next time")
    parser.add_argument("--speed", action="store_true", help="time the examples' searches instead")
    options = parser.parse_args()
    old, new = options.old.resolve(), options.new.resolve()
    if options.speed:
        return slower_searches(old, new) > 0
    with tempfile.TemporaryDirectory() as folder:
        recording = options.recording or f"{folder}/answers"
        return different_answers(old, new, options.jobs, recording) > 0


if __name__ == "__main__":
    sys.exit(main())
