"""verl composes and validates our exports and edits, and each of its roles gets the plan."""

import dataclasses

import pytest
import real_verl
from command import ask
from formats.rl_samples import SAMPLES, seeded_job, written
from megatron.core.distributed import DistributedDataParallelConfig
from megatron.core.optimizer import OptimizerConfig
from megatron.core.transformer import TransformerConfig


def names_of(config):
    return {field.name for field in dataclasses.fields(config)}


def check_megatron(role, layout):
    engine = role.engine
    assert set(engine.override_transformer_config) <= names_of(TransformerConfig)
    assert set(engine.override_ddp_config) <= names_of(DistributedDataParallelConfig)
    assert set(role.optim.override_optimizer_config or {}) <= names_of(OptimizerConfig)
    recompute = engine.override_transformer_config["recompute_granularity"]
    assert (recompute or "none") == layout["recompute"]
    offloads = (role.optim.override_optimizer_config or {}).get("optimizer_cpu_offload", False)
    assert offloads == ("optimizer" in layout["offload"])


def sizes_of(engine, gpus):
    if engine.strategy == "megatron":
        return {
            "tp": engine.tensor_model_parallel_size,
            "pp": engine.pipeline_model_parallel_size,
            "vpp": engine.virtual_pipeline_model_parallel_size or 1,
            "cp": engine.context_parallel_size,
            "ep": engine.expert_model_parallel_size,
            "sequence_parallel": engine.sequence_parallel,
        }
    return {
        "cp": engine.ulysses_sequence_parallel_size,
        "shard_size": engine.fsdp_size if 0 < engine.fsdp_size < gpus else 0,
        "reshard_after_forward": engine.reshard_after_forward,
    }


def check_plan(started, layout, seq_len):
    config, actor = started.config, started.actor
    gpus = config.trainer.nnodes * config.trainer.n_gpus_per_node
    assert gpus == layout["tp"] * layout["pp"] * layout["cp"] * layout["dp"]
    longest = config.data.max_prompt_length + config.data.max_response_length
    assert min(longest, config.actor_rollout_ref.rollout.max_model_len or longest) == seq_len
    trained = [role for role in (actor, started.critic) if role]
    for engine in filter(None, [started.reference, *(role.engine for role in trained)]):
        sizes = sizes_of(engine, gpus)
        assert sizes == {key: layout[key] for key in sizes}
    if actor.strategy == "megatron":
        for role in trained:
            check_megatron(role, layout)
    else:
        recomputes = config.actor_rollout_ref.model.enable_gradient_checkpointing
        assert recomputes == (layout["recompute"] == "full")
    if not actor.use_dynamic_bsz:
        sizes = {
            actor.ppo_micro_batch_size_per_gpu,
            started.rollout.log_prob_micro_batch_size_per_gpu,
        }
        assert sizes == {layout["micro_batch"]}
        return
    budgets = {actor.ppo_max_token_len_per_gpu, started.rollout.log_prob_max_token_len_per_gpu}
    if started.reference:
        budgets.add(config.actor_rollout_ref.ref.log_prob_max_token_len_per_gpu)
    if started.critic:
        budgets.add(started.critic.ppo_infer_max_token_len_per_gpu)
    assert budgets == {-(-layout["micro_batch"] * seq_len // layout["cp"])}


@pytest.mark.parametrize("seed", range(40))
def test_verl_runs_the_exported_plan(seed, tmp_path):
    job = seeded_job("verl", seed)
    launch = ask("export --to verl", job)
    started = real_verl.started(launch["text"], tmp_path)
    check_plan(started, launch["layout"], job["training"]["seq_len"])
    config, rollout = started.config, started.rollout
    assert config.data.train_batch_size * rollout.n == job["rl"]["rollouts"]
    assert started.actor.ppo_mini_batch_size * rollout.n == job["training"]["global_batch"]
    assert (started.critic is not None) == (job["rl"]["algorithm"] == "ppo")
    assert (started.reference is not None) == job["rl"]["reference"]
    assert rollout.name == job["rl"]["rollout"]["engine"]
    own = config.rollout.nnodes * config.rollout.n_gpus_per_node if "rollout" in config else 0
    assert own + config.trainer.nnodes * config.trainer.n_gpus_per_node == job["cluster"]["gpus"]
    server = rollout.tensor_model_parallel_size * rollout.data_parallel_size
    assert (own or job["cluster"]["gpus"]) % server == 0


@pytest.mark.parametrize("keys", [[], ["gpus=32", "cp=2"], ["model=qwen3-30b-a3b", "gpus=32"]])
@pytest.mark.parametrize("name", [name for name in SAMPLES if name.startswith("verl")])
def test_verl_reads_a_script_as_we_do_and_runs_its_edit(name, keys, tmp_path):
    file = written(tmp_path, SAMPLES[name])
    job = ask("import", file, "gpu=h100")["job"]
    before = real_verl.started(file.read_text(), tmp_path)
    assert job["rl"]["rollouts"] == before.config.data.train_batch_size * before.rollout.n
    assert job["rl"]["rollout"]["tp"] == before.rollout.tensor_model_parallel_size
    assert job["rl"]["rollout"]["memory_fraction"] == before.rollout.gpu_memory_utilization
    launch = ask("export", file, "gpu=h100", *keys)
    after = real_verl.started(launch["text"], tmp_path)
    check_plan(after, launch["layout"], job["training"]["seq_len"])
