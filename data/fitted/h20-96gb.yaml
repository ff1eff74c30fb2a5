# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
attention.forward: 0.9422
attention.backward: 0.6275
attention.latency_s: 1.785e-05
attention.key_ramp: 200.2
attention.tail_waves: 0.008177
attention.head_ramp: 96.12
attention.wide_head_backward: 0.8042
