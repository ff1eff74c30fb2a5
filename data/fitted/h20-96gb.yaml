# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
attention.forward: 0.9498
attention.backward: 0.8628
attention.latency_s: 1.102e-05
attention.key_ramp: 113.7
attention.longest_tile: 0.2907
attention.serial: 0.03469
attention.kv_passes: 25.21
attention.head_ramp: 27.43
attention.wide_head_backward: 0.8264
