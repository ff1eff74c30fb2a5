"""Transformer Engine's own choice of an attention kernel, for what Megatron makes of our flags.

Its Python makes the choice. Only cuDNN's last word on a shape is compiled, and is taken as yes.
"""

import importlib.metadata
import importlib.util
import sys
from types import SimpleNamespace
from unittest import mock

sys.modules["transformer_engine"] = None  # megatron-core must not find it half installed

import real_megatron  # noqa: E402
from heavy.stand_ins import stand_in_for  # noqa: E402
from megatron.core.models.common.language_module.language_module import LanguageModule  # noqa: E402
from packaging.version import Version  # noqa: E402

CHOOSER = "transformer_engine/pytorch/attention/dot_product_attention/utils.py"
CUDNN = (9, 18, 0)


def load_chooser():
    del sys.modules["transformer_engine"]
    stand_in_for("transformer_engine", "transformer_engine_torch")
    importlib.import_module("transformer_engine").__version__ = "2.21.0"
    file = importlib.metadata.distribution("transformer-engine").locate_file(CHOOSER)
    spec = importlib.util.spec_from_file_location("attention_chooser", file)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    flash = module.FlashAttentionUtils
    flash.version, flash.fa3_version = Version("2.8.3"), Version("3.0.0")
    flash.set_flash_attention_version()
    flash.set_flash_attention_3_params()
    flash.v4_warning_printed = True
    return module


chooser = load_chooser()


def cases_of(args, model):
    """One for each kind of attention layer."""
    tp, latent = args.tensor_model_parallel_size, model.multi_latent_attention
    packed = args.dataloader_inter_document_masking
    windows = [(-1, 0)] if not model.window_size or model.window_attn_skip_freq else []
    for window in windows + ([model.window_size] if model.window_size else []):
        yield chooser.AttentionParams(
            qkv_dtype=args.params_dtype,
            qkv_layout="thd_thd_thd" if packed else "sbhd_sbhd_sbhd",
            batch_size=args.micro_batch_size,
            num_heads=model.num_attention_heads // tp,
            num_gqa_groups=max(1, model.num_query_groups // tp),
            max_seqlen_q=args.seq_length,
            max_seqlen_kv=args.seq_length,
            head_dim_qk=model.qk_head_dim + model.qk_pos_emb_head_dim
            if latent
            else model.kv_channels,
            head_dim_v=model.v_head_dim if latent else model.kv_channels,
            attn_mask_type="padding_causal" if packed else "causal",
            window_size=window,
            attention_dropout=model.attention_dropout,
            context_parallel=args.context_parallel_size > 1,
            cp_comm_type=args.cp_comm_type[0],
            cp_size=args.context_parallel_size,
            softmax_type=model.softmax_type,
        )


def kernel(case):
    flash, version, fused, _, unfused, _ = chooser.get_attention_backend(case)
    return f"flash{version.major}" if flash else "cudnn" if fused else unfused and "unfused"


def kernels(launch, gpus, capability):
    """Their names in a job file; false for a kind of layer that is left with none."""
    steps = "transformer_engine.pytorch.attention.dot_product_attention.context_parallel"
    with (
        real_megatron.launched(launch, gpus, capability[0]) as args,
        mock.patch.multiple(
            chooser,
            get_device_compute_capability=lambda *_: capability,
            get_cudnn_version=lambda: CUDNN,
            get_fused_attn_spec=mock.MagicMock(),
            _get_fused_attn_backend=lambda **_: (1, ""),
        ),
        mock.patch(f"{steps}.cp_per_step_configs", return_value=[None]),
    ):
        model = real_megatron.gpt_config_from_args(args).transformer
        LanguageModule._set_attention_backend(SimpleNamespace(config=model))  # the environment
        return {kernel(case) for case in cases_of(args, model)}
