"""The run as a rank other than 0 has it open: with a log folder of its own, and a part in each checkpoint."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rla.checkpoints.listing import STATE_SUFFIX, Checkpoint, rank_stem, scan
from rla.checkpoints.store import CheckpointStore, Writer
from rla.errors import RankError
from rla.metrics.clock import TimeStepHolder
from rla.metrics.log_folder import LogFolder
from rla.run.ranks.exchange import Message, names_in
from rla.run.ranks.follower import Follower
from rla.run.ranks.guest import GuestCore, rank_folder
from rla.run.ranks.patience import Patience, polls
from rla.run.reporting import exits
from rla.run.request import RunRequest
from rla.run.saving.resume_state import ResumeState, read_state
from rla.run.saving.saver import Saver
from rla.store.atomic import make_folder
from rla.store.manifest import MANIFEST_FILE, read_manifest
from rla.store.paths import RunPaths


class MemberCore(GuestCore):
    def __init__(
        self,
        request: RunRequest,
        clock: TimeStepHolder,
        custom_data: dict[Any, Any],
        team: Follower,
        patience: Patience,
    ) -> None:
        paths, checkpoint = _await_files(request.root, team.await_run(), patience)
        own_dir = paths.log / rank_folder(team.rank)
        make_folder(own_dir)
        folder = LogFolder(own_dir, {"log"} & set(request.config.views), clock)
        super().__init__(request, paths, read_manifest(paths.log), folder, team.rank)
        self.description.custom_data = custom_data
        self.team = team
        self.saver = _PartSaver(self, team)
        if checkpoint:
            self.newest_checkpoint = checkpoint
            self.go_back_to(checkpoint)
        elif folder.position():
            folder.rewind(0, 0)
        folder.text.note(f"rank {team.rank} of {team.size} joined {request.task} {paths.record_date}.")
        team.follow(self)
        self._keeper.start()
        exits.watch(self)

    def _read_state(self, checkpoint: Checkpoint) -> ResumeState:
        """Where the run stands is rank 0's to say. Without a part of its own, the rank keeps its fresh state."""
        shared = read_state(checkpoint)
        if self.rank in checkpoint.ranks:
            own = read_state(checkpoint, self.rank)
            # A fork has only rank 0's rows.
            return own._replace(record_line=0) if self._was_forked_at(checkpoint.step) else own
        return shared._replace(record_line=0, rng={}, logger=self.folder.recorder.get_state(), layout={})


class _PartSaver(Saver):
    def __init__(self, core: MemberCore, team: Follower) -> None:
        store = CheckpointStore(core.paths.checkpoint, core.folder.text.warn_once, 1)
        super().__init__(store, core.folder, core.position, core.problems, lambda: False)
        self.team, self._follower = team, team

    def _commit(self, name: str, step: int, write: Writer, state: bytes, score: float | None, is_planned: bool) -> None:
        def write_part(prefix: Path) -> None:
            write(prefix)
            prefix.with_name(rank_stem(prefix.name, self._follower.rank) + STATE_SUFFIX).write_bytes(state)

        self._follower.deliver(write_part)


def _await_files(root: Path, run: Message, patience: Patience) -> tuple[RunPaths, Checkpoint | None]:
    """What rank 0 has written may take a while to show on this machine."""
    paths = RunPaths(root := Path(run["root"] or root), *run["paths"])
    for waited in polls(0.5):
        if _is_visible(paths.log / MANIFEST_FILE, root) and _is_visible(paths.checkpoint, root):
            found = [c for c in scan(paths.checkpoint) if c.stem == run["checkpoint"] and not c.problem]
            if found or not run["checkpoint"]:
                return paths, found[0] if found else None
        if waited > patience.needed:
            break
    raise RankError(
        f"Rank 0 has started {paths.record_date}, but this rank cannot see its files under {root}. "
        "All of the data root must be on a file system that the machines share."
    )


def _is_visible(path: Path, root: Path) -> bool:
    return path == root or (_is_visible(path.parent, root) and path.name in names_in(path.parent))
