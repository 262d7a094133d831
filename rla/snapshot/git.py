"""The git state, and the diff without secrets. Any query may go unanswered: git can be missing, slow, or fail."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import subprocess
import time
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from rla.store import reader
from rla.text.decoding import rewritten
from rla.text.notices import Warn
from rla.text.patterns import lazy_regex
from rla.text.redaction import Masker, redact_bytes, secrets_in_file

TIME_LIMIT_SECONDS = 10.0
MAX_DIFF_BYTES = 10 << 20

# No lock in the user's repository, no daemon, no fetch, and no giant text diffs.
_OPTIONS = ("--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.bigFileThreshold=5m")
_ENVIRONMENT = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_TERMINAL_PROMPT": "0"}
_DIFF = (
    "diff",
    "--no-ext-diff",
    "--no-textconv",
    "--no-color",
    "--no-renames",
    "--submodule=short",
    "--src-prefix=a/",
    "--dst-prefix=b/",
)
_PERSONAL_RULES = ("config", "--path", "core.excludesFile")
_LOCAL_RULES = ("rev-parse", "--git-path", "info/exclude")
_TRACKED_DESPITE_RULES = ("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
_HEAD = ("rev-parse", "HEAD", "--abbrev-ref", "HEAD")

# Without renames, both sides have the same name. git quotes an unusual one as C does.
_HEADER = lazy_regex(rb'diff --git (?:a/(.+) b/\1|"a/(.+)" "b/\2")\n')
_SUBMODULE = lazy_regex(rb"[^\n]*\n(?:[^\n]*mode 160000|index [^\n]* 160000)\n")
_YAML_WITH_PASSWORD = lazy_regex(rb"(?is)[^\n]*\.ya?ml[^\n]*\n.*password\W?\s*:")


class Repository:
    def __init__(self, top: Path, warn: Warn) -> None:
        self.top = top
        self._warn = warn
        self._seconds_left = TIME_LIMIT_SECONDS
        self._started: dict[tuple[str, ...], subprocess.Popen[bytes] | None] = {}

    @classmethod
    def around(cls, folder: Path, warn: Warn) -> Repository | None:
        top = next((path for path in (folder, *folder.parents) if os.path.exists(path / ".git")), None)
        return cls(top, warn) if top else None

    def prefetch(self) -> None:
        """Starts the queries of every snapshot at once, so that a run's start does not wait for each in turn."""
        for arguments in (_PERSONAL_RULES, _LOCAL_RULES, _TRACKED_DESPITE_RULES, _HEAD):
            self._started[arguments] = self._start(arguments)
        weakref.finalize(self, _kill_all, self._started.values())

    def first_commits(self) -> set[str]:
        return set(self._text("rev-list", "--max-parents=0", "HEAD").split())

    def exclude_files(self) -> list[Path]:
        """The user's and the repository's own ignore lists, weakest first."""
        config_home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        personal = self._text(*_PERSONAL_RULES) or os.path.join(config_home, "git", "ignore")
        local = self._text(*_LOCAL_RULES) or os.path.join(".git", "info", "exclude")
        return [self.top / personal, self.top / local]

    def tracked_despite_rules(self) -> list[Path]:
        listing = self._output(*_TRACKED_DESPITE_RULES) or b""
        return [self.top / os.fsdecode(name) for name in listing.split(b"\0") if name]

    def state(
        self, left_out: Iterable[Path], may_show: Callable[[Path], bool] = lambda file: True
    ) -> tuple[dict[str, Any], bytes]:
        """The manifest's `git` entry, and the uncommitted changes to tracked files."""
        commit, _, branch = self._text(*_HEAD).partition("\n")
        inside = [path for path in left_out if self.top in path.parents]
        excluded = [f":(top,literal,exclude){path.relative_to(self.top).as_posix()}" for path in inside]
        diff = self._output(*_DIFF, "HEAD", "--", ".", *excluded) if commit else None
        state = {
            "commit": commit or None,
            "branch": branch if branch not in ("", "HEAD") else None,
            "dirty": None if diff is None else bool(diff),
        }
        return state, _redacted_diff(diff or b"", self.top, may_show, self._warn)

    def _text(self, *arguments: str) -> str:
        return os.fsdecode(self._output(*arguments) or b"").strip()

    def _output(self, *arguments: str) -> bytes | None:
        if self._seconds_left <= 0:
            return None
        process = self._started.pop(arguments, None) or self._start(arguments)
        if process is None:
            return None
        start = time.monotonic()
        try:
            output, _ = process.communicate(timeout=self._seconds_left)
            return output if process.returncode == 0 else None
        except subprocess.TimeoutExpired:
            self._warn(f"git did not answer within {TIME_LIMIT_SECONDS:g} s, so the run's git state is incomplete.")
            return None
        finally:
            _kill_all([process])
            self._seconds_left -= time.monotonic() - start

    def _start(self, arguments: tuple[str, ...]) -> subprocess.Popen[bytes] | None:
        # Inside a git hook these would point at another repository.
        inherited = {
            key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        }
        try:
            return subprocess.Popen(
                ["git", *_OPTIONS, *arguments],
                cwd=self.top,
                env=inherited | _ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except OSError:
            return None


def _kill_all(processes: Iterable[subprocess.Popen[bytes] | None]) -> None:
    for process in filter(None, processes):
        with process:
            process.kill()


def _redacted_diff(diff: bytes, top: Path, may_show: Callable[[Path], bool], warn: Warn) -> bytes:
    """The changes to the files that `may_show` allows, with secrets masked."""
    parts = []
    for part in re.split(rb"(?m)^(?=diff --git )", diff):
        header = _HEADER.match(part)
        # Another YAML may hold a password too, and a changed one shows a password that rla never saw.
        if not header or _YAML_WITH_PASSWORD.match(part):
            continue
        file = top / os.fsdecode(header[1] or codecs.decode(header[2], "unicode_escape").encode("latin-1"))
        if _SUBMODULE.match(part) or may_show(file):
            parts.append((part, file))
    size = sum(len(part) for part, _ in parts)
    if size > MAX_DIFF_BYTES:
        warn(f"the uncommitted changes exceed {MAX_DIFF_BYTES >> 20} MB, so git.diff omits the largest files.")
        parts.sort(key=lambda entry: len(entry[0]))
        while size > MAX_DIFF_BYTES:
            size -= len(parts.pop()[0])
    return b"".join(_masked(part, file) for part, file in parts)


def _masked(part: bytes, file: Path) -> bytes:
    """The key that makes a YAML's nested value a secret may lie above the lines that the diff shows."""
    part = redact_bytes(part, file.name)
    if file.suffix in (".yaml", ".yml"):
        with contextlib.suppress(OSError):
            if secrets := secrets_in_file(reader.read_bytes(file, MAX_DIFF_BYTES), file.name):
                return rewritten(part, Masker(secrets).text)
    return part
