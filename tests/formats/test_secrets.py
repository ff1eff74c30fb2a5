"""A job file gets shared, and so do errors: neither repeats what `import` has no use for."""

import json

import command
import pytest
from importing import COMMAND

SECRET = "s3cr3t"
BRIDGE = "model: {seq_length: 512}\ntrain: {global_batch_size: 8, micro_batch_size: 1}\n"
DEEPSPEED = {"train_batch_size": 64, "wandb": {"api_key": SECRET}}
URL = f"https://me:{SECRET}@example.org/a.sh?token={SECRET}/x"

READ = {
    "flag": f"{COMMAND} --bucket-key {SECRET}",
    "joined": f"{COMMAND} --bucket-key={SECRET}",
    "variable": f"export KEY={SECRET}\nHF_TOKEN=$KEY {COMMAND} --bucket-key $KEY --pin 424242",
    "one word": f'A=("--bucket-key {SECRET}")\n{COMMAND} "${{A[@]}}"',
    "short option": f"{COMMAND} --optimizer sgd -p {SECRET}",
    "assignment": f"{COMMAND} --seq-length 256 token={SECRET}",
    "costly flag": f"{COMMAND} --yaml-cfg '{URL}'",
    "sourced": f"source '{URL}'\n{COMMAND}",
    "offload": f"{COMMAND} --offload-url '{URL}'",
    "deepspeed": {"a.sh": COMMAND, "ds.json": json.dumps(DEEPSPEED)},
    "bridge": {
        "a.yaml": f"{BRIDGE}tokenizer: {{hf_token: {SECRET}}}",
        "a.sh": f"torchrun run.py logger.wandb_key={SECRET} model.token={SECRET}",
    },
}
REFUSED = {
    "after a switch": f"{COMMAND} --swiglu {SECRET}",
    "after a size": f"{COMMAND} --seq-length 256 {SECRET}",
    "json": {"ds.json": f'{{"train_batch_size": 8, "key": "{SECRET}" x}}'},
    "yaml": {"a.yaml": f"{BRIDGE}password: *{SECRET}"},
    "section": {"a.yaml": f"{BRIDGE}tokenizer: '{URL}'"},
}


@pytest.mark.parametrize("options", [[], ["--json"]], ids=["text", "json"])
@pytest.mark.parametrize("case", READ | REFUSED)
def test_no_secret_is_repeated(case, options, tmp_path):
    files = (READ | REFUSED)[case]
    files = files if isinstance(files, dict) else {"train.sh": files}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    model = ["--set", "model=llama3-8b"] if "a.yaml" in files else []
    done = command.autotune("import", *files, *model, *options, cwd=tmp_path)
    assert done.returncode == (0 if case in READ else 2), done.stderr
    for secret in (SECRET, "424242"):
        assert secret not in done.stdout + done.stderr
