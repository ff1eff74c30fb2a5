"""LoRA, quantised weights and the chunked loss are those of peft, bitsandbytes and TRL."""

import autotune
import bitsandbytes
import peft
import pytest
import torch
import yaml
from autotune._probe.models import build_model, labels_for
from autotune._probe.parts import find_parts
from autotune._probe.recorder import Recorder
from command import ask
from probe.small_models import estimate_of, job_of
from transformers import BitsAndBytesConfig, Trainer, TrainingArguments
from transformers.integrations.bitsandbytes import replace_with_bnb_linear
from trl.trainer.utils import add_fused_lm_head

RANK = 8
TOKENS = {"seq_len": 64, "micro_batch": 3, "global_batch": 6, "vocab": 32}
ATTENTION = ["q_proj", "v_proj"]


def plan(name, targets="all-linear", base="bf16", dropped=0, **keys):
    lora = {"rank": RANK, "targets": targets, "base_precision": base, "dropout": dropped}
    return estimate_of(name, lora=lora, **TOKENS | {"zero_stage": 3} | keys)


def adapt(model, targets, dropped=0, **options):
    task = "SEQ_CLS" if hasattr(model, "score") else "CAUSAL_LM"
    config = peft.LoraConfig(r=RANK, target_modules=targets, task_type=task, lora_dropout=dropped)
    return peft.get_peft_model(model, config, **options)


def quantize(model, base, twice=False):
    weights = model.state_dict()
    config = BitsAndBytesConfig(
        load_in_4bit=base == "int4",
        load_in_8bit=base == "int8",
        bnb_4bit_compute_dtype=torch.bfloat16,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=twice,
    )
    replace_with_bnb_linear(model, ["lm_head"], config)
    for name, module in model.named_modules():
        if isinstance(module, bitsandbytes.nn.Linear4bit | bitsandbytes.nn.Linear8bitLt):
            options = {"compress_statistics": config.bnb_4bit_use_double_quant, "quant_type": "nf4"}
            kind, data = type(module.weight), weights[f"{name}.weight"]
            options = options if base == "int4" else {}
            module.weight = kind(data, requires_grad=False, **options).to("cpu")
    setattr(model, f"is_loaded_in_{base[-1]}bit", True)
    return model


def record(model, job, loss_of=lambda output: output.loss, autocast=False, **arguments):
    recordings = []
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=0)
    model.enable_input_require_grads()  # as the Trainer does, so that the first layer is like all
    Recorder(find_parts(model), recordings.append, timed_steps=2)
    tokens = torch.randint(job["model"]["vocab"], (TOKENS["micro_batch"], TOKENS["seq_len"]))
    while not recordings:
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            loss = loss_of(model(input_ids=tokens, labels=labels_for(job, tokens), **arguments))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return recordings[0]


def record_lora(estimate, targets, base="bf16"):
    """A sharder casts the adapters to 16 bits. Without one, the Trainer's autocast does."""
    job, unsharded = job_of(estimate), estimate.layout.zero_stage == 0 and base == "bf16"
    model = build_model(job, "cpu")
    dropped = job["training"]["lora"].get("dropout", 0)
    adapt(model if base == "bf16" else quantize(model, base), targets, dropped)
    for parameter in model.parameters():
        if parameter.requires_grad and not unsharded:
            parameter.data = parameter.data.bfloat16()
    return record(model, job, autocast=unsharded)


def peak_of(estimate):
    memory = estimate.stages[0].memory
    return memory.activations + memory.logits + memory.transient


def check_layer(name, targets, base="bf16", **keys):
    two, eight, nine = (plan(name, targets, base, layers=n, **keys) for n in (2, 8, 9))
    recording = record_lora(two, targets, base)
    kept = recording.bytes["layer"]
    if (
        base == "int4"
    ):  # the meter takes a view of a Params4bit, a byte an element, for a new tensor
        kept -= recording.layer_parameters - two.model.trainable_parameters // 2
    assert peak_of(nine) - peak_of(eight) == pytest.approx(kept, rel=0.05)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(
    ("name", "targets", "keys"),
    [
        *[(name, "all-linear", {}) for name in ("llama", "qwen2", "gpt2", "gpt_neox", "gpt_oss")],
        *[(name, "all-linear", {}) for name in ("mixtral", "qwen2_moe", "qwen3_moe")],
        ("llama", ATTENTION, {}),
        ("llama", ["k_proj", "gate_proj"], {}),
        ("llama", "all-linear", {"head": 1}),
        ("gemma2", ["o_proj", "down_proj"], {}),
        ("qwen2_moe", ["gate_proj", "up_proj"], {}),
        ("qwen3_moe", ["q_proj", "down_proj"], {}),
        ("deepseek_v3", "all-linear", {"dense_layers": 1}),
        ("deepseek_v3", ["q_proj", "o_proj", "down_proj"], {"dense_layers": 1}),
        ("deepseek_v3", ["q_proj"], {"q_lora_rank": 0}),
    ],
)
def test_the_trainable_parameters_are_pefts(name, targets, keys):
    estimate = plan(name, targets, layers=2, **keys)
    theirs, _ = adapt(build_model(job_of(estimate), "meta"), targets).get_nb_trainable_parameters()
    assert estimate.model.trainable_parameters == theirs


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("mixtral", {}),
        ("qwen2_moe", {}),
        ("qwen3_moe", {}),
        ("llama", {"joined_projections": "all"}),
        ("llama", {"joined_projections": "mlp", "post_norms": True, "soft_cap": "none"}),
    ],
    ids=["Mixtral", "Qwen2 MoE", "Qwen3 MoE", "Phi-3", "GLM-4"],
)
def test_the_exported_targets_reach_experts_and_joined_matrices(name, keys):
    estimate = plan(name, ["q_proj", "gate_proj", "up_proj", "down_proj"], layers=2, **keys)
    job = job_of(estimate) | {"layout": {"tp": 1, "pp": 1, "micro_batch": 3}}
    targets = yaml.safe_load(ask("export --to trl", job, "loss=chunked")["text"])[
        "lora_target_modules"
    ]
    theirs, _ = adapt(build_model(job, "meta"), targets).get_nb_trainable_parameters()
    assert estimate.model.trainable_parameters == theirs


