#!/usr/bin/env python3
"""Counts how many of the front ends' own examples import, are priced, and come back from an export.

Each folder is a checkout of the project. Only the GPU, their number and the model are supplied.
sweeping/examples.py and rl_examples.py have the rules for which files count. No example is run or
changed.
"""

import argparse
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from sweeping import examples, rl_examples
from sweeping.trial import REFUSED, STEPS, Outcome, Trial, architecture_of

PROJECTS: dict[str, Callable[[Path], Iterator[examples.Example]]] = {
    "axolotl": examples.axolotl,
    "llama-factory": examples.llama_factory,
    "ms-swift": examples.ms_swift,
    "trl": examples.trl,
    "torchtitan": examples.torchtitan,
    "verl": rl_examples.verl,
    "nemo-rl": rl_examples.nemo_rl,
    "slime": rl_examples.slime,
}
COLUMNS = ["project", "files", "that count", "import", "with a stand-in model", *STEPS[1:]]


def is_refused(outcome: Outcome) -> bool:
    return not outcome.passed and outcome.status == REFUSED and bool(outcome.message)


def row(group: str, outcomes: list[Outcome]) -> list[object]:
    counted = [outcome for outcome in outcomes if not outcome.example.left_out]
    others = [outcome for outcome in outcomes if outcome.example.left_out]
    imports, *later = (sum(one.passed > step for one in counted) for step in range(len(STEPS)))
    share = f"{imports} ({imports / len(counted):.0%})" if counted else 0
    stand_ins = sum(one.stand_in for one in counted if one.passed)
    refused = f"{sum(map(is_refused, others))} of {len(others)}"
    return [group, len(outcomes), len(counted), share, stand_ins, *later, refused]


def report(outcomes: list[Outcome], verbose: bool) -> Iterator[str]:
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.example.group].append(outcome)
    header = [*COLUMNS, "others refused"]
    rows = [[str(cell) for cell in row(*item)] for item in sorted(groups.items())]
    for cells in (header, ["---"] * len(header), *rows):
        yield "| " + " | ".join(cells) + " |"

    def section(title: str, chosen: list[Outcome]) -> Iterator[str]:
        if chosen:
            yield f"\n{title}:\n"
        for one in chosen:
            remarks = [one.example.left_out, "a stand-in model" * one.stand_in]
            remarks += [f"exit status {one.status}"] * (one.status not in (0, REFUSED))
            said = "; ".join(filter(None, [*remarks, " ".join(one.message.split())]))
            yield f"- {one.example.group}, `{one.example.name}`: {said}"

    others = [one for one in outcomes if one.example.left_out and not is_refused(one)]
    yield from section("Files that do not count, and are not refused", others)
    for step, name in enumerate(STEPS if verbose else []):
        failed = [one for one in outcomes if one.passed == step and not one.example.left_out]
        yield from section(f"Files that stop before the column '{name}'", failed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in PROJECTS:
        parser.add_argument(f"--{name}", dest=name, type=Path, nargs="+", default=[], metavar="DIR")
    parser.add_argument("--checkpoints", type=Path, help="a folder of ORG--NAME/config.json")
    parser.add_argument("--binary", type=Path, default=Path("build/autotune"))
    parser.add_argument("--verbose", action="store_true", help="print each failure's message")
    options = parser.parse_args()
    folders = [(name, folder.resolve()) for name in PROJECTS for folder in vars(options)[name]]
    if not folders:
        parser.error("name the folder of at least one project")
    if not options.binary.is_file():
        parser.error(f"{options.binary} is not there; build it, or name it with --binary")

    configs = options.checkpoints.resolve().glob("*--*/config.json") if options.checkpoints else []
    by_name = {architecture_of(path.parent.name.split("--")[1]): path.parent for path in configs}
    outcomes: list[Outcome] = []
    for name, folder in folders:
        found = list(PROJECTS[name](folder))
        if not found:
            parser.error(f"{folder} has no examples of {name}; name the root of its checkout")
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch).resolve() / folder.name
            shutil.copytree(folder, copy, symlinks=True, ignore=shutil.ignore_patterns(".*"))
            outcomes += map(Trial(options.binary.resolve(), copy, by_name).run, found)
    print("\n".join(report(outcomes, options.verbose)))


if __name__ == "__main__":
    main()
