"""Sets a Python process up under `rla run`, before its script begins."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from rla.capture import arguments, recording, tf_summaries, workers, writers
from rla.capture.imports import when_imported
from rla.capture.settings import CaptureSettings, capture_settings
from rla.errors import RlaError
from rla.run.lifecycle import OpenRun
from rla.run.output import start_early
from rla.runtime import process
from rla.text import notices


def begin() -> None:
    settings = capture_settings()
    assert settings is not None
    sys.meta_path.insert(0, _WandbFinder())
    writers.listen()
    tf_summaries.listen()
    when_imported("argparse", arguments.watch_argparse)
    when_imported("multiprocessing.process", lambda module: workers.serve_workers(module, _run_for_workers))
    is_command = os.getppid() == settings.launcher
    # multiprocessing starts its helpers with -c.
    if is_command or not (sys.argv[:1] == ["-c"] or workers.has_parents_run()):
        start_early()
    if is_command:
        process.watch(_SilentScript(settings))


def _run_for_workers() -> OpenRun:
    found = recording.recording_for_events()
    assert found is not None
    return found.run


class _SilentScript:
    """A script that ends before it has logged anything still gets a run, with its output and its error."""

    def __init__(self, settings: CaptureSettings) -> None:
        self._marker = settings.marker
        self._stop_signal: int | None = None
        self._file: str | None = None
        # Python forgets the script's file before it runs the exit hooks.
        if sys.argv and os.path.isfile(sys.argv[0]):
            self._file = os.path.abspath(sys.argv[0])

    def request_stop(self, number: int) -> None:
        self._stop_signal = number

    def end(self, error: BaseException | None = None) -> None:
        if os.path.exists(self._marker):
            return
        if arguments.has_shown_help:
            open(self._marker, "wb").close()
            return
        if self._file:
            vars(sys.modules["__main__"]).setdefault("__file__", self._file)
        try:
            run = _run_for_workers()
        except RlaError as failure:
            notices.warn(str(failure))
            return
        if self._stop_signal:
            run.request_stop(self._stop_signal)
        run.end(error)

    def mark_cut_short(self) -> None:
        pass

    def note_uncaught(self, error: BaseException, heading: str = "") -> None:
        pass


class _WandbFinder:
    """`wandb` is `rla.wandb`, whether or not the real one is installed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "wandb":
            return None
        return importlib.util.spec_from_loader(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        from rla.wandb._modules import stand_in_for

        sys.modules[module.__name__] = stand_in_for(module)

    def find_distributions(self, context: Any = None) -> list[Any]:
        """Lightning, Accelerate and others ask for its version before they import it."""
        if getattr(context, "name", None) != "wandb":
            return []
        from rla.wandb._modules import WandbDistribution

        return [WandbDistribution()]
