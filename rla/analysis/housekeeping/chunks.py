"""Checks the packs of a run's checkpoints, and deletes those that none needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rla.analysis.housekeeping import transfer
from rla.analysis.housekeeping.parts import refuse_live, size_on_disk
from rla.checkpoints import listing, packs
from rla.checkpoints.listing import Checkpoint
from rla.stored.run import StoredRun, missing_batch, shared_or_own_paths
from rla.text import activity, notices


def one_per_folder(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """The runs of a batch have their checkpoints in one folder."""
    return list({shared_or_own_paths(run): run for run in runs if not missing_batch(run)}.values())


def spare_bytes(run: StoredRun) -> int:
    """Such as those of checkpoints that someone deleted by hand."""
    return sum(map(size_on_disk, packs.unneeded(run.checkpoint_dir)))


def delete_spare(runs: Sequence[StoredRun]) -> int:
    """Returns how many bytes that freed."""
    freed = 0
    for run in runs:
        refuse_live([run])
        for pack in packs.unneeded(run.checkpoint_dir):
            freed += size_on_disk(pack)
            transfer.delete(pack)
    return freed


def find_damage(run: StoredRun) -> list[str]:
    """One text for each pack that is missing or altered. Each is read once, however many checkpoints share it."""
    users: dict[str, list[Checkpoint]] = {}
    for checkpoint in listing.scan(run.checkpoint_dir):
        for name in checkpoint.packs:
            users.setdefault(name, []).append(checkpoint)
    total = sum(checkpoints[0].packs[name][0] for name, checkpoints in users.items())
    with activity.showing(f"checking the chunks of {run.record_date}", total):
        return list(_describe_damage(users))


def _describe_damage(users: dict[str, list[Checkpoint]]) -> Iterator[str]:
    for name, checkpoints in users.items():
        newest = checkpoints[-1]
        if problem := newest.problem_in({name: newest.packs[name]}):
            stems = notices.first_of([checkpoint.stem for checkpoint in checkpoints])
            yield f"in {newest.folder}, {problem}. It is needed by {stems}."
