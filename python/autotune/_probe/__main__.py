"""`autotune profile` runs this with one argument, the request.

PyTorch is imported late: it may be missing, and `--run` needs it only in the script's Python.
"""

import functools
import os
import signal
import sys

from autotune._error import Error

from .baselines import measure_baselines
from .progress import say
from .request import Request, parse_request
from .requirements import require_device, require_packages, require_writable
from .script import Script

INTERRUPTED = 128 + signal.SIGINT


def _profile(request: Request) -> None:
    require_writable(request.out)
    if request.run:
        if request.sharded or request.batch or request.seq:
            raise Error("--run measures the baselines; leave out --batch, --seq and --sharded")
        measure_baselines(request, Script(request).measure, platform=None)
        return
    require_packages("torch")
    require_device(request.device)
    require_packages("transformers")
    if "serving" in request.job:
        from .warmup import measure_warmup

        measure_warmup(request)
    elif request.sharded:
        from .sharded import compare

        micro_batch = request.batch[0] if request.batch else 1
        compare(request.job, request.device, request.seq, micro_batch, request.out)
    elif request.batch or request.seq:
        from .grid import measure_grid

        measure_grid(request)
    else:
        from .built_in import measure_built_in
        from .platform_in_use import platform_in_use

        measure = functools.partial(measure_built_in, device=request.device)
        measure_baselines(request, measure, platform_in_use(request.device, "transformers"))


def _status_of(request: Request) -> int:
    try:
        _profile(request)
    except (Error, OSError) as error:
        say(f"error: {error}")
        return 2
    except KeyboardInterrupt:
        say("Interrupted." if request.sharded else "Interrupted; the same command resumes.")
        return INTERRUPTED
    return 0


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        say("error: this module is started by `autotune profile`; run that")
        return 2
    request = parse_request(arguments[0])
    # A scheduler's signal, or a closed terminal, must end the script's processes too.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    status = _status_of(request)
    if request.sharded:
        # A mesh keeps gloo's threads alive past destroy_process_group, and one that frees a
        # tensor while the interpreter shuts down aborts the rank.
        os._exit(status)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
