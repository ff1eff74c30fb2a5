"""NeMo-RL's own loader and validation. It is not on PyPI, so AUTOTUNE_NEMO_RL names a checkout."""

import importlib
import os
import sys
from pathlib import Path

import pytest
import transformers
from heavy.stand_ins import stand_in_for

if "AUTOTUNE_NEMO_RL" not in os.environ:
    pytest.skip("AUTOTUNE_NEMO_RL names no checkout", allow_module_level=True)
CHECKOUT = Path(os.environ["AUTOTUNE_NEMO_RL"])
CONFIGS = CHECKOUT / "examples/configs"
transformers.AutoProcessor  # noqa: B018 (it looks for its packages before they have stand-ins)
sys.path.insert(0, str(CHECKOUT))
stand_in_for("ray", "torchdata", "tensordict", "datasets", "soundfile", "scipy", "pynvml")
stand_in_for("requests", "aiohttp", "uvicorn", "fastapi", "prometheus_client")
stand_in_for("mlflow", "swanlab", "wandb", "torch.utils.tensorboard")

from nemo_rl.utils import config as loader  # noqa: E402
from omegaconf import OmegaConf  # noqa: E402

loader.register_omegaconf_resolvers()


def loaded(file):
    return OmegaConf.to_container(loader.load_config(file), resolve=True)


def algorithm_of(config):
    return next(name for name in ("grpo", "ppo", "dpo") if name in config)


def validated(file):
    """As its programs do it, before they start Ray."""
    config = loaded(file)
    importlib.import_module(f"nemo_rl.algorithms.{algorithm_of(config)}").MasterConfig(**config)
    return config
