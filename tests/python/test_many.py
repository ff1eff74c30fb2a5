"""Loops over estimates, and many in one call, give what the command does."""

import json
import pickle
import sys

import autotune
import numpy
import pandas
import pytest
from command import ROOT, ask

JOB = {"gpu": "h100", "gpus": 64, "seq_len": 4096, "global_batch": 64}
FIGURES = ("fits", "tight", "oom_risk", "step_s", "mfu", "required_bytes", "peak_reserved_bytes")


def by_command(**keys):
    settings = (f"{key}={value}" for key, value in (JOB | keys).items())
    return ask("estimate", "model: llama3-70b", *settings)


def test_an_estimate_of_a_loop_has_every_field_whenever_it_is_read():
    layouts = [{"tp": 8, "pp": 2}, {"tp": 4, "pp": 4, "recompute": "full"}, {"tp": 8}]
    plans = [autotune.estimate("llama3-70b", **JOB, **layout) for layout in layouts]
    for plan, layout in zip(plans, layouts, strict=True):
        expected = by_command(**layout)
        assert [getattr(plan, name) for name in FIGURES] == [expected[name] for name in FIGURES]
        assert plan.to_dict() == json.loads(plan.to_json()) == expected
        assert pickle.loads(pickle.dumps(plan)).layout.tp == layout["tp"]


def test_a_loop_sees_a_config_that_appears_under_a_presets_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    preset = autotune.estimate("llama3-8b", **JOB).required_bytes
    (tmp_path / "llama3-8b").mkdir()
    config = {"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 512}
    config |= {"intermediate_size": 1024, "num_attention_heads": 8, "vocab_size": 1000}
    (tmp_path / "llama3-8b/config.json").write_text(json.dumps(config))
    assert autotune.estimate("llama3-8b", **JOB).required_bytes < preset / 10


@pytest.mark.parametrize("value", [True, 2.5, -1, 2**40, "two"])
def test_a_loop_refuses_what_is_no_size(value):
    with pytest.raises(autotune.Error, match=r"layout\.tp"):
        autotune.estimate("llama3-70b", **JOB, tp=value)


def test_each_row_is_the_commands_estimate():
    over = {"tp": numpy.array([4, 8]), "pp": ["2", 4], "recompute": [None, "FULL"]}
    table = autotune.estimate_many("llama3-70b", over=over | {"gpu": ["h100", "b200"]}, **JOB)
    rows = pandas.DataFrame(table, dtype=object).to_dict("records")
    assert len(rows) == 16
    for row in rows:
        expected = by_command(**{key: row[key] or "" for key in (*over, "gpu")})
        assert {name: row[name] for name in FIGURES} == {name: expected[name] for name in FIGURES}


def test_a_refused_row_has_its_reason_and_does_not_fit():
    rows = pandas.DataFrame({"tp": [8, 3, 8, 0], "seq_len": [1024, 1024, -5, 1024]})
    table = autotune.estimate_many(ROOT / "examples/llama3-70b.yaml", rows=rows, pp=4)
    assert table["fits"] == [True, False, False, False]
    assert table["step_s"][1:] == [None] * 3
    for error, key in zip(table["error"][1:], ["tp", "training.seq_len", "layout.tp"], strict=True):
        assert key in error


@pytest.mark.parametrize("example", ["serve-llama3-70b", "rl-qwen3-8b"])
def test_other_kinds_of_job_have_rows_too(example):
    job = ROOT / f"examples/{example}.yaml"
    steps = autotune.estimate_many(job, rows={"tp": [4, 8]})["step_s"]
    assert steps == [ask("estimate", job, f"tp={tp}")["step_s"] for tp in (4, 8)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": {"tp": [1, 2], "pp": [1]}}, "one length"),
        ({"rows": {"tp": 8}}, "tp needs a list"),
        ({"over": {"tpp": [1, 2]}}, "unknown key tpp"),
        ({"over": dict.fromkeys("abcd", range(100))}, "limit of 10,000,000"),
        ({}, "either rows or over"),
    ],
)
def test_a_bad_table_is_refused(arguments, message):
    with pytest.raises(autotune.Error, match=message):
        autotune.estimate_many("llama3-70b", **JOB, **arguments)


@pytest.mark.parametrize("watched", [True, False])
def test_a_long_sweep_shows_its_progress_only_to_a_person(watched, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr("autotune._progress._PATIENCE_S", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: watched)
    autotune.sweep("llama3-70b", over={"seq_len": "4096..8192:128"}, threads=1, **JOB)
    assert (" of 33 points" in capsys.readouterr().err) == watched
