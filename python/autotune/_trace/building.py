"""From a config to the model that transformers builds of it, with no weights."""

from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from autotune._trace.ghost import UntraceableError

_MOST_LAYERS = 4096


def _readable(value: Any) -> Any:
    """A config may name kernels on the Hub, which transformers would fetch and run."""
    if isinstance(value, list):
        return [_readable(each) for each in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"__float__"}:  # as transformers writes infinity
        return float(value["__float__"])
    return {
        key: _readable(each)
        for key, each in value.items()
        if "attn_implementation" not in key and "experts_implementation" not in key
    }


def _config_class(settings: dict[str, Any], checkpoint: str, trusts: bool) -> Any:
    kind = settings["model_type"]
    own = (settings.get("auto_map") or {}).get("AutoConfig")
    if own and trusts:
        from transformers.dynamic_module_utils import get_class_from_dynamic_module

        return get_class_from_dynamic_module(own, checkpoint)
    if kind in transformers.CONFIG_MAPPING:
        return transformers.CONFIG_MAPPING[kind]
    if own:
        raise UntraceableError(
            "only the checkpoint's own code builds it, and that runs only with "
            "`autotune import --trust-remote-code` or `autotune.trace(trust_remote_code=True)`"
        )
    raise UntraceableError(f"transformers {transformers.__version__} has no model_type {kind}")


def _auto_class(config: Any, trusts: bool) -> Any:
    """A checkpoint that also reads images is loaded whole, if it names that class."""
    named = (config.architectures or [""])[0]
    if "For" in named and not named.endswith(("ForCausalLM", "ForConditionalGeneration")):
        raise UntraceableError(f"{named} does not have a language model's head")
    if trusts and "AutoModelForCausalLM" in getattr(config, "auto_map", {}):
        return transformers.AutoModelForCausalLM
    causal = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type)
    whole = modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES.get(config.model_type)
    if whole and (named == whole or not causal):
        return transformers.AutoModelForImageTextToText
    if not causal or (named.endswith("ForConditionalGeneration") and named != causal):
        raise UntraceableError(f"{named or config.model_type} is not a causal language model")
    return transformers.AutoModelForCausalLM


def build(settings: dict[str, Any], checkpoint: str, trusts: bool) -> Any:
    """`checkpoint` is the folder or the Hub's name, where its own code is."""
    config = _config_class(settings, checkpoint, trusts).from_dict(_readable(settings))
    config.name_or_path = checkpoint
    if (getattr(config.get_text_config(), "num_hidden_layers", 0) or 0) > _MOST_LAYERS:
        raise UntraceableError(f"it has more than {_MOST_LAYERS} layers")
    with torch.device("meta"):
        model = _auto_class(config, trusts).from_config(
            config, dtype=torch.bfloat16, trust_remote_code=trusts
        )
    # Capped scores rule out sdpa, but not FlashAttention, which takes the same tensors.
    text = model.config.get_text_config(decoder=True)
    if getattr(text, "attn_logit_softcapping", None) and model._supports_flash_attn:
        text._attn_implementation = "sdpa"
    return model.train()
