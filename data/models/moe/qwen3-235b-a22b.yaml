# Qwen3 235B-A22B. Sizes from the config.json of Qwen/Qwen3-235B-A22B.
aliases: [qwen3-235b]
layers: 94
hidden: 4096
ffn_hidden: 12288
heads: 64
kv_heads: 4
head_dim: 128
vocab: 151936
qk_norm: true
experts: 128
top_k: 8
expert_ffn_hidden: 1536
norm_epsilon: 1.0e-6
rotary_base: 1000000
context_length: 40960
