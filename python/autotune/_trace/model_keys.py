"""Traces a config, and gives the keys of a job's `model`."""

import contextlib
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from autotune._trace.building import build
from autotune._trace.ghost import UntraceableError
from autotune._trace.growth import Fit, measure
from autotune._trace.ledger import Section
from autotune._trace.matrices import matrices_of
from autotune._trace.passes import LOOP_LENGTH, LongLoopError, Pass, find_layers, run_pass
from autotune._trace.weights import Weights

_LENGTH = 512  # a multiple of the chunks of every scan, and so is its half
_TOKENS = 2 * _LENGTH  # one sequence would spare copies that more make
_SECONDS = 25  # of the CPU, so that a busy machine refuses no more than an idle one
_SHARED = "its layers share weights, or run more than once"
_one_at_a_time = threading.Lock()

Keys = dict[str, Any]


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    verbosity = transformers.logging.get_verbosity()
    with (
        _one_at_a_time,
        warnings.catch_warnings(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.random.fork_rng(devices=[]),
    ):
        warnings.simplefilter("ignore")
        transformers.logging.set_verbosity(transformers.logging.CRITICAL)
        try:
            yield
        finally:
            transformers.logging.set_verbosity(verbosity)


def _positions(model: Any) -> int:
    config = model.config.get_text_config(decoder=True)
    keys = ("max_position_embeddings", "max_target_positions", "max_seq_len")
    return max(0, next(filter(None, (getattr(config, key, 0) for key in keys)), 0))


def _two_passes(model: Any, weights: Weights, deadline: float) -> tuple[Pass, Pass]:
    length = min(_LENGTH, 1 << max(1, (_positions(model) or _LENGTH).bit_length() - 1))
    layers = list(find_layers(model))
    held = [id(each) for layer in layers for each in layer.module.parameters()]
    if len(set(held)) < len(held):
        raise UntraceableError(_SHARED)
    skips = True
    while True:
        batch = _TOKENS // length
        try:
            return (
                run_pass(model, weights, layers, (2 * batch, length // 2), deadline, skips),
                run_pass(model, weights, layers, (batch, length), deadline, skips),
            )
        except LongLoopError:
            length = LOOP_LENGTH
        except Exception as error:
            if not skips or isinstance(error, UntraceableError):
                raise
            skips = False  # a later layer may need what a skipped one would have left for it


class _Description:
    def __init__(self, short: Pass, long: Pass) -> None:
        self._short, self._long = short, long
        recorder = long.recorder
        weights = self._weights = recorder.weights
        if [kind for _, kind in short.order] != [kind for _, kind in long.order]:
            raise UntraceableError("its layers change with the length of the sequence")
        if weights.output not in recorder.logits.matrices:
            raise UntraceableError("its head is not one matrix")
        tied = weights.table == weights.output
        self.splits = bool(weights.splits) and recorder.follows_plan
        self.splits &= not tied or weights.splits_table == weights.splits_output
        self._outside = set(weights.shapes) - {weights.table, weights.output}
        for layer, _ in long.order:
            names = self._names(layer.module)
            if not names <= self._outside:
                raise UntraceableError(_SHARED)
            self._outside -= names
        if any(section.matrices.keys() - self._names(each.module) for each, section in long.kinds):
            raise UntraceableError(_SHARED)

    def _names(self, module: Any) -> set[str]:
        return {self._weights.name_of(each) for each in module.parameters()}

    def _block(self, short: Section, long: Section, names: set[str], prefix: str = "") -> Keys:
        recorder = self._long.recorder
        both = measure(self._short, short), measure(self._long, long)
        fit = Fit(*both, recorder.tokens, recorder.length)
        matrices, parameters = matrices_of(recorder, long, names, prefix, self.splits)
        calls = [call | {"split": call["split"] and self.splits} for call in long.attention]
        block = {
            "matrices": matrices,
            "attention": [{key: each for key, each in call.items() if each} for call in calls],
            "parameters": parameters,
            "kernels": fit.kernels(),
            "loop_kernels": fit.loop_kernels(),
            "fp32_products": fit.has_fp32_products(),
            **fit.work(self.splits),
        }
        return {key: value for key, value in block.items() if value}

    def ends(self) -> Keys:
        short, long, weights = self._short.recorder, self._long.recorder, self._weights
        late = self._outside & (long.after.weights | long.logits.weights) - long.before.weights
        rows, width = weights.shapes[weights.table]
        vocab, inputs = weights.shapes[weights.output]
        table: Keys = {"inputs": rows, "outputs": width}
        output: Keys = {"inputs": inputs, "outputs": vocab}
        if self.splits and weights.splits_table:
            table["split"] = "row"
        if self.splits and weights.splits_output:
            output["split"] = "gathered"
        logits = self._block(short.logits, long.logits, set())
        for peak in ("forward_peak", "backward_peak"):  # the loss has the higher ones
            logits.get("work", {}).pop(peak, None)
            logits.get("split", {}).pop(peak, None)
        return {
            "table": table,
            "output": output,
            "before": self._block(short.before, long.before, self._outside - late),
            "after": self._block(short.after, long.after, late),
            "logits": {key: value for key, value in logits.items() if value},
        }

    def layers(self) -> Keys:
        blocks = [
            self._block(short, long, self._names(layer.module), layer.name)
            for (_, short), (layer, long) in zip(self._short.kinds, self._long.kinds, strict=True)
        ]
        kinds = [block for index, block in enumerate(blocks) if blocks.index(block) == index]
        return {"kinds": kinds, "layers": [kinds.index(blocks[at]) for _, at in self._long.order]}


def _heads(config: Any, kinds: list[Keys]) -> Keys:
    for block in kinds:
        for call in block.get("attention", []):
            return {
                "heads": call["heads"],
                "kv_heads": call["kv_heads"],
                "head_dim": call["qk_dim"],
            }
    heads = getattr(config, "num_attention_heads", None)
    heads = heads if isinstance(heads, int) else 1
    shared = getattr(config, "num_key_value_heads", None)
    return {"heads": heads, "kv_heads": shared if isinstance(shared, int) else heads}


def _experts(blocks: list[Keys]) -> Keys:
    routed = {
        (each["count"], round(each.get("rows", 1)))
        for block in blocks
        for each in block.get("matrices", [])
        if each.get("routed")
    }
    if len(routed) > 1:
        raise UntraceableError("its layers differ in the number of their experts")
    return dict(zip(("experts", "top_k"), routed.pop(), strict=True)) if routed else {}


def _learns_positions(model: Any, weights: Weights, before: Section) -> bool:
    others = before.weights - {weights.table, ""} - before.matrices.keys()
    return any(
        0 <= weights.shapes[name][0] - _positions(model) <= 2
        for name in others
        if weights.shapes[name][1:]
    )


def _keys_of(model: Any, deadline: float) -> Keys:
    weights = Weights(model)
    short, long = _two_passes(model, weights, deadline)
    description = _Description(short, long)
    ends, layers = description.ends(), description.layers()
    config = model.config.get_text_config(decoder=True)
    calls = [call for block in layers["kinds"] for call in block.get("attention", [])]
    hidden = getattr(config, "hidden_size", None) or ends["output"]["inputs"]
    keys = {
        "layers": len(layers["layers"]),
        "hidden": hidden,
        **_heads(config, layers["kinds"]),
        "vocab": ends["output"]["outputs"],
        "tied_embeddings": weights.table == weights.output,
        **_experts([*layers["kinds"], ends["before"], ends["after"]]),
    }
    if _learns_positions(model, weights, long.recorder.before):
        keys["max_positions"] = _positions(model)
    traced = {
        "source": f"{type(model).__name__} of transformers {transformers.__version__}",
        "hidden": hidden,
        "stream": -(-long.stream // (2 * long.recorder.tokens)),
        "sdpa": bool(calls) and not any(call.get("capped") for call in calls),
        "flash": bool(calls) and bool(getattr(model, "_supports_flash_attn", False)),
        "recomputes": bool(model.supports_gradient_checkpointing),
    }
    return keys | {"traced": traced | ends | layers}


def model_keys(settings: Keys, checkpoint: str, trusts: bool) -> Keys:
    """Raises UntraceableError, whatever goes wrong in the model's code."""
    deadline = time.thread_time() + _SECONDS
    doing = "transformers cannot build it"
    try:
        with _undisturbed():
            model = build(settings, checkpoint, trusts)
            doing = "its forward or backward pass fails"
            return _keys_of(model, deadline)
    except UntraceableError:
        raise
    except Exception as cause:
        said = " ".join(str(cause).split())[:200]
        raise UntraceableError(f"{doing} ({type(cause).__name__}: {said})") from cause
