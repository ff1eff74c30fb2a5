"""Runs a recipe of Megatron-Bridge with our overrides, up to where it would build the model."""

import contextlib
import importlib
import importlib.util
import os
import sys
import warnings
from unittest import mock

import megatron.core  # noqa: F401  it must not take the stand-ins for Transformer Engine
from heavy.stand_ins import stand_in_for
from no_gpu import pretend_gpu

stand_in_for(
    "modelopt", "transformer_engine", "toml", "megatron.energon", "torch.utils.tensorboard"
)
importlib.import_module("transformer_engine").__version__ = "2.21.0"
mock.MagicMock.__mro_entries__ = lambda *_: (type("Absent", (), {}),)  # Bridge derives from them
with warnings.catch_warnings(action="ignore"):
    from megatron.bridge import AutoBridge
    from megatron.bridge.training.config import runtime_config_update
    from megatron.bridge.training.utils.omegaconf_utils import process_config_with_overrides


ROOTS = ("recipes", "perf_recipes")

# Without the packages' own imports, which reach for those of images and sound.
for root in ROOTS:
    spec = importlib.util.find_spec(f"megatron.bridge.{root}")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)


def modules_of(package):
    folder = package.split(".")[0]
    roots = [root for root in ROOTS if importlib.util.find_spec(f"megatron.bridge.{root}.{folder}")]
    return [f"{root}.{package}" for root in roots]


def recipes_of(module):
    return importlib.import_module(f"megatron.bridge.{module}")


@contextlib.contextmanager
def launched(gpus, major):
    with mock.patch.dict(os.environ, WORLD_SIZE=str(gpus), HF_HUB_OFFLINE="1"), pretend_gpu(major):
        yield


def recipe(name, hf_config):
    """`name` is module:function. The model's config stands in for the Hub's."""
    module, function = name.split(":")
    local = mock.Mock(side_effect=lambda *_, **__: AutoBridge.from_hf_config(hf_config))
    with mock.patch.object(AutoBridge, "from_hf_pretrained", local):
        return getattr(recipes_of(module), function)()


def start(config, overrides):
    config = process_config_with_overrides(config, config_filepath=str(overrides))
    runtime_config_update(config)
    return config
