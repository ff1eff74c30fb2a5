"""What `autotune profile` asks for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Baseline:
    kind: str
    tp: int
    seq_len: int
    micro_batch: int
    job: dict[str, Any]  # of one layer, with a pinned layout
    arguments: list[str]  # Megatron's flags
    environment: dict[str, str]
    refusal: str  # why there are no flags, or empty

    @property
    def point(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("kind", "tp", "seq_len", "micro_batch")}

    def __str__(self) -> str:
        return f"{self.kind}, tp {self.tp}, seq_len {self.seq_len}"


@dataclass(frozen=True)
class Request:
    job: dict[str, Any]
    out: Path
    device: str
    run: str
    timeout_s: float
    batch: list[int]
    seq: list[int]
    tp: list[int]  # for the grid of `batch` and `seq`
    sharded: bool
    gpus: int  # the ranks that `run` starts
    baselines: list[Baseline]
