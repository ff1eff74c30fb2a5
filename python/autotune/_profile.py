"""Measuring a machine or a model's layers, and turning the measurements into a profile."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autotune import _core
from autotune._error import Error
from autotune._job import JobSource, overrides_of, read_job, with_job

File = str | os.PathLike[str]


@dataclass(frozen=True)
class FitResult:
    """`profile` is the text of the profile. It prints as its `report`."""

    profile: str
    report: str
    warnings: list[str]

    def __str__(self) -> str:
        return self.report.rstrip("\n")


def profile(
    job: JobSource = None,
    /,
    *,
    out: File,
    hardware: bool = False,
    device: str = "cuda",
    run: str = "",
    batch: Sequence[int] = (),
    seq: Sequence[int] = (),
    sharded: bool = False,
    timeout: int | None = None,
    seconds: int = 200,
    aiob: File = "",
    **keys: Any,
) -> str:
    """Measure into the folder `out`, in a process of its own, and return the command's summary.

    `job` and `keys` are as in `search`, and the others are the command's options.
    """
    command = os.path.join(os.path.dirname(__file__), "bin", "autotune")
    options = (
        hardware,
        device,
        run,
        batch,
        seq,
        sharded,
        timeout,
        seconds,
        os.path.expanduser(aiob),
    )
    return _core.profile(
        read_job(job, keys), os.path.expanduser(out), *options, sys.executable, command
    )


def fit(
    *paths: File, out: File = "", job: File | None = None, check: Sequence[File] = (), **keys: Any
) -> FitResult:
    """Turn measurements, or folders of them, into a profile.

    Args:
        out: Where to write the profile, which other calls take as `profile=`.
        job: A job file that says what was measured, where the files do not. `keys` override it.
        check: Also report the error on these, which are not fitted.
    """
    if keys and job is None:
        raise Error(f"{next(iter(keys))} overrides a job; give job= too")
    fitted, held_out = ([os.path.expanduser(each) for each in files] for files in (paths, check))
    text, report, *warnings = with_job(
        job,
        overrides_of(keys),
        lambda file, sets: _core.fit(fitted, file, sets, held_out, os.path.expanduser(out)),
    )
    return FitResult(text, report, warnings)
