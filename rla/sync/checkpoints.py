"""Carries checkpoints over by the steps that commit them locally: stage, rename, move into place, prune."""

from __future__ import annotations

import contextlib
import posixpath
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from rla.checkpoints.listing import (
    COMMITTED_PREFIX,
    RECEIPT_SUFFIX,
    STATE_SUFFIX,
    Checkpoint,
    from_receipt,
    is_pack,
    measure,
    stem_of,
)
from rla.checkpoints.packs import HOLD_FILE, REPLACED_DIR, hold_bytes
from rla.checkpoints.retention import Retention
from rla.errors import StorageError, UnreadableError
from rla.store.paths import LOG
from rla.sync.comparison import read_object
from rla.sync.files import FileMirror
from rla.sync.lineage import Lineage
from rla.sync.link import Ends, Link, Side
from rla.sync.needed_packs import UncertainError, held_by, hold_files, needed_now
from rla.sync.packs import SYNC_STAGING_PREFIX, Facts, PackDamagedError, PackMirror
from rla.sync.selection import Selection
from rla.sync.transports.base import PART_SUFFIX, CannotReadError, Entry
from rla.sync.tree import Tree, look_up, places_of
from rla.text.notices import Warn

_LACKS_FILES = "incomplete"
_LACKS_PACKS = "without all of its packs"


class Stored(NamedTuple):
    """A checkpoint on one side. If it lacks files or packs, its `problem` is set."""

    checkpoint: Checkpoint
    receipt: bytes
    #: By file name. A file is elsewhere than its name says while a commit is being finished.
    paths: dict[str, str]

    @property
    def size(self) -> int:
        """Without its packs."""
        return len(self.receipt) + sum(facts[0] for facts in self.checkpoint.files.values() if facts)


