"""Carries checkpoints over by the steps that commit them locally: stage, rename, move into place, prune."""

from __future__ import annotations

import contextlib
import functools
import json
import posixpath
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rla.checkpoints.listing import (
    COMMITTED_PREFIX,
    RECEIPT_SUFFIX,
    STAGING_PREFIX,
    STATE_SUFFIX,
    Checkpoint,
    from_receipt,
    measure,
    stem_of,
)
from rla.checkpoints.packs import REPLACED_DIR
from rla.checkpoints.retention import Retention
from rla.checkpoints.store import _SERIALS_PER_ATTEMPT
from rla.errors import StorageError, UnreadableError
from rla.store.paths import LOG
from rla.store.reader import MAX_JSON_BYTES
from rla.store.resumes import RESUMES_FILE
from rla.sync.comparison import read_object
from rla.sync.files import FileMirror
from rla.sync.link import Ends, Link, Side
from rla.sync.selection import Selection
from rla.sync.transports.base import CannotReadError, Transport
from rla.sync.tree import Tree
from rla.text.notices import Warn

_STAGING = f"{STAGING_PREFIX}sync-"


class Stored(NamedTuple):
    """A checkpoint on one side. If it lacks files, its `problem` is set."""

    checkpoint: Checkpoint
    receipt: bytes
    #: By file name. A file is elsewhere than its name says while a commit is being finished.
    paths: dict[str, str]

    @property
    def size(self) -> int:
        return len(self.receipt) + sum(facts[0] for facts in self.checkpoint.files.values() if facts)


