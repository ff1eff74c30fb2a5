"""What a user reads, and the code in it: the Markdown, the examples' comments and --help."""

import functools
import re
import shlex
import textwrap
from typing import NamedTuple

from command import ROOT, autotune

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
SHELL = ("", "sh", "bash")
PROGRAM = r"(?:autotune|build/autotune|scripts/run\.sh)"


class Snippet(NamedTuple):
    place: str
    text: str


def place(name, text, match):
    line = text.count("\n", 0, match.start()) + 1
    return f"{name}:{line}"


def name_of(path):
    return str(path.relative_to(ROOT))


@functools.cache
def help_texts():
    """By verb; the command's own is under ""."""
    top = autotune("--help").stdout
    verbs = re.findall(r"^  (\w+) ", top.split("Verbs:")[1].split("\n\n")[0], re.MULTILINE)
    return {"": top} | {verb: autotune(verb, "--help").stdout for verb in verbs}


def example_texts():
    files = (path for path in sorted(ROOT.glob("examples/**/*")) if path.is_file())
    return {name_of(path): path.read_text() for path in files if path.suffix != ".pyc"}


def prose(page):
    """The page with its fenced blocks blanked, so that lines keep their numbers."""
    return FENCE.sub(lambda match: "\n" * match[0].count("\n"), page.read_text())


def all_fenced():
    for page in PAGES:
        text = page.read_text()
        for match in FENCE.finditer(text):
            yield match[1], Snippet(place(name_of(page), text, match), textwrap.dedent(match[2]))


def fenced(*languages):
    return [snippet for language, snippet in all_fenced() if language in languages]


def inline():
    texts = {name_of(page): prose(page) for page in PAGES} | example_texts()
    return [
        Snippet(place(name, text, match), " ".join(match[1].split()))
        for name, text in texts.items()
        for match in re.finditer(r"`([^`]+)`", text)
    ]


def commands_in(script):
    """As bash divides them: a command goes on after a backslash, and inside quotes."""
    command = ""
    for line in script.splitlines(keepends=True):
        command += line
        try:
            words = shlex.split(command, comments=True)
        except ValueError:
            continue
        if not line.endswith("\\\n"):
            yield from [command.strip()] if words else []
            command = ""
    assert not command, f"this never ends: {command}"


def is_synopsis(script):
    """One command, with a word such as JOB or PATH... to fill in."""
    first, *others = commands_in(script)
    blank = any(
        re.fullmatch(r"[A-Z]+(\.\.\.)?", word) for word in shlex.split(first, comments=True)
    )
    return blank and not others and first.startswith("autotune ")


def is_mention(command):
    """A verb and its options, with nothing to work on."""
    words = command.split()
    return len(words) < 3 or (words[2].startswith("--") and "--self-check" not in words)


def scripts():
    """Each is one or more commands, to be run in order in one folder."""
    found = [block for block in fenced(*SHELL) if "─" not in block.text]  # not the diagrams
    for where, text in inline():
        if re.match(rf"{PROGRAM} ", text) and not is_mention(text):
            found.append(Snippet(where, text))
        elif re.match(r"--set '?[a-z_.]+=\S", text):
            found.append(Snippet(where, f"autotune search job.yaml {text}"))
    helps = {f"{verb} --help".strip(): text for verb, text in help_texts().items()}
    for name, text in (example_texts() | helps).items():
        for match in re.finditer(r"^(?:#|//)? *(?=autotune \w+ )", text, re.MULTILINE):
            found.append(Snippet(place(name, text, match), next(commands_in(text[match.end() :]))))
    return [script for script in found if not is_synopsis(script.text)]
