"""The layout of a data root: record dates, a run's folders, and names that are legal on every common file system."""

from __future__ import annotations

import fnmatch
import os
import re
import zlib
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from rla.config import KINDS, hydra
from rla.errors import ConfigError
from rla.store.atomic import make_folder

DEFAULT_ROOT = "runs"
LOG = "log"
ARCHIVE = "archive_tester"
RANKS_DIR = "ranks"
#: Within a task's folder: what the runs of `rla.start_many` share.
BATCH_FOLDER = "rla-batch"
RUN_DIRECTORY_KINDS = tuple(kind for kind in KINDS if kind != ARCHIVE)
MAX_NAME_BYTES = 150
TIME_LENGTH = len("HH-MM-SS-ffffff")
TIME_PATTERN = re.compile(r"[0-9]{2}-[0-9]{2}-[0-9]{2}-[0-9]{6}(?![0-9])")

# In the place of the host, whose name has no equals sign.
_IMPORTED = "_imported="
_RECORD_DATE = re.compile(
    r"(\d{4})[-/\\](\d\d?)[-/\\](\d\d?)[-/\\ T](\d\d)[-:](\d\d)[-:](\d\d)[-.](\d{6})(?:[_ /\\].*)?", re.DOTALL
)
_ILLEGAL = re.compile(r'[<>:"/\\|?*]')
_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")
# TensorFlow and shells read square brackets as patterns.
_LABEL_SPELLING = str.maketrans({"[": "(", "]": ")", "&": "_", " ": "_", "'": None, '"': None})

PathLike = str | os.PathLike[str]


def absolute(path: PathLike) -> Path:
    """Fixed now, so that a later `chdir` does not move the run."""
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"Expected a path, not {path!r}.")
    return Path(hydra.full_path(path))


def rank_folder(rank: int) -> str:
    """Within each of a run's directories, where a rank's own files go."""
    return f"{RANKS_DIR}/{rank}" if rank else ""


class RunPaths(NamedTuple):
    root: Path
    task_folder: str
    day: str
    name: str

    @property
    def record_date(self) -> str:
        return f"{self.day}/{self.name[:TIME_LENGTH]}"

    def task_name(self, recorded: object) -> str:
        """The name as the user spelt it, unless the run has since been moved to another task's folder."""
        is_same = isinstance(recorded, str) and task_folder(recorded) == self.task_folder
        return str(recorded) if is_same else self.task_folder

    def day_directory(self, kind: str) -> Path:
        return self.root.joinpath(kind, self.task_folder, self.day)

    def directory(self, kind: str) -> Path:
        return self.root.joinpath(kind, self.task_folder, self.day, self.name)

    def as_text(self, kind: str) -> str:
        """`directory(kind)` for loops over thousands of runs, where making a Path takes longer than reading a file."""
        text = f"{str(self.root).rstrip(os.sep)}/{kind}/{self.task_folder}/{self.day}/{self.name}"
        return text.replace("/", os.sep)

    @property
    def log(self) -> Path:
        return self.directory(LOG)

    @property
    def code(self) -> Path:
        return self.directory("code")

    @property
    def checkpoint(self) -> Path:
        return self.directory("checkpoint")

    @property
    def archive(self) -> Path:
        return self.root.joinpath(ARCHIVE, self.task_folder, self.day, f"{self.name}.pkl")

    def create(self) -> None:
        for kind in RUN_DIRECTORY_KINDS:
            make_folder(self.directory(kind))
        make_folder(self.archive.parent)


def format_record_date(moment: datetime) -> str:
    return f"{moment.year:04}/{moment:%m/%d/%H-%M-%S-%f}"


def parse_record_date(value: str | datetime) -> datetime | None:
    """Also takes a date followed by the rest of a directory name, as copied from `ls`."""
    if isinstance(value, datetime):
        return value.replace(tzinfo=None)
    if not (match := _RECORD_DATE.fullmatch(str(value).strip().lstrip("/"))):
        return None
    year, month, day, hour, minute, second, microsecond = map(int, match.groups())
    try:
        return datetime(year, month, day, hour, minute, second, microsecond)
    except ValueError:
        return None


def matches_date(pattern: str, day: str, name: str) -> bool:
    """`pattern` is a glob over record dates. One that ends at a year, month or day takes all of it."""
    pattern = pattern.replace("\\", "/").strip("/")
    record_date = f"{day}/{name[:TIME_LENGTH]}"
    candidates = [(record_date, pattern), (record_date, f"{pattern}/*"), (f"{day}/{name}", pattern)]
    return any(fnmatch.fnmatchcase(*candidate) for candidate in candidates)


def legal_name(text: str) -> str:
    """`text` as one bounded path component. A hash stands in for what is cut off."""
    name = "".join(char if _can_be_in_name(char) else "_" for char in _ILLEGAL.sub("_", text[:1000]))
    if name.endswith((".", " ")):
        name = name[:-1] + "_"
    if _DEVICE.fullmatch(name):
        name = "_" + name
    if len(encoded := name.encode()) <= MAX_NAME_BYTES:
        return name
    digest = zlib.crc32(text.encode("utf-8", "backslashreplace"))
    return f"{encoded[: MAX_NAME_BYTES - 9].decode('utf-8', 'ignore')}~{digest:08x}"


def _can_be_in_name(char: str) -> bool:
    try:
        os.fsencode(char)
    except UnicodeEncodeError:
        return False
    return char.isprintable()


def task_folder(task: str) -> str:
    """The task's directory below each kind, with `/` between the parts of a nested task."""
    if not isinstance(task, str):
        raise ConfigError(f"The task name must be text such as 'cartpole', not {task!r}.")
    parts = re.split(r"[/\\]", task.rstrip("/\\"))
    if any(part.strip() in ("", ".", "..") for part in parts):
        raise ConfigError(
            f"{task!r} cannot be a task name: it becomes a folder inside the data root. "
            "Use a name such as 'cartpole' or 'atari/pong'."
        )
    return "/".join(map(legal_name, parts))


def run_name(moment: datetime, host: str, labels: Iterable[tuple[str, Any]]) -> str:
    pairs = "".join(f"&{_label(key)}={_label(value)}" for key, value in labels)
    return legal_name(f"{moment:%H-%M-%S-%f}_{_label(host)[:32]}_{pairs}")


def imported_run_name(moment: datetime, folder: str) -> str:
    return legal_name(f"{moment:%H-%M-%S-%f}{_IMPORTED}{_label(folder)}")


def is_imported(paths: RunPaths) -> bool:
    """By its name, so that an import need not open every other run."""
    return paths.name.startswith(_IMPORTED, TIME_LENGTH)


def _label(value: Any) -> str:
    return str(value).replace(", ", ",").replace(": ", "=").translate(_LABEL_SPELLING)
