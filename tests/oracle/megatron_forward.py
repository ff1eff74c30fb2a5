"""Megatron's GPTModel as our flags build it, on a CPU, with the weights of transformers' model."""

import contextlib
from unittest import mock

import torch
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.transformer.dot_product_attention import DotProductAttention
from megatron.core.transformer.torch_norm import WrappedTorchNorm
from megatron.training.argument_utils import gpt_config_from_args
from megatron.training.models.gpt import GPTModelBuilder
from no_gpu import tensors_on
from real_megatron import launched, process_groups

# Other kernels for the same mathematics.
ON_CPU = {
    "transformer_impl": "local",
    "use_cpu_initialization": True,
    "gradient_accumulation_fusion": False,
    "apply_rope_fusion": False,
    "masked_softmax_fusion": False,
    "moe_permute_fusion": False,
    "moe_grouped_gemm": False,
    "moe_token_dispatcher_type": "allgather",
    "moe_shared_expert_overlap": False,
}


class Attention(DotProductAttention):
    def __init__(self, *, k_channels=None, v_channels=None, **keys):  # which MLA passes
        super().__init__(**keys)


class Norm(torch.nn.Module):
    """Megatron leaves norms to Transformer Engine."""

    def __init__(self, config, hidden_size, eps=1e-5, **_):
        super().__init__()
        self.eps, self.centre = eps, int(config.layernorm_zero_centered_gamma)
        self.weight = torch.nn.Parameter(torch.empty(hidden_size))
        layer = config.normalization == "LayerNorm"
        self.bias = torch.nn.Parameter(torch.empty(hidden_size)) if layer else None

    def forward(self, x):
        weight = self.weight + self.centre
        if self.bias is None:
            return torch.rms_norm(x, weight.shape, weight, self.eps)
        return torch.layer_norm(x, weight.shape, weight, self.bias, self.eps)


@contextlib.contextmanager
def built(launch):
    core = "megatron.core"
    with (
        launched(launch, gpus=1) as args,
        mock.patch(f"{core}.models.backends.DotProductAttention", Attention),
        mock.patch.object(WrappedTorchNorm, "__new__", lambda _, **keys: Norm(**keys)),
        mock.patch(
            f"{core}.tensor_parallel.get_cuda_rng_tracker",
            return_value=mock.Mock(fork=contextlib.nullcontext),
        ),
        process_groups(args, rank=0),
        tensors_on("cpu"),
    ):
        settings = gpt_config_from_args(args)
        settings.finalize()
        vars(settings.transformer).update(ON_CPU)
        if settings.num_moe_experts:  # as in a grouped GEMM, the bias comes before any clamp
            settings.bias_activation_fusion = False
        builder = GPTModelBuilder(settings)
        yield builder.build_model(ProcessGroupCollection.use_mpu_process_groups()).eval()


def linear(name, source):
    """`source` is a module, or its weight and bias."""
    weight, bias = source if isinstance(source, tuple) else (source.weight, source.bias)
    if type(source).__name__ == "Conv1D":
        weight = weight.T
    return {f"{name}.weight": weight} | ({} if bias is None else {f"{name}.bias": bias})


def norm(name, source):
    return {f"{name}.{key}": value for key, value in source.named_parameters()}


def child(module, *names):
    return next((getattr(module, name) for name in names if hasattr(module, name)), None)


def fused_qkv(attention, config):
    """Megatron keeps each group's queries, then their gates, its key and its value together."""
    heads, groups = config.num_attention_heads, config.num_query_groups
    size = config.kv_channels

    def arrange(part):
        if hasattr(attention, "query_key_value"):
            return getattr(attention.query_key_value, part)
        if whole := child(attention, "qkv_proj", "c_attn"):
            tensor = linear("", whole).get(f".{part}")
            parts = tensor is not None and tensor.split([heads * size, *[groups * size] * 2])
        else:
            parts = [getattr(getattr(attention, f"{x}_proj"), part) for x in "qkv"]
        if not parts or parts[0] is None:
            return None
        if config.attention_output_gate:
            queries = parts[0].unflatten(0, (heads, 2, size)).unbind(1)
            parts = [*(each.flatten(0, 1) for each in queries), *parts[1:]]
        return torch.cat([each.unflatten(0, (groups, -1)) for each in parts], 1).flatten(0, 1)

    return arrange("weight"), arrange("bias")


