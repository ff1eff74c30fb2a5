# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
workspace_bytes: 2.686e+08
communicator_bytes: 1.934e+09
logit_copies: 4.091
kernel_s: 1.385e-06
all_reduce_s: 1.786e-05
step_host_s: 0.0004638
request_host_s: 7.56e-06
layer_host_s: 0.0003
gemm_rate: 0.9665
weight_bandwidth: 0.7328
expert_rate: 0.7991
expert_ramp: 77.85
cache_bandwidth: 0.95
latent_rate: 0.442
rocm_latent_s: 0.0003857
error: 0.1942
