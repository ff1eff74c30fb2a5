# Llama 3.1 8B. Sizes from the config.json of meta-llama/Llama-3.1-8B. Llama 3 has the same sizes,
# without the rotary scaling.
aliases: [llama3.1-8b, meta-llama3-8b, meta-llama3.1-8b]
layers: 32
hidden: 4096
ffn_hidden: 14336
heads: 32
kv_heads: 8
vocab: 128256
rotary_base: 500000
rotary_scaling: llama3
rotary_scaling_factor: 8
rotary_original_positions: 8192
context_length: 131072
