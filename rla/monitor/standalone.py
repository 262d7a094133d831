"""`logger.configure`: logging to a plain folder, with no run around it."""

from __future__ import annotations

from collections.abc import Iterable

from rla.config import VIEW_NAMES
from rla.config.schema import read_views
from rla.errors import ConfigError, StorageError
from rla.metrics.log_folder import LogFolder
from rla.run import current
from rla.run.status import format_error
from rla.runtime import process
from rla.store.paths import PathLike, absolute


class _Standalone:
    def __init__(self, folder: LogFolder) -> None:
        self._folder = folder
        self._has_ended = False
        current.push(folder.recorder)
        process.watch(self)

    def request_stop(self, number: int) -> None:
        """A plain folder has no loop."""

    def mark_cut_short(self) -> None:
        """A plain folder has no status."""

    def note_uncaught(self, error: BaseException, heading: str = "") -> None:
        self._folder.text.traceback(heading + format_error(error))

    def end(self, error: BaseException | None = None) -> None:
        if self._has_ended:
            return
        self._has_ended = True
        if error is not None and not isinstance(error, SystemExit):
            self.note_uncaught(error)
        self._folder.recorder.dump_leftovers()
        self._folder.close()
        process.unwatch(self)
        current.remove(self._folder.recorder)


_open: list[_Standalone] = []


def configure(directory: PathLike | None, formats: str | Iterable[str] | None) -> None:
    try:
        views = VIEW_NAMES if formats is None else read_views(formats if isinstance(formats, str) else list(formats))
    except ValueError as error:
        raise ConfigError(f"format_strs {error}") from None
    while _open:
        _open.pop().end()
    if directory is None:
        return
    path = absolute(directory)
    try:
        path.mkdir(parents=True, exist_ok=True)
        folder = LogFolder(path, views, current.clock)
    except OSError as error:
        raise StorageError(f"Cannot log to {path} ({error}). Choose a writable folder.") from error
    folder.flush()
    _open.append(_Standalone(folder))
