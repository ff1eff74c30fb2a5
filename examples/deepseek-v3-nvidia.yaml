# NVIDIA's layout for DeepSeek-V3 on H100s, pinned. `autotune estimate` shows where its memory and
# time go.
model: deepseek-v3
cluster: {gpu: h100-sxm-80gb, gpus: 1024}
training:
  seq_len: 4096
  global_batch: 8192
  precision: fp8
  expert_imbalance: 1  # its benchmark forces the router to balance
layout:
  tp: 2
  pp: 8
  vpp: 4
  ep: 64
  etp: 1
  micro_batch: 1
  pipeline_layout: "Et|(tt|)*30mL"
  recompute: selective
  recompute_modules: mla_up_proj,mlp
