# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
workspace_bytes: 2.684e+08
communicator_bytes: 1.933e+09
logit_copies: 3.999
kernel_s: 1.893e-06
all_reduce_s: 8.599e-06
step_host_s: 0.0004198
request_host_s: 6.543e-06
layer_host_s: 0.0003
thin_rate: 0.6702
weight_bandwidth: 0.699
expert_rate: 0.8481
expert_ramp: 116.8
cache_bandwidth: 0.95
latent_rate: 0.4901
rocm_latent_s: 0.0003555
error: 0.1925
