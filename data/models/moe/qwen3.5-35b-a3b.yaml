# Qwen3.5 35B-A3B. Sizes from the config.json of Qwen/Qwen3.5-35B-A3B.
layers: 40
hidden: 2048
heads: 16
kv_heads: 2
head_dim: 256
vocab: 248320
qk_norm: true
attention_output_gate: true
full_attention_every: 4
linear_value_heads: 32
linear_key_heads: 16
linear_key_head_dim: 128
linear_value_head_dim: 128
experts: 256
top_k: 8
expert_ffn_hidden: 512
shared_expert_ffn_hidden: 512
shared_expert_gate: true
norm_epsilon: 1.0e-6
norm_zero_centered: true
rotary_base: 10000000
rotary_fraction: 0.25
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
  projector: [[4608, 4608], [4608, 2048]]
  projector_other_parameters: 8960
peft_skips_experts: true
