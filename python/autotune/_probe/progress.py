"""Tells the user, on stderr, how far a run has come."""

import contextlib
import sys
import time


def say(text: str) -> None:
    with contextlib.suppress(BrokenPipeError):  # the work is worth more than its commentary
        print(text, file=sys.stderr, flush=True)


class Progress:
    """Takes the points that are left to be as long as those that it has seen."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._started = 0

    def start(self, name: str, done: int, total: int) -> None:
        line = f"[{done + 1}/{total}] {name}"
        if self._started:
            left = (time.monotonic() - self._began) / self._started * (total - done)
            line += f" (about {left:.0f} s left)" if left < 120 else f" ({left / 60:.0f} min left)"
        self._started += 1
        say(line)
