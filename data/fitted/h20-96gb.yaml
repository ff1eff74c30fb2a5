# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
attention.forward: 0.9502
attention.backward: 0.6142
attention.latency_s: 1.075e-05
attention.key_ramp: 116.2
attention.longest_tile: 0.3055
attention.serial: 0.03556
attention.kv_passes: 25.13
attention.head_ramp: 108.3
attention.wide_head_backward: 0.8264
