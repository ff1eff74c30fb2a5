"""Lists each project's examples, and says which train a model that we can plan.

An example counts if it pre-trains or fine-tunes a decoder with supervision. The rules read the
file's own words, never autotune's answer. So a tuner or a back end that autotune lacks counts.
"""

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from sweeping.commands import Command, commands_of

Settings = dict[str, Any]

DEFAULT_GPUS = 8
NO_TRAINING = "no training"
OTHER_TASK = "another task"  # preferences, RL, rewards, classification or embeddings
OTHER_MODEL = "another kind of model"
NO_DECODER = re.compile(r"bert|audio|omni|voxtral|orpheus|tts|diffusion|emu3-gen|flux", re.I)
TRAINER_COMMAND = (
    "train.py --model_name_or_path Qwen/Qwen3-8B --max_length 2048 --per_device_train_batch_size 2"
)


@dataclass(frozen=True)
class Example:
    group: str  # the row of the table
    name: str
    files: list[str]  # autotune's arguments, from the project's root
    model: str = ""
    gpus: int | None = None  # the file's own count
    left_out: str = ""  # why it does not count
    written: dict[str, str] = field(default_factory=dict)  # files to put beside the project's
    counts_gpus: bool = False  # its own settings do, so no number is supplied


def files_of(root: Path, *suffixes: str) -> list[str]:
    paths = (root / "examples").rglob("*")
    return sorted(str(path.relative_to(root)) for path in paths if path.suffix in suffixes)


def settings_of(path: Path) -> Settings:
    """Of a YAML or a JSON file."""
    try:
        settings = yaml.safe_load(path.read_text())
    except (OSError, yaml.YAMLError):
        return {}
    return settings if isinstance(settings, dict) else {}


def verdict(trains: object, supervised: object, model: str) -> str:
    if not trains:
        return NO_TRAINING
    if NO_DECODER.search(model):
        return OTHER_MODEL
    return "" if supervised else OTHER_TASK


def settings_given(root: Path, command: Command) -> Settings:
    """A command's options, over those of the file that it trains with."""
    settings: Settings = {}
    for before, word in zip(command.words, command.words[1:], strict=False):
        if word.endswith((".yaml", ".json")) and not before.startswith("--"):
            settings |= settings_of(root / word)
    return settings | command.options()


def gpus_of(root: Path, command: Command) -> int | None:
    options, environment = command.options(), command.environment
    if "config_file" in options:
        launcher = settings_of(root / options["config_file"]) | options
        return int(launcher.get("num_processes", 1))
    if "hostfile" in options:
        hosts = (root / options["hostfile"]).read_text()
        return sum(map(int, re.findall(r"slots=(\d+)", hosts)))
    devices = environment.get("CUDA_VISIBLE_DEVICES", environment.get("ASCEND_RT_VISIBLE_DEVICES"))
    visible = str(devices.count(",") + 1) if devices else ""
    sizes = (
        options.get("nproc_per_node", environment.get("NPROC_PER_NODE", visible)),
        options.get("nnodes", environment.get("NNODES", "1")),
    )
    return math.prod(map(int, sizes)) if all(map(str.isdigit, sizes)) else None


def accelerate(name: str, settings: Settings) -> Example:
    """Its file has no model, length or batch, so a Trainer's command goes beside it."""
    script = "launch_" + re.sub(r"\W", "_", name) + ".sh"
    precision = {"bf16": " --bf16", "fp16": " --fp16"}.get(settings.get("mixed_precision", ""), "")
    written = {script: f"accelerate launch --config_file {name} {TRAINER_COMMAND}{precision}\n"}
    gpus = settings.get("num_processes")
    return Example("Accelerate", name, [script], "Qwen/Qwen3-8B", gpus, written=written)


def axolotl(root: Path) -> Iterator[Example]:
    sizes = ["dp_shard", "dp_replicate", "tensor_parallel", "context_parallel", "expert_parallel"]
    for name in files_of(root, ".yaml", ".yml"):
        settings = settings_of(root / name)
        model = settings.get("base_model") or ""
        other = any(map(settings.get, ["rl", "reward_model", "process_reward_model", "diffusion"]))
        gpus = settings.get("ray_num_workers")
        if settings.get("dp_shard_size") or settings.get("expert_parallel_size"):
            gpus = math.prod(settings.get(f"{size}_size") or 1 for size in sizes)
        left_out = verdict(model, not other, f"{model} {name}")
        yield Example("axolotl", name, [name], model, gpus, left_out)


def llama_factory(root: Path) -> Iterator[Example]:
    for name in files_of(root, ".yaml", ".sh"):
        gpus = None
        if name.endswith(".sh"):
            command = commands_of((root / name).read_text())[-1]
            settings, gpus = settings_given(root, command), gpus_of(root, command)
        else:
            settings = settings_of(root / name)
        if "distributed_type" in settings:
            yield accelerate(name, settings)
            continue
        model = settings.get("model_name_or_path") or settings.get("model") or ""
        # A file of the v1 trainer has `train_dataset`, and its stage only in its name.
        trains = settings.get("do_train") or settings.get("train_dataset")
        supervised = settings.get("stage", "sft") in ("pt", "sft") and "dpo" not in name
        left_out = verdict(trains, supervised, model)
        yield Example("LLaMA-Factory", name, [name], model, gpus, left_out)


