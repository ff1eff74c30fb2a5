"""The files of verl, NeMo-RL, slime and TRL's DPO and GRPO: what they say, and edits of them."""

import json

import pytest
from command import ask, run
from importing import holds, mentions
from rl_samples import (
    NEMO,
    NEMO_BASE,
    SAMPLES,
    SLIME,
    TRL_DPO,
    TRL_GRPO,
    VERL,
    VERL_PPO,
    seeded_job,
    written,
)

# By each tool's own rules: the GPUs, and keys of training, current, rl and rl.rollout.
READINGS = {
    "verl on FSDP": (
        8,
        {"framework": "fsdp", "seq_len": 1024 + 3072, "global_batch": 32 * 8},
        {"zero_stage": 3, "recompute": "full"},
        {"algorithm": "grpo", "rollouts": 128 * 8, "reference": True, "reference_offload": True},
        {"tp": 4, "memory_fraction": 0.5, "max_batch": 256},
    ),
    "verl's PPO on Megatron": (
        16,
        {"framework": "megatron", "seq_len": 512 + 1536, "global_batch": 128},
        {"tp": 2, "cp": 2, "recompute": "full", "dp_overlap": False},
        {"algorithm": "ppo", "micro_batch_tokens": 2 * 4096, "trainer_offload": "all"},
        {"engine": "sglang", "tp": 2},
    ),
    "NeMo-RL on DTensor": (
        8,
        {"framework": "fsdp", "seq_len": 1024, "global_batch": 256},
        {"recompute": "none"},
        {"library": "nemo-rl", "rollouts": 64 * 8, "micro_batch_tokens": 2 * 1024},
        {"memory_fraction": 0.6},
    ),
    "NeMo-RL on Megatron": (
        8,
        {"framework": "megatron", "seq_len": 4096, "grad_precision": "bf16"},
        {"tp": 4, "pp": 2, "first_stage_layers": 16, "recompute": "full"},
        {"micro_batch_tokens": 2 * 4096, "placement": "colocated"},
        {"tp": 1},
    ),
    "NeMo-RL's script": (24, {}, {"tp": 4}, {"placement": "split"}, {"gpus": 8}),
    "slime": (
        8,
        {"seq_len": 512 + 3584, "global_batch": 32 * 8 // 2},
        {"tp": 4, "sequence_parallel": True, "zero_stage": 1},
        {"library": "slime", "reference": False, "micro_batch_tokens": 9216},
        {"engine": "sglang", "tp": 4, "memory_fraction": 0.7},
    ),
    "TRL's DPO": (
        8,
        {"seq_len": 2048, "global_batch": 2 * 4 * 8, "loss": "chunked"},
        {"micro_batch": 2},
        {"algorithm": "dpo", "reference": True},
        {},
    ),
    "TRL's GRPO": (
        8,
        {"seq_len": 1536, "global_batch": 2 * 4 * 8},
        {"micro_batch": 2},
        {"rollouts": 2 * 8 * 8, "max_response_tokens": 1024, "reference": False},
        {"memory_fraction": 0.3, "sleep": False},
    ),
}


def imported(folder, files, *keys):
    files = {"train.sh": files} if isinstance(files, str) else files
    return ask("import", written(folder, files), "gpu=h100", *keys)


def verl(*overrides):
    return VERL.replace('"$@"', " ".join(overrides))


def but_micro_batch(layout):
    """A packed one comes back as its tokens."""
    return {key: value for key, value in layout.items() if key != "micro_batch"}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_is_read_as_its_tool_runs_it(name, tmp_path):
    gpus, training, current, rl, rollout = READINGS[name]
    job = imported(tmp_path, SAMPLES[name])["job"]
    holds(job["cluster"], gpus=gpus)
    holds(job["training"], **training)
    holds(job["current"], **current)
    holds(job["rl"], **rl)
    holds(job["rl"]["rollout"], **rollout)


@pytest.mark.parametrize("keys", [[], ["gpus=32", "seq_len=8192"]], ids=["as it is", "larger"])
@pytest.mark.parametrize("name", SAMPLES)
def test_an_edited_file_is_priced_as_the_plan(name, keys, tmp_path):
    if name.startswith("TRL"):
        keys = keys[1:]  # it does not start its own nodes
    file = written(tmp_path, SAMPLES[name])
    launch = ask("export", file, "gpu=h100", *keys)
    assert [each["path"] for each in launch["files"]] == [str(file)]
    file.write_text(launch["text"])
    again = ask("estimate", file, "gpu=h100")
    assert but_micro_batch(again["layout"]) == but_micro_batch(launch["layout"])
    assert again["fits"]
    assert not mentions(again["notes"], "Not modelled")
    assert again["step_s"] == pytest.approx(
        ask("search", written(tmp_path, SAMPLES[name]), "gpu=h100", *keys)["plans"][0]["step_s"],
        rel=0.02,
    )


def test_a_search_makes_the_files_choices_anew_but_not_the_users(tmp_path):
    file = written(tmp_path, {"train.sh": VERL})
    found = ask("search", file, "gpu=h100")
    assert found["current"]["step_s"] == ask("estimate", file, "gpu=h100")["step_s"]
    assert "gpu_memory_utilization=0.5" not in ask("export", file, "gpu=h100")["text"]
    held = ask("export", file, "gpu=h100", "rl.rollout.memory_fraction=0.5", "rl.rollout.tp=8")
    assert "gpu_memory_utilization=0.5" in held["text"]
    assert "rollout.tensor_model_parallel_size=8" in held["text"]


def test_the_critic_gets_the_policys_layout_and_the_script_keeps_its_last_words(tmp_path):
    before = imported(tmp_path, VERL_PPO)["unmodelled"]
    assert mentions(before, "train.sh:17", "critic.megatron.tensor_model_parallel_size 4")
    text = ask("export", tmp_path / "train.sh", "gpu=h100", "tp=8", "cp=1")["text"]
    assert "critic.megatron.tensor_model_parallel_size=8" in text
    assert text.endswith(" $@ 2>&1 | tee train.log\n")


def test_an_inherited_key_is_cleared_in_the_users_own_config(tmp_path):
    file = written(tmp_path, SAMPLES["NeMo-RL on Megatron"])
    text = ask("export", file, "gpu=h100", "pp=1")["text"]
    assert "    num_layers_in_first_pipeline_stage: null\n" in text
    assert "4096  # long answers" in text


def test_settings_that_only_the_tool_checks_follow_the_plan(tmp_path):
    folded = NEMO + "  make_sequence_length_divisible_by: ${mul:2,\n    2}\n"
    file = written(tmp_path, {"recipe.yaml": folded, "base.yaml": NEMO_BASE})
    keys = ["tp=2", "cp=2", "rl.rollout.weight_precision=fp8"]
    text = ask("export", file, "gpu=h100", *keys)["text"]
    assert "make_sequence_length_divisible_by: 8\n" in text
    assert "2}" not in text
    assert "use_importance_sampling_correction: true\n" in text
    text = ask("export", written(tmp_path, SAMPLES["slime"]), "gpu=h100", "global_batch=64")["text"]
    assert "--num-steps-per-rollout 4 " in text


def test_a_job_file_takes_its_rl_keys_into_the_tools_file(tmp_path):
    job = {"model": "qwen3-8b", "cluster": {"gpu": "h100", "gpus": 16}}
    job |= {"training": {"framework": "fsdp", "seq_len": 4096, "global_batch": 256}}
    file = written(tmp_path, {"train.sh": VERL})
    text = ask(f"export --like {file}", job | {"rl": {"rollouts": 512}})["text"]
    assert "data.train_batch_size=64 " in text
    assert "trainer.nnodes=2 " in text


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("actor_rollout_ref.ref.log_prob_max_token_len_per_gpu=32768", "32768: the reference"),
        ("actor_rollout_ref.rollout.log_prob_max_token_len_per_gpu=9000", "9000: forward passes"),
        ("actor_rollout_ref.actor.ppo_max_token_len_per_gpu=100", "room for the longest"),
        ("actor_rollout_ref.actor.fsdp_config.param_offload=True", "alone, it is priced as off"),
        ("actor_rollout_ref.rollout.enforce_eager=True", "CUDA graphs"),
        ("reward.reward_model.enable=True", "reward model"),
        ("actor_rollout_ref.rollout.multi_turn.enable=True", "one turn"),
        ("+actor_rollout_ref.actor.new_offload=True", "new_offload: it is not read"),
    ],
)
def test_what_is_not_modelled_is_listed_with_its_line(override, words, tmp_path):
    assert imported(tmp_path, VERL)["unmodelled"] == []
    assert mentions(imported(tmp_path, verl(override))["unmodelled"], "train.sh:", words)


