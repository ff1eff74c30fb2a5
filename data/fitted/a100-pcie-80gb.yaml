# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
flash2.forward: 0.6893
flash2.backward: 0.5844
flash2.latency_s: 7.053e-05
flash2.key_ramp: 268.8
flash2.tail_waves: 0.4295
flash2.head_ramp: 59.78
flash2.wide_head_backward: 0.802
gemm.efficiency: 0.7694
gemm.latency_s: 1.593e-06
gemm.depth_ramp: 137.6
gemm.wave_share: 0.6068
gemm.bandwidth: 0.3703
