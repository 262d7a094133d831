"""Which script a run belongs to, in a way that outlasts moving the project and editing the text."""

from __future__ import annotations

import functools
import os
import sys
import traceback
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from rla.config import hydra
from rla.snapshot.environment import FIRST_DIRECTORY, main_script
from rla.snapshot.git import Repository
from rla.state.code import is_installed
from rla.store import reader
from rla.text import notices

_MAX_SCRIPT_BYTES = 64 * 2**20


class Script(NamedTuple):
    #: Its place in the git repository, else below the working directory. For an installed program, its module.
    name: str
    in_repository: bool = False
    #: The way to it from the data root, and its whole path. Both only help to recognise it.
    from_root: str = ""
    path: str = ""

    @staticmethod
    def from_json(stored: Any) -> Script | None:
        if not isinstance(stored, dict):
            return None
        name, from_root, path = (str(stored.get(field, "")) for field in ("name", "from_root", "path"))
        return Script(name, bool(stored.get("in_repository")), from_root, path)

    @property
    def folder(self) -> str:
        """The one that `name` starts from."""
        return self.path.removesuffix(self.name).rstrip("/")

    def is_same_as(self, old: Script) -> bool:
        if not (self.path and old.path):
            return self == old
        if self.path == old.path or (self.from_root and self.from_root == old.from_root):
            return True
        in_repositories = self.in_repository and old.in_repository
        shorter, longer = sorted((f"/{self.name}", f"/{old.name}"), key=len)
        if not longer.endswith(shorter) or (in_repositories and shorter != longer):
            return False
        # ppo/train.py and sac/train.py, each started in its folder, stand side by side. A moved script does not.
        try:
            old_text = reader.read_bytes(Path(old.path), _MAX_SCRIPT_BYTES)
        except (FileNotFoundError, reader.PrivateError):
            return True
        if old_text == reader.read_bytes(Path(self.path), _MAX_SCRIPT_BYTES):
            return True
        return in_repositories and bool(_first_commits(self.folder) & _first_commits(old.folder))

    def moved_from(self, old: Script) -> tuple[str, str] | None:
        """The outermost folder that has moved with the script: where it was, and where it is."""
        was, now = PurePosixPath(old.path), PurePosixPath(self.path)
        if was == now or was.name != now.name:
            return None
        while was.name and was.name == now.name:
            was, now = was.parent, now.parent
        return str(was), str(now)


@functools.cache
def _first_commits(folder: str) -> set[str]:
    """Clones of one repository share them."""
    repository = Repository.around(Path(folder), notices.warn)
    return repository.first_commits() if repository else set()


def this_script(root: Path) -> Script | None:
    """None in a notebook, at a prompt and under pytest. These may continue any script's run."""
    main = sys.modules.get("__main__")
    program = getattr(getattr(main, "__spec__", None), "name", None) or Path(getattr(main, "__file__", "") or "").name
    if not program or program.startswith(("<", "ipykernel", "ipython", "IPython")) or "pytest" in sys.modules:
        file = main_script()
        return _describe(file, root) if file else None
    file = main_script() or _outermost_own_file()
    return _describe(file, root) if file else Script(program)


def _outermost_own_file() -> Path | None:
    """Under a profiler, submitit or Ray, the main program is theirs."""
    for frame, _ in reversed(list(traceback.walk_stack(sys._getframe()))):
        file = frame.f_code.co_filename
        is_main = frame.f_globals is vars(sys.modules["__main__"]) and file == frame.f_globals.get("__file__")
        module = str(frame.f_globals.get("__name__"))
        if not is_main and reader.is_file(Path(file)) and (module == "__main__" or not is_installed(module)):
            return Path(os.path.realpath(file))
    return None


def _describe(file: Path, root: Path) -> Script:
    repository = next((folder for folder in file.parents if reader.exists(folder / ".git")), None)
    started_in = Path(os.path.realpath(FIRST_DIRECTORY or hydra.working_dir()))
    folder = repository or (started_in if started_in in file.parents else file.parent)
    try:
        from_root = Path(os.path.relpath(file, os.path.realpath(root))).as_posix()
    except ValueError:
        from_root = ""  # another drive, on Windows
    return Script(file.relative_to(folder).as_posix(), repository is not None, from_root, file.as_posix())
