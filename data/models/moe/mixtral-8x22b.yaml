# Mixtral 8x22B. Sizes from the config.json of mistralai/Mixtral-8x22B-v0.1.
aliases: [mixtral-8x22b-v0.1]
layers: 56
hidden: 6144
ffn_hidden: 16384
heads: 48
kv_heads: 8
vocab: 32000
experts: 8
top_k: 2
rotary_base: 1000000
context_length: 65536
