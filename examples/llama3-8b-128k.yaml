# A long context: one sequence is spread over several GPUs with cp.
model: llama3-8b
cluster: {gpu: h100-sxm-80gb, gpus: 64}
training: {seq_len: 131072, global_batch: 32}
