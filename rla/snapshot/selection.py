"""Chooses the files of a snapshot: `locate_project` turns the settings into places, and `Selection` searches those."""

from __future__ import annotations

import contextlib
import functools
import heapq
import itertools
import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rla.config import KINDS, Config, hydra
from rla.errors import UnreadableError
from rla.snapshot.credentials import is_credentials_file, is_private_yaml
from rla.snapshot.environment import main_script
from rla.snapshot.git import Repository
from rla.snapshot.ignore import Rule, deciding_rule, is_ignored, parse_rules, read_rules
from rla.store import reader
from rla.store.paths import ARCHIVE, LOG, PathLike
from rla.text.notices import Warn, first_of
from rla.text.patterns import lazy_regex

MAX_FILES = 20_000
MAX_BYTES = 500 << 20
MAX_FILES_CONSIDERED = 200_000
#: Where rla chose the folder itself, the limits above are divided by this.
GUESS_DIVISOR = 10
MAX_ENTRIES_VISITED = 200_000
#: A folder with more entries is probably data, and is listed after all others.
LARGE_FOLDER = 2_000
#: What listing a folder costs, in entries.
FOLDER_COST = 10

_NEVER_COPIED = lazy_regex(
    r"\.(git|hg|svn|tox|nox|ssh|env|env\..*|ipynb_checkpoints|(mypy|pytest|ruff)_cache|.*\.sw[a-p])"
    r"|__pycache__|node_modules|.*\.pyc|\.hydra|multirun\.yaml"
)
_CODE_ENDINGS = (".py", ".pyi", ".pyx", ".pxd", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp")
_SETTINGS_ENDINGS = (".yml", ".yaml", ".toml", ".cfg", ".ini", ".gin", ".json", ".xml", ".urdf")
_SOURCE_ENDINGS = (*_CODE_ENDINGS, *_SETTINGS_ENDINGS, ".ipynb", ".sh", ".slurm", ".sbatch")
_OTHER_SOURCE = lazy_regex(r"(?i)requirements.*\.txt|Makefile|Dockerfile|uv\.lock|poetry\.lock")
_VIRTUALENV_MARKERS = {"pyvenv.cfg", "conda-meta"}


class SourceOptions(NamedTuple):
    code_root: Path | None = None
    run_files: Sequence[PathLike] = ()
    ignore_file: PathLike | None = None


class Origin(NamedTuple):
    path: Path
    #: Its place in the snapshot.
    target: Path
    #: Set when rla chose the folder: then only files that look like source are taken.
    is_guess: bool = False


class Project(NamedTuple):
    root: Path
    origins: list[Origin]
    ignore_file: Path | None
    script: Path | None


def locate_project(config: Config, options: SourceOptions, warn: Warn) -> Project:
    backup = config.values["BACKUP_CONFIG"]
    script = main_script()
    root = Path(os.path.realpath(options.code_root or (config.path.parent if config.path else hydra.working_dir())))

    def find(setting: str, path: PathLike) -> Path | None:
        spellings = [os.path.expanduser(path), os.fspath(path).replace("\\", "/")]
        # `run_file=__file__` and `sys.argv[0]` are relative to where the command was typed.
        for candidate in (base / spelling for base in (root, Path(hydra.working_dir())) for spelling in spellings):
            if os.path.exists(candidate):
                return Path(os.path.abspath(candidate))
        warn(f"{setting} names {os.fspath(path)!r}, which does not exist in {root}. The snapshot goes on without it.")
        return None

    origins = []
    is_lib = config.values["PROJECT_TYPE"]["backup_code_by"] == "lib"
    if is_lib and not backup["lib_dir"]:
        warn("backup_code_by is 'lib' but BACKUP_CONFIG.lib_dir is not set. The project's source is copied instead.")
        is_lib = False
    if is_lib:
        if library := find("lib_dir", backup["lib_dir"]):
            origins.append(Origin(library, Path() if library.is_dir() else Path(library.name)))
    elif backup["backup_code_dir"] is not None:
        folders = [find("backup_code_dir", path) for path in backup["backup_code_dir"]]
        origins += [Origin(folder, _target(folder, root)) for folder in folders if folder]
    run_files = [file for path in options.run_files if (file := find("run_file", path))]
    ignore_file = find("ignore_file_path", options.ignore_file) if options.ignore_file else None
    if not is_lib and backup["backup_code_dir"] is None:
        if script and not options.code_root and (root not in script.parents or is_shared_folder(root)):
            root = script.parent
        if not is_shared_folder(root):
            origins.append(Origin(root, Path(), is_guess=True))
    if script and not options.run_files:
        run_files.append(script)
    # First, so that no limit can crowd them out.
    origins[:0] = [Origin(file, Path(file.name) if is_lib else _target(file, root)) for file in run_files]
    return Project(root, origins, ignore_file, script)


def _target(path: Path, root: Path) -> Path:
    for candidate in (path, Path(os.path.realpath(path))):
        if candidate.is_relative_to(root):
            return candidate.relative_to(root)
    return Path(path.name)


def is_shared_folder(folder: Path) -> bool:
    """A home or temp folder holds much that is not this project."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    temporary = [Path(os.path.realpath(os.environ.get(name, "/tmp"))) for name in ("TMPDIR", "TEMP")]
    return folder in (home, *home.parents, *temporary)


class _LimitReached(Exception):
    pass


class _Folder(NamedTuple):
    path: Path
    target: Path
    origin: Origin
    rules: list[Rule]
    #: git ignores the folder, but tracks some of its files.
    tracked_only: bool


class _Candidate(NamedTuple):
    """Sorts with the files first that no limit should crowd out."""

    is_not_code: bool
    #: How many entries other than code lie beside it and beside the folders above it.
    clutter: int
    order: int
    name: str
    folder: _Folder


class Selection:
    """`files` maps each place in the snapshot to its source."""

    def __init__(self, project: Project, config: Config, data_root: Path, repository: Repository | None) -> None:
        backup = config.values["BACKUP_CONFIG"]
        self.files: dict[Path, Path] = {}
        #: The places of the files of secrets that were left out.
        self.withheld: list[Path] = []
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
        self._bytes = 0
        self._candidates: list[_Candidate] = []
        self._skipped: dict[str, list[Path]] = {}

    def collect(self, warn: Warn) -> dict[Path, Path]:
        limits = []
        for step in (self._add_named_files, self._walk, self._add_candidates):
            try:
                step()
            except _LimitReached as limit:
                limits.append(limit)
        if limits:
            warn(
                f"the source snapshot stopped at {limits[-1]}. Name the source folders in "
                "BACKUP_CONFIG.backup_code_dir, or the data in ignore_code_paths."
            )
        for reason, paths in self._skipped.items():
            warn(f"the source snapshot leaves out {first_of([path.as_posix() for path in paths], 10)}: {reason}.")
        return self.files

    def may_show_changes(self, file: Path) -> bool:
        """What the snapshot leaves out, the diff does too. Code that lies elsewhere in the repository is shown."""
        root = self._project.root
        place = file.relative_to(root) if file.is_relative_to(root) else Path(*file.parts[-2:])
        if is_credentials_file(place):
            return False
        if file in self._sources:
            try:
                return not is_private_yaml(file.name, reader.read_bytes(file))
            except OSError:
                return False
        if any(map(_NEVER_COPIED.fullmatch, place.parts)):
            return False
        if any(is_ignored(self._own_rules, str(path), path != file) for path in (file, *file.parents)):
            return False
        origins = [origin for origin in self._project.origins if file.is_relative_to(origin.path)]
        if not origins:
            return _is_code(file.name)
        is_deleted = not os.path.lexists(file)
        return is_deleted and (_is_source(file.name) or not all(origin.is_guess for origin in origins))

    @functools.cached_property
    def _sources(self) -> set[Path]:
        return set(self.files.values())

    def _add_named_files(self) -> None:
        for origin in self._project.origins:
            if not os.path.isdir(origin.path):
                self._add(origin.path, origin.target, origin, is_named=True)

    def _walk(self) -> None:
        """The least cluttered folders come first, so that a limit is reached in the data and not before the source."""
        order, visited = itertools.count(), 0
        queue = [
            (False, 0, next(order), _Folder(each.path, each.target, each, self._inherited_rules(each.path), False))
            for each in self._project.origins
            if os.path.isdir(each.path)
        ]
        while queue:
            is_large, clutter, _, folder = heapq.heappop(queue)
            entries = self._entries(folder, MAX_ENTRIES_VISITED - visited if is_large else LARGE_FOLDER)
            if len(entries) > LARGE_FOLDER and not is_large:
                visited += LARGE_FOLDER
                heapq.heappush(queue, (True, clutter, next(order), folder))
                continue
            visited += len(entries) + FOLDER_COST
            names = {entry.name for entry in entries}
            if folder.path != folder.origin.path and self._is_foreign(names):
                continue
            if ".gitignore" in names:
                folder = folder._replace(rules=folder.rules + read_rules(folder.path / ".gitignore", folder.path))
            wanted = [entry for entry in entries if _may_matter(entry, folder.origin.is_guess)]
            clutter += len(entries) - sum(_is_code(entry.name) for entry in wanted)
            for entry in sorted(wanted, key=lambda entry: entry.name):
                if not _is_folder(entry):
                    self._candidates.append(
                        _Candidate(not _is_code(entry.name), clutter, next(order), entry.name, folder)
                    )
                elif inner := self._enter(folder, entry.name):
                    heapq.heappush(queue, (False, clutter, next(order), inner))
            if visited > MAX_ENTRIES_VISITED:
                raise _LimitReached(f"{MAX_ENTRIES_VISITED:,} directory entries, in {folder.path}")

    def _entries(self, folder: _Folder, most: int) -> list[os.DirEntry[str]]:
        """One more than `most`, if there are more."""

        def scan() -> list[os.DirEntry[str]]:
            with os.scandir(folder.path) as listing:
                return list(itertools.islice(listing, max(most, 0) + 1))

        try:
            return reader.retried(folder.path, scan)
        except OSError:
            self._skip(folder.target, "not readable")
            return []

    def _enter(self, parent: _Folder, name: str) -> _Folder | None:
        path = parent.path / name
        if self._is_excluded(parent, path, is_directory=True) or self._holds_runs(path):
            return None
        git_ignores = path in self._tracked and (parent.tracked_only or is_ignored(parent.rules, str(path), True))
        return parent._replace(path=path, target=parent.target / name, tracked_only=git_ignores)

    def _is_excluded(self, parent: _Folder, path: Path, is_directory: bool) -> bool:
        if _NEVER_COPIED.fullmatch(path.name) or is_ignored(self._own_rules, str(path), is_directory):
            return True
        git_ignores = parent.tracked_only or is_ignored(parent.rules, str(path), is_directory)
        return git_ignores and path not in self._tracked

    def _add_candidates(self) -> None:
        for count, (_, _, _, name, folder) in enumerate(sorted(self._candidates)):
            most = _limit(MAX_FILES_CONSIDERED, folder.origin)
            if count >= most:
                raise _LimitReached(f"{most:,} directory entries, in {folder.path}")
            path = folder.path / name
            if not self._is_excluded(folder, path, is_directory=False):
                self._add(path, folder.target / name, folder.origin, is_named=False)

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

    def _add(self, source: Path, target: Path, origin: Origin, is_named: bool) -> None:
        if target in self.files:
            return
        try:
            status = reader.status(source)
        except UnreadableError:
            if not os.path.islink(source):
                self._skip(target, "not readable")
            return
        if status is None or (status.st_dev, status.st_ino) in self._private:
            return
        if stat.S_ISDIR(status.st_mode):
            self._skip(target, "linked folders are copied only when backup_code_dir names them")
        if not stat.S_ISREG(status.st_mode):
            return
        if is_credentials_file(target) or _leads_to_credentials(source):
            rule = deciding_rule(self._own_rules, str(source), is_directory=False)
            if not is_named and rule is None:
                self.withheld.append(target)
                self._skip(target, "may hold secrets. To keep such a file, name it in BACKUP_CONFIG.backup_code_dir")
                return
        if status.st_size > self._max_file_mb * 2**20:
            self._skip(target, f"larger than BACKUP_CONFIG.max_file_mb ({self._max_file_mb:g})")
            return
        self._bytes += status.st_size
        if len(self.files) >= (most := _limit(MAX_FILES, origin)):
            raise _LimitReached(f"{most:,} files")
        if self._bytes > (most := _limit(MAX_BYTES, origin)):
            raise _LimitReached(f"{most >> 20} MB")
        self.files[target] = source

    def _skip(self, target: Path, reason: str) -> None:
        self._skipped.setdefault(reason, []).append(target)


def _limit(most: int, origin: Origin) -> int:
    return most // GUESS_DIVISOR if origin.is_guess else most


def _is_code(name: str) -> bool:
    return name.lower().endswith(_CODE_ENDINGS)


def _is_source(name: str) -> bool:
    return name.lower().endswith(_SOURCE_ENDINGS) or bool(_OTHER_SOURCE.fullmatch(name))


def _may_matter(entry: os.DirEntry[str], is_guess: bool) -> bool:
    """Quick, as it is asked of every image of a data set."""
    name = entry.name
    return not is_guess or _is_folder(entry) or _is_source(name) or ("." not in name and _is_linked_package(entry))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir(follow_symlinks=False)
    except OSError:
        return False  # taken for a file, it is looked at again, and named if that fails


def _leads_to_credentials(path: Path) -> bool:
    return os.path.islink(path) and is_credentials_file(Path(*Path(os.path.realpath(path)).parts[-2:]))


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
