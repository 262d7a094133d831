"""The copies of the source that a run keeps, and what differs between two of them."""

from __future__ import annotations

import difflib
import functools
import hashlib
from collections.abc import Callable, Collection
from pathlib import Path

from rla.analysis.live import Stamp, stamp_of
from rla.metrics.history import BLOCK_BYTES
from rla.snapshot.credentials import is_credentials_file
from rla.snapshot.take import RESUMED_PREFIX
from rla.stored.legacy.passwords import masked_text
from rla.stored.run import StoredRun, manifest_of, shared_or_own_paths
from rla.stored.text_files import read_text

MAX_DIFF_BYTES = 1 << 20

#: By relative path.
Snapshot = dict[str, Path]
#: Whether a file or folder may be read.
Guard = Callable[[Path], bool]


def snapshot_folders(run: StoredRun) -> dict[int, Path]:
    """By the attempt that took it, oldest first. A resume takes one only if the source has changed."""
    code = shared_or_own_paths(run).code
    latest = _attempt_of(str((manifest_of(run).get("source") or {}).get("snapshot", ".")))
    if latest == 1:
        return {1: code}
    resumed = {_attempt_of(path.name): path for path in code.glob(f"{RESUMED_PREFIX}*")}
    # One that is newer than the manifest's was cut short.
    between = {attempt: resumed[attempt] for attempt in sorted(resumed) if 1 < attempt < latest}
    return {1: code, **between, latest: code / f"{RESUMED_PREFIX}{latest}"}


def _attempt_of(folder_name: str) -> int:
    number = folder_name.removeprefix(RESUMED_PREFIX)
    is_of_resume = number != folder_name and number.isdecimal() and len(number) < 10
    return max(int(number), 1) if is_of_resume else 1


def files_of(folder: Path, may_read: Guard) -> Snapshot:
    """Links are passed over: they could lead anywhere."""
    if not may_read(folder):
        return {}
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
    return {
        name: path
        for name, path in files.items()
        if not name.startswith(RESUMED_PREFIX) and "__pycache__/" not in name
        if path.is_file() and not path.is_symlink() and may_read(path)
    }


def contents_key(snapshot: Snapshot) -> frozenset[tuple[str, bytes]]:
    """Equal for snapshots with the same files."""
    return frozenset((name, _digest(path)) for name, path in snapshot.items())


def source_changes(
    first: Snapshot, second: Snapshot, passwords: Collection[str], sides: tuple[str, str] = ("first", "second")
) -> dict[str, str]:
    """A unified diff for each file that differs."""
    changes = {}
    for name in sorted(first | second):
        one, other = first.get(name), second.get(name)
        if one and other and _digest(one) == _digest(other):
            continue
        before, after = source_lines(one, passwords), source_lines(other, passwords)
        if before is None or after is None:
            changes[name] = f"{name} differs, and is binary or over {MAX_DIFF_BYTES >> 20} MB"
            continue
        names = (f"{sides[0]}/{name}" if one else "/dev/null", f"{sides[1]}/{name}" if other else "/dev/null")
        diff = "\n".join(difflib.unified_diff(before, after, *names, lineterm=""))
        changes[name] = diff or f"{name} differs only in line endings, encoding, a password or being there"
    return changes


def source_lines(path: Path | None, passwords: Collection[str]) -> list[str] | None:
    """Without passwords. None for a file that is binary or too large."""
    if path is None:
        return []
    if path.stat().st_size > MAX_DIFF_BYTES:
        return None
    text = read_text(path, MAX_DIFF_BYTES)
    if "\0" in text:
        return None
    if is_credentials_file(Path(*path.parts[-2:])):
        return ["(not shown: such a file holds secrets)"]
    return masked_text(text, passwords, path.name).splitlines()


def _digest(path: Path) -> bytes:
    return _known_digest(str(path), stamp_of(path))


@functools.lru_cache(maxsize=50_000)
def _known_digest(path: str, stamp: Stamp) -> bytes:
    """The viewer compares again whenever a run has logged, and a file is read only if its stamp has changed."""
    digest = hashlib.blake2b(digest_size=16)
    with open(path, "rb") as file:
        while block := file.read(BLOCK_BYTES):
            digest.update(block)
    return digest.digest()