class CheckpointMirror:
    def __init__(
        self, link: Link, selection: Selection, source: Tree, target: Tree, missed: Warn, is_target_ahead: bool = False
    ) -> None:
        self._link, self._folder, self._missed = link, selection.checkpoints, missed
        self._selection = selection
        self._source_tree, self._target_tree = source, target
        self._packs = PackMirror(link, self._folder, source, target)
        self._lineage = Lineage(link.ends.source, selection.log)
        #: What could not be read, in words.
        self.doubts: list[str] = []
        #: Those whose receipt cannot be read on one side or the other.
        self._in_doubt: set[str] = set()
        #: Those of the source that are damaged, or that the run has since pruned at the target.
        self.of_no_use: set[str] = set()
        #: Those that the target's listing lacked, though it has their receipts.
        self._unlisted: set[str] = set()
        #: The newest checkpoint was pruned before its packs had arrived. Another pass finds most of them staged.
        self.was_overtaken = False
        self._half_moved = self._find_half_moved()
        self._at_source, self._at_target = self._read("source", source), self._read("target", target)
        self._held_at_target = self._held("target", hold_files(self._folder, target))
        self._packs.suspect = self._held_at_target - _packs_of(self._at_target.values())
        self._check_source_packs()
        self._check_target_packs()
        self._source_stems = {
            stem_of(name) for name in self._paths(source) if name.endswith((RECEIPT_SUFFIX, STATE_SUFFIX))
        }
        self._newest_serial = max((stored.checkpoint.serial for stored in self._at_source.values()), default=0)
        # Without the rows, the target could not resume from the newer checkpoints alone.
        self._prunes = link.ends.is_push and LOG in selection.kinds
        wanted = []
        for stem, stored in self._at_source.items():
            if not self._is_selected(stored.checkpoint):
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
        #: Packs that checkpoints at the target have lost, and that the source has.
        self.repairs = self._find_repairs()
        #: Packs of the checkpoints that were set aside at the source, as far as `include_set_aside` has named those.
        self._held_to_send: dict[str, Facts] = {}

    @property
    def target_stems(self) -> set[str]:
        return self._at_target.keys() | self._in_doubt | self._unlisted

    def look_for_unlisted(self, stems: Iterable[str]) -> None:
        """The target had these after the last pass. A listing that leaves one out must not cost it its packs."""
        if not self._packs.at_target:
            return
        for stem in set(stems) - self.target_stems:
            with contextlib.suppress(FileNotFoundError):
                self._link.ends.target.stat(f"{self._folder}/{stem}{RECEIPT_SUFFIX}")
                self._unlisted.add(stem)

    def include_set_aside(self, paths: list[str]) -> list[str]:
        """Plans the packs of the checkpoints that were set aside, if `paths` has their files.

        Returns the hold files that `paths` lacks: like a receipt, one goes with its checkpoint whatever the rules say.
        """
        going, forced, whole = set(paths), [], []
        for hold_file in hold_files(self._folder, self._source_tree):
            aside = posixpath.dirname(hold_file)
            own = {path for path in self._source_tree if posixpath.dirname(path) == aside}
            if not own & going:
                continue
            if hold_file not in going:
                forced.append(hold_file)
            if all(path.endswith((STATE_SUFFIX, RECEIPT_SUFFIX, HOLD_FILE)) for path in own - going):
                whole.append(hold_file)
        # They go unchecked, so none may complete a checkpoint at the target.
        for name in sorted(self._held("source", whole) - _packs_of(self._at_target.values())):
            size = self._packs.source_size(name)
            if size is not None and size > self._packs.at_target.get(name, -1) and self._includes_pack(name):
                self._held_to_send[name] = size, None
        return forced

    def copies(self) -> list[tuple[str, int]]:
        """What is to be sent, with its bytes. A pack counts where it is first needed."""
        packs, counted = self._packs, set(self.repairs)
        copies = self._copies_of_packs(self.repairs)
        for stored in self.to_send:
            uncounted = {name: facts for name, facts in stored.checkpoint.packs.items() if name not in counted}
            counted.update(uncounted)
            size = stored.size + packs.bytes_to_stage(packs.lacking(uncounted))
            copies.append((f"{self._folder}/{stored.checkpoint.stem}", size))
        held = {name: facts for name, facts in self._held_to_send.items() if name not in counted}
        return copies + self._copies_of_packs(held)

    def owns(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        if folder == self._packs.chunks:
            return is_pack(name)
        return folder == self._folder and (stem := stem_of(name)) is not None and stem in self._source_stems

    def finish_commits(self) -> None:
        """Completes what an interrupted pass left between the rename and the last move."""
        committed = f"{self._folder}/{COMMITTED_PREFIX}"
        for path in list(self._target_tree):
            if (path.startswith(committed) and posixpath.dirname(path) == self._folder) or path in self._half_moved:
                names = [posixpath.basename(file) for file in self._target_tree if posixpath.dirname(file) == path]
                self._put_in_place(path, names)

    def repair(self, files: FileMirror) -> None:
        if self.repairs:
            self._send_packs_alone(self.repairs, files)
            self._check_target_packs()

    def send(self, stored: Stored, files: FileMirror, before_commit: Callable[[], None] = lambda: None) -> bool:
        """False if it was pruned or saved again meanwhile, or is damaged."""
        checkpoint, packs = stored.checkpoint, self._packs
        staging = self._staging(stored)
        # Its own files first: they go when it is pruned, whereas most of its packs stay.
        has_files = self._stage_files(stored, staging, files)
        if checkpoint.stem in self.of_no_use or not (has_files or checkpoint.packs):
            return False
        new_packs = packs.lacking(checkpoint.packs)
        shared = {name: facts for name, facts in checkpoint.packs.items() if name not in new_packs}
        try:
            if not has_files:
                self._link.ends.target.make_directories(staging)
            has_packs = packs.stage(new_packs, staging, files)
        except PackDamagedError:
            self._damaged(checkpoint.stem)
            return False
        except UnreadableError as error:
            self.doubts.append(str(error))
            return False
        if not (has_files and has_packs and packs.are_still_there(shared)):
            self.was_overtaken |= stored is self.to_send[0] and not self.doubts
            return False
        before_commit()
        packs.gather(new_packs, staging)
        self._link.ends.target.write(f"{staging}/{checkpoint.receipt}", 0, [stored.receipt])
        earlier = self._at_target.get(checkpoint.stem, stored)
        leftovers = earlier.paths.keys() - stored.paths.keys()
        if earlier.receipt != stored.receipt and not self._lineage.is_superseded(earlier.checkpoint, [checkpoint]):
            self._set_aside(earlier)
            leftovers = set()
        self._commit(staging, checkpoint, new_packs)
        packs.note_arrival(new_packs)
        self._at_target[checkpoint.stem] = stored
        for name in leftovers:
            self._link.ends.target.remove(f"{self._folder}/{name}")
        return True

    def send_held(self, files: FileMirror) -> None:
        """After their hold files."""
        named = _packs_of(self._at_target.values())
        self._send_packs_alone({name: facts for name, facts in self._held_to_send.items() if name not in named}, files)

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

    def delete_spare_packs(self) -> None:
        """Whichever pass deleted their checkpoints. Raises UncertainError, and then deletes none."""
        packs, target = self._packs, self._link.ends.target
        # The packs were listed first. Each was committed with a receipt, which the second look then cannot miss.
        spare = packs.at_target.keys() - self._of_use_to_source() - _packs_of(self._at_target.values())
        spare -= self._held_at_target
        if not self._prunes or self.doubts or not spare:
            return
        for name in sorted(spare - needed_now(target, self._folder, self.target_stems)):
            with contextlib.suppress(FileNotFoundError):
                target.remove(f"{packs.chunks}/{name}")

    def clear_staging(self) -> None:
        """After a pass, what is still staged belongs to checkpoints that will not come. Packs may serve others."""
        target = self._link.ends.target
        prefix = f"{self._folder}/{SYNC_STAGING_PREFIX}"
        listed = {path for path in self._target_tree if path.startswith(prefix)}
        folders = {path for path in listed if posixpath.dirname(path) == self._folder}
        folders.update(map(self._staging, self.to_send))
        committed = {self._staging(stored) for stored in self._at_target.values() if stored in self.to_send}
        of_use = self._of_use_to_source()
        kept = {path for name, path in self._packs.staged.items() if name in of_use and not self._is_in_place(name)}
        for folder in folders - committed:
            try:
                paths = {f"{folder}/{name}" for name in target.list(folder)}
            except FileNotFoundError:
                continue
            for path in paths - kept:
                target.remove(path)
            if not paths & kept:
                target.remove_directory(folder)

    def _of_use_to_source(self) -> set[str]:
        return self._packs.at_source.keys() | _packs_of(self._at_source.values())

    def _is_in_place(self, pack: str) -> bool:
        size = self._packs.at_target.get(pack)
        return size is not None and size == self._packs.source_size(pack) and pack not in self._packs.suspect

    def _is_selected(self, checkpoint: Checkpoint) -> bool:
        data_files = [name for name in checkpoint.files if not name.endswith(STATE_SUFFIX)]
        has_files = all(self._selection.includes(f"{self._folder}/{name}") for name in data_files)
        return has_files and all(map(self._includes_pack, checkpoint.packs))

    def _includes_pack(self, name: str) -> bool:
        return self._selection.includes(f"{self._packs.chunks}/{name}")

    def _check_source_packs(self) -> None:
        for stem, stored in list(self._at_source.items()):
            try:
                if not stored.checkpoint.problem and not self._packs.source_has_all(stored.checkpoint):
                    self._at_source[stem] = _with_problem(stored, _LACKS_PACKS)
            except CannotReadError as error:
                self._in_doubt.add(stem)
                self.doubts.append(str(error))
                del self._at_source[stem]

    def _check_target_packs(self) -> None:
        for stem, stored in self._at_target.items():
            if stored.checkpoint.problem != _LACKS_FILES:
                is_whole = not self._packs.lacking(stored.checkpoint.packs)
                self._at_target[stem] = _with_problem(stored, None if is_whole else _LACKS_PACKS)

    def _find_repairs(self) -> dict[str, Facts]:
        lost: dict[str, Facts] = {}
        for stored in self._at_target.values():
            if stored.checkpoint.problem == _LACKS_PACKS and self._is_selected(stored.checkpoint):
                lost |= self._packs.lacking(stored.checkpoint.packs)
        return {name: facts for name, facts in lost.items() if self._packs.source_size(name) == facts[0]}

    def _held(self, side: Side, paths: list[str]) -> set[str]:
        held: set[str] = set()
        for path in paths:
            try:
                held |= held_by(self._link.ends.on(side), path) or set()
            except UncertainError:
                if side == "source":
                    held.update(self._packs.at_source)  # it may need any
            except CannotReadError as error:
                self.doubts.append(str(error))
        return held

    def _copies_of_packs(self, packs: dict[str, Facts]) -> list[tuple[str, int]]:
        return [(f"{self._packs.chunks}/{name}", self._packs.bytes_to_stage({name: packs[name]})) for name in packs]

    def _send_packs_alone(self, packs: dict[str, Facts], files: FileMirror) -> None:
        """Those that a receipt or a hold file at the target names already."""
        if not packs:
            return
        staging = f"{self._folder}/{SYNC_STAGING_PREFIX}packs"
        self._link.ends.target.make_directories(staging)
        self._target_tree[staging] = Entry("directory")
        for name, facts in packs.items():
            try:
                if self._packs.stage({name: facts}, staging, files):
                    self._packs.put_in_place([self._packs.staged[name]])
                    self._packs.note_arrival({name: facts})
            except PackDamagedError:
                self._missed(f"{self._packs.chunks}/{name} does not match its checksum, so it was not copied.")
            except UnreadableError as error:
                self.doubts.append(str(error))

    def _stage_files(self, stored: Stored, staging: str, files: FileMirror) -> bool:
        ends, checkpoint = self._link.ends, stored.checkpoint
        staged = {name: f"{staging}/{name}" for name in checkpoint.files}
        try:
            if ends.is_push and not self._is_intact(stored, stored.paths):
                return False
            ends.target.make_directories(staging)
            for name, part in staged.items():
                path = stored.paths[name]
                files.copy_resuming(ends, path, self._source_tree[path], part, self._target_tree.get(part))
                self._target_tree[part] = ends.target.stat(part)
        except FileNotFoundError:
            return False
        sizes_agree = all(
            self._target_tree[staged[name]].size == facts[0] for name, facts in checkpoint.files.items() if facts
        )
        if not sizes_agree:
            return False
        # A push checked the files before it copied them, and they may have been replaced since.
        return self._is_current(stored) if ends.is_push else self._is_intact(stored, staged)

    def _is_lacking(self, stored: Stored) -> bool:
        if stored.checkpoint.stem in self._in_doubt:
            return False
        theirs = self._at_target.get(stored.checkpoint.stem)
        if theirs is None or theirs.checkpoint.problem == _LACKS_FILES:
            return True
        if theirs.receipt == stored.receipt:
            return False  # any packs that it has lost are among the repairs
        return bool(theirs.checkpoint.problem) or theirs.checkpoint.serial <= stored.checkpoint.serial

    def _set_aside(self, stored: Stored) -> None:
        target = self._link.ends.target
        folder = f"{self._folder}/{REPLACED_DIR}/{stored.checkpoint.stem}-{zlib.crc32(stored.receipt):08x}"
        target.make_directories(folder)
        if stored.checkpoint.packs:
            part = f"{folder}/.hold{PART_SUFFIX}"
            target.write(part, 0, [hold_bytes(stored.checkpoint.packs)])
            target.replace(part, f"{folder}/{HOLD_FILE}")
            self._target_tree.pop(part, None)
            self._held_at_target.update(stored.checkpoint.packs)
        for name in stored.paths:
            target.replace(f"{self._folder}/{name}", f"{folder}/{name}")

    def _commit(self, staging: str, checkpoint: Checkpoint, new_packs: Iterable[str]) -> None:
        committed = f"{self._folder}/{COMMITTED_PREFIX}{checkpoint.stem}"
        try:
            self._link.ends.target.rename(staging, committed)
        except StorageError:
            # A mount of an object store renames only files. Until its receipt follows, the checkpoint is incomplete.
            committed = staging
        self._put_in_place(committed, [*checkpoint.file_names, *new_packs])

    def _staging(self, stored: Stored) -> str:
        return f"{self._folder}/{SYNC_STAGING_PREFIX}{zlib.crc32(stored.receipt):08x}"

    def _put_in_place(self, committed: str, names: list[str]) -> None:
        target = self._link.ends.target
        receipts = [name for name in names if name.endswith(RECEIPT_SUFFIX)]
        packs = [name for name in names if is_pack(name)]
        # Where the folder could not be renamed, files without their receipt keep the packs from being deleted.
        for name in names:
            if name not in receipts and not is_pack(name):
                target.replace(f"{committed}/{name}", f"{self._folder}/{name}")
        self._packs.put_in_place([f"{committed}/{name}" for name in packs])
        for name in receipts:
            target.replace(f"{committed}/{name}", f"{self._folder}/{name}")
        target.remove_directory(committed)

    def _find_half_moved(self) -> list[str]:
        """The target's staging folders that could not be renamed, and whose files had begun to move out."""
        tree, prefix = self._target_tree, f"{self._folder}/{SYNC_STAGING_PREFIX}"
        half_moved = []
        for path in [path for path in tree if path.startswith(prefix) and path.endswith(RECEIPT_SUFFIX)]:
            staging, name = posixpath.split(path)
            in_place = [posixpath.basename(file) for file in tree if posixpath.dirname(file) == self._folder]
            checkpoint = from_receipt(read_object(self._link.ends.target, path)[1], Path(name))
            if checkpoint is None or name in in_place:
                continue
            moved = [file for file in checkpoint.files if f"{staging}/{file}" not in tree]
            if moved and set(moved) <= set(in_place):
                half_moved.append(staging)
                self._packs.count_as_committed(staging)
        return half_moved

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
        if self._is_current(stored):
            self._damaged(stored.checkpoint.stem)

    def _is_current(self, stored: Stored) -> bool:
        """Whether the source has neither pruned nor replaced it, so that what was read until now was its own."""
        for path in places_of(self._folder, stored.checkpoint.stem, stored.checkpoint.receipt):
            data, _ = read_object(self._link.ends.source, path)
            if data is not None:
                return data == stored.receipt
        return False

    def _find_again(self, ends: Ends, checkpoint: Checkpoint) -> dict[str, str]:
        """By name, where the source has its files now."""
        found = {}
        for name in checkpoint.file_names:
            path = look_up(ends.source, self._source_tree, places_of(self._folder, checkpoint.stem, name))
            if path:
                found[name] = path
        return found

    def _damaged(self, stem: str) -> None:
        self.of_no_use.add(stem)
        self._missed(f"{self._folder}/{stem} does not match its checksums, so it was not copied.")

    def _paths(self, tree: Tree) -> dict[str, str]:
        files = [path for path, entry in tree.items() if entry.type == "file"]
        in_place = [path for path in files if posixpath.dirname(path) == self._folder]
        committed = [path for path in files if path.startswith(f"{self._folder}/{COMMITTED_PREFIX}")]
        if tree is self._target_tree:
            committed += [path for path in files if posixpath.dirname(path) in self._half_moved]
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
            present = {file: paths[file] for file in checkpoint.file_names if file in paths}
            is_in_place = posixpath.dirname(paths[name]) == self._folder
            if side == "source" and not (is_in_place and _has_files(checkpoint, present, tree)):
                # The listing may be of an earlier save of the step than the receipt is.
                present = self._find_again(ends, checkpoint)
            problem = None if _has_files(checkpoint, present, tree) else _LACKS_FILES
            return Stored(checkpoint._replace(problem=problem), data, present)

        found = self._link.map(read, [name for name in paths if name.endswith(RECEIPT_SUFFIX) and stem_of(name)])
        return {stored.checkpoint.stem: stored for stored in found if stored}


def _has_files(checkpoint: Checkpoint, paths: dict[str, str], tree: Tree) -> bool:
    return all(
        name in paths and facts and tree[paths[name]].size == facts[0] for name, facts in checkpoint.files.items()
    )


def _with_problem(stored: Stored, problem: str | None) -> Stored:
    return stored._replace(checkpoint=stored.checkpoint._replace(problem=problem))


def _packs_of(checkpoints: Iterable[Stored]) -> set[str]:
    return {name for stored in checkpoints for name in stored.checkpoint.packs}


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
