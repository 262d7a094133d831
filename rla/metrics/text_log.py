"""Messages and tables: the console, `log.txt`, `warn.txt` and `backup.txt`."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from rla.metrics.append_file import AppendFile
from rla.metrics.rows import STEP, TIMESTAMP, Row
from rla.runtime.locks import fork_safe_lock
from rla.text import notices
from rla.text.redaction import redact
from rla.text.tables import format_pairs

DEBUG, INFO, WARN, ERROR, DISABLED = 10, 20, 30, 40, 50

LOG_FILE = "log.txt"
WARN_FILE = "warn.txt"
BACKUP_FILE = "backup.txt"
#: What the process printed. `rla.run.output` writes it.
OUTPUT_FILE = "output.log"


class TextLog:
    """`views` decides where tables go and whether the console is used. Messages always reach the files."""

    def __init__(self, folder: Path | None, views: Collection[str]) -> None:
        self.level = INFO
        self.prefixes: list[str] = []
        self.warn_once = notices.WarnOnce(self.warn)
        self._to_console = "stdout" in views
        self._tables_to_file = "log" in views and folder is not None
        self.shows_tables = self._to_console or self._tables_to_file
        self._lock = fork_safe_lock()
        names = (LOG_FILE, WARN_FILE, BACKUP_FILE)
        self._files = {name: AppendFile(folder / name, self.warn_once) for name in names} if folder else {}

    @property
    def shows_messages(self) -> bool:
        """Whether a message at INFO reaches the console."""
        return self._to_console and self.level <= INFO

    def create_files(self) -> None:
        for file in self._files.values():
            file.path.touch()

    def message(self, level: int, text: str) -> None:
        is_shown = level >= self.level
        if not is_shown and level < WARN:
            return
        text = redact(text) + "\n"
        if is_shown and (self._to_console or level >= WARN):
            notices.show(sys.stdout if level < WARN else sys.stderr, self._prefixed(text))
        self._append(text, *_files_for(level))

    def to_files(self, level: int, text: str) -> None:
        """A message whose printing is somebody else's business."""
        self._append(redact(text) + "\n", *_files_for(level))

    def backup(self, text: str) -> None:
        self._append(redact(text) + "\n", BACKUP_FILE)
        self.message(INFO, text)

    def warn(self, text: str) -> None:
        """One of rla's own warnings."""
        notices.warn(text)
        self._append(f"rla: warning: {redact(text)}\n", LOG_FILE, WARN_FILE)

    def note(self, text: str) -> None:
        """One of rla's own remarks."""
        self.message(INFO, f"rla: {text}")

    def traceback(self, text: str) -> None:
        """Files only: Python prints it to the console."""
        self._append(redact(text), LOG_FILE, WARN_FILE)

    def table(self, row: Row, with_prefix: bool = True) -> None:
        if self.level >= DISABLED:
            return
        shown = row.cells_for("stdout")
        text = ""
        if self._to_console and len(shown) > 2:
            text = _format_row(shown)
            notices.show(sys.stdout, self._prefixed(text) if with_prefix else text)
        if self._tables_to_file and len(kept := row.cells_for("log")) > 2:
            self._append(text if text and kept is shown else _format_row(kept), LOG_FILE)

    def flush(self) -> None:
        with self._lock:
            for file in self._files.values():
                file.drain()

    def close(self) -> None:
        with self._lock:
            self.flush()
            for file in self._files.values():
                file.close()

    def after_fork(self) -> None:
        for file in self._files.values():
            file.after_fork()

    def _prefixed(self, text: str) -> str:
        prefix = "".join(self.prefixes)
        return "".join(prefix + line for line in text.splitlines(keepends=True)) if prefix else text

    def _append(self, text: str, *names: str) -> None:
        data = text.encode("utf-8", "backslashreplace")
        with self._lock:
            for name in names if self._files else ():
                self._files[name].append(data)


def _files_for(level: int) -> tuple[str, ...]:
    return (LOG_FILE, WARN_FILE) if level >= WARN else (LOG_FILE,)


def _format_row(cells: Mapping[str, object]) -> str:
    return format_pairs({key: cells[key] for key in [STEP, *sorted(cells.keys() - {STEP, TIMESTAMP})]})
