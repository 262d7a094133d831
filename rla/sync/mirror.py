"""One pass over one run, in either direction.

The order keeps the target usable at every instant: rows arrive before the checkpoints that build on them,
a checkpoint before its predecessors go, and a final status only after everything else.
"""

from __future__ import annotations

import contextlib
import functools
import posixpath
from collections.abc import Callable, Iterator
from typing import NamedTuple

import xxhash

from rla.checkpoints.listing import Checkpoint
from rla.errors import SyncError
from rla.metrics.history import RECORD_FILE
from rla.store.manifest import MANIFEST_FILE
from rla.store.paths import RunPaths
from rla.sync.checkpoints import CheckpointMirror
from rla.sync.comparison import Change, Comparison, is_sound, is_target_ahead, read_object, version_of
from rla.sync.files import FileMirror
from rla.sync.inventory import Inventory, stems_under
from rla.sync.link import Ends, Link, SyncProgress, explained
from rla.sync.needed_packs import UncertainError
from rla.sync.selection import Selection
from rla.sync.state import SyncState
from rla.sync.transports.base import PART_SUFFIX, CannotReadError, Entry
from rla.sync.tree import Tree, walk

_MAX_PASSES = 10


class Hooks(NamedTuple):
    """How the passes over a batch and over its runs are kept in order."""

    #: Called once in a pass that has a checkpoint or a manifest to send, before a checkpoint or a final status shows.
    send_rows: Callable[[], None] = lambda: None
    #: Called before anything is copied, if the two sides are at different attempts. Raises if their rows have parted.
    compare_rows: Callable[[], None] = lambda: None
    #: If given, a manifest with a final status is put here, by its run, and not written.
    endings: dict[RunPaths, bytes] | None = None


_NO_HOOKS = Hooks()


def mirror_run(
    link: Link, run: RunPaths, progress: SyncProgress, dry_run: bool = False, hooks: Hooks = _NO_HOOKS
) -> bool:
    """False if the target's copy has got further, and so was left alone. A pull still gives it the checkpoints."""
    state, selection = SyncState(run, link.remote), Selection(run, link.remote)
    with explained(link.remote), state.opened(dry_run, progress.warn):
        for _ in range(_MAX_PASSES):
            current = _Pass(link, selection, state, progress, hooks)
            was_mirrored = current.run(dry_run)
            if hooks.endings is not None:
                hooks.endings.pop(run, None)
                hooks.endings.update({run: current.ending} if current.ending else {})
            if not current.was_overtaken:
                return was_mirrored
        progress.missed(
            "Its newest checkpoint kept being pruned before it had arrived. The next pass uses what was copied. "
            "On a slow link, keep more checkpoints or save less often."
        )
        return was_mirrored


def write_ending(link: Link, run: RunPaths, manifest: bytes, progress: SyncProgress) -> None:
    """One that a pass has put into `Hooks.endings`."""
    state = SyncState(run, link.remote)
    with explained(link.remote), state.opened(False, progress.warn):
        _Pass(link, Selection(run, link.remote), state, progress, _NO_HOOKS).write_manifest(manifest, {})


