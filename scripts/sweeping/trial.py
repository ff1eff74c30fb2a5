"""Takes one example through import, estimate, export and import again, as a user would."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweeping.examples import DEFAULT_GPUS, OTHER_MODEL, Example

REFUSED = 2  # the exit status of a bad input; 1 is a plan that does not fit
SECONDS = 120
NO_MODEL = re.compile("--set model|Hugging Face cache")
MOE = re.compile(
    r"moe|-a\d|8x\d|\dbx\d|gpt.oss|deepseek.v|dbrx|jamba|llama.?4|kimi|moonlight|minimax|trinity"
    r"|glm-(4\.[5-7]|5)(?!v-flash)|small-4|granite-4",
    re.I,
)
VISION = re.compile(
    r"vl|vision|llava|pixtral|ocr|ovis|multimodal|-v-|\dv\b|qwen3\.?[58]|gemma-(3n|3-(4|12|27)b|4)"
    r"|mistral-(small-3|medium)|ministral-3|magistral-small-2509",
    re.I,
)


@dataclass
class Outcome:
    example: Example
    stand_in: bool = False
    passed: int = 0  # how many of STEPS
    status: int = 0
    message: str = ""


STEPS = ("import", "are priced", "come back")


def architecture_of(model: str) -> str:
    """A model's name, without its maker and without the words that only tell how it was tuned."""
    return re.sub(r"^meta-|-(instruct|base|it)(-\d{4})?$", "", Path(model).name.lower())


def stand_in_for(model: str) -> str:
    """A preset of the same kind, going by the name."""
    if MOE.search(model):
        return "qwen3.5-35b-a3b" if VISION.search(model) else "qwen3-30b-a3b"
    return "qwen3-vl-8b" if VISION.search(model) else "qwen3-8b"


@contextmanager
def rewritten(root: Path, texts: dict[str, str]) -> Iterator[None]:
    paths = {(root / name).resolve(): text for name, text in texts.items()}
    if outside := [path for path in paths if not path.is_relative_to(root)]:
        raise ValueError(f"{outside[0]} is outside the project")
    before = {path: path.read_bytes() for path in paths if path.exists()}
    for path, text in paths.items():
        path.write_text(text)
    try:
        yield
    finally:
        for path in paths:
            path.unlink()
        for path, content in before.items():
            path.write_bytes(content)


class Failure(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Trial:
    binary: Path
    root: Path  # a copy of the project, since exports are written into it
    configs: dict[str, Path]  # by architecture_of

    def ask(self, *arguments: str) -> dict[str, Any]:
        command = [str(self.binary), *arguments, "--json"]
        try:
            done = subprocess.run(
                command, cwd=self.root, capture_output=True, text=True, timeout=SECONDS
            )
        except subprocess.TimeoutExpired:
            raise Failure(-1, f"no answer in {SECONDS} s") from None
        if done.returncode not in (0, 1) or not done.stdout:
            raise Failure(done.returncode, done.stderr.strip())
        answer: dict[str, Any] = json.loads(done.stdout)
        return answer

    def imported(self, outcome: Outcome) -> list[str]:
        """The arguments that import it. The model is autotune's own find, a config or a preset."""
        example = outcome.example
        gpus = example.gpus or DEFAULT_GPUS
        gpu = "b200" if "mxfp8" in example.name else "h100"  # only Blackwell has that format
        given = [*example.files, "--set", f"gpu={gpu}"]
        given += [] if example.counts_gpus else ["--set", f"gpus={gpus}"]
        try:
            self.ask("import", *given)
        except Failure as failure:
            # An encoder would count with a decoder in its place, and so would a refused model.
            if example.left_out == OTHER_MODEL or not NO_MODEL.search(str(failure)):
                raise
            config = self.configs.get(architecture_of(example.model))
            outcome.stand_in = config is None
            given += ["--set", f"model={config or stand_in_for(example.model)}"]
            self.ask("import", *given)
        return given

    def round_trip(self, example: Example, given: list[str]) -> None:
        launch = self.ask("export", *given, "--like", example.files[0])
        if launch["changes"] and not launch["files"]:
            raise Failure(0, "the export lists the changes, to be made by hand")
        with rewritten(self.root, {file["path"]: file["text"] for file in launch["files"]}):
            layout = self.ask("estimate", *given)["layout"]
        plan = launch["layout"]
        if example.counts_gpus:  # a packed micro-batch comes back as its tokens
            del plan["micro_batch"]
        wrong = [f"{key} {plan[key]} as {layout[key]}" for key in plan if plan[key] != layout[key]]
        if wrong:
            raise Failure(0, "the plan comes back with " + ", ".join(wrong))

    def run(self, example: Example) -> Outcome:
        outcome = Outcome(example)
        with rewritten(self.root, example.written):
            try:
                given = self.imported(outcome)
                outcome.passed += 1
                if not example.left_out:
                    self.ask("estimate", *given)
                    outcome.passed += 1
                    self.round_trip(example, given)
                    outcome.passed += 1
            except Failure as failure:
                outcome.status, outcome.message = failure.status, str(failure)
        return outcome
