# Written by scripts/fit_constants.py. docs/accuracy.md credits the measurements.
run.sustained_clock: 0.8748
