# GLM-5. Sizes from the config.json of zai-org/GLM-5.
# Its one MTP layer is left out, since neither Megatron's GPT builder nor transformers builds it.
layers: 78
hidden: 6144
ffn_hidden: 12288
heads: 64
vocab: 154880
experts: 256
top_k: 8
expert_ffn_hidden: 2048
shared_expert_ffn_hidden: 2048
dense_layers: 3
q_lora_rank: 2048
kv_lora_rank: 512
qk_nope_head_dim: 192
qk_rope_head_dim: 64
v_head_dim: 256
index_top_k: 2048
index_heads: 32
index_head_dim: 128
index_rope_interleaved: true
rotary_base: 1000000
router_score: sigmoid
router_balance_bias: true
router_scale: 2.5
context_length: 202752
