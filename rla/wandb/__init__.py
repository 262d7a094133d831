"""`import rla.wandb as wandb`: the calls that training scripts make to W&B, stored as an rla run.

Nothing is sent anywhere. A call that is not here costs one warning. See docs/existing-code.md.
"""

from __future__ import annotations

import importlib as _importlib
from typing import Any as _Any

from rla.wandb import _starting
from rla.wandb._config import Config
from rla.wandb._files import Artifact
from rla.wandb._idle import Error, Settings, api, login, require, setup, teardown, termerror, termlog, termwarn
from rla.wandb._modules import VERSION as _VERSION
from rla.wandb._modules import unknown as _unknown
from rla.wandb._run import Run
from rla.wandb._starting import init
from rla.wandb._values import Histogram, Image, Table, Video

__version__ = _VERSION
__all__ = [
    "Artifact",
    "Config",
    "Error",
    "Histogram",
    "Image",
    "Run",
    "Settings",
    "Table",
    "Video",
    "api",
    "define_metric",
    "finish",
    "init",
    "log",
    "log_artifact",
    "log_model",
    "login",
    "require",
    "save",
    "setup",
    "teardown",
    "termerror",
    "termlog",
    "termwarn",
    "unwatch",
    "watch",
]


def log(data: _Any, step: _Any = None, commit: bool | None = None, sync: _Any = None) -> None:
    _starting.needed_for("wandb.log").log(data, step, commit)


def define_metric(name: str, *args: _Any, **kwargs: _Any) -> _Any:
    return _starting.needed_for("wandb.define_metric").define_metric(name, *args, **kwargs)


def save(*args: _Any, **kwargs: _Any) -> list[str]:
    return _starting.needed_for("wandb.save").save(*args, **kwargs)


def log_artifact(*args: _Any, **kwargs: _Any) -> Artifact:
    return _starting.needed_for("wandb.log_artifact").log_artifact(*args, **kwargs)


def log_model(*args: _Any, **kwargs: _Any) -> None:
    _starting.needed_for("wandb.log_model").log_model(*args, **kwargs)


def finish(exit_code: int | None = None, quiet: _Any = None) -> None:
    if run := _starting.active():
        run.finish(exit_code)


def watch(*args: _Any, **kwargs: _Any) -> None:
    """Gradients are not recorded."""


unwatch = watch


def __getattr__(name: str) -> _Any:
    if name == "run":
        return _starting.active()
    if name in ("config", "summary"):
        return _starting.config_or_summary(name)
    if name == "integration":
        return _importlib.import_module(f"{__name__}.integration")
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _unknown(f"wandb.{name}")
