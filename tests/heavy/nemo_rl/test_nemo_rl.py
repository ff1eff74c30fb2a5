"""NeMo-RL loads and validates our exports and edits, and reads its examples as we do."""

import dataclasses
import random
import shutil

import pytest
import real_nemo_rl
from command import ask, run
from formats.rl_samples import seeded_job
from megatron.core.transformer import TransformerConfig
from nemo_rl.models.policy import MegatronConfig

RECIPES = sorted((real_nemo_rl.CONFIGS / "recipes/llm").glob("[gpd]*po-*.yaml"))
SIZES = {
    "megatron_cfg": {
        "tp": "tensor_model_parallel_size",
        "pp": "pipeline_model_parallel_size",
        "cp": "context_parallel_size",
    },
    "dtensor_cfg": {"tp": "tensor_parallel_size", "cp": "context_parallel_size"},
}


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    examples = tmp_path_factory.mktemp("checkout") / "examples"
    return shutil.copytree(real_nemo_rl.CONFIGS.parent, examples) / "configs"


def back_end_of(role):
    return "megatron_cfg" if role.get("megatron_cfg", {}).get("enabled") else "dtensor_cfg"


def sizes_of(role):
    name = back_end_of(role)
    return {key: role[name][own] for key, own in SIZES[name].items()}


def trainers_gpus(config):
    gpus = config["cluster"]["num_nodes"] * config["cluster"]["gpus_per_node"]
    shared = config["policy"].get("generation", {}).get("colocated", {"enabled": True})
    if shared["enabled"]:
        return gpus
    return gpus - (shared["resources"]["num_nodes"] or 1) * shared["resources"]["gpus_per_node"]


def check_plan(config, layout):
    assert trainers_gpus(config) == layout["tp"] * layout["pp"] * layout["cp"] * layout["dp"]
    for role in [config[name] for name in ("policy", "value") if name in config]:
        sizes, trainer = sizes_of(role), role[back_end_of(role)]
        assert sizes == {key: layout[key] for key in sizes}
        assert trainer["activation_checkpointing"] == (layout["recompute"] != "none")
        parts = layout["tp"] if layout["sequence_parallel"] else 1
        parts *= 2 * layout["cp"] if layout["cp"] > 1 and "megatron" in back_end_of(role) else 1
        assert role["make_sequence_length_divisible_by"] % parts == 0
        fields = {field.name for field in dataclasses.fields(TransformerConfig)}
        assert set(trainer.get("model_overrides", {})) <= fields - set(
            MegatronConfig.__annotations__
        )
        budgets = [role[name] for name in ("sequence_packing", "dynamic_batching")]
        if budget := next((each for each in budgets if each["enabled"]), None):
            tokens = layout["micro_batch"] * role["max_total_sequence_length"]
            assert 0 <= budget["train_mb_tokens"] - tokens < layout["cp"]
            assert budget["logprob_mb_tokens"] == budget["train_mb_tokens"]
        else:
            assert role["train_micro_batch_size"] == layout["micro_batch"]


@pytest.mark.parametrize("seed", range(40))
def test_nemo_rl_runs_the_exported_plan(seed, configs, monkeypatch):
    monkeypatch.setenv("MODEL", "model")
    job = seeded_job("nemo-rl", seed)
    launch = ask("export --to nemo-rl", job)
    (configs / "plan.yaml").write_text(launch["text"])
    config = real_nemo_rl.validated(configs / "plan.yaml")
    check_plan(config, launch["layout"])
    policy, algorithm = config["policy"], job["rl"]["algorithm"]
    assert policy["max_total_sequence_length"] == job["training"]["seq_len"]
    assert policy["train_global_batch_size"] == job["training"]["global_batch"]
    if algorithm != "dpo":
        step = config[algorithm]
        rollouts = step["num_prompts_per_step"] * step["num_generations_per_prompt"]
        assert rollouts == job["rl"]["rollouts"]
        assert (config["loss_fn"]["reference_policy_kl_penalty"] > 0) == job["rl"]["reference"]
        assert policy["generation"]["backend"] == job["rl"]["rollout"]["engine"]


@pytest.mark.parametrize("targets", ["all-linear", "q_proj,v_proj"])
def test_nemo_rl_takes_lora_on_dtensor(targets, configs, monkeypatch):
    monkeypatch.setenv("MODEL", "model")
    lora = {"rank": 16, "targets": targets}
    job = {
        "model": "qwen3-8b",
        "cluster": {"gpu": "h100", "gpus": 8},
        "training": {"framework": "fsdp", "seq_len": 4096, "global_batch": 64, "lora": lora},
        "rl": {"library": "nemo-rl", "prompt_tokens": 128, "response_tokens": 1000},
    }
    (configs / "plan.yaml").write_text(ask("export --to nemo-rl", job)["text"])
    theirs = real_nemo_rl.validated(configs / "plan.yaml")["policy"]["dtensor_cfg"]["lora_cfg"]
    assert (theirs["enabled"], theirs["dim"]) == (True, 16)
    assert not theirs["match_all_linear"]
    assert len(theirs["target_modules"]) == (7 if targets == "all-linear" else 2)


@pytest.mark.parametrize("recipe", random.Random(0).sample(RECIPES, 40), ids=lambda path: path.stem)
def test_a_recipe_is_read_as_nemo_rl_reads_it_and_its_edit_is_valid(recipe, configs, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(configs))  # some recipes find their data there
    file = configs / recipe.relative_to(real_nemo_rl.CONFIGS)
    keys = ["gpu=h100", "model=qwen3-8b"]
    if "is not modelled; use vllm or sglang" in run("import", file, *keys).stderr:
        pytest.skip("it generates with another engine")
    job = ask("import", file, *keys)["job"]
    config = real_nemo_rl.validated(file)
    policy = config["policy"]
    assert {key: job["current"][key] for key in sizes_of(policy)} == sizes_of(policy)
    assert job["training"]["seq_len"] == policy["max_total_sequence_length"]
    assert job["training"]["global_batch"] == policy["train_global_batch_size"]
    assert job["cluster"]["gpus"] - job["rl"]["rollout"].get("gpus", 0) == trainers_gpus(config)
    launch = ask("export", file, *keys)
    edited = file.with_name("edited.yaml")
    edited.write_text(launch["text"])
    check_plan(real_nemo_rl.validated(edited), launch["layout"])
