"""Writes files so that an interrupt loses nothing, and a file keeps its mode and its link."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

PRIVATE = 0o600  # for what holds a user's command or its output, where a token may stand
PRIVATE_FOLDER = 0o700


def _refusal(path: Path, complaint: str) -> Exception:
    from autotune._error import Error  # late, as a script's Python loads this file without it

    return Error(f"{path}: {complaint}; give another --out")


def mode_of(path: Path) -> int | None:
    return path.stat().st_mode & 0o777 if path.exists() else None


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path)) if path.is_symlink() else path


def _free_backup(path: Path) -> Path:
    names = (path.with_name(f"{path.name}.{number}.bak") for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def _inherit(descriptor: int, earlier: Path, mode: int | None) -> None:
    """Only root may give a file away, and some file systems have no modes."""
    if earlier.exists():
        status = earlier.stat()
        for user, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.fchown(descriptor, user, group)
    if mode is not None:
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, mode)


@contextlib.contextmanager
def _replacing(path: Path, data: bytes, mode: int | None) -> Iterator[Path]:
    """Gives the file behind any link, once the data are safe on disk, and then replaces it."""
    target = _target(path)
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        mode = mode_of(target) if mode is None else mode
        draft.unlink(missing_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, 0o666 if mode is None else PRIVATE), "wb") as file:
            file.write(data)
            file.flush()
            _inherit(file.fileno(), target, mode)
            os.fsync(file.fileno())
        yield target
        draft.replace(target)
    except OSError as error:
        raise _refusal(path, f"cannot be written: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    """A reader sees the earlier file or the new one, never a part. `mode` replaces the earlier."""
    with _replacing(path, data, mode):
        pass


def save(path: Path, data: bytes) -> Path | None:
    """The same, and an earlier file with other data stays as the NAME.N.bak that is returned."""
    with _replacing(path, data, None) as target:
        if not target.exists() or (earlier := target.read_bytes()) == data:
            return None
        backup = _free_backup(target)
        write_atomically(backup, earlier, mode_of(target))
        return backup


def set_aside(path: Path) -> Path:
    """Renames the file to the first free NAME.N.bak. A link stays, for the file that follows."""
    target = _target(path)
    return target.rename(_free_backup(target))


def spare(source: str | os.PathLike[str], *outputs: Path) -> None:
    """Refuses to write over an input, under any name or link."""
    for output in outputs:
        if output.exists() and os.path.exists(source) and output.samefile(source):
            raise _refusal(output, f"writing here would replace the input {source}")
