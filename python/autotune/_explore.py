"""The notebook's widget. anywidget is imported only when it is asked for."""

from typing import TYPE_CHECKING, Any

from autotune._error import Error
from autotune._job import JobSource

if TYPE_CHECKING:
    from autotune._widget import Explorer


def explore(job: JobSource = None, /, *, top: int = 10, **keys: Any) -> "Explorer":
    """A widget that searches again as its controls move. The arguments are those of `search`.

    Its `result` is the latest `SearchResult`, and `update(gpus=64)` moves a control.
    """
    try:
        from autotune._widget import Explorer
    except ImportError as missing:
        raise Error(
            f"explore needs anywidget ({missing}); pip install 'parallel-autotune[notebook]'", ""
        ) from missing
    return Explorer(job, keys, top)
