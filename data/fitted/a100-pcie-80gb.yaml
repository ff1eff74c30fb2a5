# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
flash2.forward: 0.7583
flash2.backward: 0.5648
flash2.latency_s: 0.0001102
flash2.key_ramp: 241.6
flash2.longest_tile: 0.3911
flash2.serial: 0.4294
flash2.kv_passes: 3.949
flash2.head_ramp: 48.92
flash2.wide_head_backward: 0.8416
gemm.efficiency: 0.7711
gemm.latency_s: 1.134e-06
gemm.depth_ramp: 102.7
gemm.wave_share: 0.5369
gemm.depth_s: 6.94e-11
gemm.serial: 0.4876
gemm.bandwidth: 0.5664
