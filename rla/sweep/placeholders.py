"""`{name}` in a sweep's command, which takes a trial's value in place of `--name value`."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence

from rla.errors import ConfigError
from rla.sweep.values import Cell, Value

# Not a shell's or Hydra's `${name}`, nor `{{name}}`.
_PLACEHOLDER = re.compile(r"(?<![${])\{(\w[\w./@-]*)\}")
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
#: Where a shell's code takes its arguments.
_READS_ARGUMENTS = re.compile(r"\$\{?[!#]?[0-9@*]|\bgetopts\b|\bfor \w+\s*(;|do\b)")
_ALL_ARGUMENTS, _FIRST_WORD = re.compile(r"\$\{?[@*]"), re.compile(r"\$\{?0")


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"(?i)python[\d.]*w?(\.exe)?", os.path.basename(program)))


class CommandTemplate:
    """Braces around anything but one of `names` are text."""

    def __init__(self, command: Sequence[str], names: Collection[str]) -> None:
        self._command = list(command)
        #: By the index of a word, the names in it.
        self.places: dict[int, list[str]] = {}
        for index, word in enumerate(command):
            found = [name for name in _PLACEHOLDER.findall(word) if name in names]
            # In Python's code, braces are its own.
            if found and not is_python(self._interpreter_of(index)):
                self.places[index] = list(dict.fromkeys(found))
        self.names = {name for found in self.places.values() for name in found}
        partial = {name for name in self.names if not any(_is_whole(name, word) for word in command)}
        # A folder named after the seed must not leave all trials with the script's own.
        self._consumed = self.names - (partial & {"seed"})
        choosing = {name for index in self.places for name in self.places[index] if self._is_choice(index)}
        #: Those that are not passed, and may be mere labels, as in `--out runs/{lr}`.
        self.only_labels = partial - choosing - {"seed"}

    def filled(self, cell: Mapping[str, Value]) -> list[str]:
        command = list(self._command)
        for index in self.places:
            command[index] = self.filled_word(index, cell)
        return command

    def filled_word(self, index: int, cell: Mapping[str, Value]) -> str:
        texts = {name: self._text(index, name, cell.get(name)) for name in self.places[index]}
        return _PLACEHOLDER.sub(lambda match: texts.get(match[1], match[0]), self._command[index])

    def rest_of(self, cell: Cell) -> Cell:
        """The values that are passed as arguments."""
        return {name: value for name, value in cell.items() if name not in self._consumed}

    def loses_arguments(self) -> bool:
        """Whether it is a shell's code that drops words added to the command. The first after the code is its `$0`."""
        for index, code in enumerate(self._command):
            if self._interpreter_of(index) in _SHELLS:
                is_last = index == len(self._command) - 1
                drops_first = is_last and _ALL_ARGUMENTS.search(code) and not _FIRST_WORD.search(code)
                return bool(drops_first) or not _READS_ARGUMENTS.search(code)
        return False

    def _text(self, index: int, name: str, value: Value) -> str:
        if not isinstance(value, str):
            raise ConfigError(
                f"{{{name}}} in the command needs one value in every trial, and one has a list, null or none. "
                "Give it one, in quotes if it has brackets."
            )
        if self._interpreter_of(index) in _SHELLS and shlex.quote(value) != value:
            raise ConfigError(
                f"{{{name}}} is in a shell's code, which would not read one of its values as plain text. "
                f"Pass it as an argument: sh -c '... \"$1\"' sh '{{{name}}}'"
            )
        return value

    def _is_choice(self, index: int) -> bool:
        """Whether the word names the program, or its script or configuration."""
        is_module = self._command[index - 1] == "-m"
        return index == 0 or is_module or bool(re.search(r"\.(py|sh|ya?ml|toml|gin)\b", self._command[index]))

    def _interpreter_of(self, index: int) -> str:
        """The program that runs this word as code, as in `bash -e -c WORD`, or ""."""
        if index < 2 or not re.fullmatch(r"-[a-zA-Z]*c", self._command[index - 1]):
            return ""
        programs = [word for word in self._command[:index] if not word.startswith("-") and word != "pipefail"]
        return os.path.basename(programs[-1]) if programs else ""


def _is_whole(name: str, word: str) -> bool:
    """Whether it is a whole argument, or the whole value after `=`. Also in a shell's code."""
    return bool(re.search(rf"""(^|[\s=])["']?\{{{re.escape(name)}\}}["']?($|\s)""", word))
