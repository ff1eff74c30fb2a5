# Pre-trains the decoder of a hybrid model with experts, on text.
model: qwen3.5-35b-a3b
cluster: {gpu: h100, gpus: 32}
training:
  seq_len: 4096
  global_batch: 128
