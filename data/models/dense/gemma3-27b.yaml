# Gemma 3 27B. Sizes from the config.json of google/gemma-3-27b-it. The rotary settings are those of
# the layers with full attention.
layers: 62
hidden: 5376
ffn_hidden: 21504
heads: 32
kv_heads: 16
head_dim: 128
vocab: 262208
tied_embeddings: true
activation: gelu
qk_norm: true
post_norms: true
sliding_window: 1024
full_attention_every: 6
norm_epsilon: 1.0e-6
norm_zero_centered: true
rotary_base: 1000000
rotary_scaling: linear
rotary_scaling_factor: 8
context_length: 131072
vision:
  layers: 27
  hidden: 1152
  ffn_hidden: 4304
  heads: 16
  patch_inputs: 588
  merge: 16
  positions: 4096
  other_parameters: 3456
  projector: [[1152, 5376]]
  projector_other_parameters: 1152
