"""Commits checkpoints, so that a kill at any instant leaves each one whole or absent.

All files of a checkpoint are written to a hidden folder and fsynced. Renaming that folder commits them
together. They are then moved to their places, and only then are older checkpoints pruned. Readers look
into a committed folder first, so saving a step again never exposes a mix of old and new files.

A checkpoint's new packs are committed with it. So a pack is in its folder only after a receipt names it.
"""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path

from rla.checkpoints import listing, packs
from rla.checkpoints.listing import COMMITTED_PREFIX, PACK_DIR, RECEIPT_SUFFIX, STAGING_PREFIX, STATE_SUFFIX, Checkpoint
from rla.checkpoints.retention import Retention
from rla.errors import ConfigError, UnreadableError
from rla.store import atomic, reader
from rla.store.atomic import sync_directory, sync_file, unique_token
from rla.store.manifest import json_bytes
from rla.store.paths import legal_name
from rla.text import activity
from rla.text.notices import WarnOnce

_SERIALS_PER_ATTEMPT = 10**9

#: Writes files whose names start with the given path, and returns the name of their format.
Writer = Callable[[Path], str]


def check_name(name: str) -> None:
    is_legal = isinstance(name, str) and name and legal_name(name) == name
    if not is_legal or name.startswith(".") or name.endswith("-") or set(name) & set("[]"):
        raise ConfigError(f"{name!r} cannot be a checkpoint name: it starts a file name. Use one such as 'actor'.")


class CheckpointStore:
    def __init__(self, folder: Path, warn_once: WarnOnce, attempt: int) -> None:
        self.folder = folder
        # A later attempt's checkpoints are newer even than those it never saw, left on another machine.
        self._serial_floor = (attempt - 1) * _SERIALS_PER_ATTEMPT
        self._warn_once = warn_once
        #: The last serial, and by name the last number. Cached, so that keeping all does not get slower.
        self._counters: tuple[int, dict[str, int]] | None = None
        #: By name, the last that this process committed. The next one builds on it, whatever a listing says.
        self._newest: dict[str, Checkpoint] = {}

    def commit(
        self,
        name: str,
        step: int,
        write: Writer,
        state: bytes,
        retention: Retention,
        score: float | None = None,
        is_planned: bool = True,
    ) -> Checkpoint:
        """A save that is not planned, such as one on a stop signal, does not count towards `keep_every`."""
        serial, numbers = self._counters or self._read_counters()
        self._counters = None  # after a failure, the disk says what happened
        checkpoint = Checkpoint(
            self.folder,
            name,
            step,
            {},
            serial + 1,
            numbers.get(name, 0) + is_planned,
            is_planned,
            score=score,
            **retention._asdict(),
        )
        earlier = listing.read_checkpoint(self.folder, name, step, set())
        if earlier and earlier.serial > 0:
            checkpoint = checkpoint._replace(score=earlier.score if score is None else score)
            if earlier.is_planned:
                checkpoint = checkpoint._replace(number=earlier.number, is_planned=True)
        staging = self.folder / f"{STAGING_PREFIX}{unique_token()}"
        committed = self.folder / f"{COMMITTED_PREFIX}{checkpoint.stem}"
        try:
            staging.mkdir(parents=True)
            checkpoint = _fill(staging, checkpoint, write, state)
            atomic.rename(staging, committed)
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            raise
        self._newest[name] = checkpoint
        sync_directory(self.folder)
        self._put_in_place(committed)
        self._counters = (checkpoint.serial, numbers | {name: max(checkpoint.number, numbers.get(name, 0))})
        if earlier:
            for replaced in earlier.files.keys() - checkpoint.files.keys():
                (self.folder / replaced).unlink(missing_ok=True)
        self.prune(name, retention, has_replaced=bool(earlier))
        return checkpoint

    def prune(self, name: str, retention: Retention, has_replaced: bool = False) -> None:
        try:
            found = [c for c in listing.scan(self.folder) if c.name == name] if retention.keep else []
            for checkpoint in retention.expired(found):
                self._discard(checkpoint)
            if retention.keep or has_replaced:
                for pack in packs.unneeded(self.folder, self._newest.values()):
                    pack.unlink(missing_ok=True)
        except UnreadableError as error:
            self._warn_once("unread", f"old checkpoints are kept until all of them can be read. {error}")
        except OSError as error:
            self._warn_once("prune", f"an old checkpoint cannot be deleted ({error}). The next save tries again.")

    def recover(self) -> None:
        """Finishes or discards what a killed process left. Only the run's owner may call this."""
        for staging in self._hidden(STAGING_PREFIX):
            shutil.rmtree(staging, ignore_errors=True)
        self._finish_commits()

    def set_aside(self, checkpoint: Checkpoint) -> Path:
        """Moves a damaged checkpoint out of retention's sight without deleting it."""
        target = self.folder / packs.DAMAGED_DIR / f"{checkpoint.stem}-{unique_token()}"
        target.mkdir(parents=True)
        packs.hold_for(checkpoint, target)
        for file_name in checkpoint.file_names:
            with contextlib.suppress(FileNotFoundError):
                atomic.rename(self.folder / file_name, target / file_name)
        self._counters = None
        return target

    def _discard(self, checkpoint: Checkpoint) -> None:
        if checkpoint.problem and not any(checkpoint.files.values()):
            # Without a receipt its score is unknown, so it may be the best.
            place = self.set_aside(checkpoint)
            self._warn_once(place, f"{checkpoint.stem} is damaged: {checkpoint.problem}. Its files are now in {place}")
            return
        # The receipt goes last, so that an interrupted pruning is recognised and finished.
        for file_name in checkpoint.file_names:
            (self.folder / file_name).unlink(missing_ok=True)

    def _hidden(self, prefix: str) -> list[Path]:
        return [self.folder / name for name in reader.names(self.folder) if name.startswith(prefix)]

    def _read_counters(self) -> tuple[int, dict[str, int]]:
        self._finish_commits()
        found = listing.scan(self.folder)
        numbers = {c.name: c.number for c in sorted(found, key=lambda c: c.number)}
        return max([self._serial_floor, *(c.serial for c in found)]), numbers

    def _finish_commits(self) -> None:
        for committed in self._hidden(COMMITTED_PREFIX):
            self._put_in_place(committed)

    def _put_in_place(self, committed: Path) -> None:
        names = reader.names(committed)
        if new_packs := list(filter(listing.is_pack, names)):
            atomic.make_folder(self.folder / PACK_DIR)
            _move_all(new_packs, committed, self.folder / PACK_DIR)
        files = [name for name in names if not listing.is_pack(name)]
        _move_all(sorted(files, key=lambda name: name.endswith(RECEIPT_SUFFIX)), committed, self.folder)
        with contextlib.suppress(FileNotFoundError):
            committed.rmdir()


