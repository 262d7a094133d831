"""Runs that RLAssistant stored, read in place."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rla.checkpoints import listing
from rla.checkpoints.listing import Checkpoint
from rla.metrics.history import RECORD_FILE
from rla.store import reader
from rla.store.manifest import MANIFEST_FILE
from rla.store.paths import RunPaths

#: RLAssistant does not record how a run ended.
UNKNOWN = "unknown"

_OLD_NAME = re.compile(r"[-0-9]+( |_([0-9.]+|noip)_)")
_CHECKPOINT_FILE = re.compile(r"(.+?)([-_])(0|-?[1-9][0-9]{0,18})(\.pt|\.index|\.data-\d+-of-\d+)")


def is_legacy(log_dir: Path | str) -> bool:
    """A folder with a record but no manifest is not: it is a run of rla's that is damaged, or still being sent.

    Nor is one that has no file yet, unless it is named as RLAssistant names them.
    """
    folder = f"{log_dir}{os.sep}"
    if reader.exists(folder + MANIFEST_FILE) or reader.exists(folder + RECORD_FILE):
        return False
    if _OLD_NAME.match(os.path.basename(log_dir)) or not reader.is_folder(log_dir):
        return True
    return any(not entry.is_folder and not entry.name.startswith(".") for entry in reader.entries(Path(log_dir)))


def has_legacy_archive(paths: RunPaths) -> bool:
    """Without the log directory, only the class that the pickle starts with tells."""
    if reader.is_folder(paths.log) or not paths.archive.is_file():
        return is_legacy(paths.log)
    with paths.archive.open("rb") as file:
        return b"rla.tester" not in file.read(200)


def checkpoint_scanner(paths: RunPaths) -> Callable[[Path], list[Checkpoint]]:
    if not reader.is_folder(paths.log):
        return scan_either_kind
    return _scan if is_legacy(paths.log) else listing.scan


def scan_either_kind(folder: Path) -> list[Checkpoint]:
    """For a folder of checkpoints that comes without its run. Only rla's have receipts."""
    found = listing.scan(folder)
    has_receipts = any(checkpoint.problem or any(checkpoint.files.values()) for checkpoint in found)
    return found if has_receipts else _scan(folder)


def tester_state(paths: RunPaths) -> dict[str, Any]:
    """What rla's own archive of this run would hold. Runs the pickle."""

    from rla.stored.legacy import loading

    return loading.converted(loading.read_attributes(paths), paths)


class _Underscored(Checkpoint):
    @property
    def stem(self) -> str:
        return f"{self.name}_{self.step}"


def _scan(folder: Path) -> list[Checkpoint]:
    """RLAssistant's checkpoints, which have no receipts. By step, since nothing records the order of saving."""
    groups: dict[tuple[int, str, str, bool], list[str]] = {}
    for file in reader.names(folder):
        if match := _CHECKPOINT_FILE.fullmatch(file):
            groups.setdefault((int(match[3]), match[1], match[2], match[4] == ".pt"), []).append(file)
    found: dict[tuple[str, int], Checkpoint] = {}
    for (step, name, separator, is_torch), files in sorted(groups.items()):
        if is_torch or (len(files) > 1 and f"{name}{separator}{step}.index" in files):
            kind = _Underscored if separator == "_" else Checkpoint
            framework = "torch" if is_torch else "tensorflow1"
            found[name, step] = kind(folder, name, step, dict.fromkeys(sorted(files)), format=framework)
    return list(found.values())
