# DeepSeek-V3 on 2,048 H800s: 256 experts, latent attention and multi-token prediction, in fp8.
model: deepseek-v3
cluster: {gpu: h800-sxm-80gb, gpus: 2048}
training: {seq_len: 4096, global_batch: 15360, precision: fp8}
