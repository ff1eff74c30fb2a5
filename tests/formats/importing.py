"""Imports text as a user's files."""

import autotune

SIZES = "--num-layers 8 --hidden-size 512 --num-attention-heads 8 --vocab-size 1024"
RUN = "--seq-length 256 --micro-batch-size 1 --global-batch-size 64 --bf16"
FLAGS = f"{SIZES} {RUN}"
COMMAND = f"torchrun --nnodes 2 --nproc_per_node 8 pretrain_gpt.py {FLAGS}"


def imported(folder, files, **keys):
    """`files` is a script's text, or texts by their names."""
    texts = {"train.sh": files} if isinstance(files, str | bytes) else files
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return autotune.import_job(*(folder / name for name in texts), **keys)


def holds(section, **expected):
    assert {key: section.get(key) for key in expected} == expected


def mentions(sentences, *words):
    return any(all(word in sentence for word in words) for sentence in sentences)
