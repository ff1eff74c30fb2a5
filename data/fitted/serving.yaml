# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
workspace_bytes: 2.686e+08
communicator_bytes: 1.934e+09
logit_copies: 4.091
kernel_s: 1.869e-06
all_reduce_s: 8.623e-06
step_host_s: 0.0004172
request_host_s: 7.667e-06
layer_host_s: 0.0003
gemm_rate: 0.9839
weight_bandwidth: 0.6931
expert_rate: 0.856
expert_ramp: 72.85
cache_bandwidth: 0.95
latent_rate: 0.4451
rocm_latent_s: 0.0003817
error: 0.1953