@pytest.mark.parametrize(
    ("name", "targets"),
    [("gpt2", ATTENTION), ("deepseek_v3", ATTENTION), ("qwen3_moe", ["up_proj"])],
)
def test_targets_that_peft_refuses_are_refused(name, targets):
    with pytest.raises(ValueError, match=r"(?i)target"):
        adapt(build_model(job_of(estimate_of(name)), "meta"), targets)
    with pytest.raises(autotune.Error, match=r"training\.lora\.targets"):
        plan(name, targets)


@pytest.mark.parametrize("targets", ["all-linear", ATTENTION, ["down_proj"]], ids=str)
@pytest.mark.parametrize("name", ["llama", "qwen3", "gemma3_text", "qwen3_moe"])
def test_an_adapted_layer_keeps_what_peft_keeps(name, targets):
    check_layer(name, targets)


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("name", ["gpt2", "qwen2_moe", "deepseek_v3"])
def test_an_adapted_layer_of_another_family_keeps_what_peft_keeps(name):
    check_layer(name, "all-linear")


@pytest.mark.parametrize("targets", ["all-linear", ATTENTION], ids=str)
def test_fp32_adapters_each_keep_a_copy_of_their_input(targets):
    check_layer("llama", targets, zero_stage=0)


@pytest.mark.parametrize("zero_stage", [0, 3])
@pytest.mark.parametrize("targets", ["all-linear", ATTENTION], ids=str)
def test_dropout_keeps_a_mask_and_a_result_for_each_adapter(targets, zero_stage, monkeypatch):
    # A GPU's kernel, whose mask is of bytes.
    monkeypatch.setattr(
        torch.nn.Dropout, "forward", lambda _, x: torch.native_dropout(x, 0.1, True)[0]
    )
    check_layer("llama", targets, zero_stage=zero_stage, dropped=0.1)


@pytest.mark.parametrize("base", ["int4", "int8"])
def test_a_quantised_layer_keeps_what_bitsandbytes_keeps(base):
    check_layer("llama", ATTENTION, base, zero_stage=0)


@pytest.mark.parametrize("vocab", [32, 2048], ids=["in a layer", "in the loss"])
def test_an_adapted_model_peaks_where_peft_does(vocab):
    estimate = plan("llama", layers=3, vocab=vocab)
    peak = record_lora(estimate, "all-linear").peak_bytes
    assert peak_of(estimate) == pytest.approx(peak, rel=0.05)


@pytest.mark.parametrize("base", ["int4", "int8"])
@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
def test_quantised_weights_take_what_bitsandbytes_stores(name, base):
    estimate = plan(name, ATTENTION, base, zero_stage=0)
    stored = 2 * estimate.model.trainable_parameters
    for weight in quantize(build_model(job_of(estimate), "cpu"), base).parameters():
        state = getattr(weight, "quant_state", None)
        scales = state.absmax if state else getattr(weight, "SCB", torch.empty(0))
        stored += weight.nbytes + scales.nbytes
    assert estimate.stages[0].memory.weights == stored


def test_double_quantisation_saves_what_it_does_in_bitsandbytes():
    def scale_bytes(twice):
        model = quantize(build_model(job_of(once), "cpu"), "int4", twice)
        states = [w.quant_state for w in model.parameters() if hasattr(w, "quant_state")]
        return sum(s.absmax.nbytes + (s.state2.absmax.nbytes if twice else 0) for s in states)

    once = plan("llama", ATTENTION, "int4", zero_stage=0)
    lora = {"rank": RANK, "targets": ATTENTION, "base_precision": "int4", "double_quant": True}
    nested = estimate_of("llama", lora=lora, zero_stage=0, **TOKENS)
    saved = once.stages[0].memory.weights - nested.stages[0].memory.weights
    assert saved == pytest.approx(scale_bytes(False) - scale_bytes(True), rel=0.002)


