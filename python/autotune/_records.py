"""The objects inside the command's JSON. docs/command.md explains each field."""

import dataclasses
import types
import typing
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Layout:
    """Every key of a job's layout. Pass it as `layout=` to pin them all."""

    tp: int
    pp: int
    dp: int
    cp: int
    ep: int
    etp: int
    vpp: int
    micro_batch: int
    first_stage_layers: int
    last_stage_layers: int
    pipeline_layout: str
    sequence_parallel: bool
    zero_stage: int
    shard_size: int
    reshard_after_forward: bool
    recompute: str
    recompute_layers: int
    recompute_modules: str
    cp_exchange: str
    tp_overlap: bool
    dp_overlap: bool
    order: str
    offload: str


@dataclass(frozen=True)
class ServingLayout:
    """A serving job's layout: `dp` counts the replicas."""

    tp: int
    pp: int
    dp: int
    ep: int


@dataclass(frozen=True)
class Model:
    name: str
    parameters: int
    active_parameters: int
    trainable_parameters: int


@dataclass(frozen=True)
class Cluster:
    gpu: str
    gpus: int
    gpus_per_node: int
    nvlink_domain: int
    node_network_gbit: float
    memory_margin: int
    profile: str
    host_memory: int
    price_per_gpu_hour: float | None


@dataclass(frozen=True)
class Training:
    framework: str
    seq_len: int
    global_batch: int
    precision: str
    grad_precision: str
    attention: str
    fused_kernels: bool
    loss: str
    dispatcher: str
    capacity_factor: float
    document_len: int | None
    optimizer: str
    lora: dict[str, int | str] | None
    fp8_recipe: str
    fp8_weights: bool
    cuda_graphs: bool
    grouped_gemm: bool
    ep_overlap: bool
    expert_imbalance: float | None
    tokens: float | None


@dataclass(frozen=True)
class Serving:
    engine: str
    weight_precision: str
    kv_precision: str
    block_size: int
    memory_fraction: float | None
    max_memory: int | None
    reserved_memory: int
    max_model_len: int | None
    max_prefill_tokens: int | None
    max_batch: int
    chunked_prefill: bool
    input_tokens: int
    output_tokens: int
    concurrency: int | None
    static_batch: bool
    max_ttft_ms: float | None
    max_tpot_ms: float | None


@dataclass(frozen=True)
class LoadPoint:
    """Means, with so many requests always under way."""

    concurrency: int
    ttft_ms: float
    tpot_ms: float
    output_tokens_per_s: float


@dataclass(frozen=True)
class MemoryByKind:
    """Bytes that sum to a stage's `peak_allocated_bytes`."""

    weights: int
    gradients: int
    optimizer: int
    activations: int
    logits: int
    transient: int
    buffers: int


@dataclass(frozen=True)
class ServingMemory:
    """The same of a serving job. Activations or logits are the warm-up's peak."""

    weights: int
    activations: int
    logits: int
    kv_cache: int


@dataclass(frozen=True)
class TimeByCause:
    """Seconds that sum to `step_s`."""

    gemm: float
    attention: float
    elementwise: float
    recompute: float
    host: float
    tp_communication: float
    cp_communication: float
    ep_communication: float
    pp_communication: float
    bubble: float
    dp_communication: float
    optimizer: float
    offload: float


@dataclass(frozen=True)
class Stage:
    """One rank of a pipeline stage."""

    layers: int
    chunk_layers: list[int]
    parameters: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    required_bytes: int
    memory: MemoryByKind


@dataclass(frozen=True)
class Link:
    """The slowest link that a kind of group crosses: "none", "nvlink" or "network"."""

    link: str
    domains: int
    ranks_per_domain: int


@dataclass(frozen=True)
class Change:
    """From one plan to another. `time` and `memory` are the second's less the first's."""

    speedup: float
    time: TimeByCause
    memory: MemoryByKind
    removed: list[str]
    added: list[str]


@dataclass(frozen=True)
class CollectiveTotal:
    """The calls of one collective in one group, in one iteration."""

    group: str
    ranks: int
    link: str
    collective: str
    calls: float
    bytes: float
    time_s: float


_IN_SERVING: dict[type, type] = {Layout: ServingLayout, MemoryByKind: ServingMemory}


def from_json(kind: Any, value: Any) -> Any:
    """A value of the JSON, as the type that its field is annotated with."""
    if isinstance(kind, types.UnionType):  # a record or None
        kind = typing.get_args(kind)[0]
    if value is None:
        return None
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        if len(value) < len(kind.__annotations__):
            kind = _IN_SERVING[kind]
        kinds = kind.__annotations__
        return kind(**{name: from_json(kinds[name], each) for name, each in value.items()})
    container, inside = typing.get_origin(kind), typing.get_args(kind)
    if container is list and dataclasses.is_dataclass(inside[0]):
        return [from_json(inside[0], each) for each in value]
    if container is dict:
        return {name: from_json(inside[1], each) for name, each in value.items()}
    return tuple(value) if container is tuple else value
