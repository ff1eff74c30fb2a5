"""baselines.yaml. Each value is one line of JSON, so reading it back needs no YAML parser."""

import json
from pathlib import Path
from typing import Any

from .files import mode_of, set_aside, write_atomically
from .job_keys import measures_alike
from .progress import say
from .request import Baseline, Request

_ITEM = "  - "
# The keys that tell one series of measurements from another, and what a user calls them.
_IDENTITY = {
    "format": "format",
    "kind": "format",
    "job": "job",
    "collectives": "mode (with or without --run)",
    "modules": "framework",
    "device": "device",
    "software": "software",
}
_PLATFORM = ("modules", "device", "software")


def _line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _parse(text: str) -> dict[str, Any]:
    """Raises ValueError unless it is a whole file of ours."""
    fields: dict[str, Any] = {"baselines": []}
    for line in text.removesuffix("\n").split("\n"):  # splitlines() would also split a name
        if line.startswith(_ITEM):
            fields["baselines"].append(json.loads(line.removeprefix(_ITEM)))
        elif line != "baselines:":
            key, value = line.split(": ", 1)
            fields[key] = json.loads(value)
    if fields.keys() != {*_IDENTITY, "baselines", "complete"}:
        raise ValueError("other keys")
    if not all(isinstance(each, dict) and "outcome" in each for each in fields["baselines"]):
        raise ValueError("a baseline without an outcome")
    return fields


class BaselinesFile:
    """Takes over the points of an earlier file of the same series, and sets any other aside."""

    def __init__(self, request: Request) -> None:
        self.path: Path = request.out / "baselines.yaml"
        self._mode = mode_of(self.path)
        self._baselines = request.baselines
        self.header: dict[str, Any] = {
            "format": 1,
            "kind": "autotune-baselines",
            "job": request.job,
            "modules": "",
            "collectives": "real" if request.run else "fake",
            "device": {"type": request.device, "name": "", "capacity_bytes": 0},
            "software": {},
        }
        self._earlier: list[dict[str, Any]] = []
        self._new: list[dict[str, Any]] = []
        if self.path.exists():
            self._resume()

    def _resume(self) -> None:
        try:
            found = _parse(self.path.read_text(encoding="utf-8"))
            device_type = found["device"]["type"]
        except (ValueError, TypeError, KeyError):
            self._set_aside("is cut, edited or not ours")
            return
        if measures_alike(found["job"], self.header["job"]):
            found["job"] = self.header["job"]
        if device_type != self.header["device"]["type"]:
            self._set_aside("is of another device")
        elif self._agrees({key: found[key] for key in _IDENTITY if key not in _PLATFORM}):
            self.header |= {key: found[key] for key in _PLATFORM}
            self._earlier = found["baselines"]

    def _agrees(self, fields: dict[str, Any]) -> bool:
        differing = [key for key, value in fields.items() if value != self.header[key]]
        if differing:
            self._set_aside(f"is of another {_IDENTITY[differing[0]]}")
        return not differing

    def _set_aside(self, reason: str) -> None:
        say(f"{self.path} {reason}; it is kept as {set_aside(self.path).name}.")
        self._earlier = []

    def measured_on(self, platform: dict[str, Any]) -> None:
        """A script's platform is known only once it runs."""
        if self._earlier and self.header["software"]:
            self._agrees({key: platform[key] for key in _PLATFORM if self.header[key]})
        self.header |= platform

    def result_of(self, baseline: Baseline) -> dict[str, Any] | None:
        results = (*self._earlier, *self._new)
        return next((each for each in results if baseline.point.items() <= each.items()), None)

    @property
    def results(self) -> list[dict[str, Any]]:
        return [result for each in self._baselines if (result := self.result_of(each))]

    @property
    def complete(self) -> bool:
        return len(self.results) == len(self._baselines)

    @property
    def any_succeeded(self) -> bool:
        return any(result["outcome"] == "ok" for result in self.results)

    def add(self, baseline: Baseline, result: dict[str, Any]) -> None:
        self._new.append(baseline.point | result)
        header = self.header | ({} if self.any_succeeded else {"modules": ""})
        lines = [
            *(f"{key}: {_line(value)}" for key, value in header.items()),
            "baselines:",
            *(_ITEM + _line(each) for each in self.results),
            f"complete: {_line(self.complete)}",
        ]
        write_atomically(self.path, "".join(f"{line}\n" for line in lines).encode(), self._mode)
