"""Python runs this as it starts. In a rank of TRL's program, it watches the live Trainer."""

import sys

if sys.orig_argv[1:] and any(
    word.endswith(("sft.py", "scripts.sft")) for word in sys.orig_argv[:4]
):
    import cpu_switches
    import live_trainer

    cpu_switches.apply()
    live_trainer.install()
