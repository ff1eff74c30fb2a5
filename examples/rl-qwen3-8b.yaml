# GRPO for Qwen3-8B on one node: the policy, its reference and vLLM share the GPUs, or split them.
model: qwen3-8b
cluster: {gpu: h100, gpus: 8}
training: {seq_len: 8192, global_batch: 256}
rl:
  algorithm: grpo
  rollouts: 1024
  prompt_tokens: 256
  response_tokens: 2000
