# Llama 3.2 1B. Sizes from the config.json of meta-llama/Llama-3.2-1B-Instruct.
aliases: [llama3-1b]
layers: 16
hidden: 2048
ffn_hidden: 8192
heads: 32
kv_heads: 8
head_dim: 64
vocab: 128256
tied_embeddings: true
rotary_base: 500000
rotary_scaling: llama3
rotary_scaling_factor: 32
rotary_original_positions: 8192
context_length: 131072
