# DeepSeek-V4-Flash. Sizes from the config.json of deepseek-ai/DeepSeek-V4-Flash.
layers: 43
hidden: 4096
heads: 64
head_dim: 512
vocab: 129280
residual_streams: 4
q_lora_rank: 1024
output_lora_rank: 1024
output_groups: 8
attention_sinks: true
sliding_window: 128
compress_ratio: 4
index_top_k: 512
index_heads: 64
index_head_dim: 128
layer_types:
  - {compress_ratio: 0, index_top_k: 0}
  - {}
  - {compress_ratio: 128, index_top_k: 0}
layer_pattern: [0, 0, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2,
                1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 1]
experts: 256
top_k: 6
expert_ffn_hidden: 2048
shared_expert_ffn_hidden: 2048
mtp_layers: 1
norm_in_fp32: true
norm_epsilon: 1.0e-6
swiglu_limit: 10
rotary_fraction: 0.125
rotary_scaling: yarn
rotary_scaling_factor: 16
rotary_original_positions: 65536
router_balance_bias: true
router_scale: 1.5
config_only: scoring_func, compress_rope_theta, num_hash_layers
context_length: 1048576
quantization:
  method: fp8
  weights:
    - {precision: mxfp4, activations: fp8, matrices: [expert_fc1, expert_fc2]}
    - {precision: fp8, group: 128, group_outputs: 128, scale_bits: 32}
