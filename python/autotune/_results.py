"""What the verbs return. Each prints as the command does, pickles, and has the JSON's fields."""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from autotune import _core, _html, _plots, _tables
from autotune._answer import Answer, Result
from autotune._job import export_source, overrides_of
from autotune._records import (
    Change,
    Cluster,
    CollectiveTotal,
    EstimateFields,
    Layout,
    Link,
    Rl,
    Serving,
    Training,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame


@dataclass(frozen=True)
class EditedFile:
    """One of a trainer's files, with the plan's settings."""

    path: str
    text: str


class Launch(Result):
    """A plan, written for the target `to`. It prints as `text`, the file to save."""

    to: str
    layout: Layout
    fits: bool
    text: str
    environment: dict[str, str]
    arguments: list[str]
    notes: list[str]
    changes: list[str]
    files: list[EditedFile]


def _has_phases(result: Result) -> bool:
    return hasattr(result, "rl")


class Estimate(EstimateFields, Result):
    """One layout's memory and time. `required_bytes` is what must fit in `capacity_bytes`.

    An estimate lacks the fields that only another kind of job has: training, serving or RL.
    """

    @cached_property
    def _answer(self) -> Answer:  # type: ignore[override]
        """An estimate from a loop has only its figures, until more is asked of it."""
        estimator, keys = self.__dict__["_source"]
        answer: Answer = estimator.answer(keys)
        return answer

    def _pinned(self) -> _core.Job:
        chosen = {"layout": self.layout} | ({"rl": self.rl} if _has_phases(self) else {})
        return _core.parse_job(self._answer.job_json(), overrides_of(chosen))

    def export(
        self,
        to: str = "",
        *,
        like: str | os.PathLike[str] = "",
        diff: bool = False,
        stage: int = 0,
    ) -> Launch:
        """This plan for a target of the command's `export --to`, or in a trainer's file."""
        job = export_source(self._pinned(), to, like)
        return Launch(job.export(to, 0, stage, "", "", diff))

    def to_html(self) -> str:
        """The page that the command writes with --report."""
        return self._answer.to_html() or self._pinned().estimate().to_html()

    def to_pandas(self) -> "DataFrame":
        """A row for each stage, with its bytes by kind; or for each phase of an RL step."""
        if _has_phases(self):
            return _tables.frame(_tables.phase_rows(self), "phase")
        return _tables.frame(_tables.stage_rows(self), "stage")

    def plot(self) -> "Figure":
        """Draw each stage's memory by kind and the time by cause, or an RL step's phases."""
        return _plots.plot_phases(self) if _has_phases(self) else _plots.plot_estimate(self)

    def _repr_html_(self) -> str:
        plain = self._answer.serves() or _has_phases(self)
        return _html.of_text(self) if plain else _html.of_estimate(self)


@dataclass(frozen=True)
class Suggestion:
    """A nearby job that fits, or that runs much better: `key` set to `value`."""

    key: str
    value: int
    best: Estimate


@dataclass(frozen=True)
class Remedy:
    """Keys that make the job fit on its GPUs, as after --set, and what they do to the training."""

    settings: list[str]
    changes_training: bool
    effect: str
    best: Estimate


class SearchResult(Result):
    """The best plans of `candidates` legal layouts."""

    cluster: Cluster
    training: Training
    serving: Serving
    rl: Rl
    candidates: int
    needs_offload: bool
    change: Change | None

    @cached_property
    def _estimates(self) -> list[Estimate]:
        return [Estimate(part) for part in self._answer.parts()]

    @property
    def plans(self) -> list[Estimate]:
        """The safe ones and then the tight ones, each best first; empty if nothing fits."""
        return self._estimates[: len(self._fields["plans"])]

    @property
    def faster(self) -> Estimate | None:
        """A tight plan that beats the safe winner, if it does not run out of memory."""
        return self._estimates[len(self.plans)] if self._fields["faster"] else None

    @property
    def closest(self) -> Estimate | None:
        """If nothing fits, the layout that needs the least memory."""
        return self._estimates[0] if self._fields["closest"] else None

    @property
    def suggestions(self) -> list[Suggestion]:
        """Changes to the job that would fit, or that run much better."""
        changes = self._fields["suggestions"]
        plans = self._estimates[len(self.plans) + bool(self.faster or self.closest) :]
        return [Suggestion(c["key"], c["value"], p) for c, p in zip(changes, plans, strict=False)]

    @property
    def remedies(self) -> list[Remedy]:
        """What a fine-tuner would try if no plan is safe without offload, the mildest first."""
        before = len(self.plans) + bool(self.faster or self.closest) + len(self.suggestions)
        return [
            Remedy(each["settings"], each["changes_training"], each["effect"], plan)
            for each, plan in zip(self._fields["remedies"], self._estimates[before:], strict=False)
        ]

    @property
    def current(self) -> Estimate | None:
        """The job's `current` layout; `change` leads from it to the best plan."""
        return self._estimates[-1] if self._fields["current"] else None

    def to_html(self) -> str:
        """The page that the command writes with --report."""
        return self._answer.to_html()

    def to_pandas(self) -> "DataFrame":
        """A row for each plan, numbered from 1, with its figures and its layout."""
        columns = _tables.SERVING_COLUMNS if self._answer.serves() else _tables.PLAN_COLUMNS
        rows = _tables.plan_rows(self.plans, columns)
        if _has_phases(self):
            columns = (*columns, *_tables.RL_COLUMNS)
            for row, plan in zip(rows.values(), self.plans, strict=True):
                row.update(_tables.rl_cells(plan))
        return _tables.frame(rows, "plan", columns)

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the plans as memory against step time, or in serving throughput against latency."""
        if self._answer.serves():
            return _plots.plot_curves(self.plans or self._estimates[:1], ax)
        return _plots.plot_plans(self.plans or self._estimates[:1], ax)

    def _repr_html_(self) -> str:
        if self._answer.serves() or _has_phases(self):
            return _html.of_text(self)
        nearby = [(f"{each.key} = {each.value}", each.best) for each in self.suggestions]
        nearby += [
            (f"{', '.join(each.settings)} ({each.effect})", each.best) for each in self.remedies
        ]
        return _html.of_search(self.candidates, self.plans, self.faster, self.closest, nearby)


class Comparison(Result):
    """Two plans, and the `change` from `plan` to `other`."""

    change: Change

    @cached_property
    def plan(self) -> Estimate:
        return Estimate(self._answer.parts()[0])

    @cached_property
    def other(self) -> Estimate:
        return Estimate(self._answer.parts()[1])

    def to_html(self) -> str:
        """The page that the command writes with --report."""
        return self._answer.to_html()


@dataclass(frozen=True)
class SweepPoint:
    """A value for each of the sweep's keys, and the `best` plan or the `reason` for none."""

    values: list[str]
    best: Estimate | None
    reason: str | None


class SweepResult(Result):
    """The best plan at each point. `points[answer]` has the fewest GPUs that finish in `days`."""

    keys: list[str]
    days: float | None
    answer: int | None

    @cached_property
    def points(self) -> list[SweepPoint]:
        plans = map(Estimate, self._answer.parts())
        return [
            SweepPoint(point["values"], next(plans) if point["best"] else None, point["reason"])
            for point in self._fields["points"]
        ]

    def to_csv(self) -> str:
        """What the command prints with --csv."""
        return self._answer.to_csv()

    def to_html(self) -> str:
        """The page that the command writes with --report."""
        return self._answer.to_html()

    def to_pandas(self) -> "DataFrame":
        """A row for each point, with the columns of the CSV."""
        return _tables.from_csv(self.to_csv())

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw days, or tokens a second, along the first key, a line for the others' values."""
        return _plots.plot_sweep(
            self.keys, [(p.values, p.best) for p in self.points], self.days, ax
        )

    def _repr_html_(self) -> str:
        return _html.of_sweep(self.keys, [(p.values, p.best, p.reason) for p in self.points])


class WorkloadTime(Result):
    """One iteration of an AICB workload, if no call overlaps another."""

    iterations: int
    time_s: float
    totals: list[CollectiveTotal]


class Ranks(Result):
    """A layout's process groups by name, and the links that they cross."""

    layout: Layout
    groups: dict[str, list[list[int]]]
    links: dict[str, Link]

    def to_pandas(self) -> "DataFrame":
        """A row for each rank, with the number of its group of each kind."""
        return _tables.frame(_tables.rank_rows(self.groups), "rank")

    def _repr_html_(self) -> str:
        return _html.of_ranks(self.groups, self.links)
