"""A stored run's command, made ready to be run again where the project is now."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from rla.errors import UsageError
from rla.runtime.process import END_SIGNALS, FORWARDED, handling, unless_ignored
from rla.store.manifest import Manifest
from rla.sweep.space import is_python
from rla.text.redaction.commands import fill_command


class StoredCommand:
    def __init__(self, manifest: Manifest) -> None:
        launch = manifest.get("launch") or {}
        self.words: list[str] = list(launch.get("command") or manifest.get("command") or ())
        #: A trial's command is whole. Otherwise only Python's own is known, without a launcher around it.
        self.is_whole = "command" in launch
        self.script: str | None = (manifest.get("source") or {}).get("script")
        self.project = Path(launch.get("project") or os.getcwd())
        self._cwd = Path(launch.get("cwd") or self.project)

    def words_in(self, project: Path, arguments: Sequence[str]) -> list[str]:
        """`arguments` give the masked values. Any others are added."""
        program, *rest = fill_command(self.words, arguments)
        prefix = re.compile(rf"(^|=){re.escape(str(self.project))}(?=[/\\])")
        rest = [prefix.sub(lambda match: match[1] + str(project), word) for word in rest]
        return [sys.executable if is_python(program) else program, *rest]

    def cwd_in(self, project: Path) -> Path:
        if self._cwd.is_relative_to(self.project):
            return project / self._cwd.relative_to(self.project)
        return self._cwd if self._cwd.is_dir() else project

    def point_at_script(self, words: list[str], project: Path) -> None:
        """However the command spelt the script's path."""
        if self.script is None:
            return
        named = [index for index, word in enumerate(words) if index and Path(word).name == Path(self.script).name]
        if named:
            words[named[0]] = str(project / self.script)


def run_in_foreground(command: list[str], cwd: Path, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Returns once it has ended."""
    try:
        process = subprocess.Popen(command, cwd=cwd, env={**environment, FORWARDED: "1"})
    except OSError as error:
        raise UsageError(f"Cannot run {command[0]} in {cwd} ({error.strerror}). Check that both exist.") from None
    # The terminal sends Ctrl-C to the script too. A scheduler's signals come here, and the script needs them to save.
    passed_on = unless_ignored(set(END_SIGNALS) - {signal.SIGINT})
    with handling([signal.SIGINT], signal.SIG_IGN), handling(passed_on, lambda number, _: process.send_signal(number)):
        process.wait()
    return process
