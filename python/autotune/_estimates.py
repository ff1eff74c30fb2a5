"""One estimate, and many. Layouts of one job share its reading and its prices."""

import functools
import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from autotune import _core
from autotune._error import Error
from autotune._job import JobSource, read_job
from autotune._results import Estimate

_MOST_ROWS = 10_000_000
_PRESETS = frozenset(_core.preset_names())
_LAYOUT_KEYS = _core.layout_keys
_SCALARS = (bool, int, float, str)
_NAME_FILES = frozenset({"model", "profile"})


@functools.lru_cache(maxsize=64)
def _kept_estimator(preset: str, *entries: tuple[str, object, type]) -> _core.Estimator | None:
    """None for a job that a file could change, and for one that is not plain training."""
    keys = {key: value for key, value, _ in entries}
    if any(key in _NAME_FILES or not key.islower() or "." in key for key in keys):
        return None
    if any(kind not in _SCALARS for _, _, kind in entries):
        return None
    job = read_job(preset, keys)
    return _core.Estimator(job) if job.kind() == "training" else None


def _quick(job: JobSource, keys: dict[str, Any]) -> Estimate | None:
    if type(job) is dict and "model" not in keys and "model_type" not in job:
        keys = job | keys
        job = keys.pop("model", None)
    if type(job) is not str or job not in _PRESETS or os.access(job, os.F_OK):
        return None
    entries = [(key, value, type(value)) for key, value in keys.items() if key not in _LAYOUT_KEYS]
    try:
        estimator = _kept_estimator(job, *entries)
    except TypeError:  # a list or a dict
        return None
    fields = estimator.figures(keys) if estimator else None
    if fields is None:
        return None
    plan = Estimate.__new__(Estimate)
    fields["_source"] = estimator, keys
    plan.__dict__ = fields
    return plan


def estimate(job: JobSource = None, /, **keys: Any) -> Estimate:
    """Price one layout, whether or not it fits. `job` and `keys` are as in `search`.

    A layout key that is left out takes its default: 1 for a size, and the rest of the GPUs for dp.
    """
    return _quick(job, keys) or Estimate(read_job(job, keys).estimate())


def _listed(key: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise Error(f"{key} needs a list of values; give a single one as a keyword", key)
    return list(values.tolist() if hasattr(values, "tolist") else values)


def _columns(
    rows: Mapping[str, Any] | None, over: Mapping[str, Any] | None
) -> dict[str, list[Any]]:
    given = over if rows is None else rows
    if given is None or (rows is not None and over is not None):
        raise Error("estimate_many takes either rows or over; give one of them", "")
    columns = {key: _listed(key, values) for key, values in given.items()}
    lengths = [len(values) for values in columns.values()]
    if not columns or (over is None and len(set(lengths)) > 1):
        raise Error(f"estimate_many needs columns of one length, and these have {lengths}", "")
    count = lengths[0] if over is None else math.prod(lengths)
    if count > _MOST_ROWS:
        raise Error(f"{count:,} rows are more than the limit of {_MOST_ROWS:,}; split them up", "")
    if over is None or count == 0:
        return {key: values[:count] for key, values in columns.items()}
    points = zip(*itertools.product(*columns.values()), strict=True)
    return dict(zip(columns, map(list, points), strict=True))


def _jobs(columns: dict[str, list[Any]], count: int) -> list[tuple[dict[str, Any], Sequence[int]]]:
    """Each combination of these keys' values, with its rows."""
    if not columns:
        return [({}, range(count))]
    groups: dict[str, tuple[dict[str, Any], list[int]]] = {}
    for row, values in enumerate(zip(*columns.values(), strict=True)):
        name = repr(values)
        if name not in groups:
            groups[name] = dict(zip(columns, values, strict=True)), []
        groups[name][1].append(row)
    return list(groups.values())


def estimate_many(
    job: JobSource = None,
    /,
    *,
    rows: Mapping[str, Any] | None = None,
    over: Mapping[str, Any] | None = None,
    **keys: Any,
) -> dict[str, list[Any]]:
    """Price many variants of a job, and return columns that `pandas.DataFrame` takes.

    Args:
        rows: For each key that varies, its value in every row. A `DataFrame` will do.
        over: In its place: for each key a list of values, of which every combination is a row.

    Returns:
        Those keys; `fits`, `tight`, `oom_risk`, `step_s`, `tokens_per_s`, `mfu`,
        `peak_allocated_bytes`, `peak_reserved_bytes`, `required_bytes` and `capacity_bytes`; and
        `error`. A row that is refused has its message there, a false `fits`, and no other figure.
    """
    columns = _columns(rows, over)
    count = len(next(iter(columns.values())))
    layouts = {key: values for key, values in columns.items() if key in _LAYOUT_KEYS}
    table: dict[str, list[Any]] = {name: [None] * count for name in (*_core.figure_names, "error")}
    table["fits"] = [False] * count

    def fill(changes: dict[str, Any], varied: dict[str, list[Any]], some: Sequence[int]) -> None:
        for row in _core.Estimator(read_job(job, keys, changes)).fill(varied, some, table):
            try:
                fill(changes | {key: values[row] for key, values in varied.items()}, {}, [row])
            except Error as error:
                table["error"][row] = str(error)

    jobs = _jobs({key: values for key, values in columns.items() if key not in layouts}, count)
    refusals = []
    for changes, some in jobs:
        try:
            fill(changes, layouts, some)
        except Error as error:
            refusals.append(error)
            for row in some:
                table["error"][row] = str(error)
    if refusals and len(refusals) == len(jobs):
        raise refusals[0]
    return columns | table
