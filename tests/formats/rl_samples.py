"""Files of the libraries of reinforcement learning, and seeded jobs for them."""

import random

from command import ROOT

VERL = (ROOT / "examples/trainers/verl.sh").read_text()

VERL_PPO = """\
DEVICE=${DEVICE:-$(python3 -c 'import torch_npu' 2>/dev/null && echo npu || echo gpu)}
case $DEVICE in gpu) TP=2 ;; npu) TP=8 ;; esac
ACTOR=(
    actor_rollout_ref.model.path="${HOME}/models/Qwen3-8B"
    actor_rollout_ref.actor.ppo_mini_batch_size=128
    actor_rollout_ref.actor.use_dynamic_bsz=True
    actor_rollout_ref.actor.ppo_max_token_len_per_gpu=$((2 * 2048))
    actor_rollout_ref.actor.megatron.tensor_model_parallel_size=$TP
    actor_rollout_ref.actor.megatron.context_parallel_size=2
    actor_rollout_ref.actor.megatron.param_offload=True
    "actor_rollout_ref.actor.megatron.optimizer_offload=True"
    +actor_rollout_ref.actor.megatron.override_transformer_config.recompute_granularity=full
    +actor_rollout_ref.actor.megatron.override_transformer_config.recompute_method=uniform
    +actor_rollout_ref.actor.megatron.override_transformer_config.recompute_num_layers=1
)
python3 -m verl.trainer.main_ppo --config-name ppo_megatron_trainer "${ACTOR[@]}" \\
    critic.model.path=Qwen/Qwen3-8B critic.megatron.tensor_model_parallel_size=4 \\
    data.train_batch_size=512 data.max_response_length=1536 \\
    actor_rollout_ref.rollout.name=sglang trainer.nnodes=2 $@ 2>&1 | tee train.log
"""

NEMO_BASE = """\
grpo: {num_prompts_per_step: 64, num_generations_per_prompt: 8}
loss_fn: {reference_policy_kl_penalty: 0.01}
policy:
  model_name: Qwen/Qwen3-8B
  precision: bfloat16
  train_global_batch_size: 256
  train_micro_batch_size: 2
  max_total_sequence_length: 1024
  dtensor_cfg: {enabled: true, tensor_parallel_size: 1}
  megatron_cfg:
    enabled: false
    num_layers_in_first_pipeline_stage: 16
    num_layers_in_last_pipeline_stage: 20
  dynamic_batching: {enabled: false}
  sequence_packing:
    enabled: true
    train_mb_tokens: ${mul:${policy.max_total_sequence_length}, ${policy.train_micro_batch_size}}
    logprob_mb_tokens: ${.train_mb_tokens}
  generation:
    backend: vllm
    max_new_tokens: ${policy.max_total_sequence_length}
    vllm_cfg: {tensor_parallel_size: 1, gpu_memory_utilization: 0.6}
    colocated: {enabled: true, resources: {gpus_per_node: null, num_nodes: null}}
cluster: {gpus_per_node: 8, num_nodes: 1}
"""

NEMO = """\
defaults: base.yaml
policy:
  max_total_sequence_length: 4096  # long answers
  dtensor_cfg:
    enabled: false
  megatron_cfg:
    enabled: true
    tensor_model_parallel_size: 4
    pipeline_model_parallel_size: 2
    activation_checkpointing: true
"""

NEMO_SCRIPT = """\
uv run examples/run_grpo.py --config recipe.yaml cluster.num_nodes=3 \\
  policy.generation.colocated.enabled=false ++grpo.async_grpo.enabled=true \\
  policy.generation.colocated.resources.num_nodes=1 \\
  policy.generation.colocated.resources.gpus_per_node=8
"""

SLIME_MODEL = """\
MODEL_ARGS=(--num-layers 8 --hidden-size 1024 --ffn-hidden-size 4096 --num-attention-heads 8
  --swiglu --disable-bias-linear --position-embedding-type rope --vocab-size 32000)
"""

