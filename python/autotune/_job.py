"""From a caller's arguments to a job. The library reads and checks every value."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

from autotune import _core
from autotune._error import Error
from autotune._tracing import FoundConfig, find_config, read_or_trace


class Config(Protocol):
    """A configuration of `transformers`."""

    def to_json_string(self) -> str: ...


JobSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None

_Read = TypeVar("_Read")

_MERGED_SECTIONS = frozenset({"cluster", "training", "serving", "rl", "layout", "current"})
# These say what kind of job it is. After other keys, they would clear them.
_KINDS = ("serving={}", "rl={}")
_PLAIN_WORD = re.compile(r"(?!null$)[\w./-]+", re.IGNORECASE)
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.json)")
_UNCACHED_MODEL = re.compile(r"`hf download (\S+) config\.json hf_quant_config\.json`")


def _plain(value: Any) -> object:
    """What JSON can hold of a value that it does not know."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "to_json_string"):
        name = getattr(value, "name_or_path", "")
        return {**json.loads(value.to_json_string()), "_name_or_path": name}
    if hasattr(value, "tolist"):  # NumPy, pandas and PyTorch
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range | set | frozenset):
        return sorted(value)
    raise TypeError(f"a {type(value).__name__} cannot be part of a job")


def _assignment(key: str, value: object) -> str:
    if type(value) is int or (type(value) is str and _PLAIN_WORD.fullmatch(value)):
        return f"{key}={value}"
    try:
        return f"{key}={json.dumps(value, default=_plain, ensure_ascii=False)}"
    except TypeError as error:
        raise Error(f"{key}: {error}; give a number, a word, a list or a dict", key) from None


def _assignments(keys: Mapping[str, Any]) -> Iterator[str]:
    """The model comes first, since other keys may change it."""
    if "model" in keys:
        yield _assignment("model", keys["model"])
    for key, value in keys.items():
        if key in _MERGED_SECTIONS and dataclasses.is_dataclass(value):
            value = vars(value)
        if isinstance(value, dict) and f"{key}={value}" in _KINDS:
            yield f"{key}={value}"
        elif key in _MERGED_SECTIONS and isinstance(value, Mapping):
            yield from (_assignment(f"{key}.{inner}", each) for inner, each in value.items())
        elif key != "model":
            yield _assignment(key, value)


def overrides_of(keys: Mapping[str, Any]) -> list[str]:
    return list(_assignments(keys))


def _read(source: JobSource, overrides: list[str], use: Callable[[str, list[str]], _Read]) -> _Read:
    kind = [each for each in _KINDS if each in overrides]
    overrides = [each for each in overrides if each not in _KINDS]
    if source is None:
        return use("", [*kind, *overrides])
    if isinstance(source, str | os.PathLike):
        path = os.path.expanduser(source)
        if path.lower().endswith((".yaml", ".yml")) or os.path.isfile(path):
            try:
                return use(path, overrides)
            except Error as error:
                if error.key != "model_type":  # which says that the file is a model's config
                    raise
    elif isinstance(source, Mapping) and "model_type" not in source:
        return use("", [*kind, *_assignments(source), *overrides])
    return use("", [_assignment("model", source), *kind, *overrides])


def _download_config(model: str) -> None:
    from huggingface_hub import hf_hub_download  # it takes longer to import than a search to run
    from huggingface_hub.errors import EntryNotFoundError

    try:
        # First, so that a cached config.json never lacks it. Only ModelOpt's checkpoints have one.
        with contextlib.suppress(EntryNotFoundError):
            hf_hub_download(model, "hf_quant_config.json")
        hf_hub_download(model, "config.json")
    except Exception as cause:
        raise Error(
            f"model = {model} is no folder, and the Hugging Face Hub gave no config.json for it; "
            f"check the name, and run `hf auth login` if the model is gated. {cause}",
            "model",
        ) from cause


def with_job(
    source: JobSource, overrides: list[str], use: Callable[[str, list[str]], _Read]
) -> _Read:
    """Calls `use` with the job's file, or "" if it has none, and its overrides."""

    def use_or_trace(file: str, given: list[str]) -> _Read:
        return read_or_trace(lambda changed: use(file, changed), given, file)

    try:
        return _read(source, overrides, use_or_trace)
    except Error as error:
        uncached = _UNCACHED_MODEL.search(str(error))
        if uncached is None:
            raise
    _download_config(uncached[1])
    return _read(source, overrides, use_or_trace)


def config_of(source: JobSource) -> FoundConfig:
    """The config that a source names, which is downloaded if it is only on the Hub."""
    model = source if isinstance(source, str) else json.loads(json.dumps(source, default=_plain))
    found = find_config(model)
    if found is None and isinstance(model, str) and _HUB_NAME.fullmatch(model):
        _download_config(model)
        found = find_config(model)
    if found is None:
        raise Error(
            "model is not a config with a model_type; give a config.json, its folder, org/name, "
            "or a config of transformers",
            "model",
        )
    return found


def read_job(source: JobSource, *keys: Mapping[str, Any]) -> _core.Job:
    """Later keys override earlier ones."""

    def load(file: str, overrides: list[str]) -> _core.Job:
        return _core.load_job(file, overrides) if file else _core.parse_job("", overrides)

    return with_job(source, [each for some in keys for each in _assignments(some)], load)


def export_source(job: _core.Job, to: str, like: str | os.PathLike[str]) -> _core.Job:
    """The job, joined with the trainer's file that an export edits."""
    if to and like:
        raise Error("an export is either `to` a target or `like` a file; leave one out", "")
    return job.like(os.path.expanduser(like)) if like else job


def axis_of(key: str, values: object) -> str:
    """One entry of the command's --over."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        return f"{key}={values}"
    return f"{key}=" + ",".join(_assignment(key, value)[len(key) + 1 :] for value in values)