def swift_verb(command: Command) -> tuple[str, str]:
    """The trainer and its verb, as in `megatron sft` or `torchrun swift/cli/sft.py`."""
    line = " ".join(command.words)
    match = re.match(r"(swift|megatron) (\S+)", line) or re.search(r"(swift)/cli/(\w+)\.py", line)
    return (match[1], match[2]) if match else ("", "")


def swift_command(text: str) -> Command | None:
    """The first that trains, or else the first."""
    commands = [command for command in commands_of(text) if any(swift_verb(command))]
    training = [command for command in commands if swift_verb(command)[1] in ("pt", "sft")]
    return next(iter(training + commands), None)


def ms_swift(root: Path) -> Iterator[Example]:
    for name in files_of(root, ".sh", ".yaml", ".json"):
        settings: Settings = {}
        trainer, verb, gpus = "swift", "", None
        if not name.endswith(".sh"):
            settings = settings_of(root / name)
            trainer = "megatron" if "micro_batch_size" in settings else "swift"
            if "rlhf_type" in settings:
                verb = "rlhf"
            elif "num_train_epochs" in settings:
                verb = "sft"
        elif command := swift_command((root / name).read_text()):
            settings, gpus = settings_given(root, command), gpus_of(root, command)
            trainer, verb = swift_verb(command)
        if "distributed_type" in settings:
            yield accelerate(name, settings)
            continue
        gpus = gpus or settings.get("device_groups", {}).get("nproc_per_node")
        model = settings.get("model", "")
        supervised = verb != "rlhf" and settings.get("task_type", "causal_lm") == "causal_lm"
        left_out = verdict(verb in ("pt", "sft", "rlhf"), supervised, model)
        yield Example(f"ms-swift: {trainer}", name, [name], model, gpus, left_out)


def trl(root: Path) -> Iterator[Example]:
    for name in files_of(root, ".yaml"):
        settings = settings_of(root / name)
        if "distributed_type" in settings:
            yield accelerate(name, settings)
        else:
            model = settings.get("model_name_or_path", "")
            yield Example("TRL", name, [name], model, None, verdict(model, True, model))
    for path in [*sorted(root.glob("examples/scripts/sft*.py")), root / "trl/scripts/sft.py"]:
        strings = "\n".join(re.findall(r'^"""(.*?)^"""', path.read_text(), re.M | re.S))
        launches = re.findall(r"^(?:python|accelerate launch) (?:.*\\\n)*.*", strings, re.M)
        for number, text in enumerate(launches, 1):
            script = f"{path.stem}_{number}.sh"
            (command,) = commands_of(text)
            model = command.options().get("model_name_or_path", path.stem)
            name = f"{path.relative_to(root)}, command {number}"
            gpus, left_out = gpus_of(root, command), verdict(True, True, model)
            yield Example("TRL", name, [script], model, gpus, left_out, {script: text + "\n"})


def titan_gpus(text: str) -> int | None:
    """The count in a comment, or the degrees' product if none is left open or it is above 8."""
    if stated := re.search(r"preset for (\d+) ", text):
        return int(stated[1])
    found = dict(re.findall(r"^[^#\n]*?(\w+)_degree\s*=\s*(-?\d+)", text, re.M))
    degree = {name: int(value) for name, value in found.items() if int(value) > 0}
    experts = degree.pop("expert_parallel", 1) * degree.pop("expert_tensor_parallel", 1)
    least = max(math.prod(degree.values()), experts * degree.get("pipeline_parallel", 1))
    return least if least > DEFAULT_GPUS or "data_parallel_shard" in degree else None


def titan_model(text: str) -> str:
    paths = re.findall(r'hf_assets_path\s*=\s*"([^"]*)"', text)
    return Path(paths[-1]).name if paths else ""


def recipes_of(path: Path) -> dict[str, str]:
    """The source of each public function that returns a trainer's config, after its callees'."""
    nodes = ast.parse(path.read_text()).body
    functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}

    def source(name: str, callers: frozenset[str]) -> str:
        used = [node.id for node in ast.walk(functions[name]) if isinstance(node, ast.Name)]
        callees = [other for other in used if other in functions.keys() - callers]
        parts = [source(other, callers | {other}) for other in callees]
        return "\n".join([*parts, ast.unparse(functions[name]).replace("'", '"')])

    return {
        name: source(name, frozenset([name])).replace(", ", ",\n")
        for name, node in functions.items()
        if name[0] != "_" and node.returns and ast.unparse(node.returns).endswith("Trainer.Config")
    }


def torchtitan(root: Path) -> Iterator[Example]:
    def example(kind: str, name: str, text: str) -> Example:
        group = f"torchtitan {kind}: {root.name}"
        model = f"{name}/{titan_model(text)}"  # the path tells the kind, and the last part the name
        return Example(group, name, [name], model, titan_gpus(text), verdict(True, True, name))

    for path in sorted(root.glob("torchtitan/**/*.toml")):
        yield example("TOML", str(path.relative_to(root)), path.read_text())
    for pattern in ("torchtitan/models/*/config_registry.py", "torchtitan_recipes/models/*.py"):
        for path in sorted(root.glob(pattern)):
            for function, text in recipes_of(path).items():
                yield example("recipes", f"{path.relative_to(root)}:{function}", text)
