"""Freezes the project's source for a sweep."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlparse

from rla.config import Config
from rla.errors import ConfigError
from rla.snapshot.credentials import has_remote_setting
from rla.snapshot.git import Repository
from rla.snapshot.selection import Origin, Project, Selection, is_shared_folder
from rla.snapshot.take import DIFF_FILE, files_in, without_secrets
from rla.store import atomic, reader
from rla.store.assignment import SOURCE_FILES, SOURCE_RECORD
from rla.sweep.folder import read_record, write_record
from rla.sweep.passwords import learn_passwords
from rla.text import notices
from rla.text.redaction import MASK, holds_remote_password, learn, secrets_in_file
from rla.text.redaction.refilling import Masking, checksum, describe_masking, refilled

#: For each word of a command, what it is in one trial or another.
Spellings = Sequence[Sequence[str]]

_warn_once = notices.WarnOnce(notices.warn)


class Source(NamedTuple):
    """Describes a frozen source. Paths but the first two are relative to the project."""

    project: str
    #: Where the command was typed.
    cwd: str
    git: dict[str, Any] | None
    #: The private YAML files and other files of secrets, which are never frozen.
    private: list[str]
    #: The folders from which the project's packages are imported.
    imports: list[str]
    #: The Python files that were there and were left out. Any other that the snapshot lacks came later.
    unfrozen: list[str] | None
    #: The files in which secrets are masked.
    masked: Sequence[str] = ()
    masking: Mapping[str, Masking] = {}
    #: Not in a source that an earlier version froze. Its runs may have read False as True, and go on as they began.
    respells_switches: bool = False

    @classmethod
    def read(cls, folder: Path) -> Source:
        record = read_record(folder / SOURCE_RECORD, *(cls._fields - cls._field_defaults.keys()))
        return cls(**{field: record[field] for field in cls._fields if field in record})

    def with_secrets(self, place: Path, data: bytes) -> bytes:
        """A frozen file as it is to run, with its masked secrets taken from the project's copy."""
        if place.as_posix() not in self.masked:
            return data
        file = Path(self.project, place)
        try:
            live = reader.read_bytes(file)
        except FileNotFoundError:
            live = b""
        masking = self.masking.get(place.as_posix(), {})
        whole = refilled(data, live, masking.get("as_written", ()))
        if whole is None:
            notices.warn(
                f"{place.as_posix()} held a secret, which was not stored, so it runs with {MASK} in its place. "
                f"If it needs the secret, put that line back into {file}, and start again."
            )
            return data
        if "checksum" in masking and checksum(whole, place.name) != masking["checksum"]:
            _warn_once(
                (file, masking["checksum"]),
                f"a value in {place.as_posix()} was masked, as it may be a secret, and has changed since. It is taken "
                f"from {file} as it is now. If it is a setting, put it back, and rename it for new runs.",
            )
        learn(secrets_in_file(whole, place.name))
        return whole

    @property
    def private_files(self) -> list[Path]:
        return [Path(self.project, name) for name in self.private]


class LiveSource:
    """The project as it is now."""

    def __init__(self, command: Spellings, config: Config, data_root: Path) -> None:
        self._cwd = Path(os.path.realpath("."))
        self._data_root = data_root
        scripts = _scripts_in(command)
        self._root = _project_root(self._cwd, scripts, config)
        self._repository = Repository.around(self._root, notices.warn)
        named = [config.resolve(path) for path in config.values["BACKUP_CONFIG"]["backup_code_dir"] or ()]
        inside = [path for path in (*scripts, *named) if path.exists() and path.is_relative_to(self._root)]
        origins = [Origin(path, path.relative_to(self._root)) for path in inside]
        if not is_shared_folder(self._root):
            origins.append(Origin(self._root, Path(), is_guess=True))
        else:
            origins += [Origin(path, Path(path.name)) for path in sorted(self._root.glob("*.py"))]
        project = Project(self._root, origins, None, None)
        self._selection = Selection(project, config, data_root, self._repository)
        self._chosen = self._selection.collect(notices.warn)
        contents = {}
        for place, file in self._chosen.items():
            try:
                contents[place] = reader.read_bytes(file)
            except OSError as error:
                notices.warn(f"{place.as_posix()} is not frozen. {error}")
        secret = [p for p, data in contents.items() if has_remote_setting(p.name, data)]
        self._private = [*([config.path] if config.path else []), *(self._root / place for place in secret)]
        learn_passwords(self._private)
        # Masked, a file that holds the password would not work. It is used from the project, like data.
        frozen = {p: data for p, data in contents.items() if p not in secret and not holds_remote_password(data)}
        self.files = {place: without_secrets(place, data) for place, data in frozen.items()}
        self._masking = {
            place.as_posix(): describe_masking(data, self.files[place], place.name)
            for place, data in frozen.items()
            if self.files[place] != data
        }
        self._with_password = sorted(contents.keys() - self.files.keys() - set(secret))

    def changes_since(self, folder: Path) -> list[str]:
        frozen = {
            place: without_secrets(place, reader.read_bytes(file))
            for place, file in files_in(folder / SOURCE_FILES).items()
            if place not in self._selection.withheld
        }
        return sorted(p.as_posix() for p in frozen.keys() | self.files.keys() if frozen.get(p) != self.files.get(p))

    def freeze(self, folder: Path) -> None:
        """Does nothing if another launcher is first."""
        git, diff = None, b""
        if self._repository:
            left_out = [Path(os.path.realpath(path)) for path in (self._data_root, *self._private)]
            git, diff = self._repository.state(left_out, self._selection.may_show_changes)
        folders = {parent for place in self.files for parent in place.parents}
        modules = {file.relative_to(self._root) for parent in folders for file in (self._root / parent).glob("*.py")}
        private = [*self._private, *self._selection.withheld]
        source = Source(
            project=str(self._root),
            cwd=str(self._cwd),
            git=git,
            private=[os.path.relpath(self._root / path, self._root) for path in private],
            imports=import_paths(self._root),
            unfrozen=sorted(place.as_posix() for place in modules - self.files.keys()),
            masked=sorted(self._masking),
            masking={place: details for place, details in self._masking.items() if details},
            respells_switches=True,
        )
        with _staged(folder) as staging:
            write_source(staging, source, self.files, self._chosen, diff)
        if self._with_password:
            listed = ", ".join(place.as_posix() for place in self._with_password[:5])
            notices.warn(f"not frozen, because the remote's password is in it: {listed}. Trials read the project's.")

    def has_moved_since(self, folder: Path) -> bool:
        """Whether the command is typed at the same place in a project that is somewhere else."""
        then = Source.read(folder)
        is_same_place = os.path.relpath(then.cwd, then.project) == os.path.relpath(self._cwd, self._root)
        return is_same_place and then.project != str(self._root)

    def adopt(self, frozen: Path, folder: Path) -> None:
        """The same frozen source, with the data and the private YAML of this project."""
        with _staged(folder) as staging:
            shutil.copytree(frozen, staging)
            source = Source.read(frozen)._replace(project=str(self._root), cwd=str(self._cwd))
            write_record(staging / SOURCE_RECORD, source._asdict())


