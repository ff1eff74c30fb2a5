"""The probe on real models: built in, in scripts, and over a grid."""

import csv
import os
import re

import autotune as planner
import pytest
import torch
import yaml
from autotune import _request as command
from autotune._probe import built_in, grid_timing
from autotune._probe.passes import local
from command import BINARY, ROOT, ask, autotune, call
from probing import ENVIRONMENT, MODEL, PYTHON, baseline, job_of, probe, read, request

# Attention's four matrices and the MLP's three are split; the two norms are not.
PARAMETERS_AT_TP_2 = (4 * 64 * 64 + 3 * 64 * 192) // 2 + 2 * 64
INPUT_BYTES = 32 * 64 * 2
FASTEST_CORE_TFLOPS = 5  # one with matrix units outruns the example's, which `fit` refuses


def in_this_process(text, monkeypatch):
    monkeypatch.setattr(command.signal, "signal", lambda *_: None)
    monkeypatch.setattr(built_in, "SECONDS_TO_TIME", 0)
    monkeypatch.setattr(grid_timing, "SECONDS_TO_TIME", 0)
    return command.main(text)


def too_large_at(seq_len, build):
    """The model itself asks the real allocator for more than any machine has."""

    def allocate(_model, _args, kwargs):
        if kwargs["input_ids"].shape[1] == seq_len:
            torch.empty(1 << 60, dtype=torch.uint8)

    def build_it(*arguments):
        model = build(*arguments)
        model.register_forward_pre_hook(allocate, with_kwargs=True)
        return model

    return build_it


def test_built_in_baselines_go_on_after_memory_runs_out(tmp_path, monkeypatch):
    monkeypatch.setattr(built_in, "build_model", too_large_at(48, built_in.build_model))
    assert in_this_process(request(tmp_path, [(2, 48), (2, 32), (2, 64)]), monkeypatch) == 0
    file = read(tmp_path)
    failed, short, long = file["baselines"]
    assert failed["outcome"] == "out-of-memory"
    assert short["layer_parameters"] == PARAMETERS_AT_TP_2
    assert short["bytes"]["recomputed_layer"] == INPUT_BYTES
    assert long["bytes"]["layer"] == 2 * short["bytes"]["layer"] > 0
    assert (file["modules"], file["collectives"]) == ("transformers", "fake")
    assert file["software"]["torch"] == torch.__version__


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is one")
def test_a_missing_gpu_is_named(tmp_path, monkeypatch, capsys):
    assert in_this_process(request(tmp_path, device="cuda"), monkeypatch) == 2
    assert "add --device cpu" in capsys.readouterr().err


@pytest.mark.long
def test_two_gloo_ranks_keep_what_one_rank_on_a_fake_group_keeps(tmp_path, monkeypatch):
    run = (
        f"{PYTHON} -m torch.distributed.run --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 "
        f"--local-addr 127.0.0.1 --nproc-per-node {{tp}} {ROOT}/examples/train_tiny.py "
        "--device cpu --config {config} --seq-len {seq_len} --micro-batch {micro_batch} "
        "--steps {steps}"
    )
    done = probe(request(tmp_path / "real", [(2, 32)], run=run), GLOO_SOCKET_IFNAME="lo")
    assert done.returncode == 0, done.stderr
    in_this_process(request(tmp_path / "fake", [(2, 32)]), monkeypatch)
    (real,), (fake,) = (read(tmp_path / name)["baselines"] for name in ("real", "fake"))
    assert real["layer_parameters"] == PARAMETERS_AT_TP_2
    # On a busy machine gloo may still hold one sum's buffer when the layer ends.
    assert real["bytes"]["layer"] - fake["bytes"]["layer"] in (0, INPUT_BYTES)


def through_megatron(tmp_path, kind, model, **keys):
    keys |= {"gpu": "h100", "gpus": 2, "seq_len": 32, "global_batch": 2, "tp": 2, "micro_batch": 1}
    keys |= {"zero_stage": 0, "recompute": "none", "tp_overlap": False, "dp_overlap": False}
    keys |= {"cuda_graphs": False}
    launch = planner.export(MODEL | model | {"layers": 1}, to="megatron", **keys)
    flags = [flag for flag in launch.arguments if flag != "--moe-grouped-gemm"]  # needs a GPU
    point = baseline(2, 32, kind=kind, arguments=flags, environment=launch.environment)
    run = f"{PYTHON} {ROOT}/tests/probe/megatron_on_cpu.py --lr 1e-4 --train-iters 9999 {{flags}}"
    done = probe(
        request(tmp_path, baselines=[point], run=run),
        PYTHONPATH=f"{ENVIRONMENT['PYTHONPATH']}:{ROOT}/tests/oracle",
        TORCHDYNAMO_DISABLE="1",
    )
    assert done.returncode == 0, done.stderr
    return read(tmp_path)


