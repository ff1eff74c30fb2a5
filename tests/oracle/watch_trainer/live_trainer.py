"""Writes what a rank's Trainer holds and does to rank<N>.json."""

import atexit
import json
import os
import sys
from collections import Counter
from pathlib import Path

import torch
import transformers
from torch.distributed.tensor import DTensor
from transformers.modeling_layers import GradientCheckpointingLayer


def local(weight):
    """The part of a parameter that this rank stores."""
    return (
        weight.to_local() if isinstance(weight, DTensor) else getattr(weight, "ds_tensor", weight)
    )


def scale_bytes(model):
    """Of 4-bit weights."""
    states = (getattr(module, "quant_state", None) for module in model.modules())
    return sum(state.absmax.nbytes for state in states if state)


def watch_passes(model, seen):
    def on_batch(_module, inputs):
        seen["batches"].append(list(inputs[0].shape))

    def on_attention(_module, _inputs, outputs):
        seen["compute"] = str(outputs[0].dtype)

    layers = [each for each in model.modules() if isinstance(each, GradientCheckpointingLayer)]
    model.get_input_embeddings().register_forward_pre_hook(on_batch)
    model.get_output_embeddings().register_forward_pre_hook(lambda *_: seen.update(loss="gathered"))
    layers[0].self_attn.register_forward_hook(on_attention)
    for number, layer in enumerate(layers):
        layer.input_layernorm.register_forward_pre_hook(
            lambda *_, number=number: seen["passes"].update([number])
        )


def state_of(trainer):
    weights = list(trainer.model.parameters())
    engine = trainer.deepspeed if trainer.is_deepspeed_enabled else None
    optimizer = engine.basic_optimizer if engine else trainer.optimizer.optimizer
    states = optimizer.state.values()
    moments = [local(state.get("exp_avg", state.get("state1"))) for state in states]
    moments = [each for each in moments if each is not None]  # Muon has none
    return {
        "steps": trainer.state.global_step,
        "losses": [row["loss"] for row in trainer.state.log_history if "loss" in row],
        "global_batch": trainer.get_total_train_batch_size(trainer.args),
        "attention": trainer.model.config._attn_implementation,
        "weight_bytes": sum(local(each).nbytes for each in weights) + scale_bytes(trainer.model),
        "moments": sum(each.numel() for each in moments),
        "moment_bytes": sum(each.nbytes for each in moments),
        "optimizer_bits": getattr(getattr(optimizer, "args", None), "optim_bits", 32),
        "zero_stage": engine and int(engine.zero_optimization_stage()),
        "reduce_bucket_size": engine and engine.zero_reduce_bucket_size(),
        "allocator": os.environ.get("PYTORCH_CUDA_ALLOC_CONF"),
    }


def leave_the_group(statuses):
    """One of gloo's threads aborts the process if it frees a tensor while Python shuts down."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
        if not hasattr(sys, "last_value") and not any(statuses):  # a mesh keeps them alive
            sys.stdout.flush()
            os._exit(0)


def install():
    statuses = []

    def leave(status=None):
        statuses.append(status)
        raise SystemExit(status)

    sys.exit = leave
    atexit.register(leave_the_group, statuses)
    train = transformers.Trainer.train

    def watched(trainer, **arguments):
        seen = {"batches": [], "passes": Counter(), "loss": "chunked"}

        class Watcher(transformers.TrainerCallback):
            def on_train_begin(self, *_, **__):
                watch_passes(trainer.model, seen)

            def on_substep_end(self, *_, **__):
                """FSDP gives a shard its gradient when it reduces."""
                seen["early_gradients"] = any(
                    weight.grad is not None
                    for name, weight in trainer.model.named_parameters()
                    if ".layers." in name
                )

        trainer.add_callback(Watcher)
        result = train(trainer, **arguments)
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        Path(f"rank{rank}.json").write_text(json.dumps(seen | state_of(trainer)))
        return result

    transformers.Trainer.train = watched
