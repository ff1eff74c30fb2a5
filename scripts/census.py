#!/usr/bin/env python3
"""Plans each causal language model of transformers, with its default config, from Python.

A type counts if the plan has exactly the parameters of the model that transformers builds. The
exit status is 1 if any has other ones. It needs the package, with its `trace` extra.
"""

import argparse
import resource
import sys
import time
from collections import Counter

import autotune
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

JOB = {"gpu": "h100", "gpus": 8, "seq_len": 128, "global_batch": 8, "framework": "transformers"}
OUTCOMES = {
    "native": "planned natively",
    "traced": "planned from a trace",
    "refused": "refused",
    "unbuilt": "have a default config that transformers cannot build",
    "wrong": "have a wrong count",
}


def examine(model_type: str) -> tuple[str, float, str]:
    """The outcome, the CPU seconds that planning took, and what there is to say."""
    try:
        config = transformers.AutoConfig.for_model(model_type)
        with torch.device("meta"):
            built = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    except Exception as error:
        return "unbuilt", 0, f"{type(error).__name__}: {error}"
    start = time.process_time()
    try:
        plan = autotune.estimate({"model": transformers.AutoConfig.for_model(model_type)} | JOB)
    except autotune.Error as error:
        return "refused", time.process_time() - start, str(error).split("cannot be traced, as ")[-1]
    seconds = time.process_time() - start
    way = "traced" if any("is traced" in note for note in plan.notes) else "native"
    if plan.model.parameters != built:
        return "wrong", seconds, f"{way}: {plan.model.parameters:,} parameters, not {built:,}"
    return way, seconds, f"{built:,} parameters, {plan.model.active_parameters:,} active"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", metavar="MODEL_TYPE", help="only these")
    types = parser.parse_args().types or list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    transformers.logging.set_verbosity_error()
    counts: Counter[str] = Counter()
    slowest = 0.0
    for model_type in types:
        outcome, seconds, remark = examine(model_type)
        counts[outcome] += 1
        slowest = max(slowest, seconds)
        remark = " ".join(remark.split("; describe it")[0].split())[:200]
        print(f"{model_type:26}{outcome:9}{seconds:5.1f} s  {remark}", flush=True)

    print(f"\nOf {len(types)} types in transformers {transformers.__version__}:")
    for outcome, words in OUTCOMES.items():
        print(f"{counts[outcome]:5} {words}")
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"The slowest took {slowest:.1f} CPU seconds. The process held at most {memory:.1f} GB.")
    return 1 if counts["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