def test_the_hooks_fire_on_megatrons_own_path(tmp_path):
    file = through_megatron(tmp_path, "dense", {}, sequence_parallel=False)
    assert file["modules"] == "megatron"
    assert file["software"].keys() == {"python", "torch", "megatron-core"}
    (found,) = file["baselines"]
    assert found["layer_parameters"] == PARAMETERS_AT_TP_2
    assert found["bytes"]["recomputed_layer"] == INPUT_BYTES
    saved = re.search(r"autograd saves (\d+)", (tmp_path / "logs/dense-tp2-seq32.log").read_text())
    assert found["bytes"]["layer"] == pytest.approx(int(saved[1]), rel=0.03)


def test_a_recomputed_layer_of_megatrons_experts_keeps_its_part_of_the_sequence(tmp_path):
    model = {"experts": 4, "top_k": 2, "expert_ffn_hidden": 96}
    keys = {"sequence_parallel": True, "ep": 1, "etp": 2, "fused_kernels": False}
    (found,) = through_megatron(tmp_path, "moe", model, **keys)["baselines"]
    assert found["bytes"]["recomputed_layer"] == INPUT_BYTES // 2


FOREIGN = """
import importlib.util, sys
sys.modules["autotune"] = None  # as in an environment without it
assert importlib.util.find_spec("torch")  # as libraries do, before they import it
import torch
class Homemade(torch.nn.Linear): pass
model = Homemade(4, 4)
optimizer = torch.optim.SGD(model.parameters())
while True:
    model(torch.ones(4)).sum().backward()
    optimizer.step()
"""


def test_an_endless_script_with_unknown_layers_is_ended_and_named(tmp_path):
    (tmp_path / "train.py").write_text(FOREIGN)
    done = probe(request(tmp_path / "out", run=f"{PYTHON} {tmp_path}/train.py {{tp}}"))
    assert done.returncode == 2
    assert "trains Homemade, which has no layers that we recognise" in done.stderr


