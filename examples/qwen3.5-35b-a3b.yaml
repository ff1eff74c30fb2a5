# Pre-trains the decoder of a hybrid model with experts, on text.
model: qwen3.5-35b-a3b
cluster: {gpu: h100, gpus: 64}
training:
  seq_len: 8192
  global_batch: 512
