"""slime's and Megatron's parsers read an edited script as the plan.

slime is not on PyPI, so AUTOTUNE_SLIME names a checkout. SGLang's own flags are not parsed.
"""

import argparse
import os
import subprocess
import sys

import pytest
from command import ask
from formats.rl_samples import SAMPLES, written
from heavy.stand_ins import stand_in_for
from megatron.training.arguments import add_megatron_arguments

if "AUTOTUNE_SLIME" not in os.environ:
    pytest.skip("AUTOTUNE_SLIME names no checkout", allow_module_level=True)
sys.path.insert(0, os.environ["AUTOTUNE_SLIME"])
stand_in_for("sglang", "sglang_router", "httpx", "requests", "wandb")

from slime.utils import arguments  # noqa: E402


def parsed(file, monkeypatch):
    ray = 'ray() { [[ $1 != job ]] || printf "%s\\n" "${@:6}"; }\n'
    command = ["bash", "-c", ray + file.read_text(), file]
    flags = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    monkeypatch.setattr(sys, "argv", ["train.py", *flags])
    parser = add_megatron_arguments(argparse.ArgumentParser(allow_abbrev=False))
    args, others = arguments.get_slime_extra_args_provider()(parser).parse_known_args(
        flags, arguments._pre_parse_mode()
    )
    assert all(word.startswith("--sglang-") for word in others if word.startswith("--"))
    arguments.slime_validate_args(args)
    return args


@pytest.mark.parametrize(
    "keys", [[], ["gpus=16", "cp=2", "pp=2"], ["rl.rollouts=512"], ["global_batch=64"]]
)
def test_slime_reads_a_script_as_we_do_and_runs_its_edit(keys, tmp_path, monkeypatch):
    file = written(tmp_path, SAMPLES["slime"])
    before = parsed(file, monkeypatch)
    assert (
        ask("import", file, "gpu=h100")["job"]["training"]["global_batch"]
        == before.global_batch_size
    )
    job = ask("import", file, "gpu=h100", *keys)["job"]
    launch = ask("export", file, "gpu=h100", *keys)
    file.write_text(launch["text"])
    args, layout = parsed(file, monkeypatch), launch["layout"]
    assert args.actor_num_nodes * args.actor_num_gpus_per_node == job["cluster"]["gpus"]
    assert args.tensor_model_parallel_size == layout["tp"]
    assert args.pipeline_model_parallel_size == layout["pp"]
    assert args.context_parallel_size == layout["cp"]
    assert args.global_batch_size == job["training"]["global_batch"]
    assert args.rollout_batch_size * args.n_samples_per_prompt == job["rl"]["rollouts"]
    tokens = layout["micro_batch"] * job["training"]["seq_len"]
    assert args.log_probs_max_tokens_per_gpu * layout["cp"] == tokens
