"""In transformers' own classes, the names that an export gives peft adapt what the plan counts."""

import os
from unittest import mock

import autotune
import peft
import pytest
import torch
import transformers
from trl import ModelConfig, TrlParser
from trl.trainer.utils import get_peft_config

GEMMA_EXPERTS = {
    "enable_moe_block": True,
    "num_experts": 8,
    "top_k_experts": 2,
    "moe_intermediate_size": 512,
    "hidden_size_per_layer_input": 0,
}
CLASSES = {
    "Gemma4ForConditionalGeneration": {"text_config": GEMMA_EXPERTS, "vision_config": {}},
    "GptOssForCausalLM": {},
    "GraniteMoeForCausalLM": {},
    "MiMoV2FlashForCausalLM": {},
    "NemotronHForCausalLM": {},
    "OlmoeForCausalLM": {},
    "Phi3ForCausalLM": {},
    "Qwen3_5MoeForCausalLM": {},
    "Qwen3VLMoeForConditionalGeneration": {},
}
JOB = {
    "cluster": {"gpu": "b300", "gpus": 16},
    "training": {"framework": "transformers", "seq_len": 64, "global_batch": 16, "loss": "chunked"},
    "layout": {"tp": 1, "pp": 1, "micro_batch": 1, "zero_stage": 0},
}


@pytest.mark.parametrize(
    "lora",
    [
        {},
        {"targets": ["q_proj", "o_proj"], "target_experts": True},
        {"targets": ["v_proj"], "modules_to_save": ["embed_tokens"]},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", CLASSES)
def test_the_exported_names_train_the_plans_parameters(name, lora, tmp_path):
    kind = getattr(transformers, name)
    config = kind.config_class(architectures=[name], **CLASSES[name])
    config.save_pretrained(tmp_path)
    plan = autotune.estimate(JOB | {"model": str(tmp_path)}, lora={"rank": 8} | lora)
    (tmp_path / "sft.yaml").write_text(plan.export("trl").text)
    with mock.patch.dict(os.environ):  # the file sets variables
        arguments, _ = TrlParser(ModelConfig).parse_args_and_config(
            ["--config", str(tmp_path / "sft.yaml")], return_remaining_strings=True
        )
    with torch.device("meta"):
        settings = get_peft_config(arguments)
        model = peft.get_peft_model(kind(config), settings, low_cpu_mem_usage=True)
    theirs, _ = model.get_nb_trainable_parameters()
    # The plan has no adapter on Gemma 4's router, which is a linear module.
    close = 0.05 if name.startswith("Gemma") and not lora else 0
    assert plan.model.trainable_parameters == pytest.approx(theirs, rel=close)
