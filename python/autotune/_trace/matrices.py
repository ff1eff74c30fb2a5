"""Sorts a section's parameters into matrices, and the rest."""

import re
from collections import defaultdict
from typing import Any

from autotune._trace.growth import is_kept_frozen
from autotune._trace.ledger import Section, Storage
from autotune._trace.recorder import Recorder

Matrix = dict[str, Any]


def _bias_of(name: str) -> str:
    return name.removesuffix("weight") + "bias" if name.endswith(".weight") else name + "_bias"


def _joined(matrices: list[Matrix]) -> list[Matrix]:
    """Experts that are a module each become one entry, and so do matrices that never run."""
    alike: dict[Any, list[Matrix]] = defaultdict(list)
    for each in matrices:
        name = re.sub(r"(?<=\.)\d+(?=\.)", "*", each["name"])
        alike[name, each["inputs"], each["outputs"], each["bias"]].append(each)
    found = []
    for (name, *_), group in alike.items():
        count, rows = (sum(each[key] for each in group) for key in ("count", "rows"))
        if rows >= count or count == 1:
            found += group
        else:
            found.append(group[0] | {"name": name, "count": count, "rows": rows})
            found[-1] |= {"routed": rows > 0, "spared": False}
    return found


def matrices_of(
    recorder: Recorder, section: Section, names: set[str], prefix: str, splits: bool
) -> tuple[list[Matrix], int]:
    """Returns the matrices among the parameters `names`, and how many elements the others have."""
    weights = recorder.weights
    inputs: dict[Storage, int] = {}
    matrices = []
    idle = sorted((names & weights.linears.keys()) - section.matrices.keys())
    for name in [*(each for each in section.matrices if each in names), *idle]:
        use = section.matrices.get(name)
        sides = (use.inputs, use.outputs) if use else weights.linears[name]
        count = weights.count(name) // (sides[0] * sides[1])
        bias = _bias_of(name)
        matrix: Matrix = {
            "name": name.removeprefix(prefix).removesuffix(".weight"),
            "inputs": sides[0],
            "outputs": sides[1],
            "count": count,
            "rows": use.rows if use else 0,
            "bias": bias in names and weights.count(bias) == count * sides[1],
            "bare": name not in weights.linears,
        }
        if use:
            matrix["spared"] = bool(prefix) and use.node == section.last_saver
            if not is_kept_frozen(use.source, recorder.nodes):
                matrix["input"] = inputs.setdefault(use.source, len(inputs) + 1)
            if splits and name in weights.splits and (count, use.rows) == (1, 1):
                matrix["split"] = weights.splits[name]
        matrices.append(matrix)
    held = sum(
        each["count"] * each["outputs"] * (each["inputs"] + each["bias"]) for each in matrices
    )
    return [_written(each) for each in _joined(matrices)], sum(map(weights.count, names)) - held


def _written(matrix: Matrix) -> Matrix:
    """Without the keys that have their defaults."""
    rows = round(matrix["rows"], 4)
    matrix = matrix | {"rows": int(rows) if rows == int(rows) else rows}
    return {
        key: value
        for key, value in matrix.items()
        if value != (1 if key in ("count", "rows") else False)
    }