SLIME = """\
HERE="$(cd "$(dirname "$0")" && pwd)"
source "${HERE}/models/small.sh"
ray start --head --num-gpus 8
ray job submit -- python3 train.py \\
  --actor-num-nodes 1 \\
  --actor-num-gpus-per-node 8 \\
  --colocate \\
  ${MODEL_ARGS[@]} \\
  --hf-checkpoint $BASE/small-v2/ \\
  --num-rollout 100 \\
  --rollout-batch-size 32 \\
  --n-samples-per-prompt 8 \\
  --num-steps-per-rollout 2 \\
  --rollout-max-prompt-len 512 \\
  --rollout-max-response-len 3584 \\
  --tensor-model-parallel-size 4 \\
  --sequence-parallel \\
  --use-dynamic-batch-size \\
  --max-tokens-per-gpu 9216 \\
  --rollout-num-gpus-per-engine 4 \\
  --sglang-mem-fraction-static 0.7
"""

TRL_DPO = """\
model_name_or_path: Qwen/Qwen3-8B
dataset_name: pairs
beta: 0.1
max_length: 2048
per_device_train_batch_size: 2
gradient_accumulation_steps: 4
num_processes: 8
"""

TRL_GRPO = """\
trl grpo --model_name_or_path Qwen/Qwen3-8B --num_processes 8 --use_vllm true --use_peft true \\
  --dtype bfloat16 --per_device_train_batch_size 2 --gradient_accumulation_steps 4 \\
  --steps_per_generation 8 --max_completion_length 1024 --vllm_max_model_length 1536
"""

# The first file of each is the one to name.
SAMPLES = {
    "verl on FSDP": {"train.sh": VERL},
    "verl's PPO on Megatron": {"train.sh": VERL_PPO},
    "NeMo-RL on DTensor": {"base.yaml": NEMO_BASE},
    "NeMo-RL on Megatron": {"recipe.yaml": NEMO, "base.yaml": NEMO_BASE},
    "NeMo-RL's script": {"train.sh": NEMO_SCRIPT, "recipe.yaml": NEMO, "base.yaml": NEMO_BASE},
    "slime": {"train.sh": SLIME, "models/small.sh": SLIME_MODEL},
    "TRL's DPO": {"dpo.yaml": TRL_DPO},
    "TRL's GRPO": {"train.sh": TRL_GRPO},
}

SIZES = [("llama3.2-1b", 1), ("llama3.2-1b", 4), ("qwen3-8b", 8), ("qwen3-8b", 16)]
SIZES += [("qwen3-32b", 16), ("qwen3-30b-a3b", 32), ("deepseek-v2-lite", 16)]


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(files))


def seeded_job(library, seed):
    """It states what a user would, and leaves the layouts to the search."""
    dice = random.Random(f"{library} {seed}")
    frameworks = ["transformers", "deepspeed"] if library == "trl" else ["megatron", "fsdp"]
    framework = frameworks[seed % 2]
    algorithms = {"verl": "grpo grpo ppo", "nemo-rl": "grpo grpo ppo dpo", "trl": "grpo dpo"}
    algorithm = dice.choice(algorithms[library].split())
    model, gpus = dice.choice(SIZES)
    training = {"framework": framework, "global_batch": 128}
    training["seq_len"] = dice.choice([1024, 5000, 32768])
    if dice.random() < 0.2 and (library, framework) != ("nemo-rl", "fsdp"):
        training["lora"] = {"rank": 16}
    rl = {"algorithm": algorithm}
    if algorithm != "dpo":
        rl |= {"rollouts": dice.choice([128, 512]), "reference": dice.random() < 0.6}
        rl["rollout"] = {"engine": "vllm"}
    if algorithm == "grpo" and library != "trl":
        rl["packing"] = dice.random() < 0.8
        rl["rollout"]["engine"] = dice.choice(["vllm", "vllm", "sglang"])
    cluster = {"gpu": dice.choice(["h100", "a100-80gb"]), "gpus": gpus}
    return {"model": model, "cluster": cluster, "training": training, "rl": rl}
