"""The name and tags of an open run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from rla.errors import StorageError
from rla.run.request import Opening, RunRequest
from rla.stored.reading import notes
from rla.text.notices import WarnOnce


class Labels:
    """Read from the run's file each time, since the user may change them. Only the run's owner writes."""

    def __init__(self, opening: Opening, warn_once: WarnOnce) -> None:
        self._log_dir = opening.paths.log
        self._lease = opening.lease
        self._warn_once = warn_once

    def begin(self, request: RunRequest) -> None:
        if self._lease.is_owner:
            with self._guarded():
                notes.label_at_start(self._log_dir, request.name, request.tags)

    @property
    def name(self) -> str | None:
        return self._read().name

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self._read().tags)

    def set_name(self, name: str | None) -> None:
        checked = notes.as_name(name)
        if self._lease.is_owner:
            with self._guarded():
                notes.set_name(self._log_dir, checked)

    def set_tags(self, tags: str | Iterable[str]) -> None:
        checked = notes.as_tags(tags)
        if self._lease.is_owner:
            with self._guarded():
                notes.set_tags(self._log_dir, checked)

    def _read(self) -> notes.Notes:
        with self._guarded():
            return notes.read_notes(self._log_dir, strict=True)
        return notes.Notes([], "")

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (OSError, StorageError) as error:
            self._warn_once("labels", f"the run goes on without a change to its name and tags. {error}")
