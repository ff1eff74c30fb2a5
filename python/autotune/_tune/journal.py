"""The trials that have ended, and the one that runs. It is written before each and after."""

import contextlib
import errno
import fcntl
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autotune._error import Error
from autotune._probe.files import PRIVATE, write_atomically

from .job_change import change_of

FORMAT = 1


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The kernel gives the lock back when a tuner is killed."""
    with (folder / ".lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another tune is running in {folder}; give another --out") from None
        except OSError as error:  # some clusters' file systems have no locks
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
        yield


def _change_of_command(old: object, new: list[str]) -> str:
    """It names no word, which could be a token."""
    if old == new:
        return ""
    pairs = zip(old if isinstance(old, list) else [], new, strict=False)
    same = sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
    return f"--run was another command, from its word {same + 1} on"


def _is_keys(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(key, str) for key in value)


def _is_running_trial(value: Any) -> bool:
    kinds = {"layout": dict, "folder": str, "mark": str}
    return (
        isinstance(value, dict)
        and all(isinstance(value.get(key), kind) for key, kind in kinds.items())
        and Path(value["folder"]).name == value["folder"]
    )


class Journal:
    def __init__(
        self, folder: Path, job: dict[str, Any], stated: list[str], run: list[str]
    ) -> None:
        self.path = folder / "journal.json"
        self._subject: dict[str, Any] = {"job": job, "stated": stated, "run": run}
        self.trials: list[dict[str, Any]] = []
        self.running: dict[str, Any] | None = None  # its layout, folder and mark
        if self.path.exists():
            self._load()

    def _load(self) -> None:
        way_out = "give another --out, or remove that folder to start again"
        try:
            saved = json.loads(self.path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise Error(f"{self.path} is damaged ({error}); {way_out}") from None
        if not isinstance(saved, dict) or saved.get("format") != FORMAT:
            raise Error(f"{self.path} is no journal of format {FORMAT}; {way_out}")
        job, stated, now = saved.get("job"), saved.get("stated"), self._subject
        if not (isinstance(job, dict) and (stated is None or _is_keys(stated))):
            raise Error(f"{self.path} is damaged (its job cannot be read); {way_out}")
        change = change_of(job, stated, now["job"], set(now["stated"]))
        if change := change or _change_of_command(saved.get("run"), now["run"]):
            raise Error(f"{self.path} is of another tune: {change}; {way_out}")
        trials, self.running = saved.get("trials"), saved.get("running")
        if not (
            isinstance(trials, list)
            and all(isinstance(trial, dict) and "outcome" in trial for trial in trials)
            and (self.running is None or _is_running_trial(self.running))
        ):
            raise Error(f"{self.path} is damaged (its trials cannot be read); {way_out}")
        self.trials = trials

    def text(self) -> str:
        fields = {"format": FORMAT, **self._subject, "trials": self.trials, "running": self.running}
        return json.dumps(fields, indent=1) + "\n"

    def begin(self, layout: dict[str, Any], folder: Path, mark: str) -> None:
        self.running = {"layout": layout, "folder": folder.name, "mark": mark}
        write_atomically(self.path, self.text().encode(), PRIVATE)

    def end(self, record: dict[str, Any] | None) -> None:
        """Without a record, the trial came to nothing and may be chosen again."""
        self.trials += [record] if record else []
        self.running = None
        write_atomically(self.path, self.text().encode(), PRIVATE)
