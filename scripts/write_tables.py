#!/usr/bin/env python3
"""Write the docs' tables of keys, presets and devices, from the build and from data/."""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
# Where a section's keys are explained, the likeliest page first.
TRAINING_PAGES = ["job-file.md", "fine-tuning.md", "vision.md", "layer-kinds.md", "tracing.md"]
PAGES = {"serving": ["serving.md"], "rl": ["rl.md"], "rl.rollout": ["rl.md"]}
DEVICE_COLUMNS = {
    "16-bit TFLOP/s": "bf16_tflops",
    "scale-up GB/s": "scale_up_gb_s",
    "GPUs a node": "gpus_per_node",
    "NIC Gbit a GPU": "nic_gbit",
    "watts": "max_power_w",
}


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |\n" for row in (headings, *rows)]
    return "".join([lines[0], "|---" * len(headings) + "|\n", *lines[1:]])


def presets(build: Path) -> str:
    def row(path: Path) -> list[object]:
        job = [f"model={path.stem}", "gpu=h100", "gpus=1", "seq_len=128", "global_batch=1"]
        settings = [word for key in (*job, "framework=other") for word in ("--set", key)]
        command = [str(build / "autotune"), "estimate", "/dev/null", "--json", *settings]
        model = json.loads(subprocess.run(command, capture_output=True).stdout)["model"]
        total, active = (f"{model[key] / 1e9:.3g}" for key in ("parameters", "active_parameters"))
        total = total if "e" not in total else f"{model['parameters'] / 1e9:.0f}"
        return [f"`{path.stem}`", total, "" if active == total else active]

    paths = sorted(ROOT.glob("data/models/*/*.yaml"), key=lambda path: path.stem)
    return table(["name", "billions of parameters", "active for a token"], map(row, paths))


def devices(_build: Path) -> str:
    def row(path: Path) -> list[object]:
        device: dict[str, Any] = yaml.safe_load(path.read_text())
        figures = (device[key] for key in DEVICE_COLUMNS.values())
        memory = device["memory"].removesuffix("GiB")
        return [f"`{path.stem}`", f"`{device['aliases'][0]}`", memory, *figures]

    paths = sorted(ROOT.glob("data/gpus/*.yaml"))
    return table(["name", "alias", "GiB", *DEVICE_COLUMNS], map(row, paths))


def values_of(refusal: str) -> str:
    if found := re.search(r"is not known; use (.*)", refusal):
        return " ".join(f"`{word}`" for word in re.split(", | or ", found[1]))
    if found := re.search(r"(?:out of range; use|must be) (.* to .*|true or false)", refusal):
        return found[1] if "map" not in refusal else "a map"
    return "a map" if "map" in refusal else "text"


def explanation(section: str, key: str) -> str:
    """A link to the heading over a table's row for the key, or else over its first mention."""
    name = rf"`(?:[\w.]+\.)?{key}[`.:]"
    home = section.split(".")[0]
    places = []
    for page in PAGES.get(section, TRAINING_PAGES):
        chapter = heading = ""
        for line in (DOCS / page).read_text().splitlines():
            if found := re.match(r"(#+) (.*)", line):
                heading = found[2]
                chapter = heading if len(found[1]) <= 2 else chapter
            elif re.search(name, line):
                has_row = re.match(rf"\| [^|]*{name}", line) is not None
                foreign = page == "job-file.md" and chapter != home
                places.append(((foreign, not has_row), page, heading))
    if not places:
        sys.exit(f"no page explains {section}.{key}; give it a row in docs/")
    _, page, heading = min(places, key=lambda place: place[0])
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}]({page}#{anchor})"


def keys(build: Path) -> str:
    sections: dict[str, dict[str, str]] = json.loads(subprocess.check_output(build / "print_keys"))
    return "\n".join(
        f"## {section}\n\n"
        + table(
            ["key", "values", "explained under"],
            ([f"`{key}`", values_of(why), explanation(section, key)] for key, why in some.items()),
        )
        for section, some in sections.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--check", action="store_true", help="fail if a table is out of date")
    args = parser.parse_args()
    writers = {"presets": presets, "devices": devices, "keys": keys}
    for page in (DOCS / "job-file.md", DOCS / "keys.md"):
        old = page.read_text()
        new = BLOCK.sub(lambda block: block[1] + writers[block[2]](args.build) + block[3], old)
        if new != old and args.check:
            sys.exit(f"docs/{page.name} is out of date; run scripts/write_tables.py")
        if new != old:
            page.write_text(new)


if __name__ == "__main__":
    main()
