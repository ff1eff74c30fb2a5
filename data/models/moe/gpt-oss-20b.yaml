# gpt-oss-20b. Sizes from the config.json of openai/gpt-oss-20b.
layers: 24
hidden: 2880
ffn_hidden: 2880
heads: 64
kv_heads: 8
head_dim: 64
vocab: 201088
qkv_bias: true
attention_output_bias: true
mlp_bias: true
attention_sinks: true
sliding_window: 128
full_attention_every: 2
experts: 32
top_k: 4
router_bias: true
swiglu_alpha: 1.702
swiglu_limit: 7
swiglu_offset: 1
rotary_base: 150000
rotary_scaling: yarn
rotary_scaling_factor: 32
rotary_original_positions: 4096
yarn_truncate: false
context_length: 131072
quantization:  # it is published in this form alone
  method: mxfp4
  weights: {precision: mxfp4, matrices: [expert_fc1, expert_fc2]}
