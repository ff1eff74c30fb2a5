# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
scale_up.latency_s: 3.464e-05
scale_up.hop_s: 1.143e-07
scale_up.ramp: 1.476
scale_up.all_gather: 0.8234
scale_up.all_reduce: 0.9016
scale_up.all_to_all: 0.8247
scale_up.send: 1.543
