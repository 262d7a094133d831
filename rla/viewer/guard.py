"""Keeps what is shown inside the data root, wherever links in it may lead."""

from __future__ import annotations

import os
from pathlib import Path

from rla.errors import StorageError
from rla.metrics.history import RECORD_FILE
from rla.metrics.views.csv_view import CSV_FILE
from rla.store.manifest import MANIFEST_FILE, PARAMETER_FILE
from rla.store.paths import RunPaths
from rla.stored import legacy
from rla.stored.legacy.parameters import YAML_FILE
from rla.stored.reading.notes import NOTES_FILE

_READ_FOR_LISTING = {MANIFEST_FILE, RECORD_FILE, CSV_FILE, NOTES_FILE, PARAMETER_FILE, YAML_FILE}


class OutsideRootError(StorageError):
    """A link leads out of the data root."""


class RootGuard:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._prefix = os.path.join(os.path.realpath(root), "")

    def holds(self, path: Path) -> bool:
        return os.path.realpath(path).startswith(self._prefix)

    def checked(self, path: Path) -> Path:
        if not self.holds(path):
            # A run's name may hold parameters, which for RLAssistant's runs may hold a password.
            place = "/".join(part.partition("&")[0] for part in path.relative_to(self._root).parts)
            raise OutsideRootError(
                f"{place} is behind a link that leads out of the data root, so it is not shown. "
                "Move it inside, or start rla view on the root that holds it."
            )
        return path

    def check_run(self, paths: RunPaths) -> None:
        """Covers every file that filters, tables and curves read."""
        log_dir = self.checked(paths.log)
        with os.scandir(log_dir) as entries:
            for entry in entries:
                if entry.name in _READ_FOR_LISTING and entry.is_symlink():
                    self.checked(log_dir / entry.name)
        if legacy.is_legacy(log_dir):
            self.checked(paths.archive)
            for name in (PARAMETER_FILE, YAML_FILE):
                self.checked(paths.directory("hyperparameter") / name)
