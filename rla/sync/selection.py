"""Which paths of a run move."""

from __future__ import annotations

import functools
import os
import posixpath
import re
from pathlib import Path

from rla.checkpoints.listing import COMMITTED_PREFIX, PACK_DIR, STAGING_PREFIX
from rla.snapshot.ignore import Rule, is_ignored, parse_rules
from rla.store.atomic import TEMPORARY_SUFFIX
from rla.store.manifest import PARAMETER_FILE
from rla.store.paths import ARCHIVE, LOG, RunPaths
from rla.sync.remote import Remote
from rla.sync.transports.base import PART_SUFFIX

_DERIVED = re.compile(
    r"(parameter|progress|timing)\.json|(metrics|resumes|system)\.jsonl|(log|warn|backup)\.txt|output\.log"
    r"|progress\.csv|trial\.yaml|.*tfevents.*\.rla"
)
_VIEW = re.compile(r"progress\.(csv|json)|.*tfevents.*\.rla")
_GROWING = re.compile(r".*\.(jsonl|txt|log|csv)|progress\.json|.*tfevents.*")


class Selection:
    def __init__(self, run: RunPaths, remote: Remote) -> None:
        self.kinds = remote.kinds
        self._rules = tuple(remote.ignore)
        self._place = f"{run.task_folder}/{run.day}/{run.name}"
        self.log = self.folder(LOG)
        self.checkpoints = self.folder("checkpoint")
        self.archive = f"{self.folder(ARCHIVE)}.pkl"

    def folder(self, kind: str) -> str:
        return f"{kind}/{self._place}"

    def folders(self) -> list[str]:
        """Checkpoints come first: listed before the record, none can be ahead of it."""
        folders = [self.folder(kind) for kind in _in_order(tuple(self.kinds))]
        return [folder for folder in folders if self.includes(folder, is_directory=True)]

    def includes(self, path: str, is_directory: bool = False) -> bool:
        kind = path.partition("/")[0]
        if not self._rules or kind not in self.kinds:
            return kind in self.kinds
        inside = "/run.pkl" if path == self.archive else path.removeprefix(self.folder(kind))
        return not _is_left_out(self._rules, kind + inside, is_directory)

    def enters(self, folder: str) -> bool:
        """Whatever the rules leave out, a pass has to know which checkpoints are whole."""
        parent, _, name = folder.rpartition("/")
        if parent == self.checkpoints and (name == PACK_DIR or name.startswith((STAGING_PREFIX, COMMITTED_PREFIX))):
            return True
        return self.includes(folder, is_directory=True)

    def is_unfinished(self, path: str) -> bool:
        """Something that its writer has yet to put in place."""
        if path.endswith((TEMPORARY_SUFFIX, PART_SUFFIX)):
            return True
        folder = self.checkpoints
        return path.startswith((f"{folder}/{STAGING_PREFIX}", f"{folder}/{COMMITTED_PREFIX}", f"{self.log}/attempts/."))

    def is_derived(self, path: str) -> bool:
        """Written by rla from the run's state, so the copy that has got further has the right one."""
        others = (self.archive, f"{self.checkpoints}/checkpoint", f"{self.folder('hyperparameter')}/{PARAMETER_FILE}")
        return path in others or (
            path.startswith(f"{self.log}/") and bool(_DERIVED.fullmatch(posixpath.basename(path)))
        )

    def is_view(self, path: str) -> bool:
        """A log that a resume cuts back, and that then grows again."""
        return self.is_log(path) and bool(_VIEW.fullmatch(posixpath.basename(path)))

    def is_log(self, path: str) -> bool:
        """A file that only grows, and whose readers cope with a torn end."""
        return path.startswith(f"{self.log}/") and bool(_GROWING.fullmatch(posixpath.basename(path)))


@functools.cache
def _in_order(kinds: tuple[str, ...]) -> list[str]:
    return sorted(set(kinds) - {ARCHIVE}, key=lambda kind: (kind != "checkpoint", kind))


@functools.lru_cache(maxsize=4096)
def _is_left_out(patterns: tuple[str, ...], path: str, is_directory: bool) -> bool:
    """`path` lacks the run's own folders, so one answer serves all runs."""
    rules, parts = _parsed(patterns), path.split("/")
    return any(
        is_ignored(rules, os.path.join(os.sep, *parts[:count]), is_directory or count < len(parts))
        for count in range(1, len(parts) + 1)
    )


@functools.lru_cache(maxsize=8)
def _parsed(patterns: tuple[str, ...]) -> list[Rule]:
    return parse_rules(patterns, Path(os.sep))
