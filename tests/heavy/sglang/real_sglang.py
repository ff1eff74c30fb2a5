"""Starts SGLang as far as a CPU can: it resolves its arguments, and sizes its pools. The GPU and
the process groups are stand-ins, and hold no rule."""

# ruff: noqa: E402
import gc
import os
from types import SimpleNamespace
from unittest import mock

import torch
from heavy.servers import CAPABILITIES, command_of, in_child, stay_offline
from heavy.stand_ins import stand_in_for

stay_offline()
stand_in_for("sgl_kernel", "flashinfer", "torchvision")

import sglang.srt.model_loader  # each start would import it anew
import sglang.srt.utils
from sglang.srt import runtime_context
from sglang.srt.arg_groups.model_override_base import resolved_view
from sglang.srt.configs.model_config import AttentionArch, ModelConfig
from sglang.srt.distributed.utils import get_pp_indices
from sglang.srt.environ import envs
from sglang.srt.layers import quantization
from sglang.srt.mem_cache import kv_cache_configurator
from sglang.srt.mem_cache.kv_cache_dtype import configure_kv_cache_dtype
from sglang.srt.model_executor.model_runner_components.layer_setup import resolve_layer_indices
from sglang.srt.model_executor.model_runner_components.spec_aux_hidden_state import (
    SpecAuxHiddenStateConfig,
)
from sglang.srt.model_executor.pool_configurator import compute_swa_request_cap
from sglang.srt.server_args import prepare_server_args
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.utils import device

GIB = 1 << 30
SETTINGS = (
    *("tp_size", "pp_size", "ep_size", "attn_dp_size", "attention_backend", "moe_a2a_backend"),
    *("page_size", "mem_fraction_static", "chunked_prefill_size", "max_prefill_tokens"),
)

# It lists this method only if it finds a GPU as it is imported.
quantization.QUANTIZATION_METHODS["mxfp4"] = quantization.Mxfp4Config


def _pretend(gpu, memory):
    major, minor = CAPABILITIES[gpu]
    runtime_context.override_platform(
        is_cuda=True,
        is_sm90=major == 9,
        is_hopper_with_cuda_12_3=major == 9,
        is_sm100=major == 10,
        is_sm100_or_sm110=major == 10,
        is_blackwell=major == 10,
        has_flashinfer=True,
        has_amx=False,
        device_sm=10 * major + minor,
        device_capability=(major, minor),
    ).install()
    torch.cuda.get_device_capability = lambda device=None: (major, minor)
    device.is_cuda = sglang.srt.utils.is_cuda = lambda: True
    torch.version.cuda = "13.0"
    gc.collect = lambda *_: 0  # it collects before it reads the free memory, which takes seconds
    device.get_nvgpu_memory_capacity = lambda: memory >> 20


def _pools(arguments, model, stage, memory, loaded):
    sizes, schedule = runtime_context.get_parallel(), runtime_context.get_schedule()
    first, end = get_pp_indices(model.num_hidden_layers, stage, sizes.pp_size)
    layers = SimpleNamespace(start_layer=first, end_layer=end)
    cache_name, cache_dtype = configure_kv_cache_dtype(
        server_args_kv_cache_dtype=runtime_context.get_model().kv_cache_dtype,
        quant_config=None,
        model_dtype=model.dtype,
        is_draft_worker=False,
        is_dflash=False,
        speculative_draft_attention_backend=None,
        model_config=model,
    )
    sizer = kv_cache_configurator.KVCacheConfigurator(
        **dict.fromkeys(("forward_stream", "req_to_token_pool", "sampling_params_pool")),
        **dict.fromkeys(("token_to_kv_pool_allocator", "memory_pool_config")),
        device="cuda",
        gpu_id=0,
        attn_dp_size=sizes.attn_dp_size,
        pp_size=sizes.pp_size,
        pp_group=SimpleNamespace(world_size=sizes.pp_size, rank_in_group=stage),
        model=layers,
        model_config=model,
        server_args=arguments,
        kv_cache_dtype=cache_dtype,
        kv_cache_dtype_str=cache_name,
        model_dtype=model.dtype,
        page_size=schedule.page_size,
        sliding_window_size=model.sliding_window_size,
        spec_algorithm=SpeculativeAlgorithm.NONE,
        is_draft_worker=False,
        post_capture_kv_active=False,
        spec_aux_config=SpecAuxHiddenStateConfig(),
        is_hybrid_swa=model.is_hybrid_swa,
        is_hybrid_swa_compress=False,
        use_mla_backend=model.attention_arch == AttentionArch.MLA,
        layer_info=resolve_layer_indices(model=layers, model_config=model, is_draft_worker=False),
    )
    kv_cache_configurator.get_available_gpu_memory = lambda *_, **__: (memory - loaded) / GIB
    torch.distributed.all_reduce = lambda *_, **__: None  # the caller takes the stages' minimum
    pools, _ = sizer._resolve_memory_pool_config(memory / GIB)
    return cache_dtype, pools


def _start(command, gpu, memory, loaded, requests):
    os.environ |= command.environment
    _pretend(gpu, memory)
    assert command.arguments[:2] == ["-m", "sglang.launch_server"]
    arguments = prepare_server_args(
        [*command.arguments[2:], "--device", "cuda", "--log-level", "error"]
    )
    arguments.resolve_once()
    arguments.check_server_args()
    view = resolved_view(arguments)
    ranks = runtime_context.SpawnRanks(world_rank=0, gpu_id=0)
    runtime_context.publish(arguments, role="scheduler", ranks=ranks)
    runtime_context.get_parallel().override_permanently(world_group=mock.MagicMock())
    model = ModelConfig.from_server_args(arguments)
    stages = [_pools(arguments, model, stage, memory, held) for stage, held in enumerate(loaded)]
    cache_dtype, pools = min(stages, key=lambda sized: sized[1].max_total_num_tokens)
    return SimpleNamespace(
        **{name: getattr(view, name) for name in SETTINGS},
        dtype=model.dtype,
        cache_dtype=cache_dtype,
        context_length=model.context_len,
        graph_batch=max(view.cuda_graph_config.decode.bs),
        deepep_tokens=envs.SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK.get(),
        tokens=pools.max_total_num_tokens,
        window_tokens=pools.swa_max_total_num_tokens,
        max_batch=pools.max_running_requests,
        windows_needed=model.is_hybrid_swa and _windows_needed(model, view, requests),
    )


def _windows_needed(model, view, requests):
    return compute_swa_request_cap(
        page_size=view.page_size,
        window=model.sliding_window_size,
        attn_dp_size=1,
        max_running_requests=requests,
    )


def start(plan, folder, gpu, without=()):
    command = command_of(plan, folder).without(*without)
    libraries = min(stage.required_bytes - stage.peak_allocated_bytes for stage in plan.stages)
    loaded = [stage.memory.weights + libraries for stage in plan.stages]
    requests = plan.max_concurrency // plan.layout.dp
    return in_child(_start, command, gpu, plan.capacity_bytes, loaded, requests)
