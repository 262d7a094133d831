"""What a checkpoint directory holds, and whether it is intact. Runs no pickle and changes nothing.

What cannot be read raises UnreadableError. It is never left out or called damaged: it may be the newest or the best.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rla.errors import CheckpointDamagedError, DamagedError
from rla.store import reader
from rla.store.manifest import check_version, read_json
from rla.text import activity

#: A reader of an earlier version would take the label of a chunked array for the array, and delete no pack.
CHECKPOINT_VERSION = 3

DEFAULT_NAME = "checkpoint"
RECEIPT_SUFFIX = ".rla.json"
STATE_SUFFIX = ".rla.state"
#: A committed checkpoint whose files are still being moved to their places.
COMMITTED_PREFIX = ".committed-"
STAGING_PREFIX = ".staging-"
#: Says which chunks make up each of a checkpoint's large arrays.
INDEX_SUFFIX = ".arrays.jsonl"
#: Holds the packs: files of chunks, which checkpoints share. A pack never changes, and its name is never used again.
PACK_DIR = "chunks"
PACK_SUFFIX = ".pack"

_MAX_SCANS = 20
_RECEIPT_FIELDS = ("serial", "number", "is_planned", "format", "keep", "best", "keep_every")
_FILE = re.compile(
    r"(.*?[^-])-(-?[0-9]{1,19})(?:\.rank([0-9]{1,9}))?"
    r"(\.rla\.json|\.rla\.state|\.pt|\.pkl|\.arrays\.jsonl|\.index|\.data-\d+-of-\d+)"
)
_PACK = re.compile(r"[0-9a-f]{24}\.pack")

#: By the name of a pack that was read, what is wrong with it, if anything. Thousands of checkpoints may share it.
CheckedPacks = dict[str, str | None]


class Checkpoint(NamedTuple):
    folder: Path
    name: str
    step: int
    #: By file name: size and CRC-32, or None where no receipt gives them.
    files: dict[str, tuple[int, int] | None]
    #: The order of saving, across names.
    serial: int = -1
    #: How many planned checkpoints of this name had been saved by then. One on a stop signal is not planned.
    number: int = 0
    is_planned: bool = True
    format: str = "torch"
    score: float | None = None
    #: The retention rule in force when it was saved. A copy of the run is pruned by the same rule.
    keep: int = 0
    best: str = "max"
    keep_every: int = 0
    #: What a quick look found wrong.
    problem: str | None = None
    #: The packs that it needs, by name: size and CRC-32.
    packs: Mapping[str, tuple[int, int]] = {}

    @property
    def stem(self) -> str:
        return f"{self.name}-{self.step}"

    @property
    def receipt(self) -> str:
        return self.stem + RECEIPT_SUFFIX

    @property
    def ranks(self) -> set[int]:
        """Those that have a part in it. Rank 0's is the checkpoint itself."""
        return {0} | {int(match[3]) for name in self.files if (match := _FILE.fullmatch(name)) and match[3]}

    @property
    def file_names(self) -> list[str]:
        """In the order in which to move or delete them: the receipt last."""
        return [*(name for name in self.files if name != self.receipt), self.receipt]

    def path(self, file_name: str) -> Path:
        """Of one of its files or packs."""
        in_transit = self.folder / f"{COMMITTED_PREFIX}{self.stem}" / file_name
        return in_transit if reader.exists(in_transit) else self.folder / place_of(file_name)

    @property
    def size(self) -> int:
        """With all of each pack that it needs."""
        return sum(facts[0] for facts in (*self.files.values(), *self.packs.values()) if facts)

    def verify(self, checked_packs: CheckedPacks | None = None) -> None:
        """Reads every byte, except of the `checked_packs`. Those that it reads are added to them."""
        checked = {} if checked_packs is None else checked_packs
        with activity.showing(f"checking {self.stem}", self.size):
            problem = self.problem or self.problem_in(self.files)
            for name, facts in self.packs.items():
                if not problem and name not in checked:
                    checked[name] = self.problem_in({name: facts})
                problem = problem or checked[name]
        if problem:
            raise CheckpointDamagedError(f"{self.stem} in {self.folder} is damaged: {problem}.")

    def problem_in(self, files: Mapping[str, tuple[int, int] | None]) -> str | None:
        """Reads these of its files or packs."""
        # Twice, in case a file was being moved to its place just then.
        return _find_problem(self, files, read=True) and _find_problem(self, files, read=True)


def rank_stem(stem: str, rank: int) -> str:
    """How the names of one rank's own files in a checkpoint begin."""
    return f"{stem}.rank{rank}"


def is_pack(file_name: str) -> bool:
    return bool(_PACK.fullmatch(file_name))


def place_of(file_name: str) -> str:
    """Where a file of a staged or committed folder belongs, within the checkpoint folder."""
    return f"{PACK_DIR}/{file_name}" if is_pack(file_name) else file_name


def measure(path: Path) -> tuple[int, int]:
    def read() -> tuple[int, int]:
        size = crc = 0
        with path.open("rb", buffering=0) as file:
            while chunk := file.read(1 << 20):
                size, crc = size + len(chunk), zlib.crc32(chunk, crc)
                activity.advance(len(chunk))
        return size, crc

    return reader.retried(path, read)


def to_receipt(checkpoint: Checkpoint) -> dict[str, Any]:
    receipt = {
        "format_version": CHECKPOINT_VERSION,
        **{key: getattr(checkpoint, key) for key in ("name", "step", *_RECEIPT_FIELDS)},
        "score": None if checkpoint.score is None else repr(checkpoint.score),
        "files": describe_files(checkpoint.files),
        "packs": describe_files(checkpoint.packs),
    }
    return receipt | {"crc32": _checksum(receipt)}


