# GPT-2 small. Sizes from the config.json of openai-community/gpt2.
aliases: [gpt2-small, gpt2-124m]
layers: 12
hidden: 768
ffn_hidden: 3072
heads: 12
vocab: 50257
gated_mlp: false
tied_embeddings: true
dropout: true
norm: layer
positions: learned
max_positions: 1024
qkv_bias: true
attention_output_bias: true
mlp_bias: true
