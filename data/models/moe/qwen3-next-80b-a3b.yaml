# Qwen3-Next 80B-A3B. Sizes from the config.json of Qwen/Qwen3-Next-80B-A3B-Instruct.
aliases: [qwen3-next, qwen3-next-80b]
layers: 48
hidden: 2048
ffn_hidden: 5120
heads: 16
kv_heads: 2
head_dim: 256
vocab: 151936
qk_norm: true
attention_output_gate: true
full_attention_every: 4
linear_value_heads: 32
linear_key_heads: 16
linear_key_head_dim: 128
linear_value_head_dim: 128
experts: 512
top_k: 10
expert_ffn_hidden: 512
shared_expert_ffn_hidden: 512
shared_expert_gate: true
norm_epsilon: 1.0e-6
norm_zero_centered: true
rotary_base: 10000000
rotary_fraction: 0.25
context_length: 262144
