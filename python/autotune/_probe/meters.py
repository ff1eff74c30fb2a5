"""Memory and time on one device."""

import math
import statistics
import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# gloo's own thread lets go of a collective's buffer only after the caller has gone on.
GLOO_RELEASE_S = 0.02

# Longer than Python takes to queue both passes of a layer.
HEAD_START_S = 0.05
BALLAST_SIDE = 4096


class Meter(Protocol):
    def start_counting(self) -> None:
        """Bytes are known only from here on, and only as differences. It may slow the device."""

    def stop_counting(self) -> None: ...

    def allocated(self) -> int: ...

    def take_peak(self) -> int:
        """The most that was allocated since the last call."""

    def give_head_start(self) -> None:
        """Keeps the device busy while the host queues what follows, so that it waits for none."""

    def now(self) -> Any:
        """The moment at which the work queued so far ends. It does not wait for that."""

    def seconds(self, start: Any, end: Any) -> float: ...

    def typical(self, seconds: list[float]) -> float: ...


class Ballast:
    """GEMMs that hold a device up at the clock of a long run, which an idle wait would raise."""

    def __init__(self, device: str, side: int, meter: Meter) -> None:
        generator = torch.Generator(device)  # the script's own random numbers stay as they are
        self._matrix = torch.randn(side, side, device=device, generator=generator).half()
        self._product = torch.empty_like(self._matrix)
        self._signal = torch.zeros(1, device=device)
        self._multiply(1)  # cuBLAS starts
        start = meter.now()
        self._multiply(8)
        self._each_s = meter.seconds(start, meter.now()) / 8

    def _multiply(self, times: int) -> None:
        for _ in range(times):
            torch.mm(self._matrix, self._matrix, out=self._product)

    def queue(self, seconds: float) -> None:
        self._multiply(math.ceil(seconds / self._each_s))
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.all_reduce(self._signal)  # the ranks go on together


class CudaMeter:
    """Reads the caching allocator, and records events."""

    def __init__(self) -> None:
        self._ballast: Ballast | None = None

    def give_head_start(self) -> None:
        self._ballast = self._ballast or Ballast("cuda", BALLAST_SIDE, self)
        self._ballast.queue(HEAD_START_S)

    def start_counting(self) -> None:
        self._ballast = None
        torch.cuda.reset_peak_memory_stats()

    def stop_counting(self) -> None:
        pass

    def allocated(self) -> int:
        return int(torch.cuda.memory_allocated())

    def take_peak(self) -> int:
        peak = int(torch.cuda.max_memory_allocated())
        torch.cuda.reset_peak_memory_stats()
        return peak

    def now(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def seconds(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    def typical(self, seconds: list[float]) -> float:
        """Not the fastest, which ran before the clocks fell."""
        return statistics.median(seconds)


def _storages(values: object) -> dict[int, Any]:
    plain = (v for v in tree_leaves(values) if type(v) in (torch.Tensor, torch.nn.Parameter))
    storages = (t.untyped_storage() for t in plain if t.is_cpu and t.layout == torch.strided)
    return {id(storage): storage for storage in storages}


class CpuMeter(TorchDispatchMode):  # type: ignore[misc]
    """Counts the storages that operators return, while they live. A kernel's scratch is unseen."""

    def __init__(self) -> None:
        super().__init__()
        self._live: dict[int, int] = {}
        self._allocated = self._peak = 0
        self._beside_gloo = False

    def __torch_dispatch__(
        self,
        operator: Callable[..., Any],
        types: tuple[type[torch.Tensor], ...],
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        # DTensor finds the shape of each new operator's result by running it on fake tensors.
        plain = (torch.Tensor.__torch_dispatch__, FakeTensor.__torch_dispatch__)
        if any(kind.__torch_dispatch__ not in plain for kind in types):
            return NotImplemented  # a DTensor comes back here with its local tensors
        results = operator(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        for key, storage in _storages(results).items():
            if key not in given and key not in self._live:
                self._live[key] = storage.nbytes()
                self._allocated += storage.nbytes()
                weakref.finalize(storage, self._free, key)
        self._peak = max(self._peak, self._allocated)
        return results

    def _free(self, key: int) -> None:
        self._allocated -= self._live.pop(key)

    def start_counting(self) -> None:
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        self._beside_gloo = distributed and "gloo" in torch.distributed.get_backend_config()
        self.__enter__()

    def stop_counting(self) -> None:
        self._beside_gloo = False
        self.__exit__(None, None, None)

    def allocated(self) -> int:
        if self._beside_gloo:
            time.sleep(GLOO_RELEASE_S)
        return self._allocated

    def take_peak(self) -> int:
        peak, self._peak = self._peak, self._allocated
        return peak

    def give_head_start(self) -> None:
        """A CPU is its own host."""

    def now(self) -> Any:
        return time.perf_counter()

    def seconds(self, start: Any, end: Any) -> float:
        return float(end - start)

    def typical(self, seconds: list[float]) -> float:
        """Other programs share the cores and caches for seconds on end, and only ever add time."""
        return min(seconds)


def meter_for(device_type: str) -> Meter:
    return CudaMeter() if device_type == "cuda" else CpuMeter()
