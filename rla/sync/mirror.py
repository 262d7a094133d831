"""One pass over one run, in either direction.

The order keeps the target usable at every instant: rows arrive before the checkpoints that build on them,
a checkpoint before its predecessors go, and a final status only after everything else.
"""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Iterator

import xxhash

from rla.config import Config
from rla.errors import SyncError
from rla.metrics.history import RECORD_FILE
from rla.notices import Warn
from rla.store.manifest import MANIFEST_FILE
from rla.store.paths import RunPaths
from rla.sync.checkpoints import CheckpointMirror
from rla.sync.comparison import Change, Comparison
from rla.sync.files import FileMirror
from rla.sync.ledger import Ledger
from rla.sync.link import Ends, Link, Side, explained
from rla.sync.observer import Observer
from rla.sync.remote import remote_of
from rla.sync.selection import PART_SUFFIX, Selection
from rla.sync.seniority import is_target_ahead, read_object, standing_of
from rla.sync.transports.base import Entry
from rla.sync.tree import Tree, walk


def push_run(config: Config, run: RunPaths, warn: Warn) -> None:
    with Link(run.root, remote_of(config), is_push=True) as link:
        if not mirror_run(link, run, Observer(warn)):
            warn(f"{link.remote} has a later state of this run, so nothing was sent.")


def mirror_run(link: Link, run: RunPaths, observer: Observer, dry_run: bool = False) -> bool:
    """False if the target's copy has got further, and so was left alone."""
    ledger = Ledger(run, link.remote)
    with explained(link.remote), ledger.opened(dry_run, observer.warn):
        return _Pass(link, Selection(run, link.remote), ledger, observer).run(dry_run)


