"""An RL plan from the command, from Python and on the page."""

import pickle

import autotune
import pytest
from command import RL_EXAMPLES, ask, run

SMALL = RL_EXAMPLES[-1]


@pytest.mark.parametrize("job", RL_EXAMPLES, ids=lambda path: path.stem)
def test_an_example_has_the_same_safe_plans_in_python(job):
    found = autotune.search(job)
    assert found.to_dict() == ask("search", job)
    assert not any(plan.tight for plan in found.plans)
    assert {plan.rl.placement for plan in found.plans} == {"colocated", "split"}


def test_the_printed_choices_pin_the_best_plan():
    text = run("search", SMALL).stdout
    assert max(map(len, text[: text.index("bounds the step")].splitlines())) <= 100
    layout, rl = text[text.index("layout: {") : text.index("\nphase")].split("\nrl: ")
    rl = "rl={rollouts: 1024, prompt_tokens: 256, response_tokens: 2000, " + rl[1:]
    pinned = ask("estimate", SMALL, layout.replace(": ", "=", 1), rl)
    assert pinned["phases"] == ask("search", SMALL)["plans"][0]["phases"]


def test_phases_are_records_rows_and_bars():
    plan = autotune.estimate(SMALL, tp=4, rl={"rollout": {"gpus": 4, "tp": 2}})
    generation, *_, update, _ = plan.phases
    assert vars(generation.layout) == {"tp": 2, "pp": 1, "dp": 2, "ep": 1}
    assert update.layout == plan.layout
    assert list(plan.to_pandas()["name"]) == [phase.name for phase in plan.phases]
    assert [len(side.patches) for side in plan.plot().axes] == [1, 5]
    restored = pickle.loads(pickle.dumps(plan))
    assert (restored.phases, restored.to_html()) == (plan.phases, plan.to_html())


def test_an_empty_section_makes_an_rl_job():
    keys = {"gpu": "h100", "gpus": 8, "seq_len": 4096, "global_batch": 64}
    table = autotune.search("qwen3-8b", **keys, rl={}, top=3).to_pandas()
    assert set(table["bound"]) == {"generation"}
    assert autotune.estimate("qwen3-8b", **keys, algorithm="ppo").rl.algorithm == "ppo"


def test_a_comparison_and_a_sweep_speak_of_phases():
    text = run("estimate --against rl.rollout.gpus=4", SMALL, "tp=4").stdout
    assert "weight_sync" in text
    assert "engine at tp" in run("sweep --over gpus=4,8", SMALL).stdout


def test_verl_takes_prompts_that_are_longer_than_the_mean():
    def lengths(*keys):
        words = ask("export --to verl", SMALL, *keys)["arguments"]
        settings = {key.split(".")[-1]: value for key, value in (w.split("=") for w in words)}
        return [int(settings[key]) for key in ("max_prompt_length", "max_model_len")]

    assert lengths() == [8190, 8192]
    assert lengths("max_response_tokens=6144") == [2048, 8192]


def test_the_ranks_of_a_split_job_are_the_trainers():
    assert ask("ranks", SMALL, "rl.rollout.gpus=4", "tp=2")["groups"]["tp"] == [[0, 1], [2, 3]]


@pytest.mark.parametrize("offload", ["none", "optimizer", "all"])
def test_verl_can_say_each_offload_that_a_search_tries(offload):
    keys = ("placement=colocated", f"trainer_offload={offload}")
    words = ask("export --to verl", SMALL, *keys)["arguments"]
    actor = "actor_rollout_ref.actor.megatron"
    assert (f"{actor}.param_offload=true" in words) == (offload == "all")
    assert (f"{actor}.optimizer_offload=true" in words) == (offload != "none")
