"""A sweep's folder, `<root>/sweeps/<name>`. Each launch adds a file of its own, so two can never collide."""

from __future__ import annotations

import fnmatch
import os
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from rla.errors import DamagedError, RunNotFoundError, did_you_mean
from rla.store import reader
from rla.store.atomic import make_folder, unique_token
from rla.store.manifest import FORMAT_VERSION, check_version, read_json, write_json
from rla.store.paths import ARCHIVE, LOG
from rla.sweep.space import Trial, identifying
from rla.text import notices

SWEEPS = "sweeps"
#: In each numbered folder of a search.
STEP_FILE = "step.json"


def write_record(path: Path, entries: dict[str, Any], durable: bool = True) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **entries}, durable)


def read_record(path: Path, *keys: str) -> dict[str, Any]:
    record = read_json(path)
    check_version(record.pop("format_version", None), path)
    if missing := [key for key in keys if key not in record]:
        raise DamagedError(f"{path} lacks {missing[0]!r}. Restore the file from a copy.")
    return record


def numbered(folder: Path) -> list[int]:
    return sorted(int(name) for name in reader.names(folder) if name.isascii() and name.isdigit())


class Sweep(NamedTuple):
    root: Path
    name: str

    @property
    def folder(self) -> Path:
        return self.root / SWEEPS / self.name

    @property
    def sources(self) -> Path:
        return self.folder / "sources"

    def trial_folder(self, trial_id: str) -> Path:
        return self.folder / "trials" / trial_id

    def search_folder(self, search: str) -> Path:
        return self.folder / "searches" / search

    def create(self) -> None:
        # With the first two, snapshots know the root for a data root.
        for folder in (self.root / LOG, self.root / ARCHIVE, self.sources, self.folder / "launches"):
            make_folder(folder)

    def launch_files(self) -> list[Path]:
        folder = self.folder / "launches"
        return [folder / name for name in fnmatch.filter(reader.names(folder), "[0-9]*.json")]

    def launches(self) -> list[Launch]:
        """Oldest first."""
        return [Launch.read(self, file) for file in self.launch_files()]

    def trials(self) -> list[Trial]:
        """Of every launch with the latest one's command."""
        launches = self.launches()
        alike = [launch for launch in launches if identifying(launch.command) == identifying(launches[-1].command)]
        distinct = {launch.search or launch.id: launch for launch in alike}.values()
        return list({trial.id: trial for launch in distinct for trial in launch.trials()}.values())


class Launch(NamedTuple):
    """One call of `rla sweep`. Small, because each trial is sent a copy."""

    sweep: Sweep
    id: str
    command: list[str]
    backend: str
    #: The number of the frozen source.
    source: int
    retries: int
    grace: int
    capture: bool = False
    #: The private YAML, for trials that are captured.
    config: str | None = None
    #: The name of the search that chooses its trials, if one does.
    search: str | None = None
    #: It goes on from the launch before it, as `rla sweep extend` does.
    extends: bool = False

    @staticmethod
    def read(sweep: Sweep, file: Path) -> Launch:
        fields = Launch._fields[2:]
        record = read_record(file, *(field for field in fields if field not in Launch._field_defaults))
        return Launch(sweep, file.stem, **{field: record[field] for field in fields if field in record})

    @staticmethod
    def new_id() -> str:
        return f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S-%f}-{unique_token()}"

    def file(self, suffix: str) -> Path:
        return self.sweep.folder / "launches" / f"{self.id}.{suffix}"

    def write(self, trials: list[Trial]) -> None:
        write_record(self.file("trials"), {"trials": [trial._asdict() for trial in trials]})
        write_record(self.file("json"), dict(zip(self._fields[2:], self[2:], strict=True)))

    def trials(self) -> list[Trial]:
        files = [self.file("trials")]
        if self.search:
            folder = self.sweep.search_folder(self.search)
            files = [folder / str(number) / STEP_FILE for number in numbered(folder)]
        return [Trial(**entries) for file in files for entries in read_record(file, "trials")["trials"]]

    def cancel(self, at_once: bool) -> None:
        self.file("cancelled").touch()
        if at_once:
            self.file("killed").touch()

    @property
    def is_cancelled(self) -> bool:
        """False in doubt, like `is_killed`: both are asked again and again while a trial runs."""
        return os.path.exists(self.file("cancelled"))

    @property
    def is_killed(self) -> bool:
        return os.path.exists(self.file("killed"))


def list_sweeps(root: Path) -> list[Sweep]:
    """The one launched last comes last."""
    latest = {}
    for name in reader.names(root / SWEEPS):
        try:
            files = Sweep(root, name).launch_files()
        except reader.PrivateError as error:
            notices.warn(f"a sweep is left out. {error}")
            continue
        if files:
            latest[name] = files[-1].name
    return [Sweep(root, name) for name in sorted(latest, key=latest.__getitem__)]


def find_sweep(root: Path, name: str | None) -> Sweep:
    """Without a name, the one launched last."""
    sweeps = list_sweeps(root)
    if not sweeps:
        raise RunNotFoundError(f"There are no sweeps in {root}. Name the data root with --root.")
    if name is not None and Sweep(root, name) not in sweeps:
        raise RunNotFoundError(f"{root} has no sweep {name!r}.{did_you_mean(name, [sweep.name for sweep in sweeps])}")
    return sweeps[-1] if name is None else Sweep(root, name)
