"""The tracked objects of which each rank has its own. They go into a file of that rank's, within the checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rla.checkpoints import formats
from rla.checkpoints.listing import rank_stem
from rla.checkpoints.store import Writer
from rla.checkpoints.tracking import parts, stateful
from rla.checkpoints.tracking.restorer import Restorer
from rla.checkpoints.tracking.tracker import Layout, Tracker
from rla.run.core import RunCore

_LAYOUT_KEY = "per_rank"


class PerRankState:
    def __init__(self, core: RunCore, object_to: Callable[[str | None, str], None]) -> None:
        self.tracker = Tracker(core.folder.text.trouble)
        self._core, self._object_to = core, object_to
        self._restorer: Restorer | None = None

    def track(self, objects: Mapping[str, Any]) -> None:
        self.tracker.add(objects)
        if self._core.team:
            self._core.team.expect_own_objects()
        if restorer := self._load():
            self._object_to(restorer.unknown(objects), "Track per rank what was when it was saved, or fork the run.")
            restorer.restore(objects)

    def take_random_ones(self, objects: Mapping[str, Any]) -> Mapping[str, Any]:
        """Of objects tracked as shared, keeps those that are or hold a generator, and returns what rank 0's must fill.

        Given rank 0's generators, all ranks would draw the same numbers after a resume.
        """
        if not self._core.rank:
            return objects
        restorer = self._load()
        saved = {name: obj for name, obj in objects.items() if restorer and not restorer.unknown({name: obj})}
        self.tracker.add({name: obj for name, obj in objects.items() if name in saved or _is_random(obj)})
        if restorer:
            restorer.restore(saved)
        return {name: obj for name, obj in objects.items() if name not in saved and not stateful.rng_kind(obj)}

    def finish_restoring(self) -> None:
        if restorer := self._load():
            self._object_to(restorer.unclaimed(), "Track it on this rank before training goes on, or fork the run.")
            restorer.check_complete()
        self._restorer = None

    def add_to(self, write_shared: Writer, layout: Layout) -> tuple[Writer, Layout]:
        """Copies the objects now."""
        if not self.tracker.objects:
            return write_shared, layout
        payload, own_layout = self.tracker.capture()
        write_own, rank = formats.pickle_writer(payload, self._core.request.config.framework), self._core.rank

        def write(prefix: Path) -> str:
            write_own(prefix.with_name(rank_stem(prefix.name, rank)))
            return write_shared(prefix)

        return write, layout | {_LAYOUT_KEY: own_layout}

    def _load(self) -> Restorer | None:
        """None unless the run is being resumed from a checkpoint in which this rank has a part."""
        core, resumption = self._core, self._core.resumption
        if resumption is None or core.rank not in resumption.checkpoint.ranks:
            return None
        if self._restorer is None:
            checkpoint, layout = resumption.checkpoint, resumption.state.layout.get(_LAYOUT_KEY, {})
            payload = formats.read(checkpoint, lenient=False, rank=core.rank)
            self._restorer = Restorer(rank_stem(checkpoint.stem, core.rank), payload, layout, core.paths.root)
        return self._restorer


def _is_random(obj: Any) -> bool:
    return bool(stateful.rng_kind(obj) or (not parts.kind_of(obj) and parts.find_parts(obj, ()).generators))
