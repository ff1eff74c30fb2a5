"""What the Trainer and Accelerate make of a front end's arguments, up to where training starts."""

import contextlib
import os
from types import SimpleNamespace
from unittest import mock

import one_rank
import torch
import transformers
from accelerate import DistributedType
from accelerate.commands import launch
from one_rank import WORDS, replace, replace_everywhere
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import CheckpointWrapper
from torch.distributed.fsdp import CPUOffloadPolicy
from transformers import AutoConfig, Trainer

import deepspeed  # noqa: F401  isort: skip  once, and not in each child

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]


def through_accelerate(words):
    """Runs `accelerate launch WORDS` up to its workers, and takes on their environment.

    Returns their number, and the program with its arguments.
    """
    started = {}

    class Started(Exception):
        pass

    def start(*_, env=None, **__):
        started.update(env or os.environ)
        raise Started

    args = launch.launch_command_parser().parse_args(words)
    with (
        contextlib.suppress(Started),
        mock.patch("torch.distributed.run.run", start),
        mock.patch("subprocess.Popen", start),
        mock.patch("accelerate.utils.launch.is_port_in_use", return_value=False),
        mock.patch("accelerate.utils.launch.is_fp8_available", return_value=True),
        mock.patch("torch.cuda.device_count", return_value=8),
    ):
        launch.launch_command(args)
    os.environ.update(started)
    return args.num_processes, [args.training_script, *args.training_script_args]


def launched(command, gpus):
    """The number of ranks, and the words that each is started with."""
    os.environ.update(command.environment)
    if command.words[:2] == ["accelerate", "launch"]:
        return through_accelerate(command.words[2:])
    return gpus, command.words


def join(gpus):
    one_rank.join(gpus)
    packages = ("transformers", "accelerate", "axolotl", "llamafactory", "swift")
    for what in ("torch_bf16_gpu", "torch_tf32", "bf16", "fp8"):
        replace_everywhere(f"is_{what}_available", lambda *_: True, *packages)

    def backend(_, cpu=False, sagemaker_dp=False, backend=None):
        return backend or "nccl", DistributedType.MULTI_GPU

    replace("accelerate.state.PartialState._prepare_backend", backend)
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    # FSDP 1's plugin looks for a GPU, in one of two ways by the version.
    replace_everywhere("is_cuda_available", lambda: True, "accelerate.utils.dataclasses")
    on_cuda = mock.Mock(return_value=("cuda", True))
    replace_everywhere("get_torch_accelerator_backend", on_cuda, "accelerate.utils.dataclasses")
    replace("deepspeed.comm.init_distributed", mock.Mock())
    replace("transformers.modeling_utils.is_deepspeed_zero3_enabled", lambda: False)  # no weights


def watch_loading():
    """From here on, from_pretrained builds an empty model. Returns what it was asked for."""
    asked = SimpleNamespace(dtype=None, bits=None)

    def build(cls, path, *, config=None, quantization_config=None, **keys):
        config = config or AutoConfig.from_pretrained(path)
        dtype = keys.get("dtype") or keys.get("torch_dtype") or "auto"
        dtype = config.dtype if dtype == "auto" else dtype
        asked.dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
        asked.bits = bits_of(quantization_config)
        return empty(cls, config, asked.dtype)

    transformers.PreTrainedModel.from_pretrained = classmethod(build)
    return asked


def empty(cls, config, dtype):
    config._attn_implementation = "eager"
    with torch.device("meta"):
        return cls(config).to(dtype)


def empty_model(folder, dtype):
    config = AutoConfig.from_pretrained(folder)
    return empty(getattr(transformers, config.architectures[0]), config, dtype)


def bits_of(quantization):
    if quantization is None or getattr(quantization, "dequantize", False):
        return None
    if hasattr(quantization, "load_in_4bit"):
        four = "4, twice" if quantization.bnb_4bit_use_double_quant else 4
        return four if quantization.load_in_4bit else 8
    return getattr(quantization, "bits", 8)  # EETQ has only 8


def adapters_of(model, bits):
    """From the layers that peft has wrapped."""
    ranks, dora = {}, False
    for path, layer in model.named_modules():
        if hasattr(layer, "lora_A") and layer.r:
            dora = dora or len(layer.lora_magnitude_vector) > 0
            name = getattr(layer, "parameter_name", path.rpartition(".")[2])
            names = ["gate_proj", "up_proj"] if name == "gate_up_proj" else [name]
            ranks |= dict.fromkeys(names, max(layer.r.values()))
    if not ranks:
        return {"lora_rank": None}
    targets = sorted(ranks.keys() & PROJECTIONS)
    return {
        "lora_rank": min(ranks.values()),
        "lora_targets": targets,
        "lora_bits": bits,
        "dora": dora,
    }


