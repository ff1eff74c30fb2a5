"""A table of layer times reaches training and serving plans.

The tables come from a made-up machine, whose law is none of the planner's formulas.
"""

import itertools
import json

import pytest
from command import ask, autotune, run

HIDDEN, FFN, VOCAB, LAYERS = 4096, 11008, 32000, 8
MODEL = {"layers": LAYERS, "hidden": HIDDEN, "ffn_hidden": FFN, "heads": 32, "vocab": VOCAB}
CLUSTER = {"gpu": "h100", "gpus": 1}
TRAINING = {
    "model": MODEL,
    "cluster": CLUSTER,
    "training": {"seq_len": 2048, "global_batch": 8},
    "layout": {"tp": 1, "pp": 1, "cp": 1, "micro_batch": 1, "recompute": "none"},
}
SERVING = {
    "model": MODEL,
    "cluster": CLUSTER,
    "serving": {
        **{"input_tokens": 2048, "output_tokens": 2, "concurrency": 1, "static_batch": True},
        **{"max_prefill_tokens": 65536},
    },
    "layout": {"tp": 1, "pp": 1},
}
RL = {"algorithm": "ppo", "rollouts": 8, "prompt_tokens": 1024, "response_tokens": 512}
WEIGHTS = {
    "embedding_layer": VOCAB * HIDDEN,
    "block_0": 4 * HIDDEN**2 + 3 * HIDDEN * FFN,
    "head": VOCAB * HIDDEN,
    "critic_head": HIDDEN,
}
OPERATIONS = ("fwd", "bwd", "opt", "fwd_gen_0", "fwd_gen_1")
ALL_BUT_OPT = ("fwd", "bwd", "fwd_gen_0", "fwd_gen_1")


def truth(layer, operation, batch, seq_len, tp=1):
    """Seconds at 250 TFLOP/s and 1 TB/s, with nothing hidden behind anything else."""
    weights = WEIGHTS[layer] / tp
    if operation == "opt":
        return 1e-4 + 60 * weights / 1e12
    tokens = batch if operation == "fwd_gen_1" else batch * seq_len
    if layer == "head" and operation == "fwd_gen_0":
        tokens = batch
    moved, flops = 20 * tokens * HIDDEN, 0
    if layer != "embedding_layer":
        moved, flops = moved + 2 * weights, 2 * tokens * weights
    if layer == "block_0" and operation == "fwd_gen_1":
        moved += 4 * batch * seq_len * HIDDEN / tp
    elif layer == "block_0":
        flops += 2 * tokens * seq_len * HIDDEN / tp
    return 1e-4 + (2.2 if operation == "bwd" else 1) * (flops / 250e12 + moved / 1e12)


def table_of(batches=(1, 4, 16), lengths=(1024, 2048, 8192), tps=(1,), law=truth, column=True):
    rows = ["layer_name,op_name,bs,seq_len,time_ns" + column * ",tp"]
    for layer, operation, *point in itertools.product(WEIGHTS, OPERATIONS, batches, lengths, tps):
        batch, seq_len, tp = point
        if seconds := law(layer, operation, *point):
            cells = (layer, operation, batch, seq_len, round(1e9 * seconds), *column * [tp])
            rows.append(",".join(map(str, cells)))
    return "\n".join(rows) + "\n"


def try_fit(folder, tables, job=TRAINING, *options):
    folder.mkdir(exist_ok=True)
    files = [folder / f"table{rank}.csv" for rank in range(len(tables))]
    for file, table in zip(files, tables, strict=True):
        file.write_text(table)
    (folder / "job.yaml").write_text(json.dumps(job))
    return autotune("fit", *files, "--job", folder / "job.yaml", "--out", folder / "p", *options)


def fitted(folder, *tables, job=TRAINING, options=()):
    done = try_fit(folder, tables, job, *options)
    assert done.returncode == 0, done.stderr
    return f"cluster.profile={folder / 'p'}"


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("table"), table_of(tps=(1, 4)))


