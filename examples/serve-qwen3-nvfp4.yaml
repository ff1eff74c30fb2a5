# Serves a checkpoint whose matrices are NVFP4 and whose cache is fp8. With the checkpoint at hand,
# `model: path/to/its/folder` reads all this from its files.
model:
  base: qwen3-235b-a22b
  quantization:
    weights: [{precision: nvfp4}]
    cache: fp8
cluster: {gpu: b200, gpus: 8}
serving:
  max_model_len: 32k
  input_tokens: 4096
  output_tokens: 1024
  max_tpot_ms: 40
