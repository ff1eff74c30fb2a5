# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
layer_host_s: 0.0004085
step_host_s: 0.0009702
rank_host_s: 0.0001937
token_host_s: 1.978e-05
tensor_host_s: 0.0006827
driver_token_s: 1.986e-06
switch_s: 3.071
swap_rate: 0.4995
error: 0.2932
