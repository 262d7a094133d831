"""Carries checkpoints over by the steps that commit them locally: stage, rename, move into place, prune."""

from __future__ import annotations

import posixpath
import zlib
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
from rla.checkpoints.retention import Retention
from rla.notices import Warn
from rla.store.paths import LOG
from rla.sync.files import FileMirror
from rla.sync.link import Ends, Link, Side
from rla.sync.selection import Selection
from rla.sync.seniority import read_object
from rla.sync.tree import Tree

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
    def __init__(self, link: Link, selection: Selection, source: Tree, target: Tree, missed: Warn) -> None:
        self._link, self._folder, self._missed = link, selection.checkpoints, missed
        self._source_tree, self._target_tree = source, target
        self._at_source, self._at_target = self._read("source", source), self._read("target", target)
        self._source_stems = {
            stem_of(name) for name in self._paths(source) if name.endswith((RECEIPT_SUFFIX, STATE_SUFFIX))
        }
        self._newest_serial = max((stored.checkpoint.serial for stored in self._at_source.values()), default=0)
        # Without the rows, the target could not resume from the newer checkpoints alone.
        self._prunes = LOG in selection.kinds
        wanted = []
        for stem, stored in self._at_source.items():
            data_files = [name for name in stored.checkpoint.files if not name.endswith(STATE_SUFFIX)]
            if not all(selection.includes(f"{self._folder}/{name}") for name in data_files):
                continue
            if not stored.checkpoint.problem:
                wanted += [] if stem in self._at_target and self._at_target[stem][:2] == stored[:2] else [stored]
            elif stored.paths.keys() >= stored.checkpoint.files.keys():  # otherwise it is being pruned
                self._report_damage(stored)
        # A root that pulled keeps what the run has since pruned. Those are not brought back.
        if any(stem in self._at_target for stem in self._at_source):
            stale = {checkpoint.stem for checkpoint in _expired(self._at_source | self._at_target)}
            wanted = [stored for stored in wanted if stored.checkpoint.stem not in stale]
        #: Newest first: it is the one that a deadline should not cut off.
        self.to_send = sorted(wanted, key=lambda stored: -stored.checkpoint.serial)

    def owns(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return folder == self._folder and (stem := stem_of(name)) is not None and stem in self._source_stems

    def finish_commits(self) -> None:
        """Completes what an interrupted pass left between the rename and the last move."""
        for path in list(self._target_tree):
            if path.startswith(f"{self._folder}/{COMMITTED_PREFIX}") and posixpath.dirname(path) == self._folder:
                self._put_in_place(path, self._names_in(path))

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
        committed = f"{self._folder}/{COMMITTED_PREFIX}{checkpoint.stem}"
        ends.target.rename(staging, committed)
        self._put_in_place(committed, checkpoint.file_names)
        self._at_target[checkpoint.stem] = stored
        return True

    def expired(self, once_sent: bool = False) -> list[Checkpoint]:
        """The target's checkpoints that the source lacks because its retention rule pruned them.

        The rule is applied to what the target has, so none goes before its successor has arrived, and
        none goes merely because someone deleted it from the source.
        """
        there = self._at_target | ({stored.checkpoint.stem: stored for stored in self.to_send} if once_sent else {})
        # Only a rule that the source knows may delete anything.
        known = {
            stem: stored
            for stem, stored in there.items()
            if stem in self._at_source or stored.checkpoint.serial < self._newest_serial
        }
        return [
            checkpoint for checkpoint in _expired(known) if self._prunes and checkpoint.stem not in self._source_stems
        ]

    def delete(self, checkpoint: Checkpoint) -> None:
        # The receipt first would leave files that look like a checkpoint from another tool.
        for name in self._at_target[checkpoint.stem].paths:
            self._link.ends.target.remove(f"{self._folder}/{name}")

    def clear_staging(self) -> None:
        """After a pass, whatever is still staged belongs to checkpoints that will not come."""
        target = self._link.ends.target
        listed = {path for path in self._target_tree if path.startswith(f"{self._folder}/{_STAGING}")}
        folders = {path for path in listed if posixpath.dirname(path) == self._folder} | set(
            map(self._staging, self.to_send)
        )
        for folder in folders - {
            self._staging(stored) for stored in self._at_target.values() if stored in self.to_send
        }:
            try:
                names = target.list(folder)
            except FileNotFoundError:
                continue
            for name in names:
                target.remove(f"{folder}/{name}")
            target.remove_directory(folder)

    def _staging(self, stored: Stored) -> str:
        return f"{self._folder}/{_STAGING}{zlib.crc32(stored.receipt):08x}"

    def _put_in_place(self, committed: str, names: list[str]) -> None:
        target = self._link.ends.target
        for name in sorted(names, key=lambda name: name.endswith(RECEIPT_SUFFIX)):
            target.replace(f"{committed}/{name}", f"{self._folder}/{name}")
        target.remove_directory(committed)

    def _is_intact(self, stored: Stored, local_paths: dict[str, str]) -> bool:
        checkpoint, ends = stored.checkpoint, self._link.ends
        if all(measure(ends.local.root / local_paths[name]) == facts for name, facts in checkpoint.files.items()):
            return True
        self._report_damage(stored)
        return False

    def _report_damage(self, stored: Stored) -> None:
        # A receipt that has changed means that the step was being saved again.
        if read_object(self._link.ends.source, stored.paths[stored.checkpoint.receipt])[0] == stored.receipt:
            self._missed(f"{self._folder}/{stored.checkpoint.stem} does not match its checksums, so it was not copied.")

    def _names_in(self, folder: str) -> list[str]:
        return [posixpath.basename(path) for path in self._target_tree if posixpath.dirname(path) == folder]

    def _paths(self, tree: Tree) -> dict[str, str]:
        files = [path for path, entry in tree.items() if entry.type == "file"]
        in_place = [path for path in files if posixpath.dirname(path) == self._folder]
        committed = [path for path in files if path.startswith(f"{self._folder}/{COMMITTED_PREFIX}")]
        return {posixpath.basename(path): path for path in [*in_place, *committed]}

    def _read(self, side: Side, tree: Tree) -> dict[str, Stored]:
        paths = self._paths(tree)

        def read(ends: Ends, name: str) -> Stored | None:
            data, receipt = read_object(ends.on(side), paths[name])
            checkpoint = from_receipt(receipt, Path(name))
            if data is None or checkpoint is None:
                return None
            is_whole = all(
                file in paths and facts and tree[paths[file]].size == facts[0]
                for file, facts in checkpoint.files.items()
            )
            present = {file: paths[file] for file in checkpoint.file_names if file in paths}
            return Stored(checkpoint._replace(problem=None if is_whole else "incomplete"), data, present)

        found = self._link.map(read, [name for name in paths if name.endswith(RECEIPT_SUFFIX)])
        return {stored.checkpoint.stem: stored for stored in found if stored}


def _expired(checkpoints: dict[str, Stored]) -> list[Checkpoint]:
    """By the rule under which the newest of each name was saved."""
    by_name: dict[str, list[Checkpoint]] = {}
    for stored in sorted(checkpoints.values(), key=lambda stored: stored.checkpoint.serial):
        by_name.setdefault(stored.checkpoint.name, []).append(stored.checkpoint)
    return [
        checkpoint
        for named in by_name.values()
        for checkpoint in Retention(named[-1].keep, named[-1].best, named[-1].keep_every).expired(named)
    ]
