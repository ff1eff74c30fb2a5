"""Python runs this as it starts. In TRL's program, it measures the steps."""

import sys

if any(word.endswith(("sft.py", "scripts.sft")) for word in sys.orig_argv[:3]):
    from step_meter import StepMeter

    StepMeter()
