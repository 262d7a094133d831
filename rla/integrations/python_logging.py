"""Copies Python's `logging` records into the current run's `log.txt`.

Through the record factory, not a handler: a handler on the root logger would disable a later `basicConfig` and
the default output of warnings, be dropped by Hydra's set-up, and miss loggers that do not propagate.
"""

from __future__ import annotations

import contextlib
import copy
import logging
import threading
from typing import Any

from rla.errors import ConfigError, did_you_mean
from rla.run import current

FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"

_NAMES = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")


class _Copier:
    def __init__(self) -> None:
        self.level: int | None = None
        self.formatter = logging.Formatter(FORMAT)
        self._make_record = logging.getLogRecordFactory()
        self._busy = threading.local()

    def __call__(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        record = self._make_record(*args, **kwargs)
        # `makeLogRecord` starts from a blank one, and an argument's `__str__` may log too.
        if self.level is not None and (record.levelno or 0) >= self.level and not vars(self._busy):
            self._busy.now = True
            try:
                # A record that cannot be formatted is for the program's own handlers to report.
                with contextlib.suppress(Exception):
                    current.recorder.text.to_files(record.levelno, self.formatter.format(copy.copy(record)))
            finally:
                del self._busy.now
        return record


_installed: list[_Copier] = []


def capture_logging(level: int | str | None = "INFO", format: str = FORMAT) -> None:
    """From now on, records at `level` and above also reach the files of whichever run is current. None ends that.

    It prints nothing. The root logger is lowered to `level`, since it would otherwise drop those records.
    """
    if isinstance(level, str):
        name = level.strip().upper()
        if not isinstance(number := logging.getLevelName(name), int):
            raise ConfigError(f"{level!r} is not a logging level.{did_you_mean(name, _NAMES)}")
        level = number
    elif not isinstance(level, int | None):
        raise ConfigError(f"The level must be a name, a number or None, not {level!r}.")
    try:
        formatter = logging.Formatter(format)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"The format cannot be used ({error}). Write one such as {FORMAT!r}.") from None
    if not _installed:
        _installed.append(_Copier())
        logging.setLogRecordFactory(_installed[0])
    _installed[0].level, _installed[0].formatter = level, formatter
    if level is not None and logging.root.level > level:
        logging.root.setLevel(level)
