"""`accelerate launch` accepts each exported file, and its plugins read the plan from it."""

import contextlib
import os
from types import SimpleNamespace
from unittest import mock

import pytest
import trainer_arguments
import yaml
from accelerate import DeepSpeedPlugin, FullyShardedDataParallelPlugin, ParallelismConfig
from accelerate.commands import launch as accelerate_launch
from command import ask, run
from torch.distributed.fsdp import CPUOffloadPolicy

EXPORT = "export --to accelerate"
JOB = {
    "model": "llama3-8b",
    "cluster": {"gpu": "h100", "gpus": 16},
    "training": {"framework": "transformers", "seq_len": 4096, "global_batch": 256},
    "layout": {"tp": 1, "pp": 1, "micro_batch": 2},
}


@pytest.fixture
def launched(tmp_path, monkeypatch):
    """Runs the launcher up to torchrun, and leaves the environment as a rank would find it."""
    monkeypatch.chdir(tmp_path)

    def start(keys):
        text = ask(EXPORT, JOB, *keys.split())["text"]
        (tmp_path / "plan.yaml").write_text(text)
        command = "--config_file plan.yaml --machine_rank 1 --main_process_ip node0 train.py"
        with mock.patch("sys.argv", ["accelerate", *command.split()]):
            parser = accelerate_launch.launch_command_parser()
            args = parser.parse_args(command.split())
        known = set(vars(args))
        for section, values in yaml.safe_load(text).items():  # it takes any key in silence
            if section.endswith("_config"):
                prefix = "fp8_" if section == "fp8_config" else ""
                assert {prefix + key for key in values} <= known
        seen = SimpleNamespace()
        with (
            mock.patch("torch.distributed.run.run") as torchrun,
            mock.patch("accelerate.utils.launch.is_fp8_available", return_value=True),
            mock.patch("accelerate.utils.launch.is_port_in_use", return_value=False),
        ):
            torchrun.side_effect = lambda given: vars(seen).update(
                vars(given), env=dict(os.environ)
            )
            accelerate_launch.launch_command(args)
        stack.enter_context(mock.patch.dict(os.environ, seen.env))
        return seen

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    ("keys", "reshards", "offloads", "recomputes"),
    [
        ("", True, False, (False, False)),
        ("zero_stage=2 recompute=full", False, False, (True, False)),
        ("reshard_after_forward=false offload=parameters", False, True, (False, False)),
        ("offload=all", True, True, (True, True)),
        ("recompute=full recompute_layers=5", True, False, (False, False)),
    ],
)
def test_fsdp_shards_as_planned(launched, keys, reshards, offloads, recomputes):
    torchrun = launched(keys)
    assert (torchrun.nnodes, torchrun.nproc_per_node, torchrun.node_rank) == ("2", "8", 1)
    assert os.environ["ACCELERATE_USE_FSDP"] == "true"
    assert os.environ["ACCELERATE_MIXED_PRECISION"] == "bf16"
    plugin = FullyShardedDataParallelPlugin()
    assert (plugin.fsdp_version, plugin.reshard_after_forward) == (2, reshards)
    assert isinstance(plugin.cpu_offload, CPUOffloadPolicy) == offloads
    assert (plugin.activation_checkpointing, plugin.activation_checkpointing_offload) == recomputes


@pytest.mark.parametrize(
    ("keys", "sizes", "strategy"),
    [
        ("shard_size=8", (2, 8, 1, 1), None),
        ("cp=2 shard_size=8 cp_exchange=ring", (2, 4, 2, 1), "alltoall"),
        ("cp=16 cp_exchange=all-gather", (1, 1, 16, 1), "allgather"),
    ],
)
def test_the_mesh_is_the_plans(launched, keys, sizes, strategy):
    launched(keys)
    mesh = ParallelismConfig()
    assert (mesh.dp_replicate_size, mesh.dp_shard_size, mesh.cp_size, mesh.tp_size) == sizes
    assert (mesh.cp_handler and mesh.cp_handler.cp_comm_strategy) == strategy
    fsdp = "ACCELERATE_USE_FSDP" in os.environ
    mesh._validate_accelerator(mock.Mock(multi_device=True, num_processes=16, is_fsdp2=fsdp))


@pytest.mark.parametrize(("precision", "word"), [("fp16", "fp16"), ("fp32", "no"), ("fp8", "fp8")])
def test_stage_0_is_ddp_in_the_jobs_precision(launched, precision, word):
    launched(f"zero_stage=0 precision={precision}")
    assert "ACCELERATE_USE_FSDP" not in os.environ
    assert os.environ["ACCELERATE_MIXED_PRECISION"] == word


def test_beside_tp_the_file_leaves_sharding_to_transformers(launched):
    launched("tp=4")
    assert not {"ACCELERATE_USE_FSDP", "ACCELERATE_USE_PARALLELISM_CONFIG"} & set(os.environ)


def test_a_deepspeed_plan_is_read_from_deepspeeds_own_file(launched, tmp_path):
    keys = "framework=deepspeed zero_stage=3 cp=4 offload=optimizer"
    (tmp_path / "ds_config.json").write_text(
        run("export --to deepspeed", JOB, *keys.split()).stdout
    )
    assert launched(keys).nnodes == "2"
    plugin, mesh = DeepSpeedPlugin(), ParallelismConfig()
    assert (plugin.zero_stage, plugin.offload_optimizer_device) == (3, "cpu")
    assert (plugin.gradient_accumulation_steps, plugin.zero3_init_flag) == (32, True)
    assert (mesh.data_parallel_size, mesh.sp_size) == (4, 4)


def test_the_trainer_recomputes_only_where_fsdp_does_not():
    for stage, told in ((0, True), (3, False)):
        given = trainer_arguments.parsed(ask(EXPORT, JOB, f"zero_stage={stage}", "recompute=full"))
        assert (given.per_device_train_batch_size, given.gradient_accumulation_steps) == (2, 8)
        assert given.activation_checkpointing is told


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ("framework=fsdp", "training.framework"),
        ("gpus=12 global_batch=24", "cluster.gpus"),
        ("grad_precision=fp32", "training.grad_precision"),
        ("dp_overlap=false", "layout.dp_overlap"),
        ("tp=2 zero_stage=0", "layout.zero_stage"),
        ("gpus=8 tp=8 zero_stage=3", "layout.tp"),
        ("shard_size=1", "layout.shard_size"),
        ("cp=2 zero_stage=0", "layout.zero_stage"),
        ("cp=2 shard_size=2", "layout.shard_size"),
        ("cp=2 document_len=512", "layout.cp"),
        ("model=mixtral-8x7b ep=2", "layout.ep"),
        ("model=mixtral-8x7b tp=2 etp=2", "layout.etp"),
        ("model=gpt-oss-20b tp=2", "layout.tp"),
        ("model=gpt-oss-20b attention=flash2", "training.attention"),
        ("model=gemma2-9b attention=cudnn", "training.attention"),
        ("tp=2 cp=2", "layout.cp"),
        ("tp=2 reshard_after_forward=false", "layout.reshard_after_forward"),
    ],
)
def test_what_accelerates_config_lacks_is_refused(keys, fault):
    done = run(EXPORT, JOB, *keys.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert f"cannot express {fault}:" in done.stderr
