"""How a traced model gets into a job, and what such a job refuses."""

import copy
import json
import sys

import autotune
import pytest
import torch
import transformers
from command import ask, run
from command import autotune as command
from tracing.small_configs import real_model, small_config

REST = {"gpu": "h100", "gpus": 8, "seq_len": 128, "global_batch": 8}
REST_YAML = "cluster: {gpu: h100, gpus: 8}\ntraining: {seq_len: 128, global_batch: 8}\n"
CONFIG = small_config("cohere")
PARAMETERS = real_model(CONFIG).num_parameters()

OWN_CODE = """
import pathlib, transformers
pathlib.Path({mark!r}).touch()

class OwnConfig(transformers.CohereConfig):
    model_type = "own"

class OwnModel(transformers.CohereForCausalLM):
    config_class = OwnConfig
"""


@pytest.fixture
def checkpoint(tmp_path):
    CONFIG.save_pretrained(tmp_path / "small")
    return tmp_path / "small"


def test_python_traces_a_config_unasked(checkpoint):
    job = checkpoint.parent / "job.yaml"
    job.write_text("model: small\n" + REST_YAML)
    for source in (CONFIG, CONFIG.to_dict(), checkpoint, checkpoint / "config.json", job):
        assert autotune.estimate(source, **REST).model.parameters == PARAMETERS
    best = autotune.search(checkpoint, **REST).plans[0]
    assert best.training.framework == "transformers"
    assert any("traced from CohereForCausalLM" in note for note in best.notes)
    assert "--gradient_accumulation_steps" in best.export("trainer").text


