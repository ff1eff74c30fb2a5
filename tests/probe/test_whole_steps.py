"""Without a sharder, all that a step of fine-tuning holds is what PyTorch and peft hold."""

import autotune
import bitsandbytes.autograd._functions as eight_bits
import peft
import pytest
import torch
import transformers
from autotune._probe.meters import CpuMeter
from autotune._probe.models import build_model
from probe.small_models import estimate_of, job_of
from probe.test_fine_tuning import ATTENTION, quantize

SIZES = {"layers": 4, "seq_len": 128, "micro_batch": 2, "global_batch": 4, "zero_stage": 0}
WORKSPACES = 64 * 2**20  # cuBLAS's, on an H100
INT4, INT8 = {"base_precision": "int4"}, {"base_precision": "int8"}
FP32 = {"fp32_base": True}
TABLES = {"modules_to_save": ["embed_tokens", "lm_head"]}
KBIT_PREPARED = INT4 | FP32 | {"fp32_adapters": True}
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]
DORA = {"dora": True}
QDORA = DORA | INT4 | {"fp32_adapters": True}


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    """Its dropout has a mask of bytes, its autocast is the one that peft asks for, and its 8-bit
    layer multiplies integers."""
    autocasts = torch.is_autocast_enabled
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _="": autocasts("cpu"))
    monkeypatch.setattr(
        torch.nn.Dropout, "forward", lambda self, x: torch.native_dropout(x, self.p, True)[0]
    )
    monkeypatch.setattr(eight_bits.MatMul8bitFp, "apply", eight_bits.MatMul8bitLt.apply)


def adapted(job, lora):
    model = build_model(job, "cpu")
    if lora.get("fp32_base"):
        model.float()
    if base := lora.get("base_precision"):
        quantize(model, base)
    config = peft.LoraConfig(
        r=lora["rank"],
        target_modules=lora.get("targets", "all-linear"),
        lora_dropout=lora.get("dropout", 0),
        modules_to_save=lora.get("modules_to_save"),
        use_dora=lora.get("dora", False),
        target_parameters=EXPERTS if lora.get("target_experts") else None,
    )
    model = peft.get_peft_model(model, config)
    for name, weight in model.named_parameters():
        if not weight.requires_grad or "magnitude" in name:
            continue
        if lora.get("fp32_tables"):  # as LLaMA-Factory does
            weight.data = weight.data.float()
        elif base and not lora.get("fp32_adapters"):  # as TRL does
            weight.data = weight.data.bfloat16()
    model.enable_input_require_grads()
    return model


def meter_beside(model):
    """It would take a view of a quantised weight for a new tensor."""
    meter = CpuMeter()
    meter.weights = [weight.untyped_storage() for weight in model.parameters()]
    meter._live = dict.fromkeys(map(id, meter.weights), 0)
    return meter