LINEARS = {
    "linear_q_down_proj": "q_a_proj",
    "linear_q_up_proj": "q_b_proj",
    "linear_kv_down_proj": "kv_a_proj_with_mqa",
    "linear_kv_up_proj": "kv_b_proj",
    "linear_proj": "o_proj c_proj dense",
}
NORMS = {
    "q_layernorm": "q_norm q_a_layernorm",
    "k_layernorm": "k_norm",
    "kv_layernorm": "kv_a_layernorm",
}


def attention_weights(attention, config):
    weights = {}
    for read, names in ((linear, LINEARS), (norm, NORMS)):
        for ours, theirs in names.items():
            if source := child(attention, *theirs.split()):
                weights |= read(ours, source)
    if not config.multi_latent_attention:
        weights |= linear("linear_qkv", fused_qkv(attention, config))
    elif not config.q_lora_rank:
        weights |= linear("linear_q_proj", attention.q_proj)
    if hasattr(attention, "sinks"):
        weights["core_attention.softmax_offset"] = attention.sinks
    return weights


def under(prefix, weights):
    return {f"{prefix}.{name}": weight for name, weight in weights.items()}


def dense_weights(mlp):
    up = child(mlp, "gate_up_proj", "c_fc", "dense_h_to_4h")
    if up is None:
        pair = (mlp.gate_proj, mlp.up_proj)
        bias = None if mlp.up_proj.bias is None else torch.cat([each.bias for each in pair])
        up = (torch.cat([each.weight for each in pair]), bias)
    down = child(mlp, "down_proj", "c_proj", "dense_4h_to_h")
    return linear("linear_fc1", up) | linear("linear_fc2", down)


def expert_weights(experts, index):
    up, down = (experts.gate_up_proj[index], None), (experts.down_proj[index], None)
    if hasattr(experts, "gate_up_proj_bias"):  # transposed, with the two halves interleaved
        up = (up[0].T, experts.gate_up_proj_bias[index])
        up = tuple(torch.cat([each[::2], each[1::2]]) for each in up)
        down = (down[0].T, experts.down_proj_bias[index])
    return linear("linear_fc1", up) | linear("linear_fc2", down)


def mlp_weights(mlp, config):
    if not hasattr(mlp, "experts"):
        return dense_weights(mlp)
    router = child(mlp, "gate", "router")
    weights = norm("router", router)
    if hasattr(router, "e_score_correction_bias"):
        weights["router.expert_bias"] = router.e_score_correction_bias
    for index in range(config.num_moe_experts):
        weights |= under(f"experts.local_experts.{index}", expert_weights(mlp.experts, index))
    if shared := child(mlp, "shared_experts", "shared_expert"):
        weights |= under("shared_experts", dense_weights(shared))
    if gate := child(mlp, "shared_expert_gate"):
        weights["shared_experts.gate_weight"] = gate.weight
    return weights


def load(model, source):
    """Every weight of either model has its place in the other."""
    body, config = source.base_model, model.config
    weights = {"embedding.word_embeddings.weight": source.get_input_embeddings().weight}
    if hasattr(body, "wpe"):
        weights["embedding.position_embeddings.weight"] = body.wpe.weight
    if not source.config.tie_word_embeddings:
        weights["output_layer.weight"] = source.get_output_embeddings().weight
    weights |= norm("decoder.final_layernorm", child(body, "norm", "ln_f", "final_layer_norm"))
    for index, layer in enumerate(child(body, "layers", "h")):
        attention = child(layer, "self_attn", "attn", "attention")
        weights |= under(
            f"decoder.layers.{index}",
            norm("input_layernorm", child(layer, "input_layernorm", "ln_1"))
            | under("self_attention", attention_weights(attention, config))
            | norm("pre_mlp_layernorm", child(layer, "post_attention_layernorm", "ln_2"))
            | under("mlp", mlp_weights(layer.mlp, config)),
        )
    missing, unexpected = model.load_state_dict(weights, strict=False)
    assert not unexpected
    assert not [name for name in missing if not name.endswith("_extra_state")]
    assert sum(map(torch.numel, model.parameters())) == source.num_parameters()


@torch.no_grad()
def logits(launch, source, tokens):
    with built(launch) as model:
        load(model, source)
        return model(tokens, torch.arange(tokens.shape[1])[None], None)
