# Llama 3.1 405B. Sizes from the config.json of meta-llama/Llama-3.1-405B.
aliases: [llama3.1-405b, meta-llama3.1-405b]
layers: 126
hidden: 16384
ffn_hidden: 53248
heads: 128
kv_heads: 8
vocab: 128256
rotary_base: 500000
rotary_scaling: llama3
rotary_scaling_factor: 8
rotary_original_positions: 8192
context_length: 131072
