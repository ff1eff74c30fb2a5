"""Builds a job's model in transformers, with random weights."""

from collections.abc import Iterable
from typing import Any

import torch
import transformers

from autotune._error import Error
from autotune._probe.architectures import config_of
from autotune._probe.architectures.headless import DECODERS, DecoderWithHead
from autotune._probe.architectures.lone_layers import finish_layers
from autotune._probe.tensor_parallel import fake_mesh, shard

__all__ = [
    "adamw",
    "build_model",
    "config_of",
    "dtype_of",
    "fake_mesh",
    "labels_for",
    "optimizer_for",
]


def dtype_of(job: dict[str, Any]) -> Any:
    """transformers does not train in fp8, so that runs as bf16."""
    wanted = job["training"]["precision"]
    return {"fp32": torch.float32, "fp16": torch.float16}.get(wanted, torch.bfloat16)


def _from_config(config: Any, classifies: bool, dtype: Any) -> Any:
    if classifies:
        if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
            raise Error(
                f"model.head: transformers has no classifier of {config.model_type}; set it to lm",
                "model.head",
            )
        return transformers.AutoModelForSequenceClassification.from_config(config, dtype=dtype)
    if config.model_type in DECODERS:
        return DecoderWithHead(config, dtype)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)


def build_model(job: dict[str, Any], device: str, mesh: Any = None) -> Any:
    """Every rank of a real mesh must have the same random seed."""
    with torch.device(device):
        model = _from_config(config_of(job), "head" in job["model"], dtype_of(job))
    finish_layers(model, job["model"])
    if "head" in job["model"]:
        model.config.pad_token_id = 0  # by which a classifier finds the end of each sequence
    else:
        model.loss_type = "ForCausalLM"  # transformers guesses it, and for GPT-2 warns
    if mesh is not None:
        shard(model, mesh)
    return model.train()


def labels_for(job: dict[str, Any], tokens: Any) -> Any:
    """The tokens themselves, a class for each sequence, or a critic's value for each."""
    head = job["model"].get("head")
    if head is None:
        return tokens
    return (tokens[:, 0] % 2).to(dtype_of(job)) if head == 1 else tokens[:, 0] % head


def optimizer_for(model: Any) -> Any:
    return adamw(model.parameters())


def adamw(parameters: Iterable[Any]) -> Any:
    """Fused AdamW, which cannot take sharded and whole parameters in one group."""
    groups: dict[type, list[Any]] = {}
    for parameter in parameters:
        groups.setdefault(type(parameter), []).append(parameter)
    # Larger steps on random tokens soon send every token to the same experts.
    return torch.optim.AdamW([{"params": each} for each in groups.values()], lr=1e-6, fused=True)
