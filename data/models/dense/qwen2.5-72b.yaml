# Qwen2.5 72B. Sizes from the config.json of Qwen/Qwen2.5-72B.
layers: 80
hidden: 8192
ffn_hidden: 29568
heads: 64
kv_heads: 8
vocab: 152064
qkv_bias: true
rotary_base: 1000000
context_length: 131072
