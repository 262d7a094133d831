"""RLAssistant's checkpoints, which have no receipts."""

from __future__ import annotations

import re
from pathlib import Path

from rla.checkpoints.listing import Checkpoint
from rla.store import reader

_FILE = re.compile(r"(.+?)([-_])(0|-?[1-9][0-9]{0,18})(\.pt|\.index|\.data-\d+-of-\d+)")


class _Underscored(Checkpoint):
    @property
    def stem(self) -> str:
        return f"{self.name}_{self.step}"


def scan(folder: Path) -> list[Checkpoint]:
    """By step, since nothing records the order of saving."""
    groups: dict[tuple[int, str, str, bool], list[str]] = {}
    for file in reader.names(folder):
        if match := _FILE.fullmatch(file):
            groups.setdefault((int(match[3]), match[1], match[2], match[4] == ".pt"), []).append(file)
    found: dict[tuple[str, int], Checkpoint] = {}
    for (step, name, separator, is_torch), files in sorted(groups.items()):
        if is_torch or (len(files) > 1 and f"{name}{separator}{step}.index" in files):
            kind = _Underscored if separator == "_" else Checkpoint
            framework = "torch" if is_torch else "tensorflow1"
            found[name, step] = kind(folder, name, step, dict.fromkeys(sorted(files)), format=framework)
    return list(found.values())
