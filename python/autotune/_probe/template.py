"""A user's command with placeholders, such as `torchrun pretrain_gpt.py {flags}`."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from autotune import _core
from autotune._error import Error

# Not ${NAME}, which is for a shell that the command may start.
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_][\w-]*)\}")


class Template:
    def __init__(self, command: str, known: Sequence[str]) -> None:
        try:
            self._words = shlex.split(command)
        except ValueError as error:
            raise Error(f"--run cannot be split into words: {str(error).lower()}") from error
        self.names = {name for word in self._words for name in _PLACEHOLDER.findall(word)}
        choices = " ".join(f"{{{name}}}" for name in known)
        if unknown := sorted(self.names.difference(known)):
            raise Error(f"--run has the unknown placeholder {{{unknown[0]}}}; use {choices}")
        if not self.names - {"scratch"}:
            raise Error(f"--run has no placeholder, so every run would be the same; use {choices}")
        _core.check_trial_command(os.fsencode(command))

    def expand(self, values: Mapping[str, str | list[str]]) -> list[str]:
        """A list gives separate arguments; inside a word, as for `bash -c`, it is quoted."""

        def text(match: re.Match[str]) -> str:
            value = values[match[1]]
            return value if isinstance(value, str) else shlex.join(value)

        arguments: list[str] = []
        for word in self._words:
            whole = _PLACEHOLDER.fullmatch(word)
            if whole and isinstance(value := values[whole[1]], list):
                arguments += value
            else:
                arguments.append(_PLACEHOLDER.sub(text, word))
        return arguments
