# A mixture of experts: the search also chooses ep and etp.
model: mixtral-8x22b
cluster: {gpu: h100-sxm-80gb, gpus: 128}
training: {seq_len: 4096, global_batch: 256}
