# DeepSeek-V3. Sizes from the config.json of deepseek-ai/DeepSeek-V3.
aliases: [deepseek-v3-671b, dsv3]
layers: 61
hidden: 7168
ffn_hidden: 18432
heads: 128
vocab: 129280
experts: 256
top_k: 8
expert_ffn_hidden: 2048
shared_expert_ffn_hidden: 2048
dense_layers: 3
q_lora_rank: 1536
kv_lora_rank: 512
qk_nope_head_dim: 128
qk_rope_head_dim: 64
v_head_dim: 128
mtp_layers: 1
norm_epsilon: 1.0e-6
rotary_scaling: yarn
rotary_scaling_factor: 40
rotary_original_positions: 4096
router_score: sigmoid
router_balance_bias: true
router_scale: 2.5
router_groups: 8
router_group_top_k: 4
context_length: 163840
quantization:  # it is published in this form alone
  method: fp8
  weights: {precision: fp8, group: 128, group_outputs: 128, scale_bits: 32}
