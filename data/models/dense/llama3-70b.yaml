# Llama 3.1 70B. Sizes from the config.json of meta-llama/Llama-3.1-70B. Llama 3 has the same sizes,
# without the rotary scaling.
aliases: [llama3.1-70b, meta-llama3-70b, meta-llama3.1-70b]
layers: 80
hidden: 8192
ffn_hidden: 28672
heads: 64
kv_heads: 8
vocab: 128256
rotary_base: 500000
rotary_scaling: llama3
rotary_scaling_factor: 8
rotary_original_positions: 8192
context_length: 131072