def _move_all(names: list[str], source: Path, target: Path) -> None:
    for name in names:
        with contextlib.suppress(FileNotFoundError):  # a pull into this root finishes commits too
            atomic.replace(source / name, target / name)
    sync_directory(target)


def _fill(staging: Path, checkpoint: Checkpoint, write: Writer, state: bytes) -> Checkpoint:
    prefix = staging / checkpoint.stem
    format_name = write(prefix)
    Path(f"{prefix}{STATE_SUFFIX}").write_bytes(state)
    names = [entry.name for entry in reader.entries(staging) if not entry.is_folder]
    files = {name: listing.measure(staging / name) for name in names if not listing.is_pack(name)}
    checkpoint = checkpoint._replace(format=format_name, files=dict(files), packs=packs.needed_by(staging, names))
    Path(f"{prefix}{RECEIPT_SUFFIX}").write_bytes(json_bytes(listing.to_receipt(checkpoint)))
    for name in (*names, checkpoint.receipt):
        sync_file(staging / name)
    sync_directory(staging)
    return checkpoint


def copy_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    """Into a run that is not yet visible, so no staging is needed."""
    # Copies and not links, so that damage to one run's pack leaves the other's whole.
    with activity.showing(f"copying {checkpoint.stem}", checkpoint.size):
        for file_name in (*checkpoint.packs, *checkpoint.file_names):
            copy = folder / listing.place_of(file_name)
            atomic.make_folder(copy.parent)
            atomic.copy_file(checkpoint.path(file_name), copy)
            sync_file(copy)
            activity.advance(copy.stat().st_size)
    if checkpoint.packs:
        sync_directory(folder / PACK_DIR)
    sync_directory(folder)
    checkpoint._replace(folder=folder).verify()
