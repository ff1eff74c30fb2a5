# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
workspace_bytes: 2.684e+08
communicator_bytes: 1.933e+09
logit_copies: 3.999
kernel_s: 1.942e-06
all_reduce_s: 8.763e-06
step_host_s: 0.0004202
request_host_s: 6.575e-06
layer_host_s: 0.0003
thin_rate: 0.669
weight_bandwidth: 0.7049
expert_rate: 0.8672
expert_ramp: 115.1
cache_bandwidth: 0.95
latent_rate: 0.4877
rocm_latent_s: 0.0003395
error: 0.1897
