# MiniMax-M2.5. Sizes from the config.json of MiniMaxAI/MiniMax-M2.5.
aliases: [minimax-m2.7]
layers: 62
hidden: 3072
heads: 48
kv_heads: 8
head_dim: 128
vocab: 200064
qk_norm: true
qk_norm_kind: projection
experts: 256
top_k: 8
expert_ffn_hidden: 1536
norm_epsilon: 1.0e-6
rotary_base: 5000000
rotary_fraction: 0.5
router_score: sigmoid
router_balance_bias: true
context_length: 196608
quantization:
  method: fp8
  weights: {precision: fp8, group: 128, group_outputs: 128, scale_bits: 32}
