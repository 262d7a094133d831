"""What a sweep or a rerun tells the script it starts, and how the script's runs are tied to that trial."""

from __future__ import annotations

import fnmatch
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from rla.config.variables import read_variable
from rla.errors import DamagedError
from rla.store import reader
from rla.store.atomic import make_folder
from rla.store.manifest import FORMAT_VERSION, Manifest, read_json, write_json
from rla.store.paths import TIME_LENGTH, RunPaths
from rla.text import notices

VARIABLE = "RLA_TRIAL"
#: In a frozen source's folder.
SOURCE_FILES, SOURCE_RECORD = "files", "source.json"

_LINKS = "runs"

_damage = notices.WarnOnce(notices.warn)


class Assignment(NamedTuple):
    """Holds only JSON values, because it travels in an environment variable."""

    root: str
    #: The trial's own folder.
    folder: str
    attempt: int
    #: The folder of the frozen source, and the copy of it that is being run.
    source: str
    workspace: str
    command: list[str]
    #: Entries for the manifest of each run.
    labels: Manifest

    @property
    def restart_file(self) -> Path:
        """Its presence asks for the trial to be started again at once."""
        return Path(self.folder, f"restart-{self.attempt}")

    @property
    def stop_file(self) -> Path:
        """Its presence asks the attempt's watchers to save and exit."""
        return Path(self.folder, str(self.attempt), "stop")

    def as_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(self._asdict())}


def assignment_in(environment: Mapping[str, str]) -> Assignment | None:
    """Of another process."""
    try:
        return Assignment(**json.loads(environment[VARIABLE]))
    except (KeyError, ValueError, TypeError):
        return None


def current_assignment() -> Assignment | None:
    return read_variable(
        VARIABLE, "rla sweep", lambda entries: Assignment(*(entries[key] for key in Assignment._fields))
    )


class RunLink(NamedTuple):
    """Says that a run belongs to a trial."""

    task_folder: str
    day: str
    name: str
    #: Which start of which program opened the run.
    place: str
    #: The trial's attempt that last opened it.
    attempt: int
    #: False once the script has been seen to ignore the run's checkpoint.
    restores: bool = True
    #: Of `run.steps`, once known.
    total: int | None = None
    #: Set when the run finishes: the first step that `run.steps` did not reach.
    ended_at: int | None = None

    def paths(self, root: Path) -> RunPaths:
        return RunPaths(root, self.task_folder, self.day, self.name)

    def write(self, trial_folder: Path) -> None:
        make_folder(trial_folder / _LINKS)
        file = trial_folder / _LINKS / f"{self.day.replace('/', '-')}-{self.name[:TIME_LENGTH]}.json"
        write_json(file, {"format_version": FORMAT_VERSION, **self._asdict()}, durable=True)


def read_links(trial_folder: Path) -> list[RunLink]:
    """Oldest first. A link may outlive its run. Raises UnreadableError, or a trial would start its run again."""
    links = []
    for name in fnmatch.filter(reader.names(trial_folder / _LINKS), "[0-9]*.json"):
        file = trial_folder / _LINKS / name
        try:
            links.append(_read_link(file))
        except FileNotFoundError:
            continue
        except DamagedError as error:
            _damage(file, f"a trial has lost track of one of its runs. {error}")
    return links


def _read_link(file: Path) -> RunLink:
    import msgspec

    entries = read_json(file)
    try:
        link = RunLink(**{field: entries[field] for field in RunLink._fields if field in entries})
        return msgspec.convert(list(link), RunLink)
    except (TypeError, msgspec.ValidationError):
        raise DamagedError(f"{file} does not describe a run. Restore the file from a copy.") from None
