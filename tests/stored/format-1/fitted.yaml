format: 1
kind: autotune-profile
gpu: {name: "cpu", architecture: hopper, memory: 8589934592, sms: 1, bf16_tflops: 0.2, fp8_tflops: 0,
  fp32_tflops: 0.2, memory_gb_s: 50, scale_up_gb_s: 1, gpus_per_node: 2, nvlink_domain: 2, nic_gbit: 8}
precision: bf16
capacity_bytes: 0
layers:
  job: {"format":1,"model":{"name":"custom","layers":4,"hidden":256,"ffn_hidden":768,"heads":4,"kv_heads":4,"head_dim":64,"vocab":2048,"gated_mlp":true,"tied_embeddings":false,"dropout":false,"norm":"rms","activation":"silu","positions":"rotary","max_positions":0,"qkv_bias":false,"attention_output_bias":false,"mlp_bias":false,"qk_norm":false,"post_norms":false,"parallel_residual":false,"attention_sinks":false,"attention_output_gate":false,"sliding_window":0,"full_attention_every":0,"experts":0,"top_k":0,"expert_ffn_hidden":0,"shared_expert_ffn_hidden":0,"shared_expert_gate":false,"dense_layers":0,"router_bias":false,"q_lora_rank":0,"kv_lora_rank":0,"qk_nope_head_dim":0,"qk_rope_head_dim":0,"v_head_dim":0,"index_top_k":0,"index_heads":0,"index_head_dim":0,"linear_value_heads":0,"linear_key_heads":0,"linear_key_head_dim":0,"linear_value_head_dim":0,"block_pattern":"","mamba_heads":0,"mamba_head_dim":0,"mamba_state_dim":0,"mamba_groups":0,"mamba_chunk":0,"conv_kernel":0,"mtp_layers":0,"norm_epsilon":1e-05,"rotary_base":10000.0,"rotary_fraction":1.0,"rotary_scaling":"none","rotary_scaling_factor":1.0,"rotary_original_positions":0,"router_score":"softmax","router_normalize":true,"router_scale":1.0,"router_groups":0,"router_group_top_k":0},"cluster":{"gpu":{"name":"cpu","architecture":"hopper","memory":8589934592,"sms":1,"bf16_tflops":0.2,"fp8_tflops":0.0,"fp32_tflops":0.2,"memory_gb_s":50.0,"scale_up_gb_s":1.0,"gpus_per_node":2,"nvlink_domain":0,"nic_gbit":8.0},"gpus":4,"gpus_per_node":2,"nvlink_domain":2,"node_network_gbit":16.0,"memory_margin":"0B","profile":""},"training":{"framework":"transformers","seq_len":512,"global_batch":8,"precision":"bf16","grad_precision":"bf16","attention":"cudnn","fused_kernels":false,"loss":"gathered","dispatcher":"auto","capacity_factor":0.0,"optimizer":"adam","fp8_recipe":"tensorwise","fp8_weights":true,"cuda_graphs":false,"grouped_gemm":true,"ep_overlap":false,"expert_imbalance":1.0},"layout":{}}
  timed: true
  collectives: false
  fits:
    - baselines:
        - {kind: dense, tp: 2, seq_len: 512, micro_batch: 1}
        - {kind: dense, tp: 4, seq_len: 512, micro_batch: 1}
        - {kind: dense, tp: 2, seq_len: 1024, micro_batch: 1}
      bytes:
        layer: {S: 33619968, R: 16809984, F: 0, error: 0.0000}
        embedding: {S: 0, R: 1114112, F: 0, error: 0.0000}
        loss: {S: 0, R: 41959531, F: 0, error: 0.0000}
        recomputed_layer: {S: 0, R: 2097152, F: 0, error: 0.0000}
        forward_peak: {S: 0, R: 8388608, F: 0, error: 0.0000}
        loss_peak: {S: 0, R: 67076043, F: 0, error: 0.0000}
        backward_peak: {S: 0, R: 9115514, F: 0, error: 0.0726}
        optimizer_peak: {S: 0, R: 0, F: 0, error: 0.0000}
      seconds:
        layer_forward: {gemm: 0.0475414, attention: 0.00472151, elementwise: 0.00249476, host: 2.96901e-07, tp_communication: 0, gaps: 0.00518596, error: 0.0008}
        layer_backward: {gemm: 0.173162, attention: 0.14296, elementwise: 0.00100631, host: 3.95868e-07, tp_communication: 0, gaps: 6.06793e-05, error: 0.0777}
        embedding_forward: {gemm: 0, attention: 0, elementwise: 0.000412644, host: 3.5988e-08, tp_communication: 0, gaps: 0.00106683, error: 0.0420}
        embedding_backward: {gemm: 0, attention: 0, elementwise: 0.00042648, host: 2.6991e-08, tp_communication: 0, gaps: 0.000382792, error: 0.0135}
        head_forward: {gemm: 0.0325055, attention: 0, elementwise: 0.0013137, host: 1.34955e-07, tp_communication: 0, gaps: 0.00153808, error: 0.0022}
        head_backward: {gemm: 0.281159, attention: 0, elementwise: 0.000574245, host: 1.25958e-07, tp_communication: 0, gaps: 4.00053e-05, error: 0.1728}
sources:
  - {file: "baselines.yaml", device: "AMD EPYC", software: {python: "3.12.15", torch: "2.13.0", transformers: "5.27.1"}}
  - {file: "hardware.yaml", device: "cpu", software: {eigen: "3.4.0"}}
curves:
  - {curve: gemm, timings: 40, median_error: 0.0269, p90_error: 0.2308}
  - {curve: attention, timings: 6, median_error: 0.0212, p90_error: 0.2095}
  - {curve: stream, timings: 17, median_error: 0.0432, p90_error: 0.2429}
constants:
  attention.backward: 0.523025
  attention.forward: 0.454876
  attention.head_ramp: 115.865
  attention.key_ramp: 658.372
  attention.kv_passes: 3.4238
  attention.latency_s: 6.82913e-06
  attention.longest_tile: 0.876941
  attention.serial: 0.0602429
  attention.wide_head_backward: 0.8264
  gemm.bandwidth: 0.855645
  gemm.depth_ramp: 6.18779
  gemm.depth_s: 1.625e-10
  gemm.efficiency: 0.154437
  gemm.latency_s: 2.98544e-06
  gemm.serial: 0.144523
  gemm.wave_share: 0.02328
  run.sustained_clock: 1
  stream.bandwidth: 0.157415
  stream.latency_s: 2.05745e-07
  stream_rate.activation: 0.500523
  stream_rate.activation_backward: 0.571099
  stream_rate.adam: 2.67192
  stream_rate.lookup: 0.996899
  stream_rate.norm: 1.27434
  stream_rate.norm_backward: 0.85596
host: {}
findings: []
complete: true
