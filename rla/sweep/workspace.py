"""The folder that a trial runs in: a copy of the frozen source, with links to all that the snapshot leaves out.

So relative paths, and paths from `__file__`, find data and the private YAML as they do in the project.
Afterwards the copy and the links are removed, and only what the trial wrote is left.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rla.errors import UnreadableError
from rla.snapshot.take import files_in
from rla.store import reader
from rla.store.assignment import SOURCE_FILES
from rla.store.atomic import make_folder, write_atomically
from rla.sweep.links import make_link, remove_link
from rla.sweep.passwords import learn_passwords
from rla.sweep.source import Source
from rla.text import notices

#: How far a path such as `../../data` may climb.
LEVELS_ABOVE = 2
#: A folder with more left-out entries than this and no Python file is data, and is linked as a whole.
MAX_LINKS_PER_FOLDER = 200

#: By place: contents and mode.
Files = dict[Path, tuple[bytes, int]]

_CLIMBS = re.compile(r"""\.\.[/\\"']|\.parent|dirname|pardir""")


class WorkspaceTemplate:
    """What the workspaces of one frozen source hold. Read once for many trials."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.source = folder, Source.read(folder)
        self.project = Path(self.source.project)
        learn_passwords(self.source.private_files)
        frozen = files_in(folder / SOURCE_FILES)
        self.folders = {Path(), *(parent for place in frozen for parent in place.parents)}
        if (cwd := Path(self.source.cwd)).is_relative_to(self.project):
            self.folders |= {cwd.relative_to(self.project), *cwd.relative_to(self.project).parents}
        self.links: list[Path] = []
        self._link_left_out(frozen)
        self.files = {p: contents_and_mode(f) for p, f in frozen.items() if p.parent in self.folders}
        self.files = with_secrets(self.source, self.files)
        text = "\n".join(data.decode("utf-8", "replace") for data, _ in self.files.values())
        self._names = _names_in(text)
        self._named_links = [place for place in self.links if place.name in text]

    def add_private_files(self, files: Mapping[Path, bytes]) -> None:
        """For a machine without the project. They exist only while the trial runs, and only its user can read them."""
        for place in files.keys() - set(self.links):
            self.files[place] = (files[place], 0o600)
            self.folders.update(place.parents)

    @contextlib.contextmanager
    def warning_of_writes(self) -> Iterator[None]:
        """A linked file is the project's own, and the same for all trials."""

        def stamps() -> dict[Path, int]:
            files = (self.project / place for place in self._named_links)
            return {file: file.stat().st_mtime_ns for file in files if file.is_file()}

        before = stamps()
        yield
        if changed := [str(file) for file, stamp in stamps().items() if stamp != before.get(file)]:
            notices.warn(
                f"{', '.join(changed[:5])} changed meanwhile. If the script writes there, its runs have replaced "
                "your file and may have read each other's. Have it write to results_dir."
            )

    def links_above(self, command: Sequence[str]) -> list[Path]:
        """Of the project's neighbours, those that the source or the command names."""
        names = self._names | _names_in("\n".join(command))
        return [
            Path(*[os.pardir] * level, name)
            for level, above in enumerate(self.project.parents[:LEVELS_ABOVE] if names else (), 1)
            for name in names.intersection(_listing(above, passing_over=UnreadableError))
            if not self.project.is_relative_to(above / name)
        ]

    def _link_left_out(self, frozen: Mapping[Path, Path]) -> None:
        with_code = {Path(), *(parent for place in frozen if place.suffix == ".py" for parent in place.parents)}
        for folder in sorted(self.folders):
            if folder.parent not in self.folders:
                self.folders.remove(folder)
                continue
            entries = [folder / name for name in _listing(self.project / folder) if name != "__pycache__"]
            left_out = [p for p in entries if p not in frozen and p not in self.folders and not self._is_later(p)]
            if len(left_out) > MAX_LINKS_PER_FOLDER and folder not in with_code:
                self.folders.remove(folder)
                left_out = [folder]
            self.links += left_out

    def _is_later(self, place: Path) -> bool:
        unfrozen = self.source.unfrozen
        return place.suffix == ".py" and unfrozen is not None and place.as_posix() not in unfrozen


