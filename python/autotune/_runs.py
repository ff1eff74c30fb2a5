"""Learning from real runs: from their logs, and from trials."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune import _core
from autotune._answer import Result, Saved
from autotune._job import JobSource, overrides_of, read_job, with_job
from autotune._progress import progress_line
from autotune._records import Layout


@dataclass(frozen=True)
class RunFigures:
    step_s: float | None
    peak_allocated_bytes: int | None
    peak_reserved_bytes: int | None


@dataclass(frozen=True)
class Run:
    """A real run, beside its prediction before and after calibration."""

    source: str
    layout: Layout
    outcome: str
    measured: RunFigures
    stage: int | None
    steps: int
    steady_steps: int
    notes: list[str]
    predicted: RunFigures
    calibrated: RunFigures
    likely_fault: bool
    set_aside: bool
    causes: list[str]


@dataclass(frozen=True)
class NextTrial:
    layout: Layout
    step_s: float
    required_bytes: int
    oom_risk: float
    chance: float
    command: list[str]
    environment: dict[str, str]


class CalibrateResult(Result):
    """The runs, and the factors that they give. `profile` is the text of the profile."""

    format: int
    gpu: str
    runs: list[Run]
    learned_from: int
    factors: dict[str, float]
    profile: str
    notes: list[str]


class TuneResult(CalibrateResult):
    """The trials are `runs`, and `best` is the index of the fastest."""

    best: int | None
    next: list[NextTrial]


def calibrate(
    *files: str | os.PathLike[str],
    out: str | os.PathLike[str] = "",
    job: str | os.PathLike[str] | None = None,
    **keys: Any,
) -> CalibrateResult:
    """Learn a profile from logs of Megatron or torchtitan, or from CSV files of runs.

    Args:
        *files: Runs on one kind of GPU.
        out: Where to write the profile, which other calls take as `profile=`.
        job: A job file, for what the files do not say.
        **keys: Keys of a job, such as `gpu="h100"`. They win over the files.

    Raises:
        Error: A file is bad, or something that a run's job needs is unknown.
    """
    paths = [os.path.expanduser(file) for file in files]
    with progress_line() as show:
        json, text = with_job(
            job,
            overrides_of(keys),
            lambda file, sets: _core.calibrate(paths, file, sets, os.path.expanduser(out), show),
        )
    return CalibrateResult(Saved(json, text))


def tune(
    job: JobSource = None,
    /,
    *,
    run: str | Sequence[str],
    out: str | os.PathLike[str] = "tuned",
    trials: int = 5,
    steps: int = 10,
    timeout: float = 600,
    dry_run: bool = False,
    retry: bool = False,
    threads: int = 0,
    **keys: Any,
) -> TuneResult:
    """Find the fastest layout in a few short trials. `job` and `keys` are as in `search`.

    Args:
        run: A trial's command, as text or as words, with placeholders such as {flags}.
        out: The folder of the journal, the logs and the profile. The same call resumes from it.
        trials: The most trials, with those of the journal.
        steps: The steady steps after which a trial is ended.
        timeout: The seconds without a step after which a trial has hung.
        dry_run: Run and write nothing; `next` has the likely trials and their commands.
        retry: Forget the trials that crashed or hung.

    Raises:
        Error: The job or the command is bad, or the folder holds another's journal.
    """
    # These would slow `import autotune`.
    from autotune._probe.files import spare
    from autotune._tune.tuner import Settings, Tuner

    settings = Settings(trials, steps, timeout, dry_run, retry, threads)
    whole, folder = read_job(job, keys), Path(out).expanduser()
    if isinstance(job, str | os.PathLike):
        spare(os.path.expanduser(job), folder / "profile.yaml")
    json, text = Tuner(whole, _core.stated_keys(whole), run, folder, settings).tune()
    return TuneResult(Saved(json, text))
