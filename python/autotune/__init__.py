"""Plans the parallel layout of a transformer, for training, RL and serving.

    autotune.search("llama3-70b", gpu="h100", gpus=256, seq_len=8192, global_batch=256)

Each function is a verb of the `autotune` command. Its keywords are the keys of a job file, and
its result's attributes are the fields of the command's JSON.
"""

from autotune._core import version as __version__
from autotune._error import Error
from autotune._estimates import estimate, estimate_many
from autotune._explore import explore
from autotune._import import ImportedJob, import_job, trace
from autotune._profile import FitResult, fit, profile
from autotune._records import Layout, Phase, Stage
from autotune._results import (
    Comparison,
    Estimate,
    Launch,
    Ranks,
    Remedy,
    SearchResult,
    Suggestion,
    SweepPoint,
    SweepResult,
    WorkloadTime,
)
from autotune._runs import CalibrateResult, Run, TuneResult, calibrate, tune
from autotune._verbs import compare, export, price, ranks, search, sweep

__all__ = [
    "CalibrateResult",
    "Comparison",
    "Error",
    "Estimate",
    "FitResult",
    "ImportedJob",
    "Launch",
    "Layout",
    "Phase",
    "Ranks",
    "Remedy",
    "Run",
    "SearchResult",
    "Stage",
    "Suggestion",
    "SweepPoint",
    "SweepResult",
    "TuneResult",
    "WorkloadTime",
    "__version__",
    "calibrate",
    "compare",
    "estimate",
    "estimate_many",
    "explore",
    "export",
    "fit",
    "import_job",
    "price",
    "profile",
    "ranks",
    "search",
    "sweep",
    "trace",
    "tune",
]
