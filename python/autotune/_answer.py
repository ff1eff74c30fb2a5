"""What every result shares: it is a view of the command's JSON and text."""

import dataclasses
import json
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from autotune import _core, _records

_types_of: Callable[[Any], dict[str, Any]] = cache(typing.get_type_hints)


def from_json(kind: Any, value: Any, serves: bool = False) -> Any:
    """A value of the JSON, as the type that its field is annotated with, or serving's own."""
    if isinstance(kind, types.UnionType):  # a record or None
        kind = typing.get_args(kind)[0]
    if value is None:
        return None
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        record: Any = getattr(_records, f"Serving{kind.__name__}", kind) if serves else kind
        kinds = _types_of(record)
        serves = serves or value.get("engine") is True  # a phase with the engine's layout
        return record(
            **{name: from_json(kinds[name], each, serves) for name, each in value.items()}
        )
    container, inside = typing.get_origin(kind), typing.get_args(kind)
    if container is list and dataclasses.is_dataclass(inside[0]):
        return [from_json(inside[0], each, serves) for each in value]
    if container is dict:
        return {name: from_json(inside[1], each) for name, each in value.items()}
    return tuple(value) if container is tuple else value


@dataclass(frozen=True)
class Saved:
    """Stands in for the library's answer in a pickle."""

    json: str
    text: str
    job: str = ""
    estimates: tuple["Saved", ...] = ()
    html: str = ""
    csv: str = ""
    serving: bool = False

    @classmethod
    def of(cls, answer: "Answer") -> "Saved":
        parts = tuple(cls.of(part) for part in answer.parts())
        html = answer.to_html() if parts else ""  # a lone estimate draws its page when asked
        return cls(
            answer.to_json(),
            answer.to_text(),
            answer.job_json(),
            parts,
            html,
            answer.to_csv(),
            answer.serves(),
        )

    def to_html(self) -> str:
        return self.html

    def to_csv(self) -> str:
        return self.csv

    def to_json(self) -> str:
        return self.json

    def to_text(self) -> str:
        return self.text

    def job_json(self) -> str:
        return self.job

    def serves(self) -> bool:
        return self.serving

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = json.loads(self.json)
        return fields

    def parts(self) -> list["Saved"]:
        return list(self.estimates)


Answer = _core.Answer | Saved


class Result:
    """Each annotated attribute of a subclass is read from the JSON when it is first used."""

    def __init__(self, answer: Answer) -> None:
        self._answer = answer

    def to_json(self) -> str:
        """What the command prints with --json."""
        return self._answer.to_json()

    def to_dict(self) -> dict[str, Any]:
        """The same, as dicts and lists."""
        return self._answer.fields()

    @cached_property
    def _fields(self) -> dict[str, Any]:
        return self.to_dict()

    @classmethod
    def _kinds(cls) -> dict[str, Any]:
        return _types_of(cls)

    if not TYPE_CHECKING:  # so that a type checker still catches a misspelt attribute

        def __getattr__(self, name: str) -> Any:
            kinds = self._kinds()
            if name not in kinds or name not in self._fields:  # serving and training differ
                raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
            self.__dict__[name] = from_json(kinds[name], self._fields[name], self._answer.serves())
            return self.__dict__[name]

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._kinds()})

    def __str__(self) -> str:
        return self._answer.to_text().rstrip("\n")

    def __repr__(self) -> str:
        return str(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_json() == other.to_json()

    def __reduce__(self) -> tuple[type["Result"], tuple[Saved]]:
        return type(self), (Saved.of(self._answer),)
