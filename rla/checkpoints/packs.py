"""Which packs a checkpoint folder needs. A pack may go only when it is certain that nothing does."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path

from rla.checkpoints import listing
from rla.checkpoints.listing import INDEX_SUFFIX, PACK_DIR, Checkpoint
from rla.errors import CheckpointDamagedError, CheckpointError, DamagedError
from rla.store import atomic, reader
from rla.store.manifest import json_bytes

DAMAGED_DIR = "damaged"
#: Those whose name and step a later attempt took, without having gone on from them.
REPLACED_DIR = "replaced"
#: Beside the files of a checkpoint that was set aside: `{"packs": [...]}`, which stay for as long as this file does.
HOLD_FILE = "packs.json"

DAMAGE_REMEDY = "Bring back the pack from a copy of the run. To get it from a remote, delete it here and `rla pull`."


def needed_by(staging: Path, file_names: Iterable[str]) -> dict[str, tuple[int, int]]:
    """What the indexes among these staged files name. Raises unless each pack is staged too, or is in its place."""
    needed: dict[str, tuple[int, int]] = {}
    for name in file_names:
        if name.endswith(INDEX_SUFFIX):
            needed |= _named_in(staging / name)
    for name, (size, _) in needed.items():
        place = staging.parent / PACK_DIR / name
        found = reader.status(staging / name) or reader.status(place)
        if found is None or found.st_size != size:
            raise CheckpointError(
                f"The checkpoint was not saved: {place} was deleted or changed meanwhile. Leave that folder to rla."
            )
    return needed


def _named_in(index: Path) -> dict[str, tuple[int, int]]:
    def read_header() -> bytes:
        with index.open("rb") as file:
            return file.readline()

    return listing.described_files(json.loads(reader.retried(index, read_header))["packs"])


def refuse_to_start_over(damaged: Iterable[tuple[Checkpoint, CheckpointDamagedError]]) -> None:
    """For a run without a sound checkpoint. One bad pack can spoil them all, and a copy of it would mend them all."""
    for checkpoint, error in damaged:
        if checkpoint.packs and not checkpoint.problem_in(checkpoint.files):
            raise CheckpointDamagedError(
                f"{error} No other checkpoint is sound, and none was moved or deleted. {DAMAGE_REMEDY} "
                "Without a copy, torch.load or pickle.load still reads the weights. "
                "To start over as a new run, remove this one with `rla rm`."
            )


def hold_for(checkpoint: Checkpoint, aside: Path) -> None:
    """Before its files move to `aside`."""
    held = in_folder(checkpoint.folder) if may_need_any(checkpoint) else list(checkpoint.packs)
    if held:
        atomic.write_atomically(aside / HOLD_FILE, hold_bytes(held), durable=True)
        atomic.sync_directory(aside)


def hold_bytes(names: Iterable[str]) -> bytes:
    return json_bytes({"packs": sorted(names)})


def may_need_any(checkpoint: Checkpoint) -> bool:
    """True without a receipt, except for a lone file that the script wrote, such as checkpoint-9.pt."""
    if any(checkpoint.files.values()):
        return False
    return bool(checkpoint.problem or reader.status(checkpoint.path(checkpoint.stem + INDEX_SUFFIX)))


def in_folder(folder: Path) -> list[str]:
    return list(filter(listing.is_pack, reader.names(folder / PACK_DIR)))


def unneeded(folder: Path, known: Iterable[Checkpoint] = ()) -> list[Path]:
    """None while there is doubt. `known` checkpoints count even if a listing lacks them."""
    # The packs are listed first. Each was committed with a receipt, which the scan then cannot miss.
    spare = set(in_folder(folder)).difference(*(checkpoint.packs for checkpoint in known))
    if not spare:
        return []
    # Twice, since a listing can miss a receipt that is being moved just then.
    found = [*listing.scan(folder), *listing.scan(folder)]
    held = _held(folder)
    if held is None or any(map(may_need_any, found)):
        return []
    spare = spare.difference(held, *(checkpoint.packs for checkpoint in found))
    return [folder / PACK_DIR / name for name in sorted(spare)]


def _held(folder: Path) -> set[str] | None:
    """For checkpoints that were set aside. None if that cannot be told."""
    held: set[str] = set()
    for kind in (DAMAGED_DIR, REPLACED_DIR):
        for name in reader.names(folder / kind):
            try:
                held.update(reader.read_json(folder / kind / name / HOLD_FILE)["packs"])
            except FileNotFoundError:
                continue
            except (DamagedError, KeyError, TypeError):
                return None
    return held
