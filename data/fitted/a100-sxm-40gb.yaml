# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
scale_up.latency_s: 3.408e-05
scale_up.hop_s: 1.041e-07
scale_up.ring_step_s: 2e-06
scale_up.small_slowdown: 5.778
scale_up.large_latency: 1.455
scale_up.crowding: 0.9679
scale_up.all_gather: 0.7242
scale_up.all_reduce: 0.7775
scale_up.all_to_all: 0.7164
scale_up.send: 1.078
run.sustained_clock: 0.9365
