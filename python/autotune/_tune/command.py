"""From --run and a layout to a trial's arguments, variables and files."""

import dataclasses
import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autotune import _core
from autotune._error import Error
from autotune._job import overrides_of
from autotune._probe.files import PRIVATE, PRIVATE_FOLDER, write_atomically
from autotune._probe.requirements import require_packages
from autotune._probe.template import Template
from autotune._records import Layout

from . import slurm

WARM_UP_STEPS = 2
LAYOUT_KEYS = [field.name for field in dataclasses.fields(Layout)]
SIZES = ("gpus", "nodes", "gpus_per_node", "seq_len", "global_batch", "steps")
PLACEHOLDERS = ("flags", "plan", "config", "scratch", *SIZES, *LAYOUT_KEYS)

# For each framework, its export and the name of that file.
EXPORTS = {
    "megatron": ("megatron", "flags.sh"),
    "deepspeed": ("deepspeed", "ds_config.json"),
    "transformers": ("accelerate", "accelerate.yaml"),
    "torchtitan": ("torchtitan", "autotune_plan.py"),
}

# What a script does if it is told nothing.
UNTOLD = dict.fromkeys(("tp", "pp", "cp", "ep", "vpp", "micro_batch"), 1) | {
    "recompute": "none",
    "offload": "none",
    "sync_each_batch": False,
}
SPEEDUPS = {"ep_overlap": "false", "cuda_graphs": "false", "dispatcher": "[auto]"}


@dataclass(frozen=True)
class Launch:
    arguments: list[str]
    environment: dict[str, str]
    plan: str  # the export's text


class Command:
    def __init__(self, run: str | Sequence[str], job: dict[str, Any], steps: int) -> None:
        text = run if isinstance(run, str) else shlex.join(map(os.fspath, run))
        self._template = Template(text, PLACEHOLDERS)
        self.words = shlex.split(text)
        self._job = job
        self._steps = steps
        self._exports = bool(self._template.names & {"flags", "plan"})
        framework = job["training"]["framework"]
        if self._exports and framework not in EXPORTS:
            raise Error(
                f"{framework} has no {{flags}} or {{plan}}; pass the layout as {{tp}}, "
                "{micro_batch} and the like",
                "training.framework",
            )
        self._target, self._file = EXPORTS.get(framework, ("", ""))
        slurm.check(self.words)

    def searched(self, job: _core.Job) -> _core.Job:
        """The job, without the choices that the script would not learn of."""
        off = dict(SPEEDUPS) if self._job["model"]["experts"] else {}
        if self._job["training"]["framework"] == "transformers":
            off["sync_each_batch"] = "false"
        said = self._template.names | self._job["layout"].keys()
        untold = [f"layout.{key}={value}" for key, value in off.items() if key not in said]
        if self._exports or not untold:
            return job
        return _core.parse_job(json.dumps(self._job, ensure_ascii=False), untold)

    def pinned(self, layout: dict[str, Any]) -> _core.Job:
        job = self._job | {"layout": {}, "current": {}}
        return _core.parse_job(
            json.dumps(job, ensure_ascii=False), overrides_of({"layout": layout})
        )

    def check(self, layout: dict[str, Any], earlier: list[dict[str, Any]]) -> None:
        """Refuses a layout that the script would not learn of, since another would be timed."""
        if self._exports:
            return
        passed = self._template.names
        fixed = {key for key, value in self._job["layout"].items() if _is_one(value)}
        keys = [key for key, value in UNTOLD.items() if layout[key] != value]
        for other in earlier:
            if all(other[key] == layout[key] for key in passed.intersection(layout)):
                keys += [key for key in layout if layout[key] != other[key]]
        if unsaid := [key for key in keys if key not in passed | fixed]:
            key = unsaid[0]
            raise Error(
                f"a trial has {key} = {_word(layout[key])}, which --run does not pass on; add "
                f"{{{key}}} or {{flags}}, or pin what the script does with --set {key}=VALUE",
                f"layout.{key}",
            )

    def launch(self, layout: dict[str, Any], folder: Path) -> Launch:
        cluster, training = self._job["cluster"], self._job["training"]
        gpus = cluster["gpus"]
        each = min(gpus, cluster["gpus_per_node"])
        sizes = (gpus, -(-gpus // each), each, training["seq_len"], training["global_batch"])
        numbers = dict(zip(SIZES, (*sizes, self._steps + WARM_UP_STEPS), strict=True))
        values: dict[str, str | list[str]] = {
            key: _word(value) for key, value in (layout | numbers).items()
        }
        values |= {name: str(folder.absolute() / name) for name in ("config", "scratch")}
        if not self._exports:
            return Launch(self._template.expand(values), {}, "")

        found = json.loads(self.pinned(layout).export(self._target, 0, 0, "", "", False).to_json())
        each_step = ["--log-interval", "1"] if self._target == "megatron" else []
        values["flags"] = found["arguments"] + each_step
        values["plan"] = str(folder.absolute() / self._file)
        if self._target == "torchtitan":  # it imports the plan
            paths = (str(folder.absolute()), os.environ.get("PYTHONPATH"))
            found["environment"]["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        return Launch(self._template.expand(values), found["environment"], found["text"])

    def write_files(self, launch: Launch, folder: Path) -> None:
        if launch.plan:
            write_atomically(folder / self._file, launch.plan.encode(), PRIVATE)
        if "scratch" in self._template.names:
            (folder / "scratch").mkdir(PRIVATE_FOLDER)
        if "config" in self._template.names:
            require_packages("torch", "transformers")
            from autotune._probe.models import config_of, dtype_of

            settings = config_of(self._job)
            settings.dtype = dtype_of(self._job)
            settings.save_pretrained(folder / "config")


def _word(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _is_one(choices: object) -> bool:
    return not isinstance(choices, list) or len(choices) == 1