def test_hydras_forms_of_an_override_read_alike(tmp_path):
    rollout = "actor_rollout_ref.rollout"
    forms = [
        f"++{rollout}.n=4 ~{rollout}.max_num_seqs",
        f"'{rollout}={{n:4,max_num_seqs:null}}'",
        f"+x=2 '{rollout}.n=${{mul:${{x}},2}}' {rollout}.max_num_seqs=null",
    ]
    for form in forms:
        job = imported(tmp_path, verl(form))["job"]
        holds(job["rl"], samples_per_prompt=4, rollouts=512)
        assert "max_batch" not in job["rl"]["rollout"]


def test_a_config_of_verl_is_read_and_edited(tmp_path):
    config = """\
defaults: [ppo_megatron_trainer, _self_]
algorithm: {adv_estimator: grpo}
actor_rollout_ref:
  model: {path: Qwen/Qwen3-8B}
  actor:
    use_dynamic_bsz: true
    megatron: {tensor_model_parallel_size: 8}
"""
    files = {
        "train.sh": "python -m verl.trainer.main_ppo -cp conf -cn mine",
        "conf/mine.yaml": config,
    }
    holds(imported(tmp_path, files)["job"]["current"], tp=8)
    text = ask("export", tmp_path / "conf/mine.yaml", "gpu=h100", "tp=2")["text"]
    assert "tensor_model_parallel_size: 2" in text


