model: {layers: 4, hidden: 128, ffn_hidden: 512, heads: 4, kv_heads: 2, vocab: 4096}
cluster: {gpu: h100, gpus: 2}
serving: {max_model_len: 256, max_prefill_tokens: 512, max_batch: 64}
