"""Results as matplotlib figures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from autotune._records import EstimateFields as Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_GIB = 2**30


def _title(plan: Estimate) -> str:
    return f"{plan.model.name} on {plan.cluster.gpus:,} {plan.cluster.gpu}"


def plot_plans(plans: Sequence[Estimate], ax: "Axes | None") -> "Figure":
    from matplotlib import pyplot

    if ax is None:
        _, ax = pyplot.subplots(layout="constrained")
    points = [(plan.required_bytes / _GIB, plan.step_s) for plan in plans]
    ax.scatter([gib for gib, _ in points], [seconds for _, seconds in points], label="plans")
    for place, point in enumerate(points[:10], 1):
        ax.annotate(str(place), point, xytext=(5, 3), textcoords="offset points")
    ax.axvline(plans[0].capacity_bytes / _GIB, color="tab:red", linestyle="--", label="capacity")
    ax.set(xlabel="GiB that the fullest GPU needs", ylabel="step, seconds")
    ax.set_title(_title(plans[0]), parse_math=False)
    ax.legend()
    return cast("Figure", ax.figure)


def plot_curves(plans: Sequence[Estimate], ax: "Axes | None") -> "Figure":
    from matplotlib import pyplot

    if ax is None:
        _, ax = pyplot.subplots(layout="constrained")
    for plan in plans:
        label = ", ".join(f"{key} {size}" for key, size in vars(plan.layout).items())
        rates = [point.output_tokens_per_s / plan.cluster.gpus for point in plan.curve]
        ax.plot([point.tpot_ms for point in plan.curve], rates, marker=".", label=label)
    if target := plans[0].serving.max_tpot_ms:
        ax.axvline(target, color="tab:red", linestyle="--", label="target")
    ax.set(xlabel="ms for each token", ylabel="output tokens a second on each GPU")
    ax.set_title(_title(plans[0]), parse_math=False)
    ax.legend()
    return cast("Figure", ax.figure)


def plot_estimate(plan: Estimate) -> "Figure":
    from matplotlib import pyplot

    figure, (memory, time) = pyplot.subplots(1, 2, figsize=(11, 4), layout="constrained")
    stages = [
        vars(stage.memory)
        | {"CUDA, NCCL, slack": stage.required_bytes - stage.peak_allocated_bytes}
        for stage in plan.stages
    ]
    below = [0.0] * len(stages)
    for kind in stages[0]:
        heights = [stage[kind] / _GIB for stage in stages]
        memory.bar(range(len(stages)), heights, bottom=below, label=kind)
        below = [base + height for base, height in zip(below, heights, strict=True)]
    memory.axhline(plan.capacity_bytes / _GIB, color="tab:red", linestyle="--", label="capacity")
    memory.set(xlabel="stage", ylabel="GiB")
    memory.locator_params(axis="x", integer=True, min_n_ticks=1)
    memory.legend(loc="center left", bbox_to_anchor=(1, 0.5))

    causes = {cause: seconds for cause, seconds in vars(plan.time).items() if seconds > 0}
    time.barh(list(causes), list(causes.values()))
    time.invert_yaxis()
    time.set(xlabel=f"seconds, of a step of {plan.step_s:.3g}")
    figure.suptitle(_title(plan), parse_math=False)
    return figure


def plot_phases(plan: Estimate) -> "Figure":
    from matplotlib import pyplot

    split = plan.rl.placement == "split"
    figure, sides = pyplot.subplots(
        1 + split, squeeze=False, sharex=True, figsize=(11, 4), layout="constrained"
    )
    for index, phase in enumerate(plan.phases):
        ax = sides[int(split and not phase.engine), 0]
        height = phase.required_bytes / _GIB
        ax.bar(
            phase.start_s, height, phase.seconds, align="edge", label=phase.name, color=f"C{index}"
        )
        ax.set(ylabel=f"GiB, on {phase.gpus:,} GPUs")
    for ax in sides[:, 0]:
        ax.axhline(plan.capacity_bytes / _GIB, color="tab:red", linestyle="--")
    sides[-1, 0].set(xlabel="seconds")
    figure.legend(loc="outside right center")
    figure.suptitle(_title(plan), parse_math=False)
    return figure


def plot_sweep(
    keys: list[str],
    points: Sequence[tuple[list[str], Estimate | None]],
    deadline: float | None,
    ax: "Axes | None",
) -> "Figure":
    from matplotlib import pyplot

    if ax is None:
        _, ax = pyplot.subplots(layout="constrained")
    steps = list(dict.fromkeys(values[0] for values, _ in points))
    lines: dict[str, dict[int, float]] = {}
    days = any(best and best.days for _, best in points)
    for values, best in points:
        if best:
            line = lines.setdefault(", ".join(values[1:]), {})
            line[steps.index(values[0])] = best.days or best.tokens_per_s
    for label, line in lines.items():
        ax.plot(list(line), list(line.values()), marker="o", label=label.replace("$", r"\$"))
    if deadline:
        ax.axhline(deadline, color="tab:red", linestyle="--")
    ax.set_xticks(range(len(steps)), steps, parse_math=False)
    ax.set(xlabel=keys[0], ylabel="days" if days else "tokens a second")
    if len(lines) > 1:
        ax.legend()
    return cast("Figure", ax.figure)