class _Pass:
    def __init__(
        self, link: Link, selection: Selection, state: SyncState, progress: SyncProgress, hooks: Hooks
    ) -> None:
        self._send_rows = functools.cache(hooks.send_rows)
        self._hooks = hooks
        self.ending: bytes | None = None
        self._link, self._selection, self._state, self._progress = link, selection, state, progress
        self._comparison = Comparison(selection, state, progress.warn)
        self._files = FileMirror(selection, state, self._comparison, progress)
        self._manifest_path = f"{selection.log}/{MANIFEST_FILE}"
        #: About the source's folders that could not be listed.
        self._doubts: list[str] = []
        self.was_overtaken = False

    def run(self, dry_run: bool) -> bool:
        link, ends, progress = self._link, self._link.ends, self._progress
        # Read before anything is listed, so that it never promises more than the pass carries.
        manifest, contents = read_object(ends.source, self._manifest_path)
        their_manifest, their_contents = read_object(ends.target, self._manifest_path)
        mine, theirs = version_of(contents), version_of(their_contents)
        agreed = self._state.get(self._manifest_path)
        target_moved = not agreed or agreed.digest != xxhash.xxh3_128_hexdigest(their_manifest or b"")
        inventory = Inventory(self._state, link.remote, is_new_here=not ends.is_push and their_manifest is None)
        if theirs.attempt not in (0, mine.attempt):
            self._hooks.compare_rows()
        if is_target_ahead(ends, self._selection.log, mine, theirs, target_moved):
            return not ends.is_push and self._fetch_checkpoints_only(inventory, dry_run)
        if manifest is not None and not is_sound(contents):
            if is_sound(their_contents):
                progress.missed(f"{self._manifest_path} is damaged, so the target keeps its own.")
                manifest = None
            elif not contents or "format_version" in contents:  # another tool's run may have a file of that name
                progress.warn(f"{self._manifest_path} is damaged, and is copied as it is.")

        source, target = self._list(self._selection.folders(), with_archive=True)
        if self._doubts and self._selection.log not in source:
            raise CannotReadError(self._doubts[0])  # nothing may arrive ahead of the rows
        checkpoints = CheckpointMirror(link, self._selection, source, target, progress.missed)
        paths = [path for path in self._movable_files(source) if not checkpoints.owns(path)]
        paths += checkpoints.include_set_aside(paths)
        if ends.is_push:
            checkpoints.look_for_unlisted(inventory.known)

        def plan(ends: Ends, path: str) -> Change | None:
            try:
                return self._comparison.plan(ends, path, source[path], target.get(path), mine.attempt == theirs.attempt)
            except FileNotFoundError:
                return None

        planned = link.map(plan, paths)
        changes = [change for change in planned if change]
        if manifest == their_manifest or not self._selection.includes(self._manifest_path):
            manifest = None
        to_prune, to_keep = self._expired(checkpoints, inventory, once_sent=True)
        copies = [(change.path, change.size) for change in changes] + checkpoints.copies()
        if manifest:
            copies.append((self._manifest_path, len(manifest)))
        progress.planned(copies, [f"{self._selection.checkpoints}/{checkpoint.stem}" for checkpoint in to_prune])
        if to_keep:
            stems = ", ".join(checkpoint.stem for checkpoint in to_keep)
            progress.note(f"not pruned on the remote, as this root never held them or did not go on from them: {stems}")
        has_news = bool(manifest or checkpoints.to_send)
        if dry_run:
            if has_news:
                self._send_rows()
            self._raise_doubts(checkpoints)
            return True

        if not ends.is_push:
            # Before the rows arrive: a pull that breaks off leaves them without their checkpoints.
            self._note_left_out(inventory, source, target)
        self._make_directories(source, target)
        logs = [change for change in changes if change.path.startswith(f"{self._selection.log}/")]
        # Until its manifest follows, only the record tells a run of rla's from one of RLAssistant's.
        first = [change for change in logs if not change.target and change.path.endswith(f"/{RECORD_FILE}")]
        self._apply(first, target)
        self._apply([change for change in logs if change not in first], target)
        if manifest and mine.is_running:
            self.write_manifest(manifest, target)
        self._send_checkpoints(checkpoints)
        # TensorFlow's index and pointer files say that the data is there.
        others = [change for change in changes if not change.path.startswith(f"{self._selection.log}/")]
        pointers = (".index", "/checkpoint")
        self._apply([change for change in others if not change.path.endswith(pointers)], target)
        self._apply([change for change in others if change.path.endswith(pointers)], target)
        checkpoints.send_held(self._files)
        if has_news:
            self._send_rows()
        self._prune(checkpoints, inventory)
        self._note_outcome(inventory, checkpoints, source)
        self._raise_doubts(checkpoints)
        checkpoints.clear_staging()
        self._remove_parts(target, used={self._files.part_of(change) for change in changes if change.offset is None})
        if manifest and not mine.is_running:
            if self._hooks.endings is not None:
                self.ending = manifest
            else:
                self.write_manifest(manifest, target)
        return True

    def _fetch_checkpoints_only(self, inventory: Inventory, dry_run: bool) -> bool:
        """A root whose rows are ahead has all that the remote's checkpoints build on. False if it needs none."""
        folder = self._selection.checkpoints
        if folder not in self._selection.folders():
            return False
        source, target = self._list([folder], with_archive=False)
        missed = self._progress.missed
        checkpoints = CheckpointMirror(self._link, self._selection, source, target, missed, is_target_ahead=True)
        copies = checkpoints.copies()
        self._progress.planned(copies, [])
        if not dry_run:
            if copies:
                self._send_checkpoints(checkpoints)
            self._note_outcome(inventory, checkpoints, source)
        self._raise_doubts(checkpoints)
        if copies and not dry_run:
            checkpoints.clear_staging()
        return bool(copies)

    def _send_checkpoints(self, checkpoints: CheckpointMirror) -> None:
        checkpoints.finish_commits()
        checkpoints.repair(self._files)
        for stored in checkpoints.to_send:
            # Staged before the rows go: by the time they have, a live batch may have pruned it.
            checkpoints.send(stored, self._files, self._send_rows)
        self.was_overtaken = checkpoints.was_overtaken

    def _prune(self, checkpoints: CheckpointMirror, inventory: Inventory) -> None:
        for checkpoint in self._expired(checkpoints, inventory)[0]:
            checkpoints.delete(checkpoint)
        if self._doubts or self._state.is_unreadable:
            return
        try:
            checkpoints.delete_spare_packs()
        except UncertainError as error:
            self._progress.note(f"no pack is deleted on the remote while {error} there.")

    def _raise_doubts(self, checkpoints: CheckpointMirror) -> None:
        """Once the rest is copied: one such file must not hold up a run's rows, nor may the pass count as done."""
        if doubts := self._doubts + checkpoints.doubts:
            raise CannotReadError(f"{doubts[0]} Until then, the rest is copied and nothing is pruned.")

    def _expired(
        self, checkpoints: CheckpointMirror, inventory: Inventory, once_sent: bool = False
    ) -> tuple[list[Checkpoint], list[Checkpoint]]:
        if self._doubts or self._state.is_unreadable:
            return [], []
        return checkpoints.expired(inventory.left_out, once_sent)

    def _note_left_out(self, inventory: Inventory, source: Tree, target: Tree) -> None:
        folder = self._selection.checkpoints
        if folder not in self._selection.folders():
            try:
                source, target = (walk(self._link, side, [folder], lambda _: False) for side in ("source", "target"))
            except CannotReadError:
                return  # they were not asked for, and the manifest says whether there are any
        if folder in source:
            at_remote, here = stems_under(folder, source), stems_under(folder, target)
            inventory.find_left_out(at_remote, here)
            inventory.note(at_remote, here)

    def _note_outcome(self, inventory: Inventory, checkpoints: CheckpointMirror, source: Tree) -> None:
        folder = self._selection.checkpoints
        if folder not in self._selection.folders() or self._doubts:
            return
        at_source, at_target = stems_under(folder, source), checkpoints.target_stems
        if self._link.ends.is_push:
            if at_target:
                inventory.note(at_target, at_source)
        elif folder in source:
            inventory.note(at_source, at_target, checkpoints.of_no_use)
        else:
            self._state.note_checkpoints(None)

    def _list(self, folders: list[str], with_archive: bool) -> tuple[Tree, Tree]:
        link, selection = self._link, self._selection
        enters = selection.enters

        def find_unlisted(ends: Ends, path: str) -> Entry | None:
            return ends.target.find_unlisted(path, source[path].type == "directory")

        source = walk(link, "source", folders, enters, self._doubts.append)
        target = walk(link, "target", folders, enters)
        # What is taken for absent will be written over.
        new = [path for path in source if path not in target and posixpath.dirname(path) in target]
        new = [path for path in new if path.isprintable() and self._is_wanted(path, source[path])]
        found = {path: entry for path, entry in zip(new, link.map(find_unlisted, new), strict=True) if entry}
        target |= found | walk(link, "target", [path for path in found if found[path].type == "directory"], enters)
        if with_archive and selection.includes(selection.archive):
            for tree, transport in ((source, link.ends.source), (target, link.ends.target)):
                with contextlib.suppress(FileNotFoundError):
                    tree[selection.archive] = transport.stat(selection.archive)
        return source, target

    def _movable_files(self, source: Tree) -> Iterator[str]:
        for path, entry in source.items():
            if entry.type == "directory" or path == self._manifest_path or not self._is_wanted(path, entry):
                continue
            if entry.type == "file" and path.isprintable():
                yield path
            else:
                self._progress.warn(f"{path!r} is left out: only plain files with printable UTF-8 names are copied.")

    def _is_wanted(self, path: str, entry: Entry) -> bool:
        return self._selection.includes(path, entry.type == "directory") and not self._selection.is_unfinished(path)

    def _make_directories(self, source: Tree, target: Tree) -> None:
        wanted = {path for path, entry in source.items() if entry.type == "directory" and self._is_wanted(path, entry)}
        if self._selection.archive in source and self._selection.archive not in target:
            wanted.add(posixpath.dirname(self._selection.archive))
        missing = [path for path in wanted - target.keys() if path.isprintable()]
        missing.sort(key=lambda path: path.count("/"))
        self._link.map(lambda ends, path: ends.target.make_directories(path), missing)

    def _apply(self, changes: list[Change], target: Tree) -> None:
        def apply(ends: Ends, change: Change) -> None:
            try:
                self._files.apply(ends, change, target)
            except FileNotFoundError:
                with contextlib.suppress(FileNotFoundError):
                    ends.source.stat(change.path)
                    raise SyncError(
                        f"The folder of {change.path} is gone from the target. Check that it is mounted, and try again."
                    ) from None

        self._link.map(apply, changes)
        self._state.save()

    def write_manifest(self, data: bytes, target_tree: Tree) -> None:
        ends, path = self._link.ends, self._manifest_path
        part = f"{self._selection.log}/.manifest{PART_SUFFIX}"
        ends.target.write(part, 0, [data])
        ends.target.replace(part, path)
        target_tree.pop(part, None)
        self._state.note_digest(path, xxhash.xxh3_128_hexdigest(data))
        self._progress.advanced(len(data))

    def _remove_parts(self, target: Tree, used: set[str]) -> None:
        """Those of versions that will not come any more."""
        for path in target.keys() - used:
            if path.endswith(PART_SUFFIX):
                with contextlib.suppress(OSError):
                    self._link.ends.target.remove(path)
