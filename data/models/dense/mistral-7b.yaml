# Mistral 7B. Sizes from the config.json of mistralai/Mistral-7B-v0.1.
aliases: [mistral-7b-v0.1]
layers: 32
hidden: 4096
ffn_hidden: 14336
heads: 32
kv_heads: 8
vocab: 32000
sliding_window: 4096
context_length: 32768
