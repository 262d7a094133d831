"""Carries over the packs that checkpoints share. A pack never changes, so its name and size say that it is there.

Packs travel into a staging folder, and stay there for as long as the source has use for them. So what was sent for
a checkpoint that has been pruned meanwhile serves its successor.
"""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Iterable, Mapping

from rla.checkpoints.listing import COMMITTED_PREFIX, PACK_DIR, STAGING_PREFIX, Checkpoint, is_pack, measure
from rla.sync.files import FileMirror
from rla.sync.link import Link
from rla.sync.transports.base import Entry
from rla.sync.tree import Tree, look_up, places_of

SYNC_STAGING_PREFIX = f"{STAGING_PREFIX}sync-"

#: A pack's size and CRC-32. The second is None where no receipt gives it.
Facts = tuple[int, int | None]


class PackDamagedError(Exception):
    """The source's pack does not match its checksum."""


class PackMirror:
    def __init__(self, link: Link, folder: str, source: Tree, target: Tree) -> None:
        self._ends, self._folder = link.ends, folder
        self._source_tree, self._target_tree = source, target
        self.chunks = f"{folder}/{PACK_DIR}"
        places = (f"{self.chunks}/", f"{folder}/{COMMITTED_PREFIX}")
        #: By name, the path.
        self.at_source = _packs_in(source, places)
        #: By name, the size.
        self.at_target = {name: target[path].size for name, path in _packs_in(target, places).items()}
        #: By name, the path at the target of a pack that has arrived in part or in whole.
        self.staged = _packs_in(target, (f"{folder}/{SYNC_STAGING_PREFIX}",))
        #: At the target, those that may have been copied unchecked, or be why a checkpoint was set aside.
        self.suspect: set[str] = set()
        self._looked_up: set[str] = set()
        self._damaged: set[str] = set()

    def source_size(self, name: str) -> int | None:
        path = self.at_source.get(name)
        return None if path is None else self._source_tree[path].size

    def source_has_all(self, checkpoint: Checkpoint) -> bool:
        for name, (size, _) in checkpoint.packs.items():
            if name not in self.at_source and name not in self._looked_up:
                self._look_up(name, checkpoint.stem)
            if self.source_size(name) != size:
                return False
        return True

    def lacking(self, packs: Mapping[str, Facts]) -> dict[str, Facts]:
        """Those of them that the target needs."""
        return {name: facts for name, facts in packs.items() if not self._target_has(name, facts)}

    def bytes_to_stage(self, packs: Mapping[str, Facts]) -> int:
        return sum(size for name, (size, _) in packs.items() if self._staged_size(name) != size)

    def stage(self, packs: Mapping[str, Facts], staging: str, files: FileMirror) -> bool:
        """False if one has gone from the source. The others are staged even so. Raises PackDamagedError."""
        if self._damaged.intersection(packs):
            raise PackDamagedError
        has_all = True
        for name, facts in packs.items():
            try:
                self._stage_one(name, facts, staging, files)
            except FileNotFoundError:
                has_all = False
            except PackDamagedError:
                self._damaged.add(name)
                raise
        return has_all

    def gather(self, names: Iterable[str], staging: str) -> None:
        """Takes over those that were staged for another checkpoint."""
        for name in names:
            path = f"{staging}/{name}"
            if self.staged[name] != path:
                self._ends.target.replace(self.staged[name], path)
                self._target_tree[path] = self._target_tree.pop(self.staged[name])
                self.staged[name] = path

    def put_in_place(self, paths: list[str]) -> None:
        """Only once a receipt or a hold file at the target names them."""
        if paths:
            self._ends.target.make_directories(self.chunks)
        for path in paths:
            name = posixpath.basename(path)
            self._ends.target.replace(path, f"{self.chunks}/{name}")

    def note_arrival(self, packs: Mapping[str, Facts]) -> None:
        for name, (size, _) in packs.items():
            self.at_target[name] = size
            self.staged.pop(name, None)
            self.suspect.discard(name)

    def count_as_committed(self, staging: str) -> None:
        inside = {name: path for name, path in self.staged.items() if posixpath.dirname(path) == staging}
        self.note_arrival({name: (self._target_tree[path].size, None) for name, path in inside.items()})

    def are_still_there(self, packs: Mapping[str, Facts]) -> bool:
        """During a long transfer, the run's owner or another machine may have deleted some at the target."""
        if not packs:
            return True
        target, listed = self._ends.target, {}
        with contextlib.suppress(FileNotFoundError):
            listed = target.list(self.chunks)
        for name in packs:
            entry = listed.get(name) or target.find_unlisted(f"{self.chunks}/{name}", is_directory=False)
            if entry is None:
                self.at_target.pop(name, None)
            else:
                self.at_target[name] = entry.size
        return not self.lacking(packs)

    def _look_up(self, name: str, stem: str) -> None:
        """A listing can miss a pack that is being moved just then."""
        path = look_up(self._ends.source, self._source_tree, places_of(self._folder, stem, name))
        if path:
            self.at_source[name] = path
        self._looked_up.add(name)

    def _target_has(self, name: str, facts: Facts) -> bool:
        if self.at_target.get(name) != facts[0]:
            return False
        if name in self.suspect and not self._ends.is_push:
            # Reading it here is cheaper than fetching it.
            self.suspect.discard(name)
            with contextlib.suppress(FileNotFoundError):
                if self._matches(f"{self.chunks}/{name}", facts):
                    return True
            del self.at_target[name]
            return False
        return name not in self.suspect

    def _staged_size(self, name: str) -> int | None:
        return self._target_tree[self.staged[name]].size if name in self.staged else None

    def _stage_one(self, name: str, facts: Facts, staging: str, files: FileMirror) -> None:
        """Each is checked where it is local: before a push, and after a pull."""
        part = self.staged.get(name, f"{staging}/{name}")
        begun = self._target_tree.get(part)
        if self._staged_size(name) != facts[0]:
            self._copy(name, facts, part, begun, files)
        if self._staged_size(name) == facts[0] and (self._ends.is_push or self._matches(part, facts)):
            return
        self._ends.target.remove(part)
        del self.staged[name], self._target_tree[part]
        if begun is None:
            raise PackDamagedError
        self._stage_one(name, facts, staging, files)  # the fault may lie in what an earlier pass left

    def _copy(self, name: str, facts: Facts, part: str, begun: Entry | None, files: FileMirror) -> None:
        ends, path, place = self._ends, self.at_source[name], f"{self.chunks}/{name}"
        entry = self._source_tree[path]
        try:
            if ends.is_push and not self._matches(path, facts):
                raise PackDamagedError
            files.copy_resuming(ends, path, entry, part, begun)
        except FileNotFoundError:
            if path == place:
                raise
            # Its commit has been finished since it was listed.
            self._source_tree[place], self.at_source[name] = entry, place
            self._copy(name, facts, part, begun, files)
        else:
            self._target_tree[part], self.staged[name] = ends.target.stat(part), part

    def _matches(self, local_path: str, facts: Facts) -> bool:
        return facts[1] is None or measure(self._ends.local.root / local_path) == facts


def _packs_in(tree: Tree, prefixes: tuple[str, ...]) -> dict[str, str]:
    """By name, the path of each pack that lies directly in a folder whose path starts so. Later prefixes win."""
    found = {}
    for prefix in prefixes:
        for path, entry in tree.items():
            if path.startswith(prefix) and entry.type == "file":
                name = posixpath.basename(path)
                depth = prefix.count("/") + (not prefix.endswith("/"))
                if is_pack(name) and path.count("/") == depth:
                    found[name] = path
    return found
