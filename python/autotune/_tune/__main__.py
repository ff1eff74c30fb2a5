"""`autotune tune` runs this, with the job, the command, the folder and the settings."""

import json
import signal
import sys
from pathlib import Path

from autotune import _core
from autotune._error import Error
from autotune._probe.progress import say

from .tuner import Settings, Tuner


def _status(result: str) -> int:
    fields = json.loads(result)
    if fields["best"] is not None:
        return 0
    if any(run["outcome"] in ("crashed", "hung") for run in fields["runs"]):
        say("error: no trial has run. Once the command works, add --retry to try those again")
        return 2
    return 1


def main(job: str, run: str, out: str, options: str) -> int:
    given = json.loads(options)
    as_json, stated = given.pop("json"), given.pop("stated")
    settings = Settings(**given)
    # A scheduler's signal, or a closed terminal, must end the trial's processes too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    try:
        result, text = Tuner(_core.parse_job(job, []), stated, run, Path(out), settings).tune()
    except (Error, OSError) as error:
        say(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        say("Interrupted; the same command resumes.")
        return 128 + signal.SIGINT
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # all is saved, so a closed pipe may end us
    print(result if as_json else text.rstrip("\n"))
    return 0 if settings.dry_run and json.loads(result)["next"] else _status(result)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
