"""The command line, the main script and the installed packages."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from rla.errors import UnreadableError
from rla.store import reader
from rla.store.manifest import Manifest
from rla.text.redaction import learn, secrets_in
from rla.text.redaction.commands import redact_command
from rla.text.redaction.names import Kind, kind_of


def _working_directory() -> str | None:
    try:
        return os.getcwd()
    except OSError:
        return None


#: Noted at import, because scripts and Hydra change it before they start a run.
FIRST_DIRECTORY = _working_directory()


def main_script() -> Path | None:
    """None in a shell or notebook, and when an installed tool such as pytest is the main program."""
    file = getattr(sys.modules.get("__main__"), "__file__", None)
    if not isinstance(file, str):
        return None
    # It is running, so in doubt it is there.
    with contextlib.suppress(UnreadableError):
        if not reader.is_file(Path(file)):
            return None
    script = Path(os.path.realpath(file))
    is_installed = {"site-packages", "dist-packages"} & set(script.parts) or script.parent in (
        Path(os.path.realpath(os.path.dirname(sys.executable))),
        Path(os.path.realpath(os.path.dirname(os.__file__))),
    )
    return None if is_installed else script


def describe_environment() -> Manifest:
    learn_environment()
    return {
        "command": redact_command(sys.orig_argv),
        "python": ".".join(map(str, sys.version_info[:3])),
        "packages": package_versions(),
    }


def learn_environment() -> None:
    """The environment is never stored, but a script may log a key from it, or fail with one in the message."""
    for name, value in list(os.environ.items()):
        if kind_of(name) is not Kind.ORDINARY or "://" in value:
            learn(secrets_in(name, value))


def package_versions() -> dict[str, str]:
    """Read from the names of metadata folders: importlib.metadata would open and parse each one."""
    versions: dict[str, str] = {}
    for folder in reversed(sys.path):
        with contextlib.suppress(OSError, TypeError, ValueError):
            for entry in os.listdir(folder) if folder else ():
                stem, _, ending = entry.rpartition(".")
                if ending in ("dist-info", "egg-info") and "-" in stem:
                    name, version, *_ = stem.split("-")
                    versions[name.lower().replace("_", "-")] = version
    return dict(sorted(versions.items()))