@contextlib.contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    staging = folder.with_name(f".{atomic.unique_token()}")
    try:
        yield staging
        atomic.rename(staging, folder)
    except OSError:
        shutil.rmtree(staging, ignore_errors=True)
        if not reader.exists(folder):
            raise


def write_source(folder: Path, source: Source, files: dict[Path, bytes], modes: dict[Path, Path], diff: bytes) -> None:
    """`modes` has for each place the file whose mode it gets."""
    (folder / SOURCE_FILES).mkdir(parents=True)
    for place, data in files.items():
        (folder / SOURCE_FILES / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / SOURCE_FILES / place).write_bytes(data)
        shutil.copymode(modes[place], folder / SOURCE_FILES / place)
    if diff:
        (folder / DIFF_FILE).write_bytes(diff)
    write_record(folder / SOURCE_RECORD, source._asdict())


def check_command(command: Spellings) -> None:
    for program in command[0]:
        if not shutil.which(program):
            raise ConfigError(f"There is no program {program!r}. Check its name, and that its environment is active.")
    for script in command[1] if len(command) > 1 else ():
        if script.endswith(".py") and not os.path.isfile(script):
            advice = (
                "Check its path, and that the sweep varies the name in braces" if "{" in script else "Check its path"
            )
            raise ConfigError(f"There is no script {script!r} in {os.getcwd()}. {advice}.")


def _scripts_in(command: Spellings) -> list[Path]:
    def is_script(index: int, word: str) -> bool:
        is_own_program = index == 0 and os.path.basename(os.path.dirname(word)) not in ("", "bin", "Scripts")
        return (is_own_program or word.endswith((".py", ".sh"))) and os.path.isfile(word)

    scripts = [word for index, words in enumerate(command) for word in words if is_script(index, word)]
    return [Path(os.path.realpath(script)) for script in scripts]


def _project_root(cwd: Path, scripts: list[Path], config: Config) -> Path:
    """The config's folder or the working directory, unless the script lies elsewhere."""
    beside_config = [Path(os.path.realpath(config.path.parent))] if config.path else []
    for folder in (*(folder for folder in beside_config if cwd.is_relative_to(folder)), cwd):
        if not is_shared_folder(folder) and (not scripts or scripts[0].is_relative_to(folder)):
            return folder
    return scripts[0].parent if scripts else cwd


def import_paths(project: Path) -> list[str]:
    """Where an editable install would lead a trial's imports back to the live project. Relative to the project."""
    from urllib.request import url2pathname

    folders = [Path(os.path.realpath(entry)) for entry in sys.path[1:] if entry]
    for receipt in [file for folder in folders for file in folder.glob("*.dist-info/direct_url.json")]:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            origin = json.loads(receipt.read_bytes())
            if origin["dir_info"]["editable"]:
                top = Path(os.path.realpath(url2pathname(urlparse(origin["url"]).path)))
                folders.append(top / "src" if (top / "src").is_dir() else top)
    inside = [folder for folder in folders if folder.is_relative_to(project) and not folder.is_relative_to(sys.prefix)]
    return list(dict.fromkeys(folder.relative_to(project).as_posix() for folder in inside))
