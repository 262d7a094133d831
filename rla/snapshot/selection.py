"""Chooses the files of a snapshot."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections import deque
from pathlib import Path

from rla.config import KINDS, Config
from rla.notices import Warn, first_of
from rla.snapshot.git import Repository
from rla.snapshot.ignore import Rule, is_ignored, parse_rules, read_rules
from rla.snapshot.project import Origin, Project
from rla.store.paths import ARCHIVE, LOG

MAX_FILES = 20_000
MAX_BYTES = 500 << 20
MAX_ENTRIES_VISITED = 200_000
#: Where rla chose the folder itself, the limits above are divided by this.
GUESS_DIVISOR = 10

_NEVER_COPIED = re.compile(
    r"\.(git|hg|svn|tox|nox|ssh|env|env\..*|ipynb_checkpoints|(mypy|pytest|ruff)_cache|.*\.sw[a-p])"
    r"|__pycache__|node_modules|.*\.pyc|\.hydra|multirun\.yaml"
)
_SOURCE_NAME = re.compile(
    r"(?i).*\.(py|pyi|pyx|pxd|ipynb|ya?ml|toml|cfg|ini|gin|json|xml|urdf|sh|slurm|sbatch|c|cc|cpp|cu|cuh|h|hpp)"
    r"|requirements.*\.txt|Makefile|Dockerfile|uv\.lock|poetry\.lock"
)
_VIRTUALENV_MARKERS = {"pyvenv.cfg", "conda-meta"}


class _LimitReached(Exception):
    pass


class Selection:
    """`files` maps each place in the snapshot to its source."""

    def __init__(self, project: Project, config: Config, data_root: Path, repository: Repository | None) -> None:
        backup = config.values["BACKUP_CONFIG"]
        self.files: dict[Path, Path] = {}
        self._project = project
        self._repository = repository
        self._data_root = Path(os.path.realpath(data_root))
        self._max_file_mb: float = backup["max_file_mb"]
        self._private = {identity for path in config.private_files if (identity := _identity(path))}
        self._own_rules = read_rules(project.ignore_file, project.root) if project.ignore_file else []
        patterns = [pattern.removeprefix("./") for pattern in backup["ignore_code_paths"] or []]
        self._own_rules += parse_rules(patterns, project.root)
        self._repository_rules: list[Rule] = []
        self._tracked: set[Path] = set()
        if repository:
            self._repository_rules = [
                rule for file in repository.exclude_files() for rule in read_rules(file, repository.top)
            ]
            self._tracked = {path for file in repository.tracked_despite_rules() for path in (file, *file.parents)}
        self._bytes = self._visited = 0
        self._divisor = 1
        self._skipped: dict[str, list[Path]] = {}

    def collect(self, warn: Warn) -> dict[Path, Path]:
        try:
            for origin in self._project.origins:
                self._divisor = GUESS_DIVISOR if origin.is_guess else 1
                if origin.path.is_dir():
                    self._walk(origin)
                else:
                    self._add(origin.path, origin.target)
        except _LimitReached as limit:
            warn(
                f"the source snapshot stopped at {limit}. Name the source folders in "
                "BACKUP_CONFIG.backup_code_dir, or the data in ignore_code_paths."
            )
        for reason, paths in self._skipped.items():
            warn(f"the source snapshot leaves out {first_of([path.as_posix() for path in paths], 10)}: {reason}.")
        return self.files

    def _walk(self, origin: Origin) -> None:
        # Breadth first: should a limit be reached, the files near the top matter most.
        queue = deque([(origin.path, origin.target, self._inherited_rules(origin.path), False)])
        while queue:
            folder, target, rules, tracked_only = queue.popleft()
            entries = self._entries(folder, target)
            names = {entry.name for entry in entries}
            if folder != origin.path and self._is_foreign(names):
                continue
            if ".gitignore" in names:
                rules = rules + read_rules(folder / ".gitignore", folder)
            for entry in entries:
                is_directory = os.path.isdir(entry) and not entry.is_symlink()
                if _NEVER_COPIED.fullmatch(entry.name) or is_ignored(self._own_rules, entry.path, is_directory):
                    continue
                path = Path(entry.path)
                git_ignores = tracked_only or is_ignored(rules, entry.path, is_directory)
                if git_ignores and path not in self._tracked:
                    continue
                if is_directory:
                    if not self._holds_runs(path):
                        queue.append((path, target / entry.name, rules, git_ignores))
                elif not origin.is_guess or _SOURCE_NAME.fullmatch(entry.name) or _is_linked_package(entry):
                    self._add(path, target / entry.name)

    def _entries(self, folder: Path, target: Path) -> list[os.DirEntry[str]]:
        entries = []
        try:
            with os.scandir(folder) as listing:
                for entry in listing:
                    self._visited += 1
                    if self._visited > (limit := MAX_ENTRIES_VISITED // self._divisor):
                        raise _LimitReached(f"{limit:,} directory entries, in {folder}")
                    entries.append(entry)
        except OSError:
            self._skip(target, "not readable")
        return sorted(entries, key=lambda entry: entry.name)

    def _inherited_rules(self, folder: Path) -> list[Rule]:
        top = self._repository.top if self._repository else self._project.root
        if not folder.is_relative_to(top):
            return []
        rules, parent = self._repository_rules, top
        for part in folder.relative_to(top).parts:
            rules = rules + read_rules(parent / ".gitignore", parent)
            parent /= part
            if is_ignored(rules, str(parent), is_directory=True):
                return []  # asked for although git ignores it, like build/lib
        return rules

    def _is_foreign(self, names: set[str]) -> bool:
        """A virtual environment, any data root, or a sweep's folder."""
        return bool(names & _VIRTUALENV_MARKERS) or {LOG, ARCHIVE} <= names or {"launches", "sources"} <= names

    def _holds_runs(self, folder: Path) -> bool:
        """For a data root that is the project folder itself, where `code/` may hold real source too."""
        if not re.fullmatch(r"[0-9]{4}", folder.name):
            return False
        real = Path(os.path.realpath(folder))
        return any(self._data_root / kind in real.parents for kind in KINDS)

    def _add(self, source: Path, target: Path) -> None:
        if target in self.files or _identity(source) in self._private:
            return
        if os.path.isdir(source):
            self._skip(target, "linked folders are copied only when backup_code_dir names them")
        if not os.path.isfile(source):
            return
        with contextlib.suppress(OSError):
            size = source.stat().st_size
            if size > self._max_file_mb * 2**20:
                self._skip(target, f"larger than BACKUP_CONFIG.max_file_mb ({self._max_file_mb:g})")
                return
            self._bytes += size
            if len(self.files) >= (most := MAX_FILES // self._divisor):
                raise _LimitReached(f"{most:,} files")
            if self._bytes > (most := MAX_BYTES // self._divisor):
                raise _LimitReached(f"{most >> 20} MB")
            self.files[target] = source

    def _skip(self, target: Path, reason: str) -> None:
        self._skipped.setdefault(reason, []).append(target)


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for a file and every link to it."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_linked_package(entry: os.DirEntry[str]) -> bool:
    """Links to data are common and go unmentioned. Only the first entries are looked at, as there may be millions."""
    with contextlib.suppress(OSError):
        if entry.is_symlink():
            with os.scandir(entry) as listing:
                return any(inner.name.endswith(".py") for inner in itertools.islice(listing, 200))
    return False
