# Gemma 2 9B. Sizes from the config.json of google/gemma-2-9b.
layers: 42
hidden: 3584
ffn_hidden: 14336
heads: 16
kv_heads: 8
head_dim: 256
vocab: 256000
tied_embeddings: true
activation: gelu
post_norms: true
sliding_window: 4096
full_attention_every: 2
norm_epsilon: 1.0e-6
norm_zero_centered: true
context_length: 8192