class _Pass:
    def __init__(self, link: Link, selection: Selection, ledger: Ledger, observer: Observer) -> None:
        self._link, self._selection, self._ledger, self._observer = link, selection, ledger, observer
        self._comparison = Comparison(selection, ledger, observer.warn)
        self._files = FileMirror(selection, ledger, self._comparison, observer)
        self._manifest_path = f"{selection.log}/{MANIFEST_FILE}"

    def run(self, dry_run: bool) -> bool:
        link, ends, observer = self._link, self._link.ends, self._observer
        # Read before anything is listed, so that it never promises more than the pass carries.
        manifest, contents = read_object(ends.source, self._manifest_path)
        their_manifest, their_contents = read_object(ends.target, self._manifest_path)
        mine, theirs = standing_of(contents), standing_of(their_contents)
        agreed = self._ledger.get(self._manifest_path)
        target_moved = not agreed or agreed.digest != xxhash.xxh3_128_hexdigest(their_manifest or b"")
        if is_target_ahead(ends, self._selection.log, mine, theirs, target_moved):
            return False

        source, target = self._list("source"), self._list("target")
        checkpoints = CheckpointMirror(link, self._selection, source, target, observer.missed)
        paths = [path for path in self._movable_files(source) if not checkpoints.owns(path)]

        def plan(ends: Ends, path: str) -> Change | None:
            try:
                return self._comparison.plan(ends, path, source[path], target.get(path), mine.attempt == theirs.attempt)
            except FileNotFoundError:
                return None

        planned = link.map(plan, paths)
        changes = [change for change in planned if change]
        if manifest == their_manifest or not self._selection.includes(self._manifest_path):
            manifest = None
        observer.planned(
            [(change.path, change.size) for change in changes]
            + [
                (f"{self._selection.checkpoints}/{stored.checkpoint.stem}", stored.size)
                for stored in checkpoints.to_send
            ]
            + ([(self._manifest_path, len(manifest))] if manifest else []),
            [f"{self._selection.checkpoints}/{c.stem}" for c in checkpoints.expired(once_sent=True)]
            if ends.is_push
            else [],
        )
        if dry_run:
            return True

        self._make_directories(source, target)
        logs = [change for change in changes if change.path.startswith(f"{self._selection.log}/")]
        # Until its manifest follows, only the record tells a run of rla's from one of RLAssistant's.
        first = [change for change in logs if not change.target and change.path.endswith(f"/{RECORD_FILE}")]
        self._apply(first, target)
        self._apply([change for change in logs if change not in first], target)
        if manifest and mine.is_running:
            self._write_manifest(manifest, target)
        checkpoints.finish_commits()
        for stored in checkpoints.to_send:
            checkpoints.send(stored, self._files)
        # TensorFlow's index and pointer files say that the data is there.
        others = [change for change in changes if not change.path.startswith(f"{self._selection.log}/")]
        for is_late in (False, True):
            self._apply(
                [change for change in others if change.path.endswith((".index", "/checkpoint")) == is_late], target
            )
        for checkpoint in checkpoints.expired() if ends.is_push else ():
            checkpoints.delete(checkpoint)
        checkpoints.clear_staging()
        self._remove_parts(target, used={self._files.part_of(change) for change in changes if change.offset is None})
        if manifest and not mine.is_running:
            self._write_manifest(manifest, target)
        return True

    def _list(self, side: Side) -> Tree:
        selection, ends = self._selection, self._link.ends
        tree = walk(self._link, side, selection.folders(), lambda path: selection.includes(path, is_directory=True))
        for folder in selection.folders() if side == "source" else ():
            # FTP reports a folder that may not be read as missing.
            with contextlib.suppress(FileNotFoundError):
                if folder not in tree and posixpath.basename(folder) in ends.source.list(posixpath.dirname(folder)):
                    self._observer.missed(f"{folder} cannot be read. Check its permissions.")
        if selection.includes(selection.archive):
            with contextlib.suppress(FileNotFoundError):
                tree[selection.archive] = ends.on(side).stat(selection.archive)
        return tree

    def _movable_files(self, source: Tree) -> Iterator[str]:
        for path, entry in source.items():
            if entry.type == "directory" or path == self._manifest_path or not self._is_wanted(path, entry):
                continue
            if entry.type == "file" and path.isprintable():
                yield path
            else:
                self._observer.warn(f"{path!r} is left out: only plain files with printable UTF-8 names are copied.")

    def _is_wanted(self, path: str, entry: Entry) -> bool:
        return self._selection.includes(path, entry.type == "directory") and not self._selection.is_unfinished(path)

    def _make_directories(self, source: Tree, target: Tree) -> None:
        wanted = {path for path, entry in source.items() if entry.type == "directory" and self._is_wanted(path, entry)}
        if self._selection.archive in source and self._selection.archive not in target:
            wanted.add(posixpath.dirname(self._selection.archive))
        missing = sorted(
            (path for path in wanted - target.keys() if path.isprintable()), key=lambda path: path.count("/")
        )
        self._link.map(lambda ends, path: ends.target.make_directories(path), missing)

    def _apply(self, changes: list[Change], target: Tree) -> None:
        def apply(ends: Ends, change: Change) -> None:
            try:
                self._files.apply(ends, change, target)
            except FileNotFoundError:
                with contextlib.suppress(FileNotFoundError):
                    ends.source.stat(change.path)
                    raise SyncError(
                        f"{change.path} cannot be read, or its folder is gone from the target. Check its permissions."
                    ) from None

        self._link.map(apply, changes)
        self._ledger.save()

    def _write_manifest(self, data: bytes, target_tree: Tree) -> None:
        ends, path = self._link.ends, self._manifest_path
        part = f"{self._selection.log}/.manifest{PART_SUFFIX}"
        ends.target.write(part, 0, [data])
        ends.target.replace(part, path)
        target_tree.pop(part, None)
        self._ledger.note_digest(path, xxhash.xxh3_128_hexdigest(data))
        self._observer.advanced(len(data))

    def _remove_parts(self, target: Tree, used: set[str]) -> None:
        """Those of versions that will not come any more."""
        for path in target.keys() - used:
            if path.endswith(PART_SUFFIX):
                with contextlib.suppress(OSError):
                    self._link.ends.target.remove(path)
