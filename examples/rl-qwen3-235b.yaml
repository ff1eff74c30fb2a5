# GRPO for Qwen3-235B on 256 GPUs, with long reasoning.
model: qwen3-235b-a22b
cluster: {gpu: h100, gpus: 256}
training: {seq_len: 8192, global_batch: 512}
rl:
  algorithm: grpo
  rollouts: 2048
  prompt_tokens: 128
  response_tokens: 5000
