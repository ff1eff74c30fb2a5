"""The command's planning verbs, as functions."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from autotune import _core
from autotune._job import JobSource, axis_of, export_source, overrides_of, read_job, with_job
from autotune._progress import progress_line
from autotune._results import (
    Comparison,
    Launch,
    Ranks,
    SearchResult,
    SweepResult,
    WorkloadTime,
)


def search(
    job: JobSource = None, /, *, top: int = 10, threads: int = 0, **keys: Any
) -> SearchResult:
    """Rank the legal layouts that fit, best first. If none does, `plans` is empty.

    Args:
        job: A job file, a dict like one, or a trainer's own config or script. Or only the model: a
            preset, "org/name" on the Hugging Face Hub, a config.json or its folder, or a
            `transformers` config.
        top: The number of plans to return.
        threads: 0 uses every core. The result does not depend on it.
        **keys: Keys of a job, without their section (`gpus=256`, `tp=[4, 8]`), or whole sections
            (`layout=plan.layout`). They override `job`, and None restores a default.

    Raises:
        Error: The job is bad, or no layout is legal.
    """
    return SearchResult(read_job(job, keys).search(top, threads))


def compare(job: JobSource = None, /, *, against: Mapping[str, Any], **keys: Any) -> Comparison:
    """Price one layout beside the same job with the keys of `against`, such as `{"tp": 4}`."""
    return Comparison(read_job(job, keys).compare(read_job(job, keys, against)))


def sweep(
    job: JobSource = None,
    /,
    *,
    over: Mapping[str, Any],
    days: float = 0,
    threads: int = 0,
    **keys: Any,
) -> SweepResult:
    """Find the best plan for each combination of some keys' values.

    Args:
        over: For each key, a list of values, or a range as the command takes it:
            `{"gpus": "64..4096", "gpu": ["h100", "b200"]}`.
        days: Also find the fewest GPUs that get through the job's `tokens` in so many.
    """
    axes = [axis_of(key, values) for key, values in over.items()]
    with progress_line() as show:
        return SweepResult(
            with_job(
                job,
                overrides_of(keys),
                lambda file, sets: _core.sweep(file, sets, axes, days, threads, show),
            )
        )


def price(workload: str | os.PathLike[str], job: JobSource = None, /, **keys: Any) -> WorkloadTime:
    """Time an AICB workload's calls on the cluster of `job`, or of the keys `gpu` and `gpus`."""
    path = os.path.expanduser(workload)
    return WorkloadTime(
        with_job(job, overrides_of(keys), lambda file, sets: _core.price(path, file, sets))
    )


def ranks(
    job: JobSource = None,
    /,
    *,
    tokens: str | Sequence[str] = (),
    independent_ep: bool = False,
    **keys: Any,
) -> Ranks:
    """List one layout's process groups. `job` and `keys` are as in `search`.

    Args:
        tokens: Only the groups in which these vary, such as "dp-cp". By default, Megatron-Core's.
        independent_ep: Carve ep out of dp, so that a dp group has dp / ep ranks.
    """
    listed = [tokens] if isinstance(tokens, str) else tokens
    return Ranks(read_job(job, keys).ranks(listed, independent_ep))


def export(
    job: JobSource = None,
    /,
    *,
    to: str = "",
    like: str | os.PathLike[str] = "",
    diff: bool = False,
    threads: int = 0,
    stage: int = 0,
    collective: str = "",
    sizes: str = "1MiB..1GiB",
    **keys: Any,
) -> Launch:
    """Write the job's layout for a launcher, or the best one if the job leaves that open.

    `to` is a target of the command's `export --to`, such as "megatron". `stage`, `collective` and
    `sizes` are its options for "aicb" and "simai". Without `to`, the result is the trainer's file
    `like`, or else `job` itself, with the plan's settings; `diff` keeps only the lines that change.
    The other arguments are as in `search`.
    """
    source = export_source(read_job(like if job is None and like else job, keys), to, like)
    return Launch(source.export(to, threads, stage, collective, sizes, diff))
