# Qwen3 30B-A3B. Sizes from the config.json of Qwen/Qwen3-30B-A3B.
aliases: [qwen3-30b]
layers: 48
hidden: 2048
ffn_hidden: 6144
heads: 32
kv_heads: 4
head_dim: 128
vocab: 151936
qk_norm: true
experts: 128
top_k: 8
expert_ffn_hidden: 768
norm_epsilon: 1.0e-6
rotary_base: 1000000
context_length: 40960