def test_no_password_reaches_a_job_file(tmp_path):
    script = verl("+trainer.key=hunter2 +actor_rollout_ref.rollout.offload_to=hunter2")
    assert "hunter2" not in json.dumps(imported(tmp_path, script))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a.sh": verl("model_engine=torchtitan")}, "model_engine torchtitan is not modelled"),
        ({"a.sh": verl("actor@actor_rollout_ref.actor=other")}, "replaces a part of verl's"),
        ({"a.sh": verl("--config-name gone")}, "gone is not found"),
        ({"a.sh": verl("trainer.nnodes=$NODES")}, "add --env NODES=VALUE"),
        ({"a.sh": verl("'trainer.nnodes=${trainer.nnodes}'")}, "refers to a value"),
        ({"a.sh": verl("actor_rollout_ref.rollout.n=many")}, "rollout.n = many"),
        ({"a.yaml": NEMO}, "a.yaml:1: it inherits base.yaml, which is not found"),
        ({"base.yaml": NEMO}, "lead in a circle"),
        ({"a.yaml": NEMO_BASE.replace("grpo:", "sft:")}, "NeMo-RL without grpo, ppo or dpo"),
        ({"a.yaml": NEMO_BASE.replace("backend: vllm", "backend: dynamo")}, "use vllm or sglang"),
        ({"a.sh": SLIME.replace("--colocate", "--loss-type sft_loss")}, "only a policy's loss"),
        ({"a.sh": TRL_GRPO.replace("--use_vllm true", "")}, "use_vllm is off"),
        ({"a.yaml": TRL_DPO + "desirable_weight: 1"}, "rewards or preferences"),
        ({"a.sh": "trl kto --model_name_or_path m"}, "this trainer of TRL is not read"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(files, cause, tmp_path):
    done = run("import", written(tmp_path, files), "gpu=h100", "gpus=8")
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("library", ["verl", "nemo-rl", "trl"])
def test_every_searched_plan_is_exported_and_reads_back(library, seed, tmp_path):
    job = seeded_job(library, seed)
    launch = ask(f"export --to {library}", job)
    file = written(tmp_path, {"plan.sh" if library == "verl" else "plan.yaml": launch["text"]})
    keys = [f"model={job['model']}", f"gpu={job['cluster']['gpu']}"]
    if library == "trl":  # it leaves one GPU uncounted, and a part of offload to its environment
        keys += [f"gpus={job['cluster']['gpus']}", f"offload={launch['layout']['offload']}"]
    again = ask("estimate", file, *keys)
    assert but_micro_batch(again["layout"]) == but_micro_batch(launch["layout"])


GRPO = {
    "model": "qwen3-8b",
    "cluster": {"gpu": "h100", "gpus": 8},
    "training": {"seq_len": 2048, "global_batch": 128},
    "rl": {"placement": "colocated"},
}


@pytest.mark.parametrize(
    ("target", "keys", "cause"),
    [
        ("megatron", [], "rl cannot be exported to megatron; export to verl"),
        ("verl", ["rl.library=nemo-rl"], "rl.library = nemo-rl is not verl; export to nemo-rl"),
        ("verl", ["rl.library=slime", "rl.rollout.engine=sglang"], "edit its script with --like"),
        ("verl", ["rl=null"], "rl is missing"),
        ("trl", [], "training.framework = megatron is not modelled for rl.library = trl"),
        ("verl", ["rl.rollout.pp=2"], "verl cannot express rl.rollout.pp"),
        ("verl", ["framework=fsdp", "tp=2"], "verl cannot express layout.tp"),
        ("verl", ["framework=fsdp", "rl.reference_offload=false"], "rl.reference_offload"),
        ("verl", ["rl.rollout.weight_precision=int8"], "rl.rollout.weight_precision"),
        ("nemo-rl", ["pp=2", "vpp=2"], "NeMo-RL cannot express layout.vpp"),
        ("nemo-rl", ["framework=fsdp", "cp=2"], "excludes it on DTensor"),
        ("nemo-rl", ["rl.rollout.kv_precision=fp8"], "fp8 needs fp8 weights"),
    ],
)
def test_a_plan_that_the_library_cannot_run_is_refused(target, keys, cause):
    done = run(f"export --to {target}", GRPO, *keys)
    assert done.returncode == 2
    assert cause in done.stderr
