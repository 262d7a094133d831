"""The tracked objects of which each rank has its own. They go into a file of that rank's, within the checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rla.checkpoints import formats, pickles
from rla.checkpoints.by_position.restorer import PER_RANK
from rla.checkpoints.listing import rank_stem
from rla.checkpoints.restoring import AnyRestorer, restorer_for
from rla.checkpoints.store import Writer
from rla.run.core import RunCore
from rla.state import graph, kinds
from rla.state.handlers.distributed import is_sharded
from rla.state.problems import Problem
from rla.state.snapshot import Snapshot
from rla.state.tracker import Restorer, Tracker, holds_generator, is_generator
from rla.state.variables import Variables


class PerRankState:
    def __init__(self, core: RunCore, object_to: Callable[[str | None, str], None]) -> None:
        self.tracker = Tracker()
        self._core, self._object_to = core, object_to
        self._restorer: AnyRestorer | None = None

    def track(self, objects: Mapping[str, Any]) -> None:
        self.tracker.add(objects)
        self._announce()
        if restorer := self._load():
            self._object_to(restorer.unknown(objects), "Track per rank what was when it was saved, or fork the run.")
            restorer.restore(objects)

    def track_variables(self, variables: Variables) -> bool:
        """False unless they were restored."""
        self.tracker.add_variables(variables)
        self._announce()
        restorer = self._load()
        return restorer is not None and restorer.restore_variables()

    def restore_again(self) -> None:
        if isinstance(self._restorer, Restorer) and self.tracker.scopes:
            self._restorer.restore_again(self._read())

    def take_own(self, objects: Mapping[str, Any]) -> Mapping[str, Any]:
        """Of objects tracked as shared, keeps those that differ by rank, and returns what rank 0's must fill.

        Given rank 0's generators and environments, all ranks would draw the same numbers after a resume.
        """
        if not self._core.rank:
            return objects
        restorer = self._load()
        saved = {name: obj for name, obj in objects.items() if restorer and not restorer.unknown([name])}
        if sharded := {name for name, obj in objects.items() if _holds(obj, is_sharded)}:
            self._announce()
        own = {name for name, obj in objects.items() if holds_generator(obj) or _holds(obj, kinds.is_environment)}
        self.tracker.add({name: obj for name, obj in objects.items() if name in {*saved, *sharded, *own}})
        if restorer:
            restorer.restore(saved)
        return {name: obj for name, obj in objects.items() if name not in saved and not is_generator(obj)}

    def finish_restoring(self) -> list[Problem]:
        restorer, self._restorer = self._load(), None
        if restorer is None:
            return []
        self._object_to(restorer.unclaimed(), "Track it on this rank before training goes on, or fork the run.")
        return restorer.finish()

    def add_to(self, write_shared: Writer, own: Snapshot | None) -> Writer:
        if own is None:
            return write_shared
        write_own, rank = formats.pickle_writer(own, self._core.request.config.framework), self._core.rank

        def write(prefix: Path) -> str:
            write_own(prefix.with_name(rank_stem(prefix.name, rank)))
            return write_shared(prefix)

        return write

    def _announce(self) -> None:
        """So that rank 0 makes no checkpoint without this rank's part."""
        if self._core.team:
            self._core.team.expect_own_objects()

    def _load(self) -> AnyRestorer | None:
        """None unless the run is being resumed from a checkpoint in which this rank has a part."""
        core, resumption = self._core, self._core.resumption
        if resumption is None or core.rank not in resumption.checkpoint.ranks:
            return None
        if self._restorer is None:
            source, layout = rank_stem(resumption.checkpoint.stem, core.rank), resumption.state.layout.get(PER_RANK, {})
            self._restorer = restorer_for(self.tracker, self._read(), source, layout, core.paths.root)
        return self._restorer

    def _read(self) -> Any:
        assert self._core.resumption is not None
        return formats.read(self._core.resumption.checkpoint, reading=pickles.TO_RESTORE, rank=self._core.rank)


def _holds(obj: Any, is_wanted: Callable[[Any], bool]) -> bool:
    """However indirectly, as a scheduler holds the parameters of its optimizer."""
    seen, queue = {id(obj)}, [obj]
    for held in queue:
        if is_wanted(held):
            return True
        for _, member in graph.members(held):
            if id(member) not in seen and not graph.is_atom(member):
                seen.add(id(member))
                queue.append(member)
    return False
