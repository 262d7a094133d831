"""OmegaConf configs as plain values, and the working directory under Hydra. Imports neither library."""

from __future__ import annotations

import os
import sys
from typing import Any

#: Stands for the folder of this launch, which differs on every start and would defeat resume="auto".
OUTPUT_DIR = "${hydra:runtime.output_dir}"

_MAX_DEPTH = 32


def is_omegaconf(value: Any) -> bool:
    container = getattr(sys.modules.get("omegaconf"), "Container", None)
    return container is not None and isinstance(value, container)


def resolved(config: Any) -> Any:
    """Dicts and lists with interpolations resolved. A missing or unresolvable value stays as it was typed."""
    omegaconf = sys.modules["omegaconf"]

    def convert(node: Any, parents: tuple[int, ...]) -> Any:
        if not is_omegaconf(node):
            return node
        typed = omegaconf.OmegaConf.to_container(node, resolve=False)
        if not isinstance(typed, dict | list) or id(node) in parents or len(parents) > _MAX_DEPTH:
            return typed
        for key in list(typed) if isinstance(typed, dict) else range(len(typed)):
            try:
                typed[key] = convert(node[key], (*parents, id(node)))
            except (omegaconf.errors.OmegaConfBaseException, RecursionError):
                continue
        return typed

    return convert(config, ())


def output_dir() -> str | None:
    """The folder that Hydra made for the job under way, unless that is where the command was typed."""
    runtime = _runtime()
    folder = runtime and runtime.get("output_dir")
    return str(folder) if folder and not (str(runtime.cwd) + os.sep).startswith(os.path.join(folder, "")) else None


def working_dir() -> str:
    """What relative paths start from: the working directory, but the project's where Hydra has changed it."""
    here = os.getcwd()
    folder = output_dir()
    return str(_runtime().cwd) if folder and os.path.realpath(folder) == os.path.realpath(here) else here


def full_path(path: str | os.PathLike[str]) -> str:
    expanded = os.path.expanduser(path)
    return os.path.abspath(expanded if os.path.isabs(expanded) else os.path.join(working_dir(), expanded))


def job_config() -> dict[str, Any]:
    """The config of the job under way, which Hydra gives only to its main function."""
    settings = _settings()
    # Hydra's own settings stay part of it, so that they can refer to it.
    whole = settings._get_parent() if settings else None
    return {key: value for key, value in resolved(whole).items() if key != "hydra"} if whole else {}


def _runtime() -> Any:
    settings = _settings()
    return settings.runtime if settings else None


def _settings() -> Any:
    holder = getattr(sys.modules.get("hydra.core.hydra_config"), "HydraConfig", None)
    return holder.get() if holder and holder.initialized() else None
