"""The name and tags of an open run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from rla.run.request import Opening, RunRequest
from rla.run.resume import Resume
from rla.stored.reading import notes
from rla.text.notices import WarnOnce


class Labels:
    """Read from the run's file each time, since the user may change them. Only the run's owner writes."""

    def __init__(self, opening: Opening, resume: Resume, warn_once: WarnOnce) -> None:
        self._log_dir = opening.paths.log
        self._lease = opening.lease
        self._is_worker = opening.is_worker
        self._resume = resume
        self._warn_once = warn_once

    def begin(self, request: RunRequest) -> None:
        if self._lease.is_owner:
            with self._guarded():
                notes.add_new_labels(self._log_dir, request.name, request.tags)

    @property
    def name(self) -> str | None:
        return self._read().name

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self._read().tags)

    def set_name(self, name: str | None) -> None:
        checked = notes.as_name(name)
        if not self._may_write():
            return
        with self._guarded():
            if self._is_repeating:
                notes.add_new_labels(self._log_dir, checked, ())
            else:
                notes.set_name(self._log_dir, checked)

    def set_tags(self, tags: str | Iterable[str]) -> None:
        checked = notes.as_tags(tags)
        if not self._may_write():
            return
        with self._guarded():
            if self._is_repeating:
                notes.add_new_labels(self._log_dir, None, checked)
            else:
                notes.set_tags(self._log_dir, checked)

    @property
    def _is_repeating(self) -> bool:
        """A set-up that runs again must not take back what training went on to set."""
        return self._resume.is_replaying_to_loop and not self._resume.is_at_fork_point

    def _may_write(self) -> bool:
        if self._is_worker:
            self._warn_once("worker's labels", "a worker cannot name or tag the run. Do it where the run was started.")
        return self._lease.is_owner and not self._lease.is_lost

    def _read(self) -> notes.Notes:
        with self._guarded():
            return notes.read_notes(self._log_dir, strict=True)
        return notes.Notes([], "")

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._warn_once("labels", f"the run's name and tags cannot be read or stored. Training goes on. {error}")
