# GPT-3 175B on 1,024 A100s, at 3.1 million tokens a step.
model: gpt3-175b
cluster: {gpu: a100-sxm-80gb, gpus: 1024}
training: {seq_len: 2048, global_batch: 1536}
