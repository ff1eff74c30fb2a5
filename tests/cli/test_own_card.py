"""Fine-tuning on the cards that people own, and the advice when it does not fit."""

import autotune
import pytest
from command import ROOT, ask, run

EXAMPLE = ROOT / "examples/llama3-8b-4090.yaml"
FULL = {
    "model": "llama3-8b",
    "cluster": {"gpu": "rtx-4090", "gpus": 1},
    "training": {"framework": "transformers", "seq_len": 2048, "global_batch": 16},
}


def remedies(*keys):
    return {tuple(each["settings"]): each for each in ask("search", FULL, *keys)["remedies"]}


def test_an_8b_model_is_fine_tuned_on_one_4090():
    found = ask("search", EXAMPLE)
    assert found["plans"][0]["oom_risk"] <= 0.02
    assert found["plans"][0]["layout"]["offload"] == "none"
    assert found["remedies"] == []


def test_only_adapters_fit_where_the_weights_fill_the_card():
    """16 GB of bf16 weights leave no room for gradients of the same size."""
    offered = remedies()
    assert all("training.lora.rank=16" in settings for settings in offered)
    assert any("training.lora.base_precision=int4" in settings for settings in offered)
    assert all(each["changes_training"] for each in offered.values())


def test_narrower_state_is_offered_where_it_is_enough():
    """1.24e9 parameters take 18 bytes each in mixed precision, 12 with 8-bit moments, 8 in bf16."""
    offered = {
        settings[-1]
        for settings in remedies("model=llama3.2-1b", "seq_len=512", "cluster.gpu.memory=20GiB")
    }
    assert {"training.optimizer=adam-8bit", "training.master_weights=false"} <= offered


def test_a_chunked_loss_does_not_change_the_training():
    """The fp32 logits of 16,384 tokens are 8.4 GB, three times over."""
    offered = remedies("model=llama3.2-1b", "lora.rank=8", "seq_len=16k")
    assert list(offered) == [("training.loss=chunked",)]
    assert not offered["training.loss=chunked",]["changes_training"]


def test_frozen_weights_in_fp32_are_the_first_thing_to_go():
    """8e9 of them are 32 GB."""
    offered = remedies("lora.rank=16", "lora.fp32_base=true", "loss=chunked", "offload=none")
    assert list(offered) == [("training.lora.fp32_base=false",)]
    assert not offered["training.lora.fp32_base=false",]["changes_training"]


def test_smaller_scales_are_offered_where_four_bits_just_fail():
    """68.5e9 quantised weights have 4.3 GB of fp32 scales, or 1.1 GB of 8-bit ones."""
    keys = ("model=llama3-70b", "gpu=rtx-a6000", "lora.rank=16", "lora.base_precision=int4")
    assert ("training.lora.double_quant=true",) in remedies(*keys, "loss=chunked")


@pytest.mark.parametrize(("stored", "asked"), [(True, False), (False, True)])
def test_a_checkpoint_keeps_the_scales_that_it_was_saved_with(stored, asked):
    def weights(twice, **config):
        sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 8}
        model = {"model_type": "llama", "num_hidden_layers": 2, "vocab_size": 1024} | sizes | config
        keys = ("lora.rank=8", "lora.base_precision=int4", f"lora.double_quant={twice}")
        return ask("estimate", FULL | {"model": model}, *keys)["stages"][0]["memory"]["weights"]

    saved = {
        "quant_method": "bitsandbytes",
        "load_in_4bit": True,
        "bnb_4bit_use_double_quant": stored,
    }
    assert weights(asked, quantization_config=saved) == weights(stored) != weights(asked)


def test_each_remedy_gives_its_plan_when_it_is_typed():
    for settings, remedy in remedies().items():
        assert ask("search", FULL, *settings)["plans"][0] == remedy["best"]


def test_four_bits_and_offload_are_offered_together_where_neither_is_enough():
    """Answer.AI trained a 70B model on two such cards, with QLoRA and the weights on the host."""
    keys = ("model=llama3-70b", "gpus=2", "lora.rank=16", "cluster.host_memory=128GB")
    offered = remedies(*keys)
    assert offered
    for settings, remedy in offered.items():
        assert "training.lora.base_precision=int4" in settings
        assert remedy["best"]["layout"]["offload"] != "none"
        assert ask("search", FULL, *keys, *settings)["plans"][0] == remedy["best"]
    assert "each of these fits with offload" in run("search", FULL, *keys).stdout


@pytest.mark.parametrize(
    ("keys", "links"),
    [
        ("gpus=1", ""),
        ("gpus=2", ", linked at 32 GB/s through the host"),
        ("gpu=h100 gpus=16", ", 8 a node, linked at 450 GB/s, network 3200 Gbit/s a node"),
    ],
)
def test_a_cluster_is_described_by_the_links_that_it_uses(keys, links):
    assert f"GiB){links} Training" in " ".join(
        run("estimate", EXAMPLE, *keys.split()).stdout.split()
    )


def test_the_command_and_python_say_what_changes():
    assert "It changes the training:\n      only adapters are trained" in run("search", FULL).stdout
    found = autotune.search(FULL).remedies
    assert [tuple(each.settings) for each in found] == list(remedies())
    assert all(each.best.fits and each.best.training.lora for each in found)


def test_a_power_cap_slows_the_gemms_and_not_the_memory():
    free, capped, raised = (
        ask("estimate", EXAMPLE, f"cluster.gpu.power_w={w}")["time"] for w in (450, 300, 600)
    )
    assert 1 < capped["gemm"] / free["gemm"] < 450 / 300
    assert capped["elementwise"] == free["elementwise"]
    assert raised == free


def test_without_peer_to_peer_eight_cards_share_the_hosts_memory():
    def gathers_s(gpus, peers):
        keys = f"gpus={gpus} zero_stage=3 dp_overlap=false cluster.gpu.peer_to_peer={peers}"
        return ask("estimate", EXAMPLE, *keys.split())["time"]["dp_communication"]

    assert gathers_s(2, "false") == gathers_s(2, "true")
    # 200 GB/s, in and out for eight cards, leave each 12.5 of its link's 32.
    assert gathers_s(8, "false") / gathers_s(8, "true") == pytest.approx(32 / 12.5, rel=0.05)


@pytest.mark.parametrize("gpu", ["t4", "v100"])
def test_a_card_without_bf16_trains_in_fp16_unless_the_job_says_otherwise(gpu):
    assert ask("estimate", FULL, f"gpu={gpu}") == ask(
        "estimate", FULL, f"gpu={gpu}", "precision=fp16"
    )


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("gpu=t4 precision=bf16", "training.precision = bf16 does not exist on t4-16gb; use fp16"),
        ("gpu=t4 precision=fp16 attention=flash2", "training.attention = flash2 does not run"),
        ("gpu=rtx-5090 attention=flash3", "training.attention = flash3 does not run"),
        ("framework=megatron master_weights=false", "training.master_weights must be true"),
        ("lora.rank=8 lora.quantize_experts=true", "quantize_experts needs a base_precision"),
        ("lora.rank=8 lora.double_quant=true", "double_quant needs a base_precision of int4"),
        ("recompute=per-op", "layout.recompute = per-op does not exist in transformers"),
        ("framework=megatron cuda_graph_scope=mlp", "cuda_graph_scope needs cuda_graphs: true"),
        ("gpu=dgx-spark offload=parameters", "layout.offload"),
    ],
)
def test_what_a_card_or_a_framework_lacks_is_refused(keys, complaint):
    done = run("estimate", FULL, *keys.split())
    assert done.returncode == 2
    assert complaint in " ".join(done.stderr.split())
