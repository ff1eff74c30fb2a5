# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
layer_host_s: 0.0004102
step_host_s: 0.0009718
rank_host_s: 0.0001938
token_host_s: 1.982e-05
tensor_host_s: 0.0006856
driver_token_s: 1.995e-06
switch_s: 3.075
swap_rate: 0.4981
error: 0.293