def micro_batch_seconds(batch, seq_len, *settings):
    """What one more micro-batch adds to a step, without its collectives or a full allocator."""

    def passes(count):
        sizes = (f"micro_batch={batch}", f"seq_len={seq_len}", f"global_batch={count * batch}")
        time = ask("estimate", TRAINING, "cluster.gpu.memory=1000GB", *sizes, *settings)["time"]
        return sum(time[cause] for cause in ("gemm", "attention", "elementwise", "host"))

    return passes(2) - passes(1)


def true_micro_batch(batch, seq_len, tp=1, head="head"):
    counts = {"embedding_layer": 1, "block_0": LAYERS, head: 1}
    return sum(
        count * truth(layer, operation, batch, seq_len, tp)
        for layer, count in counts.items()
        for operation in ("fwd", "bwd")
    )


def served(batch, seq_len, *settings):
    """The seconds of the first token and of the second."""
    sizes = (f"concurrency={batch}", f"input_tokens={seq_len}")
    figures = ask("estimate", SERVING, *sizes, *settings)
    return figures["ttft_ms"] / 1e3, figures["tpot_ms"] / 1e3


def served_block(batch, seq_len, *settings):
    """What one more layer adds to each."""
    few, more = (served(batch, seq_len, f"model.layers={n}", *settings) for n in (8, 9))
    return more[0] - few[0], more[1] - few[1]


# Measured points, points between them, and points outside the grid.
POINTS = [(1, 1024, 0.002), (4, 2048, 0.002), (2, 1536, 0.05), (8, 4096, 0.05), (32, 2048, 0.1)]


@pytest.mark.parametrize(("batch", "seq_len", "error"), POINTS)
def test_a_micro_batch_takes_the_sum_of_its_layers_passes(profile, batch, seq_len, error):
    expected = true_micro_batch(batch, seq_len)
    found = micro_batch_seconds(batch, seq_len, profile)
    # The framework takes under a millisecond to start a micro-batch, which no row times.
    assert found == pytest.approx(expected, rel=error, abs=1e-3)
    assert micro_batch_seconds(batch, seq_len) < 0.7 * expected


@pytest.mark.parametrize(("tp", "error"), [(4, 0.01), (2, 0.08)])
def test_each_tp_has_its_own_times_and_keeps_its_collectives(profile, tp, error):
    split = (f"tp={tp}", f"gpus={tp}", "sequence_parallel=true", "tp_overlap=false")
    found = micro_batch_seconds(4, 2048, profile, *split)
    assert found == pytest.approx(true_micro_batch(4, 2048, tp), rel=error)
    exchanges = [
        ask("estimate", TRAINING, *split, *each)["time"]["tp_communication"]
        for each in ([], [profile])
    ]
    assert exchanges[1] == pytest.approx(exchanges[0], rel=0.01)


def test_a_critic_takes_its_own_heads_rows(profile):
    found = micro_batch_seconds(4, 2048, profile, "model.head=1")
    assert found == pytest.approx(true_micro_batch(4, 2048, head="critic_head"), rel=0.002)


def test_the_optimizers_step_is_the_sum_of_its_rows(profile):
    counts = {"embedding_layer": 1, "block_0": LAYERS, "head": 1}
    expected = sum(count * truth(layer, "opt", 1, 1) for layer, count in counts.items())
    found = ask("estimate", TRAINING, profile)["time"]["optimizer"]
    assert found == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize(("batch", "seq_len", "error"), POINTS)
def test_a_served_layer_takes_its_prefill_and_decode_rows(profile, batch, seq_len, error):
    expected = [truth("block_0", each, batch, seq_len) for each in ("fwd_gen_0", "fwd_gen_1")]
    assert served_block(batch, seq_len, profile) == pytest.approx(expected, rel=error)
    assert served_block(batch, seq_len)[1] < 0.7 * expected[1]


