"""What one forward and backward pass leaves on record."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(eq=False, slots=True)
class Storage:
    """The memory behind a tensor and its views."""

    size: int
    owner: "Section | None"  # none for a parameter or a buffer
    narrow: bool = False  # its elements are 16-bit floats
    data: bool = False  # it follows from the tokens
    square: bool = False  # two of its sides are as long as the sequence
    weight: str = ""  # the parameter that it follows from, if it is not data
    split: bool = False  # by tp
    wide: bool = False  # under autocast it would be in fp32
    core: bool = False  # fused attention's output, which the planner counts itself
    alive: bool = True
    savers: list[int] = field(default_factory=list)  # nodes of autograd's graph

    @property
    def grows(self) -> bool:
        return self.data or self.square


@dataclass(slots=True)
class Node:
    """Of autograd's graph."""

    section: "Section"
    stretch: int  # how many matrices the section had met before it
    split: bool = False
    weighted: bool = False  # it keeps activations only for a weight's gradient
    casts: bool = False  # autocast gives it 16-bit copies of its inputs


@dataclass
class MatrixUse:
    inputs: int
    outputs: int
    source: Storage
    rows: float = 0
    node: int = 0  # the last


class Tally(NamedTuple):
    """Where an amount is counted."""

    name: str
    grows: bool
    split: bool


@dataclass(eq=False)
class Section:
    """A layer, or what comes before or after the layers."""

    amounts: Counter[Tally] = field(default_factory=Counter)
    sites: Counter[Any] = field(default_factory=Counter)  # bytes made, by place in the code
    visits: Counter[Any] = field(default_factory=Counter)  # of each such place
    kernels: int = 0  # of the forward pass, that move activations
    matrices: dict[str, MatrixUse] = field(default_factory=dict)
    attention: list[dict[str, int | bool]] = field(default_factory=list)
    weights: set[str] = field(default_factory=set)  # that it reads
    last_saver: int = -1
    kept: list[Storage] = field(default_factory=list)


class Event(NamedTuple):
    """A storage is made, or with no `node` freed."""

    storage: Storage
    node: Node | None = None
    backward: bool = False
