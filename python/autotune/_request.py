"""The command's `profile` and `tune` become this program, with one request as its argument."""

import json
import os
import signal
import sys
from pathlib import Path

from autotune._error import Error
from autotune._probe.progress import say

FORMAT = 1


def main(text: str) -> int:
    request = json.loads(text)
    if request["format"] != FORMAT:
        say(f"error: {sys.executable} has another version of autotune than the command; update it")
        return 2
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