def test_the_grid_skips_what_does_not_fit_resumes_and_is_read_by_fit(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("RANK", "3")
    out, job = tmp_path / "out", job_of(hidden=256, ffn_hidden=768)
    with monkeypatch.context() as patch:
        patch.setattr(grid_timing, "build_model", too_large_at(48, grid_timing.build_model))
        assert in_this_process(request(out, job=job, seq=[48, 256]), monkeypatch) == 0
    assert "seq_len 48 ran out of memory on rank 3" in capsys.readouterr().err
    table = out / "layer_times_rank3.csv"
    earlier = table.read_text()
    assert in_this_process(request(out, job=job, batch=[1, 2], seq=[256]), monkeypatch) == 0
    assert table.read_text().startswith(earlier)

    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert sorted((r["layer_name"], r["op_name"], r["bs"], r["seq_len"]) for r in rows) == sorted(
        (layer, operation, batch, "256")
        for layer in ("embedding_layer", "block_0", "head", "critic_head")
        for operation in ("fwd", "bwd", "opt", "fwd_gen_0", "fwd_gen_1")
        for batch in "12"
    )
    assert all(int(row["time_ns"]) > 0 for row in rows)
    peak = f"--set=cluster.gpu.bf16_tflops={FASTEST_CORE_TFLOPS}"
    done = autotune(
        "fit", out, "--job", ROOT / "examples/tiny.yaml", peak, "--out", tmp_path / "p.yaml"
    )
    assert done.returncode == 0, done.stderr

    assert in_this_process(request(out, seq=[16]), monkeypatch) == 0
    assert (out / "layer_times_rank3.csv.1.bak").read_text().startswith(earlier)
    assert ",256," not in table.read_text()


def test_a_grid_under_tp_times_one_ranks_share(tmp_path, monkeypatch):
    linear, widths = torch.nn.functional.linear, set()

    def watched(rows, weight, *rest):
        widths.add(tuple(local(weight).shape))
        return linear(rows, weight, *rest)

    monkeypatch.setattr(torch.nn.functional, "linear", watched)
    assert in_this_process(request(tmp_path, tp=[2], seq=[16]), monkeypatch) == 0
    # Attention's, the MLP's and the head's halves, and the critic's whole head.
    assert widths == {(32, 64), (64, 32), (96, 64), (64, 96), (128, 64), (1, 64)}

    assert in_this_process(request(tmp_path, tp=[1, 2], seq=[16]), monkeypatch) == 0
    rows = csv.DictReader((tmp_path / "layer_times_rank0.csv").read_text().splitlines())
    assert [row["tp"] for row in rows] == 20 * ["2"] + 20 * ["1"]


def test_a_serving_jobs_grid_reaches_its_plan_and_a_training_plan(tmp_path):
    trained = yaml.safe_load((ROOT / "examples/tiny.yaml").read_text())
    trained["cluster"]["gpu"]["bf16_tflops"] = FASTEST_CORE_TFLOPS
    trained["layout"] = {"tp": 2, "pp": 1}
    served = {key: trained[key] for key in ("model", "cluster", "layout")}
    served["serving"] = {"input_tokens": 64, "output_tokens": 2, "concurrency": 2}
    job, profile = tmp_path / "job.yaml", tmp_path / "profile.yaml"
    job.write_text(yaml.safe_dump(served))
    sizes = ("--device=cpu", "--batch=1", "--seq=64", "--out", tmp_path / "grid")
    call(BINARY, "profile", job, *sizes, env=os.environ | ENVIRONMENT | {"AUTOTUNE_PYTHON": PYTHON})
    call(BINARY, "fit", tmp_path / "grid", "--job", job, "--out", profile)
    rows = csv.DictReader((tmp_path / "grid/layer_times_rank0.csv").read_text().splitlines())
    block = {r["op_name"]: int(r["time_ns"]) / 1e9 for r in rows if r["layer_name"] == "block_0"}

    def one_more_layer(job, *settings):
        def seconds(layers):
            plan = ask("estimate", job, f"profile={profile}", f"model.layers={layers}", *settings)
            assert "on a CPU, at tp 2, batch 1 and seq_len 64" in " ".join(plan["notes"])
            return sum(plan["time"][each] for each in ("gemm", "attention", "elementwise", "host"))

        return seconds(5) - seconds(4)

    passes = one_more_layer(trained, "seq_len=64", "global_batch=2", "recompute=none")
    assert passes == pytest.approx(block["fwd"] + block["bwd"], rel=0.05)
    # An engine fuses transformers' kernels. How much that saves depends on this machine's host.
    decode = one_more_layer(served)
    assert 0 < decode < block["fwd_gen_1"]
    slower = yaml.safe_load(profile.read_text())
    for row in slower["layer_times"]["rows"]:
        row[-1] *= 2 if row[1] == "fwd_gen_1" else 1
    profile.write_text(yaml.safe_dump(slower, sort_keys=False))
    assert one_more_layer(served) == pytest.approx(2 * decode, rel=0.01)


def test_a_decode_step_in_place_gives_the_logits_of_a_growing_cache():
    timer = grid_timing.Timer(job_of(layers=1), "cpu", critic=False)
    tokens, logits = torch.randint(256, (2, 20)), []
    timer._model.lm_head.register_forward_hook(lambda *seen: logits.append(seen[2][:, -1]))
    with torch.no_grad():
        grown, kept = (timer._generate("", tokens, None)[1] for _ in range(2))
        grid_timing._append_in_place(kept)
        for cache, token in ((kept, 1), (kept, 0), (grown, 0)):
            timer._generate("", tokens[:, token : token + 1], cache)
    assert torch.equal(logits[-1], logits[-2])
    assert not torch.equal(logits[-1], logits[-3])


def test_a_critics_grid_has_its_blocks_and_its_head(tmp_path, monkeypatch):
    monkeypatch.setattr(grid_timing, "SECONDS_TO_TIME", 0)
    asked = request(tmp_path, job=job_of(head=1), batch=[2], seq=[16])
    assert in_this_process(asked, monkeypatch) == 0
    rows = csv.DictReader((tmp_path / "layer_times_rank0.csv").read_text().splitlines())
    assert {"block_0", "critic_head"} <= {row["layer_name"] for row in rows}


def test_the_decode_step_reads_the_prefills_cache(monkeypatch):
    monkeypatch.setattr(grid_timing, "SECONDS_TO_TIME", 0)
    attend, lengths = torch.nn.functional.scaled_dot_product_attention, set()

    def watched(query, key, *args, **kwargs):
        lengths.add((query.shape[-2], key.shape[-2]))
        return attend(query, key, *args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    grid_timing.Timer(job_of(layers=1), "cpu", critic=False).time(1, 20)
    assert lengths == {(20, 20), (1, 21)}
