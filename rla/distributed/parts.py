"""How a rank's files get into rank 0's checkpoint: they are staged beside it, and moved in before the commit."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from rla.checkpoints.listing import STAGING_PREFIX
from rla.distributed import exchange
from rla.distributed.exchange import Peer, Promise
from rla.distributed.group import Save
from rla.errors import CheckpointError
from rla.store import atomic, reader
from rla.store.atomic import sync_file


def staging_folder(checkpoint_dir: Path, exchange_folder: Path) -> Path:
    return checkpoint_dir / f"{STAGING_PREFIX}ranks-{exchange_folder.name}"


def fill(folder: Path, save: Save, write: Callable[[Path], object]) -> dict[str, int]:
    """Returns each file's size."""
    folder.mkdir(parents=True)
    write(folder / f"{save.name}-{save.step}")
    names = reader.names(folder)
    for name in names:
        sync_file(folder / name)
    return {name: _size_now(folder / name) for name in names}


def take(staging: Path, peer: Peer, serial: int, prefix: Path) -> bool:
    """False until the rank has written its part, and this machine sees all of it."""
    promise = next((promise for promise in peer.state["promises"] if promise["serial"] == serial), Promise())
    if "error" in promise:
        raise CheckpointError(f"{prefix.name} was not saved: rank {peer.rank} could not write ({promise['error']}).")
    folder = staging / f"{peer.rank}-{serial}"
    if "files" not in promise or not all(path.name in exchange.names_in(path.parent) for path in (staging, folder)):
        return False
    names = exchange.names_in(folder)
    if not all(name in names and _size_now(folder / name) == size for name, size in promise["files"].items()):
        return False
    for name in promise["files"]:
        atomic.rename(folder / name, prefix.parent / name)
    shutil.rmtree(folder, ignore_errors=True)
    return True


def clean_up(checkpoint_dir: Path | None, exchange_folder: Path) -> None:
    """For the last rank to leave."""
    if checkpoint_dir:
        shutil.rmtree(staging_folder(checkpoint_dir, exchange_folder), ignore_errors=True)
    shutil.rmtree(exchange_folder, ignore_errors=True)
    exchange.remove_if_empty(exchange_folder.parent)


def _size_now(path: Path) -> int:
    # Opening makes an NFS client ask the server, which `stat` need not.
    def measure() -> int:
        with path.open("rb") as file:
            return os.fstat(file.fileno()).st_size

    return reader.retried(path, measure)
