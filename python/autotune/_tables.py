"""Results as flat rows, for pandas."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

from autotune._records import EstimateFields as Estimate
from autotune._records import Layout, LoadPoint, ServingLayout

if TYPE_CHECKING:
    from pandas import DataFrame

Rows = dict[int, dict[str, object]]

_FIGURES = (
    "step_s",
    "tokens_per_s",
    "mfu",
    "oom_risk",
    "tight",
    "required_bytes",
    "peak_allocated_bytes",
    "peak_reserved_bytes",
)
PLAN_COLUMNS = (*_FIGURES, *Layout.__annotations__)
SERVING_COLUMNS = (*LoadPoint.__annotations__, "kv_tokens", *ServingLayout.__annotations__)


_RL_KEYS = ("placement", "trainer_offload", "reference_offload")
_ROLLOUT_KEYS = ("gpus", "tp", "ep", "memory_fraction")
RL_COLUMNS = ("bound", *_RL_KEYS, *(f"rollout_{key}" for key in _ROLLOUT_KEYS))


def rl_cells(plan: Estimate) -> dict[str, object]:
    cells = [plan.bound, *(getattr(plan.rl, key) for key in _RL_KEYS)]
    return dict(zip(RL_COLUMNS, [*cells, *map(plan.rl.rollout.get, _ROLLOUT_KEYS)], strict=True))


def phase_rows(plan: Estimate) -> Rows:
    return {
        index: {name: each for name, each in vars(phase).items() if name != "layout"}
        for index, phase in enumerate(plan.phases)
    }


def plan_rows(plans: Sequence[Estimate], columns: Sequence[str]) -> Rows:
    return {
        place: {
            name: getattr(plan.layout if name in vars(plan.layout) else plan, name)
            for name in columns
        }
        for place, plan in enumerate(plans, 1)
    }


def stage_rows(plan: Estimate) -> Rows:
    return {
        index: {name: each for name, each in vars(stage).items() if name != "memory"}
        | vars(stage.memory)
        for index, stage in enumerate(plan.stages)
    }


def rank_rows(groups: dict[str, list[list[int]]]) -> Rows:
    rows: Rows = {}
    for name, of_kind in groups.items():
        for number, group in enumerate(of_kind):
            for rank in group:
                rows.setdefault(rank, {})[name] = number
    return dict(sorted(rows.items()))


def frame(rows: Rows, index: str, columns: Sequence[str] | None = None) -> "DataFrame":
    import pandas

    labels = pandas.Index(list(rows), name=index)
    return pandas.DataFrame(list(rows.values()), labels, None if columns is None else list(columns))


def from_csv(text: str) -> "DataFrame":
    import pandas

    return pandas.read_csv(io.StringIO(text)).drop(columns="format")
