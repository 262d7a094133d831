"""The optional packages: whether the program uses one, and how to install it."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any

from rla.errors import MissingExtraError

_EXTRAS = {"av": "video", "pyarrow": "parquet", "stable_baselines3": "sb3", "submitit": "slurm"}


def loaded(name: str) -> Any:
    """The module if the program has imported it, else None. No object of it can exist before that."""
    return sys.modules.get(name)


def require(*spellings: str, needed_by: str = "This checkpoint") -> Any:
    """Imports a package. Of several names for one, the one that the program has imported comes first."""
    for module in sorted(spellings, key=lambda name: name not in sys.modules):
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] != module.partition(".")[0]:
                raise
    raise MissingExtraError(how_to_install(spellings[0].partition(".")[0], needed_by))


def check_installed(package: str, needed_by: str) -> None:
    """Without the time that importing it takes."""
    if not importlib.util.find_spec(package):
        raise MissingExtraError(how_to_install(package, needed_by))


def how_to_install(package: str, needed_by: str) -> str:
    name, extra = package.replace("_", "-"), _EXTRAS.get(package, package)
    return f'{needed_by} needs {name}. Run `pip install {name}`, or in a clone of rla `pip install ".[{extra}]"`.'
