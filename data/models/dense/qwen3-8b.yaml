# Qwen3 8B. Sizes from the config.json of Qwen/Qwen3-8B.
layers: 36
hidden: 4096
ffn_hidden: 12288
heads: 32
kv_heads: 8
head_dim: 128
vocab: 151936
qk_norm: true
norm_epsilon: 1.0e-6
rotary_base: 1000000
context_length: 40960
