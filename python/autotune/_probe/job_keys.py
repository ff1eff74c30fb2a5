"""Compares completed jobs that different versions of autotune may have written."""

from collections.abc import Iterator, Mapping
from typing import Any

# Every version leaves these out unless they are set, so their absence is a value.
ABSENT_UNLESS_SET = (
    "model.head",
    *(
        f"model.{key}"
        for key in (
            *("layer_types", "layer_pattern", "window_chunked", "pre_norms", "qk_norm_kind"),
            *("value_norm", "keys_as_values", "qkv_clip", "attention_head_gate", "soft_cap"),
            *("expert_latent", "expert_norms", "router_scales_inputs", "residual_streams"),
            *("output_lora_rank", "output_groups", "compress_ratio", "index_block"),
        )
    ),
    "model.traced.",
    "cluster.profile",
    "training.lora.",
    *(f"training.{key}" for key in ("document_len", "images", "image_tokens", "frozen")),
    "training.vision_gpus",
    "layout.",
)
# No run is faster or slower for these.
NO_EFFECT = ("format", "current.", "cluster.price_per_gpu_hour", "training.tokens")
# These only enter a prediction; a baseline routes its own tokens, and offloads nothing.
NOT_MEASURED = ("cluster.host_", "cluster.gpu.host_", "training.expert_imbalance")


def _leaves(document: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def flattened(job: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a run depends on, under keys such as "layout.tp"."""
    return {key: value for key, value in _leaves(job, "") if not key.startswith(NO_EFFECT)}


def measures_alike(stored: object, job: Mapping[str, Any]) -> bool:
    """Whether measurements of the stored job are this one's. A key may be newer than they are."""
    if not isinstance(stored, dict):
        return False
    old, new = flattened(stored), flattened(job)
    keys = old.keys() | {key for key in new if key.startswith(ABSENT_UNLESS_SET)}
    if new["model.positions"] != "learned":
        keys.discard("model.max_positions")  # it is then the size of no table
    return all(old.get(key) == new.get(key) for key in keys if not key.startswith(NOT_MEASURED))
