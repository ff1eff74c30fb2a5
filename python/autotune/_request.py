"""The command's `profile`, `tune` and `import` become this program, whose argument is a request."""

import contextlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from autotune._error import Error
from autotune._import import imported_json
from autotune._probe.progress import say

FORMAT = 1


def _import(request: dict[str, Any]) -> int:
    """Prints what the command does for a model that needs no trace."""
    files, overrides, variables = (
        [os.fsdecode(bytes(each)) for each in request[key]]
        for key in ("files", "overrides", "variables")
    )
    try:
        with contextlib.redirect_stdout(sys.stderr):  # a model's code may print
            text = imported_json(files, overrides, variables, request["trust_remote_code"])
    except Error as error:
        say(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    if request["json"]:
        print(text)
        return 0
    imported = json.loads(text)
    print(imported["text"], end="")
    for line in imported["notes"] + [f"not modelled: {each}" for each in imported["unmodelled"]]:
        say(f"warning: {line}")
    return 0


def main(text: str) -> int:
    request = json.loads(text)
    if request["format"] != FORMAT:
        say(f"error: {sys.executable} has another version of autotune than the command; update it")
        return 2
    if request["verb"] == "import":
        return _import(request)
    # A scheduler's signal, or a closed terminal, must end the script's processes too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    if request["verb"] == "tune":
        from autotune._tune.serve import serve
    else:
        from autotune._probe.serve import serve
    run, out = (os.fsdecode(bytes(request[key])) for key in ("run", "out"))
    sharded = request["settings"].get("sharded")
    try:
        status = serve(request["job"], run, Path(out), request["settings"])
    except (Error, OSError) as error:
        say(f"error: {error}")
        status = 2
    except KeyboardInterrupt:
        say("Interrupted." if sharded else "Interrupted; the same command resumes.")
        status = 128 + signal.SIGINT
    if sharded:
        # A mesh keeps gloo's threads alive past destroy_process_group, and one that frees a
        # tensor while the interpreter shuts down aborts the rank.
        os._exit(status)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
