# Mixtral 8x7B. Sizes from the config.json of mistralai/Mixtral-8x7B-v0.1.
aliases: [mixtral-8x7b-v0.1]
layers: 32
hidden: 4096
ffn_hidden: 14336
heads: 32
kv_heads: 8
vocab: 32000
experts: 8
top_k: 2
rotary_base: 1000000
context_length: 32768
