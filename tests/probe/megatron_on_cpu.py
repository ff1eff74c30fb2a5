"""pretrain_gpt.py's path on a CPU: Megatron's flags, GPTModel, Float16Module, DDP, optimizer and
schedule. Only the layers' spec is the local one, as Transformer Engine needs a GPU.
"""

import contextlib
import copy
import dataclasses
import itertools
import os
import sys
import time
from unittest import mock

import torch
from megatron.core import tensor_parallel
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel.schedules import get_forward_backward_func
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.transformer.dot_product_attention import DotProductAttention
from megatron.core.transformer.module import Float16Module
from megatron.training.argument_utils import gpt_config_from_args
from megatron.training.models.gpt import GPTModelBuilder
from no_gpu import pretend_gpu, tensors_on
from real_megatron import HOPPER, process_groups, validated_args


def build(args):
    settings = gpt_config_from_args(args)
    settings.finalize()
    config = copy.copy(settings.transformer)
    config.transformer_impl, config.use_cpu_initialization = "local", True
    config.gradient_accumulation_fusion = config.apply_rope_fusion = False
    config.masked_softmax_fusion = False
    config.finalize_model_grads_func = finalize_model_grads
    builder = GPTModelBuilder(dataclasses.replace(settings, transformer=config))
    model = builder.build_model(ProcessGroupCollection.use_mpu_process_groups())
    assert config.deallocate_pipeline_outputs  # so the schedule calls the engine by itself
    buffers = DistributedDataParallelConfig(grad_reduce_in_fp32=True)
    return DistributedDataParallel(config, buffers, Float16Module(config, model))


def print_what_autograd_saves(layer):
    """In the layer's first pass: a count that owes nothing to the probe."""
    weights = {each.untyped_storage().data_ptr() for each in layer.parameters()}
    saved = {}

    def pack(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            saved[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    def forward(*args, **kwargs):
        del layer.forward
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            output = layer.forward(*args, **kwargs)
        print(f"autograd saves {sum(saved.values())} bytes")
        return output

    layer.forward = forward


def train(args):
    model = build(args)
    print_what_autograd_saves(model.module.module.decoder.layers[0])
    settings = OptimizerConfig(lr=args.lr, bf16=True, params_dtype=torch.bfloat16, clip_grad=0)
    optimizer = get_megatron_optimizer(settings, [model], use_gloo_process_groups=False)
    shape = (args.micro_batch_size, args.seq_length)

    def forward(_data, chunk):
        tokens = torch.randint(args.padded_vocab_size, shape)
        positions = torch.arange(args.seq_length).expand(shape)
        return chunk(tokens, positions, None, labels=tokens), lambda losses: (losses.mean(), {})

    for step in range(1, args.train_iters + 1):
        start = time.perf_counter()
        model.zero_grad_buffer()
        optimizer.zero_grad()
        get_forward_backward_func()(
            forward_step_func=forward,
            data_iterator=itertools.count(),
            model=[model],
            num_microbatches=args.global_batch_size // args.micro_batch_size,
            seq_length=args.seq_length,
            micro_batch_size=args.micro_batch_size,
        )
        optimizer.step()
        ms = 1000 * (time.perf_counter() - start)
        print(f"iteration {step}/ 0 | elapsed time per iteration (ms): {ms:.1f} |", flush=True)


def as_if_on_gpu(method):
    """Megatron's optimizer tells a weight's precision by the name of its type."""
    return lambda tensor, *args: (
        method(tensor, *args) if args else f"torch.cuda.{method(tensor).split('.')[-1]}"
    )


def main():
    tp = sys.argv[sys.argv.index("--tensor-model-parallel-size") + 1]
    os.environ["WORLD_SIZE"] = tp
    stand_ins = {
        "torch.cuda.current_stream": mock.Mock,
        "torch.Tensor.type": as_if_on_gpu(torch.Tensor.type),
        "megatron.core.models.backends.DotProductAttention": DotProductAttention,
        "megatron.core.tensor_parallel.get_cuda_rng_tracker": lambda: mock.Mock(
            fork=contextlib.nullcontext
        ),
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(pretend_gpu(HOPPER))
        for target, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(target, stand_in))
        stack.enter_context(mock.patch.object(tensor_parallel.random, "_get_all_rng_states", tuple))
        stack.enter_context(mock.patch.object(tensor_parallel.random, "_set_all_rng_states"))
        args = validated_args(sys.argv[1:])
        with process_groups(args, rank=0), tensors_on("cpu"):
            train(args)


if __name__ == "__main__":
    main()