def fsdp_facts(plugin):
    if plugin.fsdp_version == 2:
        strategy = "FULL_SHARD" if plugin.reshard_after_forward else "SHARD_GRAD_OP"
        offloads = isinstance(plugin.cpu_offload, CPUOffloadPolicy)
    else:
        strategy = (plugin.sharding_strategy or plugin.reshard_after_forward).name
        offloads = plugin.cpu_offload.offload_params
    if strategy == "NO_SHARD":
        return {"sharder": "none"}
    reshards = strategy in ("FULL_SHARD", "HYBRID_SHARD")
    return {"sharder": "fsdp", "reshard": reshards, "offload": "parameters" if offloads else "none"}


def zero_facts(config):
    zero = config.get("zero_optimization", {})
    stage = zero.get("stage", 0)

    def offloads(what):
        return (zero.get(f"offload_{what}") or {}).get("device") in ("cpu", "nvme")

    offload = "optimizer" if offloads("optimizer") else "none"
    offload = "parameters" if stage == 3 and offloads("param") else offload
    return {"sharder": "deepspeed", "zero_stage": stage, "offload": offload}


def matrix_dtype(model):
    return next(weight.dtype for name, weight in model.named_parameters() if "o_proj" in name)


def trains_in_fp32(model):
    return all(each.dtype == torch.float32 for each in model.parameters() if each.requires_grad)


def is_recomputed(module):
    return isinstance(module, CheckpointWrapper) or vars(module).get("gradient_checkpointing")


def trainer_facts(args, model, loaded, *, tp=1, cp=1, fsdp2_upcasts=True):
    """`tp` and `cp` are for a front end that splits the model or the sequence by itself."""
    trainer = object.__new__(Trainer)
    trainer.args, trainer.model = args, model
    trainer._train_batch_size = args.per_device_train_batch_size
    trainer.create_accelerator_and_postprocess()
    state = trainer.accelerator.state
    mixed = state.mixed_precision
    given = vars(args)  # the argument has two names, by the version of transformers
    recomputes = given.get("activation_checkpointing") or given.get("gradient_checkpointing")
    recomputes = recomputes or any(map(is_recomputed, model.modules()))
    offloads = given.get("activation_offloading")
    masters = trains_in_fp32(model)

    facts = {"sharder": "none", "offload": "none"}
    if trainer.is_deepspeed_enabled:
        state.deepspeed_plugin.hf_ds_config.trainer_config_finalize(args, model, 1000)
        config = state.deepspeed_plugin.deepspeed_config
        facts = zero_facts(config)
        halves = [word for word in ("bf16", "fp16") if config.get(word, {}).get("enabled")]
        mixed = "fp8" if mixed == "fp8" else next(iter(halves), "fp32")
        masters = not config.get("bf16", {}).get("bf16_master_weights_and_grads")
        tp = max(tp, config.get("tensor_parallel", {}).get("autotp_size", 1))
    elif trainer.is_fsdp_enabled:
        plugin = state.fsdp_plugin
        facts = fsdp_facts(plugin)
        if facts["sharder"] == "fsdp" and args.gradient_accumulation_steps > 1:
            options = trainer.accelerator.gradient_state.plugin_kwargs
            facts["syncs"] = options.get("sync_each_batch", False)
        recomputes = recomputes or plugin.activation_checkpointing
        offloads = offloads or getattr(plugin, "activation_checkpointing_offload", False)
        masters |= mixed != "no" and (plugin.fsdp_version == 1 or fsdp2_upcasts)
    if mesh := trainer.accelerator.parallelism_config:
        tp, cp = max(tp, mesh.tp_size), max(cp, mesh.cp_size * getattr(mesh, "sp_size", 1))
        facts |= {"replicas": mesh.dp_replicate_size} if facts["sharder"] == "fsdp" else {}

    micro_batch, accumulation = args.per_device_train_batch_size, args.gradient_accumulation_steps
    return facts | {
        "gpus": args.world_size,
        "micro_batch": micro_batch,
        "accumulation": accumulation,
        "global_batch": micro_batch * accumulation * args.world_size // (tp * cp),
        "precision": WORDS[matrix_dtype(model)] if mixed == "no" else mixed,
        "loaded_in": WORDS[loaded],
        "master_weights": masters,
        "recompute": "full" if recomputes else "none",
        "skips_layers": False,
        "offloads_activations": bool(offloads),
        "tp": tp,
        "cp": cp,
    }
