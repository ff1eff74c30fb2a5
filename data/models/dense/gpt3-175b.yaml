# GPT-3 175B, as Megatron trains it: GPT-2's layer, with dense attention throughout.
aliases: [gpt3]
layers: 96
hidden: 12288
ffn_hidden: 49152
heads: 96
vocab: 50257
gated_mlp: false
tied_embeddings: true
dropout: true
norm: layer
positions: learned
max_positions: 2048
qkv_bias: true
attention_output_bias: true
mlp_bias: true
