"""Turns RLAssistant's pickled tester into the state of rla's. Runs the pickle."""

from __future__ import annotations

import re
from typing import Any

import dill

from rla.errors import StorageError
from rla.store import archive, params
from rla.store.paths import RunPaths, absolute
from rla.stored.legacy.parameters import read_params
from rla.stored.legacy.safe_unpickle import placeholder_class
from rla.text.notices import warn


class _Unpickler(dill.Unpickler):  # type: ignore[misc]
    def find_class(self, module: str, name: str) -> Any:
        # RLAssistant's own classes only carry attributes, and `RLA` may now be another package.
        if module.partition(".")[0] != "RLA":
            try:
                return super().find_class(module, name)
            except (ImportError, AttributeError):
                warn(f"the archive refers to {module}.{name}, which is not here. A stand-in holds its contents.")
        return placeholder_class(name)


def converted(old: dict[str, Any], paths: RunPaths | None = None) -> dict[str, Any]:
    """From the attributes of RLAssistant's tester. Without `paths`, the run is taken to be where it was written."""
    if paths is None:
        *_, year, month, day, name = ["", "", "", *re.split(r"[/\\]", str(old.get("log_dir")).rstrip("/\\"))]
        root = absolute(old.get("data_root") or old.get("root") or ".")
        paths = RunPaths(root, str(old.get("task_table_name") or old.get("task_name")), f"{year}/{month}/{day}", name)
    clock = getattr(old.get("time_step_holder"), "__dict__", {})
    hyper_param = params.as_dict(old["hyper_param"]) if "hyper_param" in old else read_params(paths)
    return archive.tester_state(
        paths,
        paths.task_folder,
        int(clock.get("_TimeStepHolder__timesteps", 0)),
        archive.pack(hyper_param),
        list(dict.fromkeys(str(label).partition("=")[0] for label in old.get("hyper_param_record", ()))),
        archive.pack(old.get("custom_data", {})),
        old.get("dl_framework") if old.get("dl_framework") in ("torch", "tensorflow") else None,
    )


def read_attributes(paths: RunPaths) -> dict[str, Any]:
    try:
        with paths.archive.open("rb") as file:
            return dict(vars(_Unpickler(file, ignore=True).load()))
    except FileNotFoundError:
        return {}
    except Exception as error:
        raise StorageError(
            f"Cannot load the archive {paths.archive} ({type(error).__name__}). "
            "rla.runs() reads the run's parameters, metrics and checkpoints without running it."
        ) from None
