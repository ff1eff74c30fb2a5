# Qwen2.5 7B. Sizes from the config.json of Qwen/Qwen2.5-7B.
layers: 28
hidden: 3584
ffn_hidden: 18944
heads: 28
kv_heads: 4
vocab: 152064
qkv_bias: true
norm_epsilon: 1.0e-6
rotary_base: 1000000
context_length: 131072
