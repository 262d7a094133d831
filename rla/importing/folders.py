"""Finds the folders that become runs. Some writers spread one run over subfolders, which are put together again."""

from __future__ import annotations

import dataclasses
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rla.importing.event_files import first_events
from rla.metrics.board.hparams import params_of
from rla.metrics.events import HPARAMS_TAG
from rla.metrics.history import RECORD_FILE
from rla.store import reader
from rla.store.manifest import MANIFEST_FILE
from rla.store.paths import TIME_PATTERN

MAX_DEPTH = 64

_PARAMETER_FILE = re.compile(r"(?i)(variant|args|config|params|hparams)\.(json|ya?ml)")
_TABLE_FILE = re.compile(r"(?i)progress\.csv|.*monitor\.csv")
# The profiler leaves an empty file, and rla's own event files end in .rla.
_EVENT_FILE = re.compile(r".*tfevents(?!.*\.(profile-empty|rla)\Z).*")
_DAY = re.compile(r".*/\d{4}/\d\d/\d\d")
#: Subfolders that hold the events of the run above them.
_EVENT_FOLDERS = ("tb", "tensorboard")
#: Subfolders that use the same tags for several phases, as Keras's do.
_PHASES = ("train", "validation", "valid", "val", "eval", "test")
_EVENTS_TO_GLANCE_AT = 100


class Part(NamedTuple):
    """One folder's event files."""

    files: list[Path]
    #: Comes before each tag, with a slash.
    prefix: str = ""
    #: For a folder of `add_scalars`: the one tag that it has, and the key that this stands for.
    scalar: tuple[str, str] | None = None
    #: For a folder of `add_hparams`.
    is_session: bool = False

    def key_of(self, tag: str) -> str:
        if self.scalar and tag == self.scalar[0]:
            return self.scalar[1]
        return tag if not self.prefix or tag.startswith(f"{self.prefix}/") else f"{self.prefix}/{tag}"


@dataclasses.dataclass(slots=True)
class Source:
    """What becomes one run."""

    folder: Path
    name: str
    parts: list[Part] = dataclasses.field(default_factory=list)
    tables: list[Path] = dataclasses.field(default_factory=list)
    parameter_files: list[Path] = dataclasses.field(default_factory=list)

    @property
    def has_logs(self) -> bool:
        return bool(self.parts or self.tables)


class Search:
    def __init__(self, report: Callable[[str], None]) -> None:
        #: How many folders of rla's own runs were passed over.
        self.own_runs = 0
        self._report = report

    def sources(self, paths: Sequence[Path]) -> list[Source]:
        """Files that are named, and lie in one folder, make one run."""
        found: list[Source] = []
        of_files: dict[tuple[Path, str], Source] = {}
        for path in dict.fromkeys(paths):
            try:
                if reader.is_folder(path):
                    found += self._below(path, ())
                elif self._is_plain_file(path):
                    self._add_named_file(path, of_files)
            except OSError as error:
                self._report(describe(error))
        return [source for source in [*found, *of_files.values()] if source.has_logs]

    def _add_named_file(self, path: Path, sources: dict[tuple[Path, str], Source]) -> None:
        folder = path.parent
        if _is_own_run(folder) or path.suffix == ".rla":
            self.own_runs += 1
            return
        is_table = path.suffix.lower() in (".csv", ".tsv", ".txt")
        is_known = _TABLE_FILE.fullmatch(path.name) or _EVENT_FILE.fullmatch(path.name)
        name = _name_of(folder) if is_known else path.stem
        if (folder, name) not in sources:
            beside = [folder / each for each in reader.names(folder) if is_known and _PARAMETER_FILE.fullmatch(each)]
            sources[folder, name] = Source(folder, name, parameter_files=list(filter(reader.is_file, beside)))
        source = sources[folder, name]
        if is_table:
            source.tables = sorted([*source.tables, path])
        else:
            source.parts = [Part(sorted([*(file for part in source.parts for file in part.files), path]))]

    def _below(self, folder: Path, above: tuple[tuple[int, int], ...]) -> list[Source]:
        """The folder's own source first, even if that has no logs."""
        status = folder.stat()
        place = (status.st_dev, status.st_ino)
        if place in above:
            return []  # a link back up
        if len(above) > MAX_DEPTH:
            self._report(f"{folder} lies over {MAX_DEPTH} folders deep, and is left out. Name it to import it.")
            return []
        entries = [entry for entry in reader.entries(folder) if not entry.name.startswith(".")]
        names = [entry.name for entry in entries if not entry.is_folder]
        if _is_own_run(folder, names):
            self.own_runs += MANIFEST_FILE in names or "progress.csv" in names
            return []
        source = Source(folder, _name_of(folder))
        source.tables = self._files(folder, names, _TABLE_FILE)
        source.parameter_files = self._files(folder, names, _PARAMETER_FILE)
        if events := self._files(folder, names, _EVENT_FILE):
            source.parts.append(Part(events))
        inner: list[Source] = []
        for entry in entries:
            if entry.is_folder:
                try:
                    inner += self._below(folder / entry.name, (*above, place))
                except OSError as error:
                    self._report(describe(error))
        return [source, *_take_in(source, inner)]

    def _files(self, folder: Path, names: list[str], pattern: re.Pattern[str]) -> list[Path]:
        return list(filter(self._is_plain_file, (folder / name for name in names if pattern.fullmatch(name))))

    def _is_plain_file(self, path: Path) -> bool:
        """Reading a pipe could wait for ever."""
        try:
            if stat.S_ISREG(path.stat().st_mode):
                return True
            self._report(f"{path} is not a plain file. Copy it into one.")
        except OSError as error:
            self._report(describe(error))
        return False


def describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path and its permissions."
    return str(error)


def _name_of(folder: Path) -> str:
    return os.path.basename(os.path.abspath(folder)) or "root"


def _is_own_run(folder: Path, names: list[str] | None = None) -> bool:
    """Any folder of a run in a data root, RLAssistant's too, or a log directory that was copied out of one."""
    whole = Path(os.path.abspath(folder))
    if TIME_PATTERN.match(whole.name) and _DAY.fullmatch(whole.parent.as_posix()):
        return True
    names = reader.names(folder) if names is None else names
    return MANIFEST_FILE in names and RECORD_FILE in names


def _take_in(source: Source, inner: list[Source]) -> Iterator[Source]:
    """Adds to the source what belongs to it, and yields the runs of their own."""
    has_events = bool(source.parts)
    has_phases = source.has_logs or any(_is_training_phase(each, source.folder) for each in inner)
    sessions: list[tuple[Source, dict[str, Any]]] = []
    for each in inner:
        place = each.folder.relative_to(source.folder).as_posix()
        if not each.has_logs:
            # rl-baselines3-zoo keeps its parameters in a subfolder that is named for the environment.
            if source.tables and "/" not in place and each.folder / "args.yml" in each.parameter_files:
                source.parameter_files += each.parameter_files
        elif each.tables:
            yield each
        elif place in _EVENT_FOLDERS:
            source.parts += each.parts
            source.parameter_files += each.parameter_files
        elif place in _PHASES and has_phases:
            source.parts += [part._replace(prefix=f"{place}/{part.prefix}".rstrip("/")) for part in each.parts]
            source.parameter_files += each.parameter_files
        elif not has_events or len(each.parts) > 1 or each.parameter_files:
            yield each
        else:
            (part,) = each.parts
            events = first_events(part.files[0], _EVENTS_TO_GLANCE_AT)
            if scalar := _scalar_of(place, events):
                source.parts.append(Part(part.files, place, scalar))
            elif (params := _session_of(events)) is not None:
                sessions.append((each, params))
            else:
                yield each
    # Sessions that differ are the trials of a search.
    if all(params == sessions[0][1] for _, params in sessions):
        source.parts += [each.parts[0]._replace(is_session=True) for each, _ in sessions]
    else:
        yield from (each for each, _ in sessions)


def _scalar_of(place: str, events: list[Any]) -> tuple[str, str] | None:
    """`add_scalars("a/b", {"c": 1})` writes the tag `a/b` to the folder `a_b_c`, or in tensorboardX to `a/b/c`."""
    tag = _only_tag(events)
    if not tag or not _plain(place).startswith(f"{_plain(tag)}_"):
        return None
    return tag, f"{tag}/{place[len(tag) + 1 :]}"


def _is_training_phase(each: Source, parent: Path) -> bool:
    """Not the `loss/train` that tensorboardX makes of `add_scalars("loss", {"train": 1})`."""
    if each.folder != parent / "train" or not each.parts:
        return False
    tag = _only_tag(first_events(each.parts[0].files[0], _EVENTS_TO_GLANCE_AT))
    return not tag or not _plain(parent.as_posix()).endswith(f"_{_plain(tag)}")


def _only_tag(events: list[Any]) -> str | None:
    tags = {value.tag for event in events for value in event.summary.value}
    tag = tags.pop() if len(tags) == 1 else None
    return tag if isinstance(tag, str) else None


def _plain(text: str) -> str:
    """tensorboardX replaces unusual characters in a tag, and not in its folder's name."""
    return re.sub(r"[^-\w.]", "_", text)


def _session_of(events: list[Any]) -> dict[str, Any] | None:
    """The parameters, if these are the events of one call of `add_hparams`: a session, and one value per tag."""
    tags = [value.tag for event in events for value in event.summary.value]
    if HPARAMS_TAG not in tags or len(set(tags)) < len(tags):
        return None
    return {key: value for event in events for key, value in params_of(event).items()}