def test_a_served_layer_under_tp_takes_the_rows_of_that_tp(profile):
    def kernels(layers):
        sizes = ("tp=4", "gpus=4", "concurrency=4", f"model.layers={layers}")
        time = ask("estimate", SERVING, profile, *sizes)["time"]
        return time["gemm"] + time["attention"] + time["elementwise"]

    expected = truth("block_0", "fwd_gen_1", 4, 2048, tp=4)
    assert kernels(9) - kernels(8) == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize("layer", ["embedding_layer", "head"])
@pytest.mark.parametrize("phase", [0, 1])
def test_a_slower_end_of_the_model_delays_its_own_phase_alone(profile, tmp_path, layer, phase):
    def law(*row):
        return truth(*row) + (1e-3 if row[:2] == (layer, f"fwd_gen_{phase}") else 0)

    before = served(4, 2048, profile)
    after = served(4, 2048, fitted(tmp_path, table_of(tps=(1, 4), law=law)))
    assert after[phase] - before[phase] == pytest.approx(1e-3, rel=0.01)
    assert after[1 - phase] == pytest.approx(before[1 - phase], rel=1e-4)


def test_steps_that_mix_prompts_and_decoding_follow_both(tmp_path):
    def slowed(name, *operations):
        def law(layer, operation, *point):
            factor = 2 if operation in operations else 1
            return operation.startswith("fwd_gen") and factor * truth(layer, operation, *point)

        settings = ("static_batch=false", "output_tokens=32", "max_prefill_tokens=4096")
        return served(16, 2048, fitted(tmp_path / name, table_of(law=law)), *settings)[1]

    plain, both = slowed("plain"), slowed("both", "fwd_gen_0", "fwd_gen_1")
    assert both == pytest.approx(2 * plain, rel=0.05)
    for operation in ("fwd_gen_0", "fwd_gen_1"):
        assert 1.05 * plain < slowed(operation, operation) < 0.95 * both


def test_a_fixed_cost_in_small_rows_does_not_grow_with_a_large_job(tmp_path):
    def law(layer, operation, *point):
        return truth(layer, operation, *point) + (5e-3 if layer == "embedding_layer" else 0)

    profile = fitted(tmp_path, table_of(batches=(1,), lengths=(512, 1024), law=law))
    expected = true_micro_batch(8, 4096) + 2 * 5e-3
    assert micro_batch_seconds(8, 4096, profile) == pytest.approx(expected, rel=0.15)
    for job, size in ((TRAINING, "seq_len"), (SERVING, "input_tokens")):
        for tokens, far in ((1024, False), (4096, True)):
            notes = ask("estimate", job, profile, f"{size}={tokens}")["notes"]
            assert any("layer times are extrapolated" in note for note in notes) == far


def test_a_profile_fitted_with_a_serving_job_serves_both_kinds(profile, tmp_path):
    other = fitted(tmp_path, table_of(), job=SERVING)
    assert served(4, 2048, other) == pytest.approx(served(4, 2048, profile), rel=0.01)
    found = micro_batch_seconds(4, 2048, other, "framework=transformers")
    assert found == pytest.approx(true_micro_batch(4, 2048), rel=0.02)


@pytest.mark.parametrize(
    ("layer", "operation", "phases"),
    [
        ("block_0", "fwd_gen_1", {"generation"}),
        ("block_0", "bwd", {"update", "critic_update"}),
        ("critic_head", "fwd", {"values", "critic_update"}),
    ],
)
def test_a_slower_row_delays_the_phases_of_rl_that_run_it(tmp_path, layer, operation, phases):
    job = TRAINING | {"rl": RL}

    def seconds(name, more):
        def law(*row):
            return truth(*row) + (more if row[:2] == (layer, operation) else 0)

        plan = ask("estimate", job, fitted(tmp_path / name, table_of(law=law), job=job))
        return {phase["name"]: phase["seconds"] for phase in plan["phases"]}

    before, after = seconds("before", 0), seconds("after", 2e-2)
    assert {name for name in before if after[name] > 1.03 * before[name]} == phases


