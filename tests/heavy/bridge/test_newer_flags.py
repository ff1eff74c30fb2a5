"""The flags that need the megatron-core that Bridge comes with."""

import real_megatron
from command import ask

JOB = {"cluster": {"gpu": "h100", "gpus": 1}, "training": {"seq_len": 1024, "global_batch": 1}}


def config_of(*keys):
    launch = ask("export --to megatron", JOB, "layers=4", "micro_batch=1", *keys)
    with real_megatron.launched(launch, gpus=1) as args:
        return real_megatron.gpt_config_from_args(args)


def test_llama_3_2_is_scaled_by_32():
    assert config_of("model=llama3.2-1b").rope_scaling_factor == 32


def test_latent_attention_scales_from_any_length():
    config = config_of("model=deepseek-v2-lite", "rotary_original_positions=8192")
    assert config.original_max_position_embeddings == 8192
