"""Megatron accepts the flags of the best plans of every example, and builds the same job."""

import pytest
import real_megatron
import yaml
from command import MEGATRON_EXAMPLES, ROOT, ask, run
from same_job import assert_same_job, model_of

CAPABILITIES = {"a100": 8, "h100": 9, "h800": 9, "gb200": 10}
PRESETS = {path.stem: path for path in ROOT.glob("data/models/*/*.yaml")}
UNTRAINED = {"aliases", "context_length", "quantization", "vision", "peft_skips_experts"}


def preset(name):
    model = yaml.safe_load(PRESETS[name].read_text())
    return {key: model[key] for key in model.keys() - UNTRAINED}


@pytest.mark.parametrize("example", MEGATRON_EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.parametrize("top", [4, pytest.param(20, marks=pytest.mark.long)])
def test_megatron_accepts_the_top_plans(example, top):
    job = yaml.safe_load(example.read_text())
    gpu, model = job["cluster"]["gpu"], job["model"]
    major = CAPABILITIES[gpu.split("-")[0] if isinstance(gpu, str) else "h100"]

    plans = [ask("estimate", job)] if "layout" in job else ask(f"search --top {top}", job)["plans"]
    assert len(plans) == (1 if "layout" in job else top)
    for plan in plans:
        launch = ask("export --to megatron", job | {"layout": plan["layout"]})
        started = real_megatron.start(launch, job["cluster"]["gpus"], major, every_stage=False)
        assert_same_job(started, preset(model) if isinstance(model, str) else model, plan)


@pytest.mark.parametrize("name", sorted(PRESETS))
def test_a_presets_flags_describe_it_or_say_where_they_cannot(name):
    model = preset(name)
    job = {
        "model": name,
        "cluster": {"gpu": "h100", "gpus": 1},
        "training": {"seq_len": 1024, "global_batch": 1},
        "layout": {"tp": 1, "pp": 1, "micro_batch": 1},
    }
    refused = {"block_pattern", "yarn_beta_fast", "layer_types", "qk_norm_kind"}
    if model.get("post_norms") or model.keys() & refused:
        assert "cannot express" in run("export --to megatron", job).stderr
        return
    launch = ask("export --to megatron", job)
    if "0.21 or later" in " ".join(launch["notes"]):  # this one would train another model
        with pytest.raises(SystemExit):
            real_megatron.start(launch, gpus=1)
        return
    with real_megatron.launched(launch, gpus=1) as args:
        theirs = model_of(args, real_megatron.gpt_config_from_args(args))
    differing = {key for key in model if theirs[key] != model[key]}
    assert not differing