class CheckpointMirror:
    def __init__(
        self, link: Link, selection: Selection, source: Tree, target: Tree, missed: Warn, is_target_ahead: bool = False
    ) -> None:
        self._link, self._folder, self._missed = link, selection.checkpoints, missed
        self._source_tree, self._target_tree = source, target
        self._lineage = Lineage(link.ends.source, selection.log)
        #: What could not be read, in words.
        self.doubts: list[str] = []
        #: Those whose receipt cannot be read on one side or the other.
        self._in_doubt: set[str] = set()
        #: Those of the source that are damaged, or that the run has since pruned at the target.
        self.of_no_use: set[str] = set()
        self._at_source, self._at_target = self._read("source", source), self._read("target", target)
        self._source_stems = {
            stem_of(name) for name in self._paths(source) if name.endswith((RECEIPT_SUFFIX, STATE_SUFFIX))
        }
        self._newest_serial = max((stored.checkpoint.serial for stored in self._at_source.values()), default=0)
        # Without the rows, the target could not resume from the newer checkpoints alone.
        self._prunes = link.ends.is_push and LOG in selection.kinds
        wanted = []
        for stem, stored in self._at_source.items():
            data_files = [name for name in stored.checkpoint.files if not name.endswith(STATE_SUFFIX)]
            if not all(selection.includes(f"{self._folder}/{name}") for name in data_files):
                continue
            if stored.checkpoint.problem:
                self.of_no_use.add(stem)
                if stored.paths.keys() >= stored.checkpoint.files.keys():  # otherwise it is being pruned
                    self._report_damage(stored)
            elif self._is_lacking(stored):
                wanted.append(stored)
        # A root that pulled keeps what the run has since pruned. Those are not brought back.
        if is_target_ahead or any(stem in self._at_target for stem in self._at_source):
            both = self._at_source | self._at_target | {stored.checkpoint.stem: stored for stored in wanted}
            stale = {checkpoint.stem for checkpoint in _expired(both)}
            self.of_no_use |= stale
            wanted = [stored for stored in wanted if stored.checkpoint.stem not in stale]
        #: Newest first: it is the one that a deadline should not cut off.
        self.to_send = sorted(wanted, key=lambda stored: -stored.checkpoint.serial)

    @property
    def target_stems(self) -> set[str]:
        return self._at_target.keys() | self._in_doubt

    def owns(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return folder == self._folder and (stem := stem_of(name)) is not None and stem in self._source_stems

    def finish_commits(self) -> None:
        """Completes what an interrupted pass left between the rename and the last move."""
        for path in list(self._target_tree):
            if path.startswith(f"{self._folder}/{COMMITTED_PREFIX}") and posixpath.dirname(path) == self._folder:
                names = [posixpath.basename(file) for file in self._target_tree if posixpath.dirname(file) == path]
                self._put_in_place(path, names)

    def send(self, stored: Stored, files: FileMirror) -> bool:
        """False if it was pruned or saved again meanwhile, or is damaged."""
        ends, checkpoint = self._link.ends, stored.checkpoint
        staging = self._staging(stored)
        try:
            if ends.is_push and not self._is_intact(stored, stored.paths):
                return False
            ends.target.make_directories(staging)
            for name in checkpoint.files:
                part = f"{staging}/{name}"
                files.copy_resuming(
                    ends, stored.paths[name], self._source_tree[stored.paths[name]], part, self._target_tree.get(part)
                )
                self._target_tree[part] = ends.target.stat(part)
            if ends.source.read_bytes(stored.paths[checkpoint.receipt]) != stored.receipt:
                return False
        except FileNotFoundError:
            return False
        staged = {name: f"{staging}/{name}" for name in checkpoint.files}
        sizes_agree = all(
            self._target_tree[staged[name]].size == facts[0] for name, facts in checkpoint.files.items() if facts
        )
        if not sizes_agree or (not ends.is_push and not self._is_intact(stored, staged)):
            return False
        ends.target.write(f"{staging}/{checkpoint.receipt}", 0, [stored.receipt])
        earlier = self._at_target.get(checkpoint.stem, stored)
        if earlier.receipt != stored.receipt and not self._lineage.is_superseded(earlier.checkpoint, [checkpoint]):
            self._set_aside(earlier)
        self._commit(staging, checkpoint)
        self._at_target[checkpoint.stem] = stored
        return True

    def expired(self, never_held: set[str], once_sent: bool = False) -> tuple[list[Checkpoint], list[Checkpoint]]:
        """The target's checkpoints that the source lacks and its retention rule would prune: those to go, and to stay.

        The rule is applied to what the target has, so none goes before its successor has arrived, and
        none goes merely because someone deleted it from the source. Nor does one go that the source never held,
        or whose history it did not continue.
        """
        if not self._prunes or self.doubts:
            return [], []
        there = self._at_target | ({stored.checkpoint.stem: stored for stored in self.to_send} if once_sent else {})
        # Only a rule that the source knows may delete anything.
        known = {
            stem: stored
            for stem, stored in there.items()
            if stem in self._at_source or stored.checkpoint.serial < self._newest_serial
        }
        successors = [stored.checkpoint for stem, stored in known.items() if stem in self._at_source]
        successors = [checkpoint for checkpoint in successors if not checkpoint.problem]
        to_go, to_stay = [], []
        for checkpoint in _expired(known):
            if checkpoint.stem in self._source_stems:
                continue
            if checkpoint.stem not in never_held and self._lineage.is_superseded(checkpoint, successors):
                to_go.append(checkpoint)
            else:
                to_stay.append(checkpoint)
        return to_go, to_stay

    def delete(self, checkpoint: Checkpoint) -> None:
        # The receipt first would leave files that look like a checkpoint from another tool.
        for name in self._at_target.pop(checkpoint.stem).paths:
            self._link.ends.target.remove(f"{self._folder}/{name}")

    def clear_staging(self) -> None:
        """After a pass, whatever is still staged belongs to checkpoints that will not come."""
        target = self._link.ends.target
        listed = {path for path in self._target_tree if path.startswith(f"{self._folder}/{_STAGING}")}
        folders = {path for path in listed if posixpath.dirname(path) == self._folder}
        folders.update(map(self._staging, self.to_send))
        committed = {self._staging(stored) for stored in self._at_target.values() if stored in self.to_send}
        for folder in folders - committed:
            try:
                names = target.list(folder)
            except FileNotFoundError:
                continue
            for name in names:
                target.remove(f"{folder}/{name}")
            target.remove_directory(folder)

    def _is_lacking(self, stored: Stored) -> bool:
        if stored.checkpoint.stem in self._in_doubt:
            return False
        theirs = self._at_target.get(stored.checkpoint.stem)
        if theirs is None or theirs.checkpoint.problem:
            return True
        return theirs.receipt != stored.receipt and theirs.checkpoint.serial <= stored.checkpoint.serial

    def _set_aside(self, stored: Stored) -> None:
        target = self._link.ends.target
        folder = f"{self._folder}/{REPLACED_DIR}/{stored.checkpoint.stem}-{zlib.crc32(stored.receipt):08x}"
        target.make_directories(folder)
        for name in stored.paths:
            target.replace(f"{self._folder}/{name}", f"{folder}/{name}")

    def _commit(self, staging: str, checkpoint: Checkpoint) -> None:
        committed = f"{self._folder}/{COMMITTED_PREFIX}{checkpoint.stem}"
        try:
            self._link.ends.target.rename(staging, committed)
        except StorageError:
            # A mount of an object store renames only files. Until its receipt follows, the checkpoint is incomplete.
            committed = staging
        self._put_in_place(committed, checkpoint.file_names)

    def _staging(self, stored: Stored) -> str:
        return f"{self._folder}/{_STAGING}{zlib.crc32(stored.receipt):08x}"

    def _put_in_place(self, committed: str, names: list[str]) -> None:
        target = self._link.ends.target
        for name in sorted(names, key=lambda name: name.endswith(RECEIPT_SUFFIX)):
            target.replace(f"{committed}/{name}", f"{self._folder}/{name}")
        target.remove_directory(committed)

    def _is_intact(self, stored: Stored, local_paths: dict[str, str]) -> bool:
        root = self._link.ends.local.root
        try:
            found = {name: measure(root / local_paths[name]) for name in stored.checkpoint.files}
        except UnreadableError as error:
            self.doubts.append(str(error))
            return False
        if found == stored.checkpoint.files:
            return True
        self._report_damage(stored)
        return False

    def _report_damage(self, stored: Stored) -> None:
        # A receipt that has changed means that the step was being saved again.
        if read_object(self._link.ends.source, stored.paths[stored.checkpoint.receipt])[0] == stored.receipt:
            self._damaged(stored.checkpoint.stem)

    def _damaged(self, stem: str) -> None:
        self.of_no_use.add(stem)
        self._missed(f"{self._folder}/{stem} does not match its checksums, so it was not copied.")

    def _paths(self, tree: Tree) -> dict[str, str]:
        files = [path for path, entry in tree.items() if entry.type == "file"]
        in_place = [path for path in files if posixpath.dirname(path) == self._folder]
        committed = [path for path in files if path.startswith(f"{self._folder}/{COMMITTED_PREFIX}")]
        return {posixpath.basename(path): path for path in [*in_place, *committed]}

    def _read(self, side: Side, tree: Tree) -> dict[str, Stored]:
        paths = self._paths(tree)

        def read(ends: Ends, name: str) -> Stored | None:
            stem = name.removesuffix(RECEIPT_SUFFIX)
            try:
                data, receipt = read_object(ends.on(side), paths[name])
            except CannotReadError as error:
                self._in_doubt.add(stem)
                self.doubts.append(str(error))
                return None
            if data is None:
                return None
            checkpoint = from_receipt(receipt, Path(name))
            if checkpoint is None:
                if side == "source":
                    self._damaged(stem)
                return None
            is_whole = all(
                file in paths and facts and tree[paths[file]].size == facts[0]
                for file, facts in checkpoint.files.items()
            )
            present = {file: paths[file] for file in checkpoint.file_names if file in paths}
            return Stored(checkpoint._replace(problem=None if is_whole else "incomplete"), data, present)

        found = self._link.map(read, [name for name in paths if name.endswith(RECEIPT_SUFFIX) and stem_of(name)])
        return {stored.checkpoint.stem: stored for stored in found if stored}


def _expired(checkpoints: dict[str, Stored]) -> list[Checkpoint]:
    """By the rule under which the newest of each name was saved."""
    by_name: dict[str, list[Checkpoint]] = {}
    for stored in sorted(checkpoints.values(), key=lambda stored: stored.checkpoint.serial):
        by_name.setdefault(stored.checkpoint.name, []).append(stored.checkpoint)
    expired = []
    for named in by_name.values():
        rule = Retention(named[-1].keep, named[-1].best, named[-1].keep_every)
        # A file may only be missing from the listing, so an incomplete one stays if a whole one would.
        even_if_whole = {old.step for old in rule.expired([old._replace(problem=None) for old in named])}
        expired += [old for old in rule.expired(named) if old.step in even_if_whole]
    return expired


class Lineage:
    """Tells whether the run with the log directory `log` has gone on from a checkpoint, or has only passed it by.

    A later attempt's checkpoints count as newer, even if it began from nothing or from an earlier one. That alone
    is no reason to delete what it never built on.
    """

    def __init__(self, transport: Transport, log: str) -> None:
        self._transport, self._path = transport, f"{log}/{RESUMES_FILE}"

    def is_superseded(self, old: Checkpoint, by: Iterable[Checkpoint]) -> bool:
        later = [new for new in by if new.name == old.name and new.serial > old.serial]
        if any(_attempt_of(new) == _attempt_of(old) for new in later):
            return True
        if not later:
            return False
        return any(attempt > _attempt_of(old) and step >= old.step for attempt, step in self._resumes)

    @functools.cached_property
    def _resumes(self) -> list[tuple[int, int]]:
        """Each attempt that went on from a checkpoint, with its step. A line that is lost only makes more stay."""
        try:
            lines = self._transport.read_bytes(self._path, 0, MAX_JSON_BYTES).splitlines()
        except FileNotFoundError:
            return []
        resumes = []
        for line in lines:
            with contextlib.suppress(ValueError, KeyError, TypeError, OverflowError, RecursionError):
                fields = json.loads(line)
                resumes.append((int(fields["attempt"]), int(fields["resumed_from"])))
        return resumes


def _attempt_of(checkpoint: Checkpoint) -> int:
    return checkpoint.serial // _SERIALS_PER_ATTEMPT + 1
