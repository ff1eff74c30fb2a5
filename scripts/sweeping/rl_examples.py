"""Lists the examples of the libraries of reinforcement learning.

An example counts if it trains a decoder with GRPO, PPO or DPO. The rules read the file's own words,
so a back end or an engine that autotune lacks counts.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from sweeping.examples import Example, Settings, files_of, settings_of, verdict


def example(group: str, name: str, model: str, is_rl: bool = True) -> Example:
    left_out = verdict(True, is_rl, model)
    return Example(group, name, [name], model, left_out=left_out, counts_gpus=True)


def verl(root: Path) -> Iterator[Example]:
    for name in files_of(root, ".sh"):
        if Path(name).parent.as_posix() not in ("examples/grpo_trainer", "examples/ppo_trainer"):
            continue
        text = (root / name).read_text()
        paths = re.findall(r"^\s*(?:HF_)?MODEL_PATH=.*?([\w.-]+)[\"}]*$", text, re.I | re.M)
        yield example("verl", name, paths[0] if paths else "")


def inherited(path: Path) -> Settings:
    """The sections of a config and of its bases, with only the policy's keys merged."""
    own = settings_of(path)
    bases = own.get("defaults", [])
    whole: Settings = {}
    for base in [bases] if isinstance(bases, str) else bases:
        whole |= inherited(path.parent / base)
    return whole | own | {"policy": whole.get("policy", {}) | own.get("policy", {})}


def nemo_rl(root: Path) -> Iterator[Example]:
    for name in files_of(root, ".yaml"):
        settings = inherited(root / name)
        if name.startswith("examples/configs/") and settings["policy"]:
            is_rl = any(algorithm in settings for algorithm in ("grpo", "ppo", "dpo"))
            yield example("NeMo-RL", name, settings["policy"].get("model_name", ""), is_rl)


def slime(root: Path) -> Iterator[Example]:
    for path in sorted(root.glob("scripts/run-*.sh")):
        text = path.read_text()
        models = re.findall(r"^\s*--hf-checkpoint .*?([\w.-]+)/?\"?$", text, re.M)
        name = str(path.relative_to(root))
        yield example("slime", name, models[0] if models else name, "sft_loss" not in text)
