"""Families of transformers at a size that a CPU runs at once, and what a real pass keeps."""

import contextlib
import weakref

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_SIZES = {
    "vocab_size": 2048,
    "hidden_size": 64,
    "intermediate_size": 176,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 1024,
    "moe_intermediate_size": 48,
    "num_experts": 8,
    "num_local_experts": 8,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "first_k_dense_replace": 1,
    "pad_token_id": 0,
}
# A CPU fuses attention only where queries and values are as wide.
_LATENT = {"q_lora_rank": 32, "kv_lora_rank": 16, "qk_nope_head_dim": 8, "qk_rope_head_dim": 8}
_LATENT |= {"v_head_dim": 16, "num_key_value_heads": 4, "head_dim": 8}
_MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 16}
_SHORT_WINDOW = {"sliding_window": 32, "layer_types": ["sliding_attention", "full_attention"]}

FAMILIES = {
    "apertus": {},
    "arcee": {},
    "bamba": _MAMBA | {"attn_layer_indices": [1]},
    "bert": {"is_decoder": True},
    "biogpt": {},
    "bitnet": {},
    "bloom": {},
    "codegen": {"rotary_dim": 8},
    "cohere": {},
    "cohere2": _SHORT_WINDOW,
    "diffllama": {},
    "dots1": {"n_shared_experts": 1},
    "ernie4_5": {},
    "ernie4_5_moe": {"moe_num_experts": 8, "moe_k": 2},
    "exaone4": _SHORT_WINDOW,
    "falcon": {"head_dim": None},
    "gpt_bigcode": {"num_key_value_heads": None},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "gptj": {"rotary_dim": 8},
    "hunyuan_v1_dense": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {"num_hidden_layers": 1},
    "mamba2": {"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 16},
    "minicpm3": _LATENT,
    "mpt": {},
    "nemotron": {},
    "opt": {"ffn_dim": 176, "word_embed_proj_dim": 32},
    "persimmon": {},
    "phi": {},
    "phimoe": {},
    "seed_oss": {},
    "stablelm": {},
    "starcoder2": {},
}


def small_config(model_type, **changes):
    """Without dropout, which keeps other tensors on a CPU than on a GPU."""
    usual = transformers.AutoConfig.for_model(model_type)
    keys = {key: size for key, size in _SIZES.items() if hasattr(usual, key)}
    keys |= {key: 0.0 for key, rate in vars(usual).items() if "drop" in key and type(rate) is float}
    keys |= FAMILIES.get(model_type, {}) | changes
    given = {key: value for key, value in keys.items() if value is not None}
    return transformers.AutoConfig.for_model(model_type, **given)


def real_model(config, dtype=torch.bfloat16):
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).train()


def kept_bytes(model, batch, length, autocast=False):
    """What autograd holds after a forward pass to the logits, but for the weights."""
    weights = {each.untyped_storage().data_ptr() for each in model.parameters()}
    weights |= {each.untyped_storage().data_ptr() for each in model.buffers()}
    shapes = {shape for each in model.parameters() for shape in (each.shape, each.shape[::-1])}
    kept = {}

    def pack(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights and not (autocast and tensor.shape in shapes):
            kept[storage.data_ptr()] = storage
        return tensor.detach()

    tokens = torch.randint(3, model.config.vocab_size, (batch, length))
    with (
        torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor),
        torch.autocast("cpu", torch.bfloat16) if autocast else contextlib.nullcontext(),
    ):
        model(input_ids=tokens, use_cache=False)
    return sum(storage.nbytes() for storage in kept.values())


def peak_bytes(model, batch, length):
    """The most that a step holds at once, beside weights and gradients."""
    tokens = torch.randint(3, model.config.vocab_size, (batch, length))
    held = {}
    for each in model.parameters():
        each.grad = torch.zeros_like(each)
        held[each.untyped_storage().data_ptr()] = held[each.grad.untyped_storage().data_ptr()] = 0

    class Meter(TorchDispatchMode):
        peak = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            for tensor in filter(torch.is_tensor, tree_leaves(result)):
                storage = tensor.untyped_storage()
                if storage.data_ptr() not in held:
                    held[storage.data_ptr()] = storage.nbytes()
                    weakref.finalize(storage, held.pop, storage.data_ptr())
            self.peak = max(self.peak, sum(held.values()))
            return result

    with Meter() as meter:
        model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
    return meter.peak
