"""Run all that needs a GPU, part by part, and write one table of measured beside predicted.

Each part has a time limit, and one that fails is a row of the table. Parts that ran earlier into
the same folder stay in it. With `cpu` for the GPU, the same code runs on tiny models.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import megatron_on_gpu
import trainer_on_gpu
from comparison import BINARY, GIB, HERE, Job, Row, compared, failure, table


def output_of(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(
        command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=False
    )
    print(done.stdout, flush=True)
    done.check_returncode()
    return done.stdout


def self_check(args: argparse.Namespace) -> Iterator[Row]:
    if args.device == "cpu":
        yield Row("CUDA's operators", "skipped", "a CPU has none")
        return
    text = output_of(BINARY, "profile", "--self-check")
    yield Row("CUDA's operators", "agree with the CPU's", str(text.count("agrees")))
    yield Row("CUDA's operators", "are absent", str(text.count("skipped")))


def kernels(args: argparse.Namespace) -> Iterator[Row]:
    folder = args.out / "kernels"
    text = output_of(HERE / "profile_held_out.sh", args.device, folder, QUICK="1")
    for model, report in re.findall(r"^== (\w+)\n(.*?)(?=^==|\Z)", text, re.M | re.S):
        held_out = report.partition("held out")[2]
        for curve, count, median in re.findall(r"^(\S+) +(\d+) +(\S+%) +\S+%$", held_out, re.M):
            yield Row(
                f"{curve}, of the {model} model", "median time", f"{count} shapes", "", median
            )


def layers(args: argparse.Namespace) -> Iterator[Row]:
    text = output_of(HERE / "layers_held_out.sh", args.device, QUICK="1")
    figures = r"^(dense|moe) +(\d+) +(\d+) +(\S+) +(\S+)% +(\S+) +(\S+)%$"
    for kind, tp, tokens, mib, mib_error, ms, ms_error in re.findall(figures, text, re.M):
        for figure, measured, error in (("kept MiB", mib, mib_error), ("ms", ms, ms_error)):
            predicted = float(measured) * (1 + float(error) / 100)
            yield compared(f"{kind}, tp {tp}, {tokens} tokens", figure, float(measured), predicted)


def pretrain_script(args: argparse.Namespace) -> Path:
    if args.megatron is None:
        sys.exit("give --megatron, the path of Megatron-LM's pretrain_gpt.py")
    return Path(args.megatron)


def megatron(args: argparse.Namespace) -> Iterator[Row]:
    return megatron_on_gpu.rows(args.device, pretrain_script(args))


def around_megatron(args: argparse.Namespace) -> Iterator[Row]:
    """`profile --run` and then `tune`, whose trials check that profile."""
    cpu = args.device == "cpu"
    sizes = f"{megatron_on_gpu.ON_CPU} global_batch=2" if cpu else megatron_on_gpu.LLAMA
    job = Job.on(args.device, f"framework=megatron tp=1 pp=1 recompute=none {sizes}")
    run = f"{shlex.join(megatron_on_gpu.program(pretrain_script(args)))} {{flags}}"
    os.environ.update(megatron_on_gpu.FIRST_RANK, WORLD_SIZE="1", STEP_METER="off")
    measured, profile = args.out / "baselines", args.out / "baselines.yaml"
    device = f"--device={'cpu' if cpu else 'cuda'}"
    output_of(BINARY, "profile", *job.arguments(), device, "--out", measured, "--run", run)
    output_of(BINARY, "fit", measured, "--out", profile)

    job = Job(job.file, f"{job.settings} cluster.profile={profile}")
    trials = ["--trials", "1" if cpu else "2", "--steps", "3", "--out", str(args.out / "tuned")]
    for trial in job.ask("tune", *trials, "--run", run)["runs"]:
        case = f"a trial at micro-batch {trial['layout']['micro_batch']}, with the profile"
        if trial["outcome"] != "ran":
            yield failure(case, trial["outcome"])
            continue
        for key, figure, unit in (("step_s", "step s", 1), ("peak_allocated_bytes", "GiB", GIB)):
            if trial["measured"][key]:
                yield compared(
                    case, figure, trial["measured"][key] / unit, trial["predicted"][key] / unit
                )


def trainer(args: argparse.Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from trainer_on_gpu.rows(args.device, Path(folder))


# With the seconds that each may take: under 20 minutes in all.
PARTS: dict[str, tuple[Callable[[argparse.Namespace], Iterator[Row]], int]] = {
    "self-check": (self_check, 40),
    "kernels": (kernels, 170),
    "layers": (layers, 150),
    "megatron": (megatron, 300),
    "tune": (around_megatron, 190),
    "trainer": (trainer, 310),
}


def rows_file(args: argparse.Namespace, part: str) -> Path:
    return Path(args.out / f"{part}.jsonl")


def record(args: argparse.Namespace, part: str, row: Row) -> None:
    with rows_file(args, part).open("a") as file:
        print(json.dumps(dataclasses.astuple(row)), file=file)


def supervise(args: argparse.Namespace, part: str) -> None:
    """Runs the part in a process group of its own, so that its limit ends all that it started."""
    limit = PARTS[part][1]
    log = args.out / f"{part}.log"
    rows_file(args, part).write_text("")
    command = [sys.executable, __file__, *sys.argv[1:], "--inside", part]
    with log.open("w") as file:
        child = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
        try:
            why = "" if child.wait(limit) == 0 else log.read_text(errors="replace")
        except subprocess.TimeoutExpired:
            why = f"it took more than {limit} s"
        finally:
            for ending in (signal.SIGINT, signal.SIGKILL):  # the first lets a tune end its trial
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(child.pid, ending)
                    child.wait(5)
    if why or not rows_file(args, part).read_text():
        record(args, part, failure(f"see {log.name}", why or "it gave no figure"))


def main() -> int:
    parser = argparse.ArgumentParser(prog="on_gpu.sh", description=__doc__)
    parser.add_argument("device", help="the GPU's name, as cluster.gpu; or cpu")
    parser.add_argument("--out", type=lambda name: Path(name).resolve(), required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="parts")
    parser.add_argument("--megatron", metavar="PRETRAIN_GPT_PY")
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        for row in PARTS[args.inside][0](args):
            record(args, args.inside, row)
        return 0

    args.out.mkdir(parents=True, exist_ok=True)
    for part in args.only:
        print(f"{part}, for up to {PARTS[part][1]} s", file=sys.stderr, flush=True)
        supervise(args, part)
    lines = [
        [part, *json.loads(line)]
        for part in PARTS
        if rows_file(args, part).exists()
        for line in rows_file(args, part).read_text().splitlines()
    ]
    text = table([["part", *(field.name for field in dataclasses.fields(Row))], *lines])
    (args.out / "table.md").write_text(text)
    print(text, end="")
    return int(any(figure == "failed" for _, _, figure, *_ in lines))


if __name__ == "__main__":
    sys.exit(main())
