"""The sharded benchmark's timings as a table, a CSV file and a plot."""

import csv
import io
from dataclasses import astuple, dataclass, fields


@dataclass(frozen=True)
class Timing:
    """One forward and backward pass, on the slowest rank."""

    tp: int
    layers: int
    micro_batch: int
    seq_len: int
    median_s: float
    min_s: float
    max_s: float
    predicted_s: float


def table_of(whole: list[Timing], sharded: list[Timing]) -> str:
    lines = [
        f"{'':7}{'unsharded, ms':>22}{f'tp {sharded[0].tp}, ms':>22}{'speed-up':>22}",
        "seq_len" + f"{'measured':>12}{'predicted':>10}" * 3,
    ]
    for one, split in zip(whole, sharded, strict=True):
        pairs = [(1000 * each.median_s, 1000 * each.predicted_s) for each in (one, split)]
        pairs.append((one.median_s / split.median_s, one.predicted_s / split.predicted_s))
        lines.append(f"{one.seq_len:7}" + "".join(f"{a:12.2f}{b:10.2f}" for a, b in pairs))
    return "\n".join(lines)


def csv_of(timings: list[Timing]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(each.name for each in fields(Timing))
    writer.writerows(map(astuple, timings))
    return text.getvalue().encode()


def plot_of(whole: list[Timing], sharded: list[Timing], title: str) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    ax = figure.subplots()
    lengths = [each.seq_len for each in whole]
    for timings, name, color in (
        (whole, "unsharded", "C0"),
        (sharded, f"tp {sharded[0].tp}", "C1"),
    ):
        low, high = [1000 * t.min_s for t in timings], [1000 * t.max_s for t in timings]
        ax.fill_between(lengths, low, high, color=color, alpha=0.2, linewidth=0)
        measured = [1000 * each.median_s for each in timings]
        ax.plot(lengths, measured, "o-", color=color, label=f"{name}, measured")
        predicted = [1000 * each.predicted_s for each in timings]
        ax.plot(lengths, predicted, "x--", color=color, label=f"{name}, predicted")
    ax.set(xscale="log", yscale="log", xlabel="seq_len", ylabel="forward and backward, ms")
    ax.set_xticks(lengths, [str(each) for each in lengths])
    ax.set_xticks([], minor=True)
    ax.set_title(title, parse_math=False)
    ax.legend()
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=150)
    return image.getvalue()
