"""A line on stderr for a task that takes over a second, in a terminal or a notebook."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

Progress = Callable[[str, int, int], None]

_PATIENCE_S = 1.0


@contextlib.contextmanager
def progress_line() -> Iterator[Progress]:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    start = time.monotonic()
    width = 0

    def show(what: str, done: int, total: int) -> None:
        nonlocal width
        if watched and time.monotonic() - start > _PATIENCE_S:
            line = f"{done} of {total} {what}".ljust(width)
            width = len(line)
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if width:
            print(f"\r{' ' * width}\r", end="", file=sys.stderr, flush=True)