def describe_files(files: Mapping[str, tuple[int, int] | None]) -> dict[str, dict[str, int]]:
    return {name: {"size": facts[0], "crc32": facts[1]} for name, facts in files.items() if facts}


def described_files(described: Mapping[str, Any]) -> dict[str, tuple[int, int]]:
    return {name: (facts["size"], facts["crc32"]) for name, facts in described.items()}


def scan(folder: Path) -> list[Checkpoint]:
    """Oldest first, in the order of saving."""
    # A live run moves files during the scan. What it only seems to lack does not show twice in a row.
    earlier = None
    for _ in range(_MAX_SCANS):
        entries = reader.names(folder)
        found = _scan(folder, entries)
        is_calm = not any(c.problem for c in found) and not any(e.startswith(COMMITTED_PREFIX) for e in entries)
        if is_calm or (entries, found) == earlier:
            break
        earlier = entries, found
    return found


def _scan(folder: Path, entries: list[str]) -> list[Checkpoint]:
    groups: dict[tuple[str, int], set[str]] = {}
    for entry in entries:
        for file_name in reader.names(folder / entry) if entry.startswith(COMMITTED_PREFIX) else [entry]:
            if (match := _FILE.fullmatch(file_name)) and str(int(match[2])) == match[2]:
                groups.setdefault((match[1], int(match[2])), set()).add(file_name)
    sound_packs: set[str] = set()
    read = [read_checkpoint(folder, *key, names, sound_packs) for key, names in groups.items()]
    found = [checkpoint for checkpoint in read if checkpoint]
    # Without a readable receipt, a checkpoint is placed just after the one with the step below its own.
    serial = 0
    for index, checkpoint in sorted(enumerate(found), key=lambda item: item[1].step):
        serial = serial if checkpoint.serial < 0 else checkpoint.serial
        found[index] = checkpoint._replace(serial=serial)
    return sorted(found, key=lambda checkpoint: (checkpoint.serial, checkpoint.step))


def read_checkpoint(
    folder: Path, name: str, step: int, file_names: set[str], sound_packs: set[str] | None = None
) -> Checkpoint | None:
    """`sound_packs` are not looked at again, and this one's are added to them. Thousands may share a pack."""
    bare = Checkpoint(folder, name, step, dict.fromkeys(sorted(file_names)))
    receipt_path = bare.path(bare.receipt)
    try:
        receipt = read_json(receipt_path)
    except FileNotFoundError:
        if bare.stem + STATE_SUFFIX in file_names:
            return bare._replace(problem=f"{receipt_path.name} is missing")
        # A torch file put here by other means loads, though nothing vouches for it.
        torch_file = f"{bare.stem}.pt"
        return bare._replace(files={torch_file: None}) if name == DEFAULT_NAME and torch_file in file_names else None
    except DamagedError:
        receipt = {}
    checkpoint = from_receipt(receipt, receipt_path)
    if checkpoint is None:
        return bare._replace(problem=f"{receipt_path.name} was altered")
    checkpoint = checkpoint._replace(folder=folder)
    sound_packs = set() if sound_packs is None else sound_packs
    unseen = {name: checkpoint.packs[name] for name in checkpoint.packs if name not in sound_packs}
    problem = _find_problem(checkpoint, {**checkpoint.files, **unseen}, read=False)
    if not problem:
        sound_packs.update(unseen)
    return checkpoint._replace(problem=problem)


def from_receipt(receipt: dict[str, Any], path: Path) -> Checkpoint | None:
    """None unless this is the receipt that was written under the name of `path`."""
    fields = dict(receipt)
    if fields.pop("crc32", None) != _checksum(fields):
        return None
    check_version(fields.get("format_version"), path, CHECKPOINT_VERSION)
    try:
        checkpoint = Checkpoint(
            path.parent,
            fields["name"],
            fields["step"],
            dict(described_files(fields["files"])),
            packs=described_files(fields.get("packs", {})),
            score=None if fields["score"] is None else float(fields["score"]),
            **{key: fields[key] for key in _RECEIPT_FIELDS},
        )
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
    is_own = all(stem_of(file) == checkpoint.stem for file in checkpoint.files) and all(map(is_pack, checkpoint.packs))
    return checkpoint if is_own and path.name == checkpoint.receipt else None


def stem_of(file_name: str) -> str | None:
    """The checkpoint to which a file of this name would belong."""
    match = _FILE.fullmatch(file_name)
    return f"{match[1]}-{match[2]}" if match else None


def _find_problem(checkpoint: Checkpoint, files: Mapping[str, tuple[int, int] | None], read: bool) -> str | None:
    for name, facts in files.items():
        path, file_name = checkpoint.path(name), place_of(name)
        try:
            if facts and (size := reader.retried(path, path.stat).st_size) != facts[0]:
                return f"{file_name} has {size:,} bytes instead of {facts[0]:,}"
            if facts and read and measure(path) != facts:
                return f"the contents of {file_name} were altered"
        except FileNotFoundError:
            return f"{file_name} is missing"
    return None


def _checksum(receipt: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(receipt, sort_keys=True).encode())


def resumable(found: list[Checkpoint]) -> list[Checkpoint]:
    """Of several names, the default one marks where training stands, and one such as "best" does not."""
    default = [checkpoint for checkpoint in found if checkpoint.name == DEFAULT_NAME]
    return default or [checkpoint for checkpoint in found if "best" not in checkpoint.name.lower()] or found
