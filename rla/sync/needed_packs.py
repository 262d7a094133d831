"""Which packs the checkpoints on one side need, those that were set aside included."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Iterable
from pathlib import Path

from rla.checkpoints.listing import (
    COMMITTED_PREFIX,
    INDEX_SUFFIX,
    RECEIPT_SUFFIX,
    STATE_SUFFIX,
    from_receipt,
    is_pack,
    stem_of,
)
from rla.checkpoints.packs import DAMAGED_DIR, HOLD_FILE, REPLACED_DIR
from rla.sync.comparison import read_object
from rla.sync.transports.base import Entry, Transport
from rla.sync.tree import Tree

_ASIDE = (DAMAGED_DIR, REPLACED_DIR)


class UncertainError(Exception):
    """A checkpoint may need any pack. The message says why."""


def needed_now(transport: Transport, folder: str, known_stems: Iterable[str]) -> set[str]:
    """From a look of its own, which no ignore rule narrows. Raises UncertainError.

    Receipts and hold files are asked for by name, and `known_stems` count even if the listings lack them.
    """
    # Twice, since a listing can miss a receipt that is being moved just then.
    names = _names(transport, folder) | _names(transport, folder)
    committed = {name.removeprefix(COMMITTED_PREFIX) for name in names if name.startswith(COMMITTED_PREFIX)}
    for stem in committed:
        names |= _names(transport, f"{folder}/{COMMITTED_PREFIX}{stem}")
    own = [name for name in names if name.endswith((RECEIPT_SUFFIX, STATE_SUFFIX, INDEX_SUFFIX))]
    seen = set(filter(None, map(stem_of, own)))
    needed: set[str] = set()
    for stem in sorted({*seen, *committed, *known_stems}):
        # In the order in which a receipt moves.
        places = [f"{folder}/{COMMITTED_PREFIX}{stem}", folder] if stem in committed else [folder]
        receipts = [_named_by_receipt(transport, f"{place}/{stem}{RECEIPT_SUFFIX}") for place in places]
        found = [packs for packs in receipts if packs is not None]
        if stem in seen and not found:
            raise UncertainError(f"{folder}/{stem}{RECEIPT_SUFFIX} is missing")
        needed.update(*found)
    for kind in _ASIDE:
        for name, entry in _entries(transport, f"{folder}/{kind}").items():
            if entry.type != "file":
                needed |= _held_for_certain(transport, f"{folder}/{kind}/{name}")
    return needed


def hold_files(folder: str, tree: Tree) -> list[str]:
    """Those of the checkpoints that were set aside in the checkpoint folder `folder`."""
    parents = [f"{folder}/{kind}" for kind in _ASIDE]
    named_so = [path for path, entry in tree.items() if path.endswith(f"/{HOLD_FILE}") and entry.type == "file"]
    return [path for path in named_so if posixpath.dirname(posixpath.dirname(path)) in parents]


def held_by(transport: Transport, hold_file: str) -> set[str] | None:
    """None if there is no such file. Raises UncertainError."""
    data, contents = read_object(transport, hold_file)
    if data is None:
        return None
    names = contents.get("packs")
    if not isinstance(names, list) or not all(isinstance(name, str) and is_pack(name) for name in names):
        raise UncertainError(f"{hold_file} is damaged")
    return set(names)


def _held_for_certain(transport: Transport, aside: str) -> set[str]:
    held = held_by(transport, f"{aside}/{HOLD_FILE}")
    if held is None and any(name.endswith(INDEX_SUFFIX) for name in _names(transport, aside)):
        raise UncertainError(f"{aside}/{HOLD_FILE} is missing")
    return held or set()


def _named_by_receipt(transport: Transport, path: str) -> set[str] | None:
    data, receipt = read_object(transport, path)
    if data is None:
        return None
    checkpoint = from_receipt(receipt, Path(posixpath.basename(path)))
    if checkpoint is None:
        raise UncertainError(f"{path} is damaged")
    return set(checkpoint.packs)


def _names(transport: Transport, folder: str) -> set[str]:
    return set(_entries(transport, folder))


def _entries(transport: Transport, folder: str) -> dict[str, Entry]:
    with contextlib.suppress(FileNotFoundError):
        return transport.list(folder)
    return {}
