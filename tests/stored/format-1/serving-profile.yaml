format: 1
kind: autotune-profile
gpu: {name: "h100-sxm-80gb", architecture: hopper, memory: 85018877624, sms: 132, bf16_tflops: 989, fp8_tflops: 1979,
  fp32_tflops: 494.5, memory_gb_s: 3350, scale_up_gb_s: 450, gpus_per_node: 8, nvlink_domain: 8, nic_gbit: 400, host_gb_s: 64, host_memory_per_gpu: 274877906944}
precision: bf16
capacity_bytes: 0
warmup:
  job: {"format":1,"model":{"name":"custom","layers":4,"hidden":128,"ffn_hidden":512,"heads":4,"kv_heads":2,"head_dim":32,"vocab":4096,"gated_mlp":true,"tied_embeddings":false,"dropout":false,"norm":"rms","activation":"silu","positions":"rotary","max_positions":0,"qkv_bias":false,"attention_output_bias":false,"mlp_bias":false,"qk_norm":false,"post_norms":false,"parallel_residual":false,"attention_sinks":false,"attention_output_gate":false,"sliding_window":0,"full_attention_every":0,"experts":0,"top_k":0,"expert_ffn_hidden":0,"shared_expert_ffn_hidden":0,"shared_expert_gate":false,"dense_layers":0,"router_bias":false,"q_lora_rank":0,"kv_lora_rank":0,"qk_nope_head_dim":0,"qk_rope_head_dim":0,"v_head_dim":0,"index_top_k":0,"index_heads":0,"index_head_dim":0,"linear_value_heads":0,"linear_key_heads":0,"linear_key_head_dim":0,"linear_value_head_dim":0,"block_pattern":"","mamba_heads":0,"mamba_head_dim":0,"mamba_state_dim":0,"mamba_groups":0,"mamba_chunk":0,"conv_kernel":0,"mtp_layers":0,"norm_epsilon":1e-05,"rotary_base":10000.0,"rotary_fraction":1.0,"rotary_scaling":"none","rotary_scaling_factor":1.0,"rotary_original_positions":0,"router_score":"softmax","router_normalize":true,"router_scale":1.0,"router_groups":0,"router_group_top_k":0},"cluster":{"gpu":{"name":"h100-sxm-80gb","architecture":"hopper","memory":85018877624,"sms":132,"bf16_tflops":989.0,"fp8_tflops":1979.0,"fp32_tflops":494.5,"memory_gb_s":3350.0,"scale_up_gb_s":450.0,"gpus_per_node":8,"nvlink_domain":0,"nic_gbit":400.0,"host_gb_s":64.0,"host_memory_per_gpu":274877906944},"gpus":2,"gpus_per_node":8,"nvlink_domain":8,"node_network_gbit":3200.0,"memory_margin":"0B","profile":"","host_memory":2199023255552},"serving":{"engine":"vllm","weight_precision":"bf16","kv_precision":"bf16","block_size":16,"memory_fraction":0.9,"reserved_memory":"0B","max_model_len":256,"max_prefill_tokens":512,"max_batch":64,"chunked_prefill":true,"input_tokens":128,"output_tokens":128,"static_batch":false},"layout":{}}
  peaks:
    - {tp: 1, prefill_bytes: 2000896, sampling_bytes: 4325376}
    - {tp: 2, prefill_bytes: 1214464, sampling_bytes: 4325376}
sources:
  - {file: "warmup.yaml", device: "AMD EPYC", software: {python: "3.12.15", torch: "2.13.0", transformers: "5.27.1"}}
curves: []
constants: {}
host: {}
findings: []
complete: true
