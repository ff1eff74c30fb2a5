# Fine-tunes a vision-language model with its tower frozen. Each sequence has two images.
model: qwen3-vl-8b
cluster: {gpu: h100, gpus: 8}
training:
  framework: transformers
  seq_len: 4096
  global_batch: 64
  attention: flash2
  loss: chunked
  images: 2
  image_tokens: 1024
  frozen: [vision]