class Workspace:
    def __init__(self, template: WorkspaceTemplate, top: Path, command: Sequence[str]) -> None:
        self._template, self._top = template, top
        #: Stands for the project's folder.
        self.project = top.joinpath(*template.project.parts[1:][-LEVELS_ABOVE:])
        self.cwd = self._moved(Path(template.source.cwd)) or Path(template.source.cwd)
        self.command = list(map(self._translated, command))
        self._links = [*template.links, *template.links_above(command)]

    def __enter__(self) -> Workspace:
        """Keeps what an earlier attempt wrote."""
        template = self._template
        for folder in sorted(template.folders):
            make_folder(self.project / folder)
        for place, (data, mode) in template.files.items():
            copy = self.project / place
            found = reader.status(copy, follow_links=False)
            if place.suffix in (".py", ".sh") or found is None or stat.S_ISLNK(found.st_mode):
                write_atomically(copy, data)
                copy.chmod(mode)
        self._remove_private_links()
        for place in self._links:
            make_link(self.project / place, self._target(place))
        return self

    def __exit__(self, *exception: object) -> None:
        for place, (data, _) in self._template.files.items():
            with contextlib.suppress(OSError):
                if (self.project / place).read_bytes() == data:
                    (self.project / place).unlink()
        for place in self._links:
            with contextlib.suppress(OSError):
                remove_link(self.project / place, self._target(place))
        self._remove_private_links()
        for folder, _, _ in os.walk(self._top, topdown=False):
            if os.path.basename(folder) == "__pycache__":
                shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        entries = [entry for entry in inherited.get("PYTHONPATH", "").split(os.pathsep) if entry]
        folders = [Path(os.path.realpath(Path(self._template.source.cwd, entry))) for entry in entries]
        given = [str(self._moved(folder) or folder) for folder in folders]
        installed = [str(self.project / folder) for folder in self._template.source.imports]
        path = os.pathsep.join(dict.fromkeys([*given, *installed]))
        return {**inherited, "PWD": str(self.cwd)} | ({"PYTHONPATH": path} if path else {})

    def _target(self, place: Path) -> Path:
        return Path(os.path.normpath(self._template.project / place))

    def _remove_private_links(self) -> None:
        """A copy that stands in for one holds secrets, and must not stay because the project's file has changed."""
        for place in set(self._links).intersection(map(Path, self._template.source.private)):
            with contextlib.suppress(OSError):
                (self.project / place).unlink()

    def _moved(self, path: Path) -> Path | None:
        """Where a file or folder of the snapshot is in the workspace."""
        template = self._template
        if not path.is_relative_to(template.project):
            return None
        place = path.relative_to(template.project)
        return self.project / place if place in template.files or place in template.folders else None

    def _translated(self, word: str) -> str:
        """A word that would lead to the live source leads to the copy instead."""
        flag, path = re.findall(r"(?s)\A(--?[\w.-]+=)?(.*)", word)[0]
        cwd = self._template.source.cwd
        if not path or (not os.path.isabs(path) and self.cwd != Path(cwd)):
            return word
        with contextlib.suppress(OSError, ValueError):
            for full in (os.path.normpath(os.path.join(cwd, path)), os.path.realpath(os.path.join(cwd, path))):
                # A folder stays, since the script may be meant to write there.
                if (moved := self._moved(Path(full))) and moved.relative_to(self.project) in self._template.files:
                    return f"{flag}{moved}"
        return word


def _names_in(text: str) -> set[str]:
    """Parts of paths and quoted words, in a text that may climb out of the project."""
    return set(re.findall(r"""(?<=[/\\"'])\w[\w.-]*""", text)) if _CLIMBS.search(text) else set()


def contents_and_mode(file: Path) -> tuple[bytes, int]:
    return reader.read_bytes(file), reader.retried(file, file.stat).st_mode


def with_secrets(source: Source, files: Files, under: Path = Path()) -> Files:
    """Fills in what was masked when the source was frozen. Only the user may read those files."""
    filled = dict(files)
    for place in map(Path, source.masked):
        if under / place in files:
            data, mode = files[under / place]
            filled[under / place] = (source.with_secrets(place, data), mode & 0o700)
    return filled


def _listing(folder: Path, passing_over: type[UnreadableError] = reader.PrivateError) -> list[str]:
    """A trial without its links would miss its data, and might make its own."""
    try:
        return reader.names(folder)
    except passing_over:
        return []