def held_bytes(model, job):
    """The state, and the peak of a micro-batch that adds to the gradients."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, fused=True)
    tokens = torch.randint(job["model"]["vocab"], (SIZES["micro_batch"], SIZES["seq_len"]))

    def run():
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()

    run()
    optimizer.step()
    scales = [w.quant_state.absmax for w in model.parameters() if hasattr(w, "quant_state")]
    moments = [each for state in optimizer.state.values() for each in state.values()]
    tensors = [*model.parameters(), *scales, *(weight.grad for weight in trained), *moments]
    meter = meter_beside(model)
    meter.start_counting()
    run()
    meter.stop_counting()
    return sum(each.nbytes for each in tensors), meter.take_peak()


def check_step(name, lora, recompute, **keys):
    lora = {"rank": 8} | lora
    estimate = estimate_of(name, lora=lora, recompute=recompute, **SIZES, **keys)
    job = job_of(estimate)
    model = adapted(job, lora)
    if recompute == "full":
        model.activation_checkpointing_enable({"use_reentrant": lora.get("reentrant", False)})
    state, passes = held_bytes(model, job)
    memory = estimate.stages[0].memory
    assert memory.weights + memory.gradients + memory.optimizer == pytest.approx(state, rel=0.015)
    assert estimate.peak_allocated_bytes - WORKSPACES == pytest.approx(state + passes, rel=0.05)


@pytest.mark.parametrize("recompute", ["none", "full"])
@pytest.mark.parametrize(
    "lora",
    [
        {},
        {"dropout": 0.1},
        FP32,
        FP32 | {"dropout": 0.1, "targets": ATTENTION},
        FP32 | TABLES,
        TABLES,
        TABLES | {"fp32_tables": True},
        INT4,
        INT4 | {"dropout": 0.1},
        INT4 | {"fp32_adapters": True},
        INT4 | TABLES | {"fp32_adapters": True},
        INT4 | FP32,
        INT4 | FP32 | TABLES,
        KBIT_PREPARED,
        INT8,
        INT8 | {"reentrant": True},
        DORA,
        DORA | {"dropout": 0.1},
        DORA | FP32,
        DORA | INT4 | {"targets": ATTENTION},
        QDORA | {"reentrant": True},
        QDORA | {"dropout": 0.1},
    ],
    ids=str,
)
def test_a_step_of_lora_holds_what_pefts_does(lora, recompute):
    check_step("llama", lora, recompute)


@pytest.mark.parametrize("lora", [FP32, KBIT_PREPARED, QDORA | {"targets": ["o_proj"]}], ids=str)
@pytest.mark.parametrize("name", ["qwen3", "gemma3_text", "qwen3_moe"])
def test_other_families_hold_what_they_do_in_fp32(name, lora):
    check_step(name, lora, "none")


@pytest.mark.parametrize("recompute", ["none", "full"])
@pytest.mark.parametrize("name", ["gpt_oss", "qwen3_moe"])
def test_experts_that_are_named_hold_their_merged_weights(name, recompute):
    check_step(name, {"targets": ATTENTION, "target_experts": True}, recompute)


@pytest.mark.parametrize("lora", [{}, INT4 | {"dropout": 0.1}, DORA], ids=str)
def test_a_joined_matrix_has_one_adapter(lora):
    check_step("llama", lora, "none", joined_projections="all")


@pytest.mark.parametrize("lora", [None, {"rank": 8}], ids=["all weights", "LoRA"])
@pytest.mark.parametrize(
    ("keys", "arguments"),
    [
        ({}, {}),
        ({"label_smoothing": 0.1}, {"label_smoothing_factor": 0.1}),
        ({"eval_batch": 8}, {"eval_strategy": "steps", "eval_steps": 1}),
    ],
    ids=["plain", "smoothed", "evaluated"],
)
def test_the_trainers_own_loop_peaks_where_the_plan_does(keys, arguments, lora, tmp_path):
    vocab = 4096
    keys = keys | ({"lora": lora} if lora else {}) | SIZES
    estimate = estimate_of("llama", vocab=vocab, recompute="full", **keys)
    job = job_of(estimate)
    model = adapted(job, lora) if lora else build_model(job, "cpu").float()
    rows = [
        {"input_ids": row, "labels": row} for row in torch.randint(vocab, (8, SIZES["seq_len"]))
    ]
    settings = transformers.TrainingArguments(
        tmp_path,
        use_cpu=True,
        bf16=True,
        max_steps=2,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        activation_checkpointing=True,
        save_strategy="no",
        **arguments,
    )
    trainer = transformers.Trainer(model, settings, train_dataset=rows, eval_dataset=rows)
    meter = meter_beside(model)
    with meter:
        trainer.train()
    theirs = sum(weight.nbytes for weight in model.parameters()) + meter.take_peak()
    assert estimate.peak_allocated_bytes - WORKSPACES == pytest.approx(theirs, rel=0.05)


@pytest.mark.parametrize(
    ("key", "value", "theirs", "line"),
    [
        ("dropout", 0.1, "lora_dropout", "lora_dropout: 0.1"),
        ("dora", True, "DoRA|dora", "use_dora: true"),
    ],
)
def test_peft_refuses_on_experts_what_the_export_does(key, value, theirs, line):
    keys = {"loss": "chunked", **SIZES}
    for targets in ("all-linear", ["down_proj"]):
        lora = {"rank": 8, key: value, "targets": targets}
        estimate = estimate_of("qwen3_moe", lora=lora, **keys)
        with pytest.raises(ValueError, match=theirs):
            adapted(job_of(estimate), lora)
        with pytest.raises(autotune.Error, match=rf"training\.lora\.{key}"):
            estimate.export("trl")
    lora = {"rank": 8, key: value, "targets": ATTENTION}
    estimate = estimate_of("qwen3_moe", lora=lora, **keys)
    adapted(job_of(estimate), lora)
    assert line in str(estimate.export("trl"))
