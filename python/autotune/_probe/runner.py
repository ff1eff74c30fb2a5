"""Starts a user's command, watches it, stops it, and says how it ended."""

import enum
import os
import re
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from autotune._error import Error

from .files import PRIVATE, write_atomically
from .out_of_memory import says_out_of_memory
from .processes import Family

POLL_S = 0.2
TAIL_LINES = 10
LONGEST_LINE = 2000

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# The last line of a traceback, after a rank's prefix if any; or argparse's complaint.
_EXCEPTION = re.compile(r"(\S+: ?)?[\w.]*(Error|Exception)(:|$)|\S+: error: ")
_TORCHRUN_REPORT = "] failed (exitcode: "  # what follows is about torchrun, and not the script


class Ending(enum.Enum):
    STOPPED = enum.auto()  # by us, once it had done enough
    EXITED = enum.auto()  # by itself, with status 0
    OUT_OF_MEMORY = enum.auto()
    CRASHED = enum.auto()
    HUNG = enum.auto()


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    status: int | None  # None if we ended it; negative for a signal
    cause: str  # the log's first error, or empty
    tail: list[str]
    log: Path

    @property
    def how_it_died(self) -> str:
        if self.status is not None and self.status < 0:
            return f"signal {-self.status}, {signal.strsignal(-self.status)}"
        return f"exit status {self.status}"

    @property
    def evidence(self) -> str:
        if not self.tail:
            return f"{self.log} is empty."
        return "\n  | ".join([f"The last lines of {self.log}:", *self.tail])


def _classify(log: Path, status: int | None, stopped: bool) -> Outcome:
    tail: deque[str] = deque(maxlen=TAIL_LINES)
    error = no_memory = ""
    with log.open(encoding="utf-8", errors="replace") as file:
        while piece := file.readline(LONGEST_LINE):
            if line := _COLOUR.sub("", piece).rstrip():
                if not (tail and _TORCHRUN_REPORT in tail[-1]):
                    tail.append(line)
                    error = error or (line if _EXCEPTION.match(line) else "")
                no_memory = no_memory or (line if says_out_of_memory(line) else "")
    if stopped:
        ending = Ending.STOPPED
    elif no_memory:  # whatever followed: the other ranks then fail too, or wait for ever
        ending = Ending.OUT_OF_MEMORY
    elif status is None:
        ending = Ending.HUNG
    else:
        ending = Ending.CRASHED if status else Ending.EXITED
    return Outcome(ending, status, no_memory or error, list(tail), log)


def run(
    command: Sequence[str],
    environment: Mapping[str, str],
    log: Path,
    timeout_s: float,
    progress: Callable[[], object],
    enough: Callable[[], bool],
    family: Family | None = None,
) -> Outcome:
    """The command hangs if `progress()` stays the same for `timeout_s`. None of it is left running.

    `environment` is added to ours.
    """
    family = family or Family()
    process = None
    try:
        write_atomically(log, b"", PRIVATE)
        with log.open("ab") as output:
            try:
                process = subprocess.Popen(
                    command,
                    env={
                        **os.environ,
                        "PYTHONUNBUFFERED": "1",
                        **environment,
                        **family.environment,
                    },
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                raise Error(
                    f"cannot start {command[0]!r} ({error.strerror}). No shell reads the command: "
                    "begin it with a program, or with `env` to set a variable"
                ) from error
        family.adopt(process.pid)
        seen, since = progress(), time.monotonic()
        while (status := process.poll()) is None and not enough():
            family.living()
            if (now := progress()) != seen:
                seen, since = now, time.monotonic()
            elif time.monotonic() - since > timeout_s:
                break
            time.sleep(POLL_S)
        # What it prints while being ended says nothing of the cause.
        outcome = _classify(log, status, stopped=enough())
        if status is None:
            with log.open("a") as text:
                print("\nautotune ends the command here; any error below comes of that.", file=text)
        return outcome
    finally:
        family.end()
        if process:
            process.poll()
