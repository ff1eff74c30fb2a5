"""Real steps of TRL's DPO and GRPO on the CPU peak where their phases say."""

import autotune
import datasets
import pytest
import tokenizers
import torch
import transformers
import trl
from autotune._probe.meters import CpuMeter
from autotune._probe.models import build_model
from probe.small_models import job_of

# On a CPU, TRL's loss makes fp32 copies of the logits where its kernel works in place. A small
# vocabulary keeps those out of the comparison.
VOCAB, PROMPT, RESPONSE = 64, 16, 48
MODEL = {"base": "qwen3-8b", "layers": 6, "hidden": 128, "ffn_hidden": 384, "vocab": VOCAB}
MODEL |= {"heads": 4, "kv_heads": 2, "head_dim": 32}
CUBLAS_WORKSPACES = 2 * 32 * 2**20  # which a CPU lacks


def planned(rl, micro_batch, micro_batches, recompute, wide):
    return autotune.estimate(
        {"model": MODEL},
        gpu="h100",
        gpus=1,
        framework="transformers",
        seq_len=PROMPT + RESPONSE,
        global_batch=micro_batch * micro_batches,
        master_weights=wide,
        rl={"prompt_tokens": PROMPT, "response_tokens": RESPONSE} | rl,
        layout={"micro_batch": micro_batch, "zero_stage": 0, "recompute": recompute},
    )


def tokenizer():
    words = {f"w{index}": index for index in range(VOCAB)}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="w0"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="w0", eos_token="w1"
    )


def text(words):
    return "".join(f" w{index}" for index in torch.randint(10, VOCAB, (words,)).tolist())


def arguments(plan, folder):
    return {
        "output_dir": folder,
        "use_cpu": True,
        "bf16": True,
        "max_steps": 2,
        "per_device_train_batch_size": plan.layout.micro_batch,
        "gradient_accumulation_steps": plan.micro_batches,
        "gradient_checkpointing": plan.layout.recompute == "full",
        "optim": "adamw_torch_fused",
        "save_strategy": "no",
        "report_to": [],
    }


class Peaks:
    """The most that is allocated inside each watched call, and outside all of them."""

    def __init__(self):
        self.meter = CpuMeter()
        self.of = {}

    def close(self, name):
        self.of[name] = max(self.of.get(name, 0), self.meter.take_peak())

    def watch(self, owner, method, name_of):
        inner = getattr(owner, method)

        def watched(*given, **named):
            name = name_of(*given, **named)
            self.close("update")
            result = inner(*given, **named)
            self.close(name)
            return result

        setattr(owner, method, watched)

    def hold_to(self, plan, names):
        self.close("update")
        ours = {phase.name: phase.peak_allocated_bytes - CUBLAS_WORKSPACES for phase in plan.phases}
        assert {name: ours[name] for name in names} == pytest.approx(
            {name: self.of[name] for name in names}, rel=0.1
        )


@pytest.fixture
def peaks():
    torch.set_num_threads(1)
    counted = Peaks()
    yield counted
    counted.meter.stop_counting()


def counted(model):
    """Loading maps the file, which no operator allocates."""
    for weight in model.parameters():
        weight.data = weight.data.clone()
    return model


def load(plan, folder, peaks):
    """Gives a function that loads the policy. TRL reads GRPO's reference from its folder."""
    job = job_of(plan)
    del job["rl"]
    dtype = torch.float32 if plan.training.master_weights else torch.bfloat16
    build_model(job, "cpu").save_pretrained(folder)
    peaks.meter.start_counting()

    loaded = transformers.AutoModelForCausalLM.from_pretrained
    return lambda: counted(loaded(folder, dtype=dtype))


CASES = pytest.mark.parametrize(
    ("micro_batch", "micro_batches", "recompute", "wide"),
    [(2, 2, "none", True), (2, 1, "none", False), (2, 2, "full", False)],
)


@CASES
def test_dpo(micro_batch, micro_batches, recompute, wide, peaks, tmp_path):
    plan = planned({"algorithm": "dpo"}, micro_batch, micro_batches, recompute, wide)
    model = load(plan, tmp_path, peaks)
    pair = {"prompt": text(PROMPT), "chosen": text(RESPONSE - 1), "rejected": text(RESPONSE - 1)}
    trainer = trl.DPOTrainer(
        model(),
        model(),
        trl.DPOConfig(max_length=PROMPT + RESPONSE, **arguments(plan, tmp_path)),
        train_dataset=datasets.Dataset.from_list([pair] * 32),
        processing_class=tokenizer(),
    )
    peaks.watch(trainer.ref_model, "forward", lambda *_, **__: "reference_logprobs")
    peaks.meter.take_peak()
    trainer.train()
    peaks.hold_to(plan, ["reference_logprobs", "update"])


@CASES
def test_grpo(micro_batch, micro_batches, recompute, wide, peaks, tmp_path):
    rollouts = 2 * micro_batch * micro_batches
    plan = planned({"rollouts": rollouts}, micro_batch, micro_batches, recompute, wide)
    model = load(plan, tmp_path, peaks)
    config = trl.GRPOConfig(
        **arguments(plan, tmp_path) | {"max_steps": 3},
        beta=0.04,
        num_generations=2,
        generation_batch_size=rollouts,
        max_completion_length=RESPONSE,
    )
    trainer = trl.GRPOTrainer(
        model(),
        lambda completions, **_: [float(index) for index in range(len(completions))],
        config,
        train_dataset=datasets.Dataset.from_list([{"prompt": text(PROMPT)}] * 64),
        processing_class=tokenizer(),
    )
    counted(trainer.ref_model.to(trainer.model.dtype))
    # The engine would generate. Here the policy's own loop is replaced by random tokens.
    trainer.model.generate = lambda input_ids, **_: torch.cat(
        [input_ids, torch.randint(10, VOCAB, (len(input_ids), RESPONSE))], dim=1
    )

    def phase(model, *_, **__):
        if torch.is_grad_enabled():
            return "update"
        return "reference_logprobs" if model is trainer.ref_model else "old_logprobs"

    peaks.watch(trainer, "_get_per_token_logps_and_entropies", phase)
    peaks.meter.take_peak()
    trainer.train()
    peaks.hold_to(plan, ["old_logprobs", "reference_logprobs", "update"])
