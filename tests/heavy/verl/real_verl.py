"""verl's own composition and validation of a config. AUTOTUNE_VERL names a checkout to take."""

import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from heavy.stand_ins import stand_in_for

if checkout := os.environ.get("AUTOTUNE_VERL"):
    sys.path.insert(0, checkout)
stand_in_for("ray", "tensordict", "codetiming", "orjson", "verl.workers.rollout.vllm_rollout")

import hydra  # noqa: E402
import verl  # noqa: E402
from verl.trainer.ppo.utils import need_critic, need_reference_policy  # noqa: E402
from verl.utils.config import omega_conf_to_dataclass, validate_config  # noqa: E402

PACKAGE = Path(verl.__file__).parent
CONFIGS = {
    "verl.trainer.main_ppo": ("trainer/config", "ppo_trainer"),
    "verl.experimental.one_step_off_policy.main_ppo": (
        "experimental/one_step_off_policy/config",
        "one_step_off_ppo_trainer",
    ),
}


@dataclass
class Started:
    config: Any
    actor: Any
    rollout: Any
    reference: Any  # its engine
    critic: Any


def engine_key(role):
    return "megatron" if role.strategy == "megatron" else "fsdp_config"


def words_of(script, folder):
    """What bash passes to Python, which is a function that only prints them."""
    python = 'python3() { [[ $1 == -m ]] && printf "%s\\n" "${@:2}"; }\n'
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "MODEL": "model"}
    command = ["bash", "-c", python + script]
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    )
    return done.stdout.splitlines()


def started(script, folder):
    """The config, and the dataclasses that verl's workers get of it."""
    module, *overrides = words_of(script, folder)
    configs, name = CONFIGS[module]
    if overrides[0] == "--config-name":
        _, name, *overrides = overrides
    with (
        contextlib.chdir(PACKAGE.parent),
        hydra.initialize_config_dir(str(PACKAGE / configs), version_base=None),
    ):
        config = hydra.compose(name, overrides)
    config.critic.model._target_ = "builtins.dict"  # it would load the model and its tokenizer
    validate_config(config, need_reference_policy(config), need_critic(config))
    roles = config.actor_rollout_ref
    critic = None
    if need_critic(config):
        critic = omega_conf_to_dataclass(config.critic)
    reference = omega_conf_to_dataclass(roles.ref[engine_key(roles.ref)])
    return Started(
        config,
        omega_conf_to_dataclass(roles.actor),
        omega_conf_to_dataclass(roles.rollout),
        reference if need_reference_policy(config) else None,
        critic,
    )
