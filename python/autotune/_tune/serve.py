"""`autotune tune` as the command runs it."""

import json
import signal
from pathlib import Path
from typing import Any

from autotune import _core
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


def serve(job: dict[str, Any], run: str, out: Path, settings: dict[str, Any]) -> int:
    as_json, stated = settings.pop("json"), settings.pop("stated")
    whole = _core.parse_job(json.dumps(job, ensure_ascii=False), [])
    result, text = Tuner(whole, stated, run, out, Settings(**settings)).tune()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # all is saved, so a closed pipe may end us
    print(result if as_json else text.rstrip("\n"))
    return 0 if settings["dry_run"] and json.loads(result)["next"] else _status(result)
