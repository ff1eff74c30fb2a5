"""A job's defaults are ones that transformers can load, and tp splits what transformers splits."""

import pytest
import torch
import transformers
from autotune._probe.models import build_model, fake_mesh
from command import ask, run
from probe.small_models import MODELS, estimate_of, job_of
from torch.distributed.tensor import DTensor
from trl.trainer.utils import add_fused_lm_head

LAYOUT = {"tp": 2, "pp": 1, "micro_batch": 1, "zero_stage": 0}
PRESETS = {
    "llama3-8b": transformers.LlamaForCausalLM,
    "gemma2-9b": transformers.Gemma2ForCausalLM,
    "gemma3-27b": transformers.Gemma3ForConditionalGeneration,
    "gpt-oss-20b": transformers.GptOssForCausalLM,
}


def exported_attention(preset, gpu, *keys):
    job = {
        "model": preset,
        "cluster": {"gpu": gpu, "gpus": 16},
        "training": {"framework": "transformers", "seq_len": 8192, "global_batch": 16},
        "layout": {"tp": 1, "pp": 1, "micro_batch": 1},
    }
    words = ask("export --to trainer", job, *keys)["text"].split()
    return words[words.index("--attn_implementation") + 1]


@pytest.mark.parametrize("gpu", ["a100", "h100", "b200"])
@pytest.mark.parametrize(("preset", "kind"), PRESETS.items(), ids=PRESETS)
def test_the_default_attention_is_one_that_the_model_has(preset, kind, gpu):
    flash = getattr(kind, "_compatible_flash_implementations", None) or ["flash_attention_2"]
    known = ["eager", *["sdpa"] * kind._supports_sdpa, *flash * kind._supports_flash_attn]
    assert exported_attention(preset, gpu) in known


@pytest.mark.parametrize(
    ("preset", "keys"), [("mistral-7b", "sliding_window=4096"), ("llama3-8b", "document_len=512")]
)
def test_the_default_attention_needs_no_mask(preset, keys):
    assert exported_attention(preset, "h100", keys) == "flash_attention_2"


@pytest.mark.parametrize("name", sorted(set(MODELS) - {"gpt2"}))
def test_tp_is_exported_where_a_rank_holds_what_the_plan_says(name, tmp_path):
    estimate = estimate_of(name, gpus=2, layers=2, vocab=512, **LAYOUT)
    build_model(job_of(estimate), "cpu").save_pretrained(tmp_path)
    with fake_mesh(2, "cpu"):
        load = transformers.AutoModelForCausalLM.from_pretrained
        weights = load(tmp_path, distributed_config={"tp_size": 2}).parameters()
        held = sum((w.to_local() if isinstance(w, DTensor) else w).numel() for w in weights)
    done = run("export --to trainer", job_of(estimate) | {"layout": LAYOUT})
    assert done.returncode == 0 or "cannot express layout.tp" in done.stderr, done.stderr
    agrees = 4 * held == pytest.approx(estimate.stages[0].memory.weights, rel=0.002)
    assert (done.returncode == 0) == agrees


def test_trls_loss_keeps_the_whole_head_under_tp():
    def kept(vocab):
        estimate = estimate_of("llama", gpus=2, tp=2, zero_stage=3, loss="chunked", vocab=vocab)
        storages = {}

        def note(tensor):
            if not isinstance(tensor, DTensor):
                storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with fake_mesh(2, "cpu") as mesh:
            model = build_model(job_of(estimate), "cpu", mesh)
            add_fused_lm_head(model)
            tokens = torch.randint(vocab, (1, 32))
            with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
                model(input_ids=tokens, labels=tokens, fused_lm_head=True)
        return estimate.stages[0].memory.logits, sum(storages.values())

    (ours, theirs), (ours_larger, theirs_larger) = kept(1024), kept(2048)
    # Beside it the backward pass makes an fp32 gradient of it, and a 16-bit one.
    assert ours_larger - ours == pytest.approx(4 * (theirs_larger - theirs), rel=0.01)
