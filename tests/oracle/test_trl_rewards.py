"""TRL's own parsers read the plan from its exports for DPO and GRPO."""

import importlib
import os
from unittest import mock

import pytest
import yaml
from command import ask

JOB = {
    "model": "llama3.2-1b",
    "cluster": {"gpu": "h100", "gpus": 1},
    "training": {"framework": "transformers", "seq_len": 1024, "global_batch": 32},
}


def parsed(folder, rl):
    launch = ask("export --to trl", JOB | {"rl": rl})
    file = yaml.safe_load(launch["text"])
    assert (file.pop("nnodes", 1), file.pop("nproc_per_node", 1)) == (1, 1)  # its launcher's
    (folder / "plan.yaml").write_text(yaml.safe_dump(file))
    words = ["--config", str(folder / "plan.yaml"), "--output_dir", str(folder), "--use_cpu"]
    parser = importlib.import_module(f"trl.scripts.{rl['algorithm']}").make_parser()
    with mock.patch.dict(os.environ):
        _, arguments, *_ = parser.parse_args_and_config(words, fail_with_unknown_args=True)
    assert arguments.per_device_train_batch_size == launch["layout"]["micro_batch"]
    assert arguments.per_device_train_batch_size * arguments.gradient_accumulation_steps == 32
    return arguments


@pytest.mark.parametrize("reference", [True, False])
def test_dpo_keeps_its_reference_only_if_the_plan_does(reference, tmp_path):
    arguments = parsed(tmp_path, {"algorithm": "dpo", "reference": reference})
    assert (arguments.max_length, arguments.precompute_ref_log_probs) == (1024, not reference)


@pytest.mark.parametrize("reference", [True, False])
def test_grpo_generates_the_plans_rollouts(reference, tmp_path):
    rl = {"algorithm": "grpo", "rollouts": 128, "max_response_tokens": 768, "reference": reference}
    arguments = parsed(tmp_path, rl | {"rollout": {"memory_fraction": 0.4, "sleep": True}})
    assert arguments.steps_per_generation * arguments.per_device_train_batch_size == 128
    assert (arguments.max_completion_length, arguments.vllm_max_model_length) == (768, 1024)
    assert (arguments.use_vllm, arguments.vllm_enable_sleep_mode) == (True, True)
    assert (arguments.vllm_gpu_memory_utilization, arguments.beta > 0) == (0.4, reference)
