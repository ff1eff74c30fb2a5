# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
workspace_bytes: 2.686e+08
communicator_bytes: 1.934e+09
logit_copies: 4.091
kernel_s: 1.246e-06
all_reduce_s: 2.031e-05
step_host_s: 0.0004407
request_host_s: 7.657e-06
layer_host_s: 0.0003
gemm_rate: 0.959
weight_bandwidth: 0.7434
expert_rate: 0.7688
expert_ramp: 77.73
cache_bandwidth: 0.95
latent_rate: 0.4405
rocm_latent_s: 0.000392
error: 0.1778
