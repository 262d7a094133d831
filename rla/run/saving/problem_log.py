"""Tells the user what a resume cannot restore, and keeps it for `stored.resumes`."""

from __future__ import annotations

import threading

from rla.metrics.append_file import AppendFile
from rla.metrics.log_folder import LogFolder
from rla.metrics.values import clean_text
from rla.store.resumes import RESUMES_FILE, Line
from rla.text.redaction import redact


class ProblemLog:
    """Warns once per text."""

    def __init__(self, folder: LogFolder, attempt: int) -> None:
        #: The problems of any checkpoint that is saved from now on.
        self.of_saves: list[str] = []
        self._of_restore: list[str] = []
        self._attempt = attempt
        self._text = folder.text
        self._file = AppendFile(folder.journal.path.with_name(RESUMES_FILE), folder.text.warn_once)
        self._lock = threading.RLock()

    def begin_resume(self, step: int, saved_with: list[str]) -> None:
        self._append(Line(self._attempt, resumed_from=step, saved_with=saved_with))

    def on_restore(self, text: str) -> None:
        text = clean_text(redact(text))
        if self._add(text, self._of_restore):
            self._append(Line(self._attempt, on_restore=text))

    def on_save(self, text: str) -> None:
        text = clean_text(redact(text))
        if self._add(text, self.of_saves):
            self._append(Line(self._attempt, on_save=text))

    def flush(self) -> None:
        """Writes what a full disk held back."""
        with self._lock:
            self._file.drain()
            self._file.close()

    def _add(self, text: str, known: list[str]) -> bool:
        if text in known:
            return False
        if text not in self.of_saves and text not in self._of_restore:
            self._text.warn(text)
        known.append(text)
        return True

    def _append(self, line: Line) -> None:
        with self._lock:
            self._file.append(line.to_bytes())
            self._file.close()
