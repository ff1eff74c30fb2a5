# Kimi K2. Sizes from the config.json of moonshotai/Kimi-K2-Instruct.
aliases: [kimi-k2-instruct]
layers: 61
hidden: 7168
ffn_hidden: 18432
heads: 64
vocab: 163840
experts: 384
top_k: 8
expert_ffn_hidden: 2048
shared_expert_ffn_hidden: 2048
dense_layers: 1
q_lora_rank: 1536
kv_lora_rank: 512
qk_nope_head_dim: 128
qk_rope_head_dim: 64
v_head_dim: 128
norm_epsilon: 1.0e-6
rotary_base: 50000
rotary_scaling: yarn
rotary_scaling_factor: 32
rotary_original_positions: 4096
yarn_beta_fast: 1
router_score: sigmoid
router_balance_bias: true
router_scale: 2.827
context_length: 131072
quantization:  # it is published in this form alone
  method: fp8
  weights: {precision: fp8, group: 128, group_outputs: 128, scale_bits: 32}
