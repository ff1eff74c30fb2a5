"""What a CPU needs that no argument says. test_trainer_runs.py lists the rest."""

import os
import sys

from accelerate import Accelerator
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import DistributedType


def allow_sharding():
    """Accelerate takes up FSDP and a mesh only on GPUs, though PyTorch runs both anywhere."""
    Accelerator.multi_device = property(
        lambda self: (
            self.distributed_type == DistributedType.MULTI_CPU
            and self.parallelism_config is not None
        )
    )
    start = AcceleratorState.__init__

    def started(state, *arguments, fsdp_plugin=None, **options):
        start(state, *arguments, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin is not None:
            state.distributed_type, state.fsdp_plugin = DistributedType.FSDP, fsdp_plugin
            PartialState().distributed_type = DistributedType.FSDP
            if state.mixed_precision != "no":
                fsdp_plugin.set_mixed_precision(state.mixed_precision)

    AcceleratorState.__init__ = started


def compile_nothing():
    """DeepSpeed would build its Adam and its shared-memory collectives. PyTorch has both."""
    import deepspeed

    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
    deepspeed.init_distributed()  # use_cpu keeps the Trainer from it
    engine = deepspeed.DeepSpeedEngine
    parameters = engine.optimizer_params
    engine.optimizer_params = lambda self: (parameters(self) or {}) | {"torch_adam": True}


def apply():
    allow_sharding()
    if "DS_ACCELERATOR" in os.environ:
        compile_nothing()
