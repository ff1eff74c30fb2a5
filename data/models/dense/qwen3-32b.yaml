# Qwen3 32B. Sizes from the config.json of Qwen/Qwen3-32B.
layers: 64
hidden: 5120
ffn_hidden: 25600
heads: 64
kv_heads: 8
head_dim: 128
vocab: 151936
qk_norm: true
norm_epsilon: 1.0e-6
rotary_base: 1000000
context_length: 40960
