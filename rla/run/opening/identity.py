"""What makes two starts the same run: the script, and the parameters by their contents.

A run whose manifest has no `identity` was stored under the earlier rule, and is matched by it: any script, and the
parameters by their reprs and simple attributes.
"""

from __future__ import annotations

import collections
import functools
import json
import os
import re
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from rla.config import hydra
from rla.run.opening.contents import Contents
from rla.snapshot.environment import FIRST_DIRECTORY, main_script
from rla.snapshot.git import Repository
from rla.state.code import is_installed
from rla.store import params, reader
from rla.store.manifest import Manifest, params_at_start
from rla.text import notices
from rla.text.redaction import MASK, redact

_SHOWN_LENGTH = 40

_starts: collections.Counter[str] = collections.Counter()


class Identity:
    """That of one start."""

    def __init__(self, task: str, values: dict[str, Any], root: Path, unstored: Mapping[str, Any]) -> None:
        self.values = values
        self.stored = params.to_json(values)
        self.script = this_script(root)
        #: How many runs of the task this process has started before.
        self.start_number = _starts[task]
        _starts[task] += 1
        self._flat = _flatten(self.stored)
        folders = [os.path.dirname(self.script.path), self.script.folder] if self.script else []
        contents = Contents(values, folders)
        contents.add_unstored(unstored)
        self._digests = {redact(key): digest for key, digest in contents.digests.items() if self._flat.get(key) != MASK}
        if contents.partial:
            notices.warn(
                f"{notices.first_of(contents.partial)} is too large to compare whole, so a resume may miss a change "
                "in it. Keep data out of the parameters: pass its path or name."
            )

    def as_json(self) -> dict[str, Any]:
        scripts = [self.script._asdict()] if self.script else []
        return {"scripts": scripts, "contents": self._digests, "start_number": self.start_number}

    def has_script_of(self, manifest: Manifest) -> bool:
        return self.script is None or not scripts_of(manifest) or self._own_script_in(manifest) is not None

    def differences(self, manifest: Manifest) -> list[str]:
        """The dotted keys on which the stored run differs."""
        old = params.mask_stored(params_at_start(manifest))
        if "identity" not in manifest:
            attributes = params.mask_stored(manifest.get("param_attributes", {}))
            keys = params.differences(old, self.stored) + params.differences(attributes, self._hidden_attributes)
            return list(dict.fromkeys(key.removesuffix(".$float") for key in keys))
        then = _comparable(_flatten(old), _digests_of(manifest))
        now = self._comparable
        keys = [key for key in then | now if then.get(key) != now.get(key)]
        return [key for key in keys if not self._has_only_moved(manifest, then.get(key), now.get(key))]

    def describe(self, manifest: Manifest, keys: list[str]) -> str:
        """Each key with its value in the stored run and now."""
        old = _flatten(params.mask_stored(params_at_start(manifest)))
        changes = []
        for key in keys:
            then, now = (_shown(values, key) for values in (old, self._flat))
            changes.append(f"{key} has other contents" if then == now else f"{key} was {then} and is {now}")
        return "; ".join(changes)

    def continued(self, manifest: Manifest, keys: list[str]) -> Manifest:
        """The entries that change when this start continues that run with other values for these keys."""
        candidates = {*self.stored, *params_at_start(manifest), *keys}
        names = [name for name in candidates if any(params.is_within(key, name) for key in keys)]

        def is_renewed(key: str) -> bool:
            return any(params.is_within(key, name) for name in names)

        def renewed(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
            mine = {key: value for key, value in new.items() if is_renewed(key)}
            return {key: value for key, value in {**old, **mine}.items() if key in mine or not is_renewed(key)}

        entries: Manifest = {"params": renewed(manifest["params"], self.stored)}
        if "params_at_start" in manifest:
            entries["params_at_start"] = renewed(manifest["params_at_start"], self.stored)
        if "identity" not in manifest:
            hidden = params.hidden_attributes(self.values)
            entries["param_attributes"] = renewed(manifest.get("param_attributes", {}), hidden)
            return entries
        scripts = scripts_of(manifest)
        if self.script and not self._own_script_in(manifest):
            scripts.append(self.script)
        identity = {
            "scripts": [script._asdict() for script in scripts],
            "contents": renewed(_digests_of(manifest), self._digests),
        }
        entries["identity"] = manifest["identity"] | identity
        return entries

    @functools.cached_property
    def _comparable(self) -> dict[str, str]:
        return _comparable(self._flat, self._digests)

    @functools.cached_property
    def _hidden_attributes(self) -> dict[str, Any]:
        return params.mask_stored(params.hidden_attributes(self.values))

    def _own_script_in(self, manifest: Manifest) -> Script | None:
        return next((old for old in scripts_of(manifest) if self.script and self.script.is_same_as(old)), None)

    def _has_only_moved(self, manifest: Manifest, then: str | None, now: str | None) -> bool:
        """A path into the project moves with it."""
        if then is None or now is None or "/" not in then or not self.script:
            return False
        old = self._own_script_in(manifest)
        move = self.script.moved_from(old) if old else None
        if move is None:
            return False
        was, is_now = (json.dumps(folder.rstrip("/"))[1:-1] for folder in move)
        return re.sub(rf'(?<=["=]){re.escape(was)}(?=[/"])', lambda _: is_now, then) == now


def scripts_of(manifest: Manifest) -> list[Script]:
    """The one that started the run, and any that was told to continue it."""
    stored = manifest.get("identity", {}).get("scripts")
    return [script for entry in stored if (script := Script.from_json(entry))] if isinstance(stored, list) else []


def _digests_of(manifest: Manifest) -> dict[str, Any]:
    digests = manifest["identity"].get("contents")
    return digests if isinstance(digests, dict) else {}


def _flatten(stored: Mapping[str, Any]) -> dict[str, Any]:
    return params.flatten(params.from_json(dict(stored)))


def _comparable(flat: Mapping[str, Any], digests: Mapping[str, Any]) -> dict[str, str]:
    return {key: params.canonical(value) for key, value in flat.items()} | {
        key: f"#{digest}" for key, digest in digests.items()
    }


def _shown(flat: Mapping[str, Any], key: str) -> str:
    if key not in flat:
        return "not set"
    text = params.canonical(flat[key])
    return text if len(text) <= _SHOWN_LENGTH else f"{text[:15]}...{text[-22:]}"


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
