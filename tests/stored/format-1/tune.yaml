model: {layers: 4, hidden: 256, ffn_hidden: 768, heads: 4, vocab: 2048}
cluster:
  gpus: 4
  profile: fitted.yaml
  gpu:  # one core. Its rates only set the scale: a profile gives the shares that it reaches.
    name: cpu
    architecture: hopper
    memory: 8GiB
    sms: 1
    bf16_tflops: 0.2
    fp32_tflops: 0.2
    memory_gb_s: 50
    scale_up_gb_s: 1
    gpus_per_node: 2
    nic_gbit: 8
training: {framework: transformers, seq_len: 512, global_batch: 8}
layout: {cp: 1, zero_stage: 3, shard_size: 0, reshard_after_forward: true, recompute: none}
