# Llama 2 7B. Sizes from the config.json of meta-llama/Llama-2-7b-hf.
aliases: [llama2-7b-hf]
layers: 32
hidden: 4096
ffn_hidden: 11008
heads: 32
vocab: 32000
context_length: 4096
