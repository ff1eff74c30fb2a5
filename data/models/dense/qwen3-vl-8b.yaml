# Qwen3-VL 8B. Sizes from the config.json of Qwen/Qwen3-VL-8B-Instruct.
layers: 36
hidden: 4096
ffn_hidden: 12288
heads: 32
kv_heads: 8
head_dim: 128
vocab: 151936
qk_norm: true
norm_epsilon: 1.0e-6
rotary_base: 5000000
context_length: 262144
vision:
  layers: 27
  hidden: 1152
  ffn_hidden: 4304
  heads: 16
  patch_inputs: 1536
  merge: 4
  positions: 2304
  joined_qkv: true
  rotary: true
  other_parameters: 1152
  projector: [[4608, 4608], [4608, 4096]]
  projectors: 4
  projector_other_parameters: 64768
