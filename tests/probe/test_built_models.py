"""The models that the probe builds are the job's."""

from pathlib import Path

import autotune
import pytest
import torch
from autotune._probe.models import build_model, config_of, fake_mesh, labels_for, optimizer_for
from autotune._probe.passes import local
from probe.small_models import MODELS, estimate_of, job_of

PRESETS = sorted(path.stem for path in (Path(__file__).parents[2] / "data/models").glob("*/*.yaml"))


def parameters_of(model):
    return sum(local(each).numel() for each in model.parameters())


@pytest.mark.parametrize("preset", PRESETS)
def test_transformers_builds_as_many_parameters_as_a_preset_has(preset):
    decoder = {"mtp_layers": 0, "vision": "none", "attention": "unfused"}
    estimate = autotune.estimate(
        preset, gpu="h100", gpus=1, seq_len=1024, global_batch=1, **decoder
    )
    assert parameters_of(build_model(job_of(estimate), "meta")) == estimate.model.parameters


@pytest.mark.parametrize("name", MODELS)
def test_features_choose_the_architecture_and_a_rank_of_it_trains(name):
    estimate = estimate_of(name, vocab=512, gpus=2, tp=2)
    job = job_of(estimate)
    assert config_of(job).model_type == name
    with fake_mesh(2, "cpu") as mesh:
        model = build_model(job, "cpu", mesh)
        assert parameters_of(model) == estimate.stages[0].parameters
        optimizer = optimizer_for(model)
        tokens = torch.randint(512, (2, 32))
        model(input_ids=tokens, labels=labels_for(job, tokens)).loss.backward()
        optimizer.step()
        assert all(local(each.grad).isfinite().all() for each in model.parameters())


@pytest.mark.parametrize(("name", "head"), [("llama", 1), ("gpt2", 3)])
def test_a_critic_and_a_classifier_have_a_loss(name, head):
    estimate = estimate_of(name, head=head)
    job = job_of(estimate)
    model = build_model(job, "cpu")
    assert parameters_of(model) == estimate.model.parameters
    tokens = torch.randint(500, (2, 32))
    output = model(input_ids=tokens, labels=labels_for(job, tokens))
    output.loss.backward()
    assert output.logits.shape == (2, head)


def test_a_rank_alone_embeds_every_token_and_gathers_no_garbage():
    for tp in (4, 2):
        with fake_mesh(tp, "cpu") as mesh:
            model = build_model(job_of(estimate_of("mixtral")), "cpu", mesh)
            tokens = torch.arange(500)[None]
            assert model.get_input_embeddings()(tokens).abs().sum(-1).min() > 0
            parts = model(input_ids=tokens).logits.chunk(tp, -1)
            assert torch.equal(parts[0], parts[-1])


@pytest.mark.parametrize(
    ("name", "keys", "key"),
    [
        ("llama", {"parallel_residual": True}, "model.parallel_residual"),
        ("deepseek_v3", {"mtp_layers": 1}, "model.mtp_layers"),
        ("deepseek_v3", {"shared_expert_ffn_hidden": 200}, "model.shared_expert_ffn_hidden"),
        ("gpt_oss", {"attention": "flash2"}, "training.attention"),
    ],
)
def test_a_model_that_transformers_lacks_is_refused_by_its_key(name, keys, key):
    with pytest.raises(autotune.Error, match="--run") as refusal:
        config_of(job_of(estimate_of(name, **keys)))
    assert refusal.value.key == key


def test_a_tp_above_the_kv_heads_is_refused():
    with fake_mesh(8, "cpu") as mesh, pytest.raises(autotune.Error, match=r"4 KV heads.*1, 2, 4"):
        build_model(job_of(estimate_of("llama")), "cpu", mesh)