def test_a_name_on_the_hub_is_traced_from_its_cache(checkpoint, monkeypatch):
    cache = checkpoint.parent / "hub"
    repository = cache / "models--org--small"
    CONFIG.save_pretrained(repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    monkeypatch.setenv("HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    model = autotune.estimate("org/small", **REST).model
    assert (model.name, model.parameters) == ("org/small", PARAMETERS)


def test_the_command_imports_a_config_and_plans_it_without_python(checkpoint, monkeypatch):
    config, job = checkpoint / "config.json", checkpoint / "job.yaml"
    job.write_text("model: config.json\n" + REST_YAML)
    assert f"`autotune import {config}`" in run("search", job).stderr

    monkeypatch.setenv("AUTOTUNE_PYTHON", sys.executable)
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    imported = command("import", config, "--set", "seq_len=256", timeout=300)
    assert imported.stdout == autotune.import_job(config, seq_len=256).text
    job.write_text(imported.stdout)
    monkeypatch.setenv("AUTOTUNE_PYTHON", "/no/python")
    planned = ask("estimate", job)
    assert (planned["model"]["parameters"], planned["training"]["seq_len"]) == (PARAMETERS, 256)


def test_a_native_config_is_imported_as_its_path(tmp_path):
    transformers.LlamaConfig().save_pretrained(tmp_path)
    imported = autotune.import_job(tmp_path / "config.json")
    assert f"model: {tmp_path}/config.json\n" in imported.text
    assert autotune.estimate(imported.job).model.parameters == 6_738_415_616


def test_a_checkpoints_code_runs_only_when_it_is_trusted(tmp_path, monkeypatch):
    mark = tmp_path / "ran"
    (tmp_path / "own.py").write_text(OWN_CODE.format(mark=str(mark)))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    settings = CONFIG.to_dict() | {"auto_map": classes}
    config = tmp_path / "config.json"
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.setattr(sys, "path", sys.path.copy())

    config.write_text(json.dumps(settings))
    assert autotune.estimate(config, **REST).model.parameters == PARAMETERS
    config.write_text(json.dumps(settings | {"model_type": "own"}))
    for untrusting in (autotune.estimate, autotune.import_job):
        with pytest.raises(autotune.Error, match=r"--trust-remote-code.*by its keys: layers"):
            untrusting(config, **REST)
    assert not mark.exists()

    trusted = autotune.import_job(config, trust_remote_code=True)
    assert mark.exists()
    assert trusted.job["model"]["traced"]["source"].startswith("OwnModel")


def test_a_config_cannot_name_a_kernel_to_fetch():
    settings = CONFIG.to_dict() | {"attn_implementation": "someone/kernel"}
    assert autotune.trace(settings)["model"]["traced"]["sdpa"]


def test_a_trace_leaves_pytorch_as_it_was():
    state = torch.get_rng_state()
    attention = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS["sdpa"]
    with torch.no_grad():
        job = autotune.trace(small_config("cohere", attention_dropout=0.5))
    assert job["model"]["traced"]["kinds"][0]["work"]["kept"][2] > 0
    assert torch.equal(state, torch.get_rng_state())
    assert transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS["sdpa"] is attention


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model_type": "unheard_of"}, "has no model_type unheard_of"),
        ({"model_type": "t5"}, "not a causal language model"),
        ({"model_type": "cohere", "hidden_size": "wide"}, "transformers cannot build it"),
        ({"model_type": "cohere", "num_hidden_layers": 10**9}, "more than 4096 layers"),
        ({"model_type": "phi", "architectures": ["PhiForTokenClassification"]}, "model's head"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_the_reason(settings, reason):
    with pytest.raises(autotune.Error, match=f"{reason}.*by its keys: layers, hidden"):
        autotune.estimate(settings, **REST)


@pytest.mark.parametrize(
    ("family", "keys", "key"),
    [
        ("cohere", {"framework": "megatron"}, "training.framework"),
        ("cohere", {"precision": "fp8"}, "training.precision"),
        ("cohere", {"fused_kernels": True}, "training.fused_kernels"),
        ("cohere", {"cp": 2}, "layout.cp"),
        ("cohere", {"tp": 4}, "layout.tp"),
        ("cohere", {"layers": 4}, "model.layers"),
        ("cohere", {"heads": 8}, "model.heads"),
        ("cohere", {"ffn_hidden": 8}, "model.ffn_hidden"),
        ("ernie4_5_moe", {"ep": 2}, "layout.ep"),
        ("ernie4_5_moe", {"top_k": 1}, "model.top_k"),
        ("bloom", {"tp": 2}, "layout.tp"),
        ("bloom", {"attention": "flash2"}, "training.attention"),
        ("opt", {"seq_len": 2048}, "training.seq_len"),
    ],
)
def test_what_a_trace_cannot_tell_is_refused(family, keys, key):
    with pytest.raises(autotune.Error) as refusal:
        autotune.estimate(small_config(family), **REST | keys)
    assert refusal.value.key == key


def test_a_traced_model_is_not_served():
    with pytest.raises(autotune.Error, match="serving is not modelled for a traced model"):
        autotune.estimate(CONFIG, gpu="h100", gpus=1, input_tokens=8, output_tokens=8)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ((), "yes", "must be a map"),
        ((), {}, "has no layers"),
        (("layers",), [0, 7], "has kind 7, but there are 1"),
        (("layers",), [0, -1], "model.traced.layers = -1"),
        (("kinds",), [], "has kind 0, but there are 0"),
        (("stream",), None, "model.traced.stream is missing"),
        (("table",), None, "model.traced.table.inputs is missing"),
        (("table", "inputs"), 7, "needs a table of the head's shape"),
        (("kinds", 0, "colour"), 1, "unknown key"),
        (("kinds", 0, "work", "kept"), [1, 2], "must be four numbers"),
        (("kinds", 0, "work", "kept"), [0, 0, -1, 0], "kept = -1"),
        (("kinds", 0, "matrices", 0, "count"), 2, "splits a matrix"),
        (("kinds", 0, "matrices", 0, "routed"), True, "model.experts = 0 differs"),
        (("kinds", 0, "attention", 0, "kv_heads"), 3, "do not divide its heads"),
        (("kinds", 0, "parameters"), 1e15, "the limit is"),
    ],
)
def test_a_damaged_trace_is_refused(path, value, message):
    job = copy.deepcopy(autotune.trace(CONFIG))
    *way, last = ("model", "traced", *path)
    place = job
    for step in way:
        place = place[step]
    place[last] = value
    with pytest.raises(autotune.Error, match=message):
        autotune.estimate(job, **REST)
