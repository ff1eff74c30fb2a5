"""Results as Jupyter shows them."""

from collections.abc import Iterable, Sequence
from html import escape

from autotune._records import EstimateFields as Estimate
from autotune._records import Link

_GIB = 2**30
_SIZES = ("tp", "cp", "pp", "vpp", "dp", "micro_batch")
_BEST = "best layout"
_SPLIT_KEYS = ("pipeline_layout", "first_stage_layers", "last_stage_layers")


def _text(value: object) -> str:
    return escape(str(value)).replace("$", "<span>$</span>")  # Jupyter reads $…$ as TeX


def _paragraphs(*texts: str) -> str:
    return "".join(f"<p>{_text(text)}</p>" for text in texts)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head = "".join(f"<th>{_text(heading)}</th>" for heading in headings)
    body = "".join(
        "<tr>" + "".join(f"<td>{_text(cell)}</td>" for cell in row) + "</tr>" for row in rows
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _gib(count: int) -> str:
    return f"{count / _GIB:.1f}"


def _job(plan: Estimate) -> str:
    cluster, training = plan.cluster, plan.training
    return (
        f"{plan.model.name} on {cluster.gpus:,} {cluster.gpu} of {_gib(plan.capacity_bytes)} GiB; "
        f"{training.global_batch:,} sequences of {training.seq_len:,} tokens; "
        f"{training.framework}, {training.precision}."
    )


def _plans(heading: str, labelled: Sequence[tuple[object, Estimate]]) -> str:
    """Beside the sizes, a layout key gets a column if the plans differ in it."""
    layouts = [vars(plan.layout) for _, plan in labelled]
    always = (*_SIZES, *(("ep", "etp") if labelled[0][1].dispatcher else ()), "recompute")
    differing = (key for key in layouts[0] if len({layout[key] for layout in layouts}) > 1)
    keys = [key for key in dict.fromkeys((*always, *differing)) if key not in _SPLIT_KEYS]
    rows = (
        [
            label,
            f"{plan.step_s:.3g}",
            f"{plan.tokens_per_s:,.0f}",
            f"{plan.mfu:.1%}",
            _gib(plan.required_bytes),
            ("tight" if plan.tight else "yes") if plan.fits else "no",
            *(getattr(plan.layout, key) for key in keys),
        ]
        for label, plan in labelled
    )
    return _table([heading, "step s", "tokens/s", "MFU", "peak GiB", "fits", *keys], rows)


def of_text(result: object) -> str:
    return f"<pre>{escape(str(result))}</pre>"


def of_estimate(plan: Estimate) -> str:
    memory = _table(
        ["stage", "layers", *vars(plan.stages[0].memory), "needs GiB"],
        (
            [index, stage.layers, *map(_gib, [*vars(stage.memory).values(), stage.required_bytes])]
            for index, stage in enumerate(plan.stages)
        ),
    )
    time = _table(
        ["cause", "seconds", "share"],
        (
            [cause, f"{seconds:.3f}", f"{seconds / plan.step_s:.1%}"]
            for cause, seconds in vars(plan.time).items()
            if seconds > 0
        ),
    )
    summary = _paragraphs(_job(plan)) + _plans("", [("", plan)])
    return summary + memory + time + _paragraphs(*plan.notes)


def of_search(
    candidates: int,
    plans: Sequence[Estimate],
    faster: Estimate | None,
    closest: Estimate | None,
    nearby: Sequence[tuple[str, Estimate]],
) -> str:
    if closest:
        html = _paragraphs("Nothing fits. This layout needs the least memory:")
        html += of_estimate(closest)
    else:
        html = _paragraphs(
            _job(plans[0]), f"The best {len(plans)} of {candidates:,} legal layouts:"
        )
        rows: list[tuple[object, Estimate]] = list(enumerate(plans, 1))
        if faster:
            rows.append(("faster", faster))
        html += _plans("#", rows) + _paragraphs(*plans[0].notes)
    return html + _plans("nearby job", nearby) if nearby else html


def of_sweep(
    keys: Sequence[str], points: Sequence[tuple[list[str], Estimate | None, str | None]]
) -> str:
    def cells(plan: Estimate) -> dict[str, str]:
        sizes = ((key, getattr(plan.layout, key, 1)) for key in (*_SIZES, "ep"))
        days, cost = getattr(plan, "days", None), getattr(plan, "cost", None)
        return {
            "step s": f"{plan.step_s:.3g}",
            "tokens/s": f"{plan.tokens_per_s:,.0f}",
            "MFU": f"{plan.mfu:.1%}",
            "peak GiB": _gib(plan.required_bytes) + ", tight" * plan.tight,
            **({"days": f"{days:.3g}"} if days else {}),
            **({"cost": f"{cost:,.0f}"} if cost else {}),
            _BEST: ", ".join(f"{key} {size}" for key, size in sizes if size > 1) or "one GPU",
        }

    found = [cells(best) if best else {_BEST: reason or ""} for _, best, reason in points]
    names = [*dict.fromkeys(name for each in found for name in each if name != _BEST), _BEST]
    rows = (
        [*values, *(each.get(name, "") for name in names)]
        for (values, _, _), each in zip(points, found, strict=True)
    )
    return _table([*keys, *names], rows)


def of_ranks(groups: dict[str, list[list[int]]], links: dict[str, Link]) -> str:
    return _table(
        ["group", "ranks", "groups", "crosses", "NVLink domains", "ranks in each"],
        (
            [name, len(each[0]), len(each), *vars(links[name]).values()]
            for name, each in groups.items()
        ),
    )
