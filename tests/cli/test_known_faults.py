"""Faults that users have met in other planners and in frameworks, with answers worked by hand."""

from command import ask, run
from jobs import EXPERTS, dense


def test_the_head_size_is_read_not_derived_from_hidden_and_heads():
    job = dense(model={"layers": 2, "kv_heads": 4, "head_dim": 128})
    layer = 2 * 1024 * 2048 + 2 * 1024 * 512 + 3 * 1024 * 4096 + 2 * 1024
    assert ask("estimate", job)["model"]["parameters"] == 2 * layer + 2 * 32000 * 1024 + 1024
    assert "--kv-channels 128" in run("export --to megatron", job).stdout


def test_a_tied_embedding_counts_once_yet_both_end_stages_hold_it():
    job = dense(model={"layers": 4, "tied_embeddings": True}, layout={"pp": 2})
    tied, untied = ask("estimate", job), ask("estimate", job, "model.tied_embeddings=false")
    assert tied["model"]["parameters"] == 99_886_080
    assert untied["model"]["parameters"] == 99_886_080 + 32000 * 1024
    for result in (tied, untied):
        assert [stage["parameters"] for stage in result["stages"]] == [66_326_528, 66_327_552]


def test_expert_state_is_sharded_over_the_experts_own_data_parallel_group():
    job = dense(model=EXPERTS | {"layers": 2}, cluster={"gpus": 8}, layout={"ep": 8})
    result = ask("estimate", job)
    assert result["model"]["parameters"] == 174_609_408
    assert result["model"]["active_parameters"] == 99_111_936
    ordinary, expert = 73_946_112, 12_582_912
    memory = result["stages"][0]["memory"]
    assert memory["weights"] == 2 * (ordinary + expert)
    assert memory["gradients"] == 4 * (ordinary + expert)
    assert memory["optimizer"] == 12 * ordinary // 8 + 12 * expert


def test_latent_attention_has_its_own_parameter_count():
    ranks = {"q_lora_rank": 384, "kv_lora_rank": 512}
    heads = {"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
    job = dense(model={"layers": 2} | ranks | heads)
    assert ask("estimate", job)["model"]["parameters"] == 103_422_720


def test_logits_overflow_the_last_stage_alone():
    job = dense(
        model={"layers": 4, "vocab": 152064},
        cluster={"gpu": "a100-sxm-40gb", "gpus": 2},
        training={"seq_len": 8192, "global_batch": 32},
        layout={"pp": 2, "micro_batch": 8, "recompute": "full"},
    )
    result = ask("estimate", job)
    first, last = result["stages"]
    assert first["required_bytes"] < result["capacity_bytes"] < last["required_bytes"]
    assert any("logits" in note for note in result["notes"])
    assert run("estimate", job).returncode == 1
    assert run("estimate", job, "layout.micro_batch=1").returncode == 0


def test_only_megatron_takes_fewer_kv_heads_than_tp():
    job = dense(model={"hidden": 1536, "heads": 24, "kv_heads": 2}, layout={"tp": 4})
    assert run("estimate", job).returncode == 0
    for setting in ("model.kv_heads=6", "training.framework=torchtitan"):
        done = run("estimate", job, setting)
        assert done.returncode == 2
        assert "KV heads" in done.stderr


def test_interleaving_needs_a_multiple_of_pp_micro_batches():
    job = dense(model={"layers": 24}, cluster={"gpus": 6}, layout={"pp": 6, "vpp": 2})
    for batch in (3, 8):
        done = run("estimate", job, f"training.global_batch={batch}")
        assert done.returncode == 2
        assert "micro-batches" in done.stderr
    assert run("estimate", job, "training.global_batch=12").returncode == 0
    assert run("estimate", job, "training.global_batch=3", "layout.vpp=1").returncode == 0


def test_ep_may_exceed_dp():
    job = dense(model=EXPERTS, cluster={"gpus": 8}, layout={"cp": 4, "ep": 4})
    groups = ask("ranks", job)["groups"]
    assert groups["ep"] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert groups["dp"] == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert ask("estimate", job, "layout.ep=8")["layout"]["dp"] == 2
    assert "2 * cp" in run("estimate", job, "training.seq_len=8196").stderr


def test_seven_gpus_never_get_a_silently_smaller_batch():
    job = dense(cluster={"gpus": 7}, training={"global_batch": 256}, layout={"micro_batch": 2})
    done = run("estimate", job)
    assert done.returncode == 2
    assert "252 or 266" in done.stderr