@pytest.mark.parametrize("base", ["int4", "int8"])
def test_quantised_experts_take_what_bitsandbytes_stores(base):
    whole = plan("qwen3_moe", ATTENTION, base, zero_stage=0)
    lora = {"rank": RANK, "targets": ATTENTION, "base_precision": base, "quantize_experts": True}
    packed = estimate_of("qwen3_moe", lora=lora, zero_stage=0, **TOKENS)
    saved = 0
    for weight in build_model(job_of(whole), "cpu").parameters():
        for matrix in weight.data if weight.dim() == 3 else []:
            if base == "int4":
                values, state = bitsandbytes.functional.quantize_4bit(matrix, quant_type="nf4")
                scales = state.absmax
            else:
                values, scales, _ = bitsandbytes.functional.int8_vectorwise_quant(matrix.half())
            saved += matrix.nbytes - values.nbytes - scales.nbytes
    assert whole.stages[0].memory.weights - packed.stages[0].memory.weights == saved > 0


def test_8_bit_moments_take_what_bitsandbytes_stores():
    weight = torch.nn.Parameter(torch.ones(512, 512))
    weight.grad = torch.ones_like(weight)
    optimizer = bitsandbytes.optim.AdamW8bit([weight])
    optimizer.step()
    state = optimizer.state[weight]
    theirs = sum(state[key].nbytes for key in ("state1", "state2", "absmax1", "absmax2"))
    estimate = estimate_of("llama", optimizer="adam-8bit")
    ours = estimate.stages[0].memory.optimizer / estimate.model.parameters
    assert ours == pytest.approx(theirs / weight.numel(), rel=1e-3)


def trained_bytes(model, optim, folder):
    """The weights, the gradients and the state of the optimizer that the Trainer builds."""
    arguments = TrainingArguments(folder, optim=optim, use_cpu=True)
    trainer = Trainer(model, arguments)
    trainer.create_optimizer()
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    for weight in trained:
        weight.grad = torch.ones_like(weight)
    trainer.optimizer.step()
    states = [each for state in trainer.optimizer.state.values() for each in state.values()]
    tensors = [*model.parameters(), *(weight.grad for weight in trained), *states]
    return sum(each.nbytes for each in tensors if torch.is_tensor(each) and each.numel() > 256)


def state_of(estimate):
    memory = estimate.stages[0].memory
    return memory.weights + memory.gradients + memory.optimizer


@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
def test_the_trainer_keeps_the_embeddings_moments_in_fp32_beside_8_bit_ones(tied, tmp_path):
    keys = {"vocab": 8192, "tied_embeddings": tied, "zero_stage": 0, "master_weights": False}
    estimate = estimate_of("llama", optimizer="adam-8bit", global_batch=2, **keys)
    theirs = trained_bytes(build_model(job_of(estimate), "cpu"), "adamw_bnb_8bit", tmp_path)
    assert state_of(estimate) == pytest.approx(theirs, rel=0.005)


@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings=True`")
@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
@pytest.mark.parametrize(
    "saved", [["embed_tokens"], ["lm_head"], ["embed_tokens", "lm_head"]], ids=str
)
@pytest.mark.parametrize(
    ("optimizer", "optim"), [("adam", "adamw_torch"), ("adam-8bit", "adamw_bnb_8bit")]
)
def test_trained_copies_of_the_tables_take_what_pefts_do(saved, tied, optimizer, optim, tmp_path):
    lora = {"rank": RANK, "targets": ATTENTION, "modules_to_save": saved}
    keys = {"vocab": 8192, "tied_embeddings": tied, "zero_stage": 0, "optimizer": optimizer}
    estimate = estimate_of("llama", lora=lora, global_batch=2, **keys)
    config = peft.LoraConfig(r=RANK, target_modules=ATTENTION, modules_to_save=saved)
    model = peft.get_peft_model(build_model(job_of(estimate), "cpu"), config)
    assert estimate.model.trainable_parameters == model.get_nb_trainable_parameters()[0]
    assert state_of(estimate) == pytest.approx(trained_bytes(model, optim, tmp_path), rel=0.005)


def test_the_chunked_loss_keeps_what_trls_keeps():
    """A CPU lacks its Triton kernels, and so has other temporaries: the peak is not compared."""
    keys = TOKENS | {"vocab": 4096, "loss": "chunked"}
    estimate = estimate_of("llama", **keys)
    job = job_of(estimate)
    model = build_model(job, "cpu")
    add_fused_lm_head(model)
    kept = record(model, job, fused_lm_head=True).bytes
    memory = estimate.stages[0].memory
    assert memory.activations == pytest.approx(kept["layer"] + kept["loss"], rel=0.05)
