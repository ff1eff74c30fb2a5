"""Controls over a search. The page below them is the report's."""

import functools
import json
import threading
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from autotune import _core
from autotune._error import Error
from autotune._job import JobSource, read_job
from autotune._results import SearchResult

_SIZES = {  # for each kind of job, a slider's key, label, and least and largest power of two
    "training": [("seq_len", "length", 8, 20), ("global_batch", "batch", 0, 14)],
    "serving": [("input_tokens", "prompt", 4, 18), ("output_tokens", "output", 4, 16)],
}


def _controls(job: dict[str, Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The controls for a complete job, and their first values."""
    kind = "serving" if "serving" in job else "training"
    settings = {
        "model": job["model"]["name"],
        "gpu": job["cluster"]["gpu"]["name"],
        "gpus": job["cluster"]["gpus"],
    } | {key: job[kind][key] for key, *_ in _SIZES[kind]}
    lists = [("model", "model", _core.preset_names()), ("gpu", "GPU", _core.device_names())]
    controls: list[dict[str, Any]] = [
        {"key": key, "label": label, "options": sorted({settings[key], *names})}
        for key, label, names in lists
    ]
    for key, label, least, most in [("gpus", "GPUs", 0, 14), *_SIZES[kind]]:
        steps = sorted({settings[key], *(2**power for power in range(least, most + 1))})
        controls.append({"key": key, "label": label, "steps": steps})
    return controls, settings


class Explorer(anywidget.AnyWidget):
    """Each change of `settings` cancels the search under way, and starts another."""

    _esm = Path(__file__).with_name("_widget.js")
    _css = Path(__file__).with_name("_widget.css")

    settings = traitlets.Dict().tag(sync=True)
    _controls = traitlets.List(traitlets.Dict()).tag(sync=True)
    _page = traitlets.Unicode().tag(sync=True)
    _error = traitlets.Unicode().tag(sync=True)
    _busy = traitlets.Bool().tag(sync=True)

    def __init__(self, job: JobSource, keys: dict[str, Any], top: int) -> None:
        controls, settings = _controls(json.loads(_core.job_json(read_job(job, keys))))
        super().__init__(settings=settings, _controls=controls)
        self._first = dict(settings)
        self._read = functools.partial(read_job, job, keys)
        self._top = top
        self._result: SearchResult | None = None
        self._stop = _core.Stop()
        self._lock = threading.Lock()
        self._restart()
        self.observe(self._restart, "settings")

    @property
    def result(self) -> SearchResult | None:
        """The search for `settings`, once it has ended; None if that job is refused."""
        self._worker.join()
        return self._result

    def update(self, **settings: Any) -> None:
        """Move controls from Python, as in `update(gpus=64)`."""
        self.settings = self.settings | settings

    def _restart(self, _change: object = None) -> None:
        # A control that has not moved leaves the job's own key, which may be a whole map.
        changes = {key: new for key, new in self.settings.items() if new != self._first.get(key)}
        with self._lock:
            self._stop.request()
            self._stop = _core.Stop()
            self._busy = True
        self._worker = threading.Thread(
            target=self._search, args=(changes, self._stop), daemon=True
        )
        self._worker.start()

    def _search(self, changes: dict[str, Any], stop: _core.Stop) -> None:
        try:
            result = SearchResult(self._read(changes).search_until(self._top, 0, stop))
            found: tuple[SearchResult | None, str, str] = (result, result.to_html(), "")
        except Error as error:
            found = (None, self._page, str(error))
        with self._lock:
            if stop is self._stop:
                with self.hold_sync():
                    self._result, self._page, self._error = found
                    self._busy = False

    def close(self) -> None:
        if hasattr(self, "_stop"):  # not if the job was refused
            self._stop.request()
        super().close()
