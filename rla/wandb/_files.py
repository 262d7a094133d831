"""`wandb.save` and artifacts: copies in the run's results directory, since a link would not travel with the run."""

from __future__ import annotations

import contextlib
import glob
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO, Any

from rla.run.lifecycle import OpenRun
from rla.snapshot.credentials import is_credentials_file, is_private_yaml
from rla.store import atomic, reader
from rla.store.paths import legal_name
from rla.text.decoding import rewritten
from rla.text.redaction import redact_bytes, redact_known
from rla.wandb._unknown import Unknown, warn_once
from rla.wandb._values import Media

ARTIFACTS_DIR = "artifacts"

#: Secrets are masked in these, as in the source snapshot. In other text only known ones are, or data would be damaged.
_SOURCE_SUFFIXES = (".py", ".sh", ".ipynb", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".json", ".txt", ".md", ".log")
_MAX_MASKED_BYTES = 1 << 20


class Artifact:
    """It takes a copy of each file as that is added, since scripts write to one name again and again."""

    def __init__(
        self,
        name: str,
        type: str | None = None,
        description: Any = None,
        metadata: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self.name, self.type, self.description, self.metadata = name, type, description, metadata or {}
        self.version: str | None = None
        self._entries: dict[str, Path | bytes] = {}
        self._copies: tempfile.TemporaryDirectory[str] | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Unknown(f"wandb.Artifact.{name}")

    def add_file(self, local_path: Any, name: str | None = None, *args: Any, **kwargs: Any) -> None:
        source = Path(local_path).absolute()
        try:
            self._copies = self._copies or tempfile.TemporaryDirectory(prefix="rla-artifact-")
            # Its folder's name may show it to be a file of secrets.
            copy = Path(self._copies.name, atomic.unique_token(), source.parent.name, source.name)
            atomic.make_folder(copy.parent)
            shutil.copyfile(source, copy)
        except OSError as error:
            warn_once(("add", source), f"{source} is left out of its artifact: {error.strerror or error}.")
        else:
            self._entries[name or source.name] = copy

    def add_dir(self, local_path: Any, name: str | None = None, *args: Any, **kwargs: Any) -> None:
        folder = Path(local_path).absolute()
        for file in reader.files_under(folder):
            self.add_file(file, str(PurePath(name or "", file.relative_to(folder))))

    @contextlib.contextmanager
    def new_file(self, name: str, mode: str = "x", encoding: str | None = None) -> Iterator[IO[Any]]:
        data = io.BytesIO()
        file: IO[Any] = data if "b" in mode else io.TextIOWrapper(data, encoding or "utf-8")
        yield file
        file.flush()
        self._entries[name] = data.getvalue()

    def add(self, obj: Any, name: str, overwrite: bool = False) -> None:
        try:
            if not isinstance(obj, Media):
                raise ValueError("rla stores only images, videos and tables")
            encoded = obj._encode()
        except Exception as error:
            warn_once(("add", name), f"{name!r:.200} is left out of its artifact: {str(error).rstrip('.')}.")
        else:
            self._entries[f"{name}.{encoded.extension}"] = encoded.data

    def wait(self, timeout: Any = None) -> Artifact:
        return self


class Files:
    def __init__(self, run: OpenRun) -> None:
        self._run = run
        self.folder = run.own_directory("results")
        #: Patterns with their base folders. wandb goes on watching them, so they are copied again at the end.
        self._watched: dict[tuple[str, Path], None] = {}
        #: By target, the size and time of what was copied there.
        self._copied: dict[Path, tuple[int, int]] = {}

    def save(self, given: Any, base_path: Any, policy: str) -> list[str]:
        path = Path(os.fsdecode(given))
        pattern = os.path.abspath(path)
        if base_path is not None:
            base = Path(os.path.abspath(base_path))
        else:
            base = path.parent.parent if path.is_absolute() else Path.cwd()
        if policy != "now":
            self._watched[pattern, base] = None
        return self._copy_matches(pattern, base)

    def save_watched(self) -> None:
        for pattern, base in list(self._watched):
            self._copy_matches(pattern, base)

    def log_artifact(self, artifact: Artifact) -> None:
        parent = self.folder / ARTIFACTS_DIR / legal_name(str(artifact.name))
        with self._guarded(f"the artifact {artifact.name}"):
            artifact.version = f"v{len(reader.names(parent))}"
            for name, source in artifact._entries.items():
                self._store(source, parent / artifact.version / _inside(PurePath(name)))

    def _copy_matches(self, pattern: str, base: Path) -> list[str]:
        stored = []
        found = [pattern] if os.path.isfile(pattern) else sorted(filter(os.path.isfile, glob.glob(pattern)))
        for source in map(Path, found):
            if source.is_relative_to(self.folder):
                stored.append(source)
                continue
            place = source.relative_to(base) if source.is_relative_to(base) else PurePath(source.name)
            if self._store(source, self.folder / _inside(place)):
                stored.append(self.folder / _inside(place))
        return list(map(str, stored))

    def _store(self, source: Path | bytes, target: Path) -> bool:
        with self._guarded(target.name):
            if isinstance(source, bytes):
                atomic.make_folder(target.parent)
                atomic.write_atomically(target, self._masked(source, target))
                return True
            status = source.stat()
            if self._copied.get(target) != (status.st_size, status.st_mtime_ns):
                self._copy(source, target, status.st_size)
                self._copied[target] = (status.st_size, status.st_mtime_ns)
            return True
        return False

    def _copy(self, source: Path, target: Path, size: int) -> None:
        data = source.read_bytes() if size <= _MAX_MASKED_BYTES else None
        is_private = source in self._run.request.config.private_files or is_private_yaml(source.name, data or b"")
        if is_private or is_credentials_file(PurePath(*source.parts[-2:])):
            raise PermissionError("it is a file of secrets, and those stay out of runs")
        atomic.make_folder(target.parent)
        with atomic.replacing(target) as copy, source.open("rb") as original:
            if data is None:
                shutil.copyfileobj(original, copy)
            else:
                copy.write(self._masked(data, target))

    def _masked(self, data: bytes, target: Path) -> bytes:
        if target.suffix.lower() in _SOURCE_SUFFIXES:
            return redact_bytes(data, target.name)
        return data if b"\0" in data else rewritten(data, redact_known)

    @contextlib.contextmanager
    def _guarded(self, what: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            self._run.folder.text.warn_once(("save", what), f"{what:.200} is not saved: {cause}. Training goes on.")


def _inside(place: PurePath) -> PurePath:
    """Whatever the name holds, the file stays in its folder."""
    return PurePath(*(legal_name(part) for part in place.parts if part not in ("..", place.anchor)))