def test_a_table_without_tp_is_of_the_jobs_tp(tmp_path):
    split = ("tp=4", "gpus=4")
    options = [f"--set={each}" for each in split]
    profile = fitted(tmp_path, table_of(tps=(4,), column=False), options=options)
    found = micro_batch_seconds(4, 2048, profile, *split, "sequence_parallel=true")
    assert found == pytest.approx(true_micro_batch(4, 2048, 4), rel=0.01)


def test_of_several_ranks_the_median_counts(tmp_path):
    tables = [table_of(law=lambda *row, k=k: k * truth(*row)) for k in (9, 1, 0.9)]
    found = served_block(4, 2048, fitted(tmp_path, *tables))[1]
    assert found == pytest.approx(truth("block_0", "fwd_gen_1", 4, 2048), rel=0.002)


def test_notes_name_only_the_rows_that_a_plan_took(profile, tmp_path):
    def notes(job, *settings):
        return " ".join(ask("estimate", job, *settings)["notes"])

    assert "optimizer step (embedding, layers, head). They were" in notes(TRAINING, profile)
    assert "backward pass (embedding, layers, critic's" in notes(TRAINING, profile, "model.head=1")
    assert "tp 1 to 4, batch 1 to 16 and seq_len 1024 to 8192" in notes(SERVING, profile)
    assert "those of another model" in notes(SERVING, profile, "model.ffn_hidden=8192")
    assert "say nothing of fp32" in notes(TRAINING, profile, "precision=fp32", "attention=unfused")

    def law(*row):
        return row[:2] == ("block_0", "fwd_gen_1") and truth(*row)

    decode = fitted(tmp_path, table_of(law=law))
    assert "layer times: decode (layers). They" in notes(SERVING, decode)
    assert served(4, 2048, decode)[0] == served(4, 2048)[0]
    assert "no row that this job uses" in run("estimate", TRAINING, decode).stderr


def test_the_search_finds_the_tp_that_the_table_favours(tmp_path):
    job = TRAINING | {"cluster": CLUSTER | {"gpus": 2}, "layout": {"pp": 1, "cp": 1}}
    for slow, fast in ((1, 2), (2, 1)):

        def law(*row, slow=slow):
            return truth(*row) * (3 if row[-1] == slow else 1)

        profile = fitted(tmp_path, table_of(tps=(1, 2), law=law))
        assert ask("search", job, profile)["plans"][0]["layout"]["tp"] == fast


def test_check_reports_the_error_on_rows_that_were_not_fitted(tmp_path):
    held_out = tmp_path / "held_out.csv"
    held_out.write_text(table_of((2, 4), (2048,), law=lambda *row: 2 * truth(*row)))
    done = try_fit(tmp_path, [table_of()], TRAINING, "--check", held_out)
    lines = [line.split() for line in done.stdout.partition("held-out rows")[2].splitlines()]
    blocks = {words[1]: words[2:4] for words in lines if words[:1] == ["block_0"]}
    assert tuple(blocks) == ALL_BUT_OPT
    for count, error in blocks.values():
        assert (count, float(error.rstrip("%"))) == ("1", pytest.approx(50, abs=2))


@pytest.mark.parametrize(
    ("row", "says"),
    [
        ("block_0,fwd,1,1024,9000000,3", "tp is 3, which does not divide the model's 32 heads"),
        ("block_0,fwd,1,1024,9000000,0", "tp"),
        ("head,fwd_gen_1,0.5,1024,9000000,1", "bs is 0.5; write a whole number"),
        ("head,opt,1,1024,0.009,1", "write the time in nanoseconds"),
        ("block_0,fwd_gen_0,1,1024,9000,1", "needs at its peak"),
        ("head,bwd,1,1024,9000000", "the header has 6 cells"),
        ("nothing", "no row times"),
    ],
)
def test_a_bad_row_is_refused_at_its_line(tmp_path, row, says):
    done = try_fit(tmp_path, [f"layer_name,op_name,bs,seq_len,time_ns,tp\n{row}\n"])
    assert done.returncode == 2
    assert f"table0.csv:{1 if row == 'nothing' else 2}: " in done.stderr
    assert says in done.stderr
