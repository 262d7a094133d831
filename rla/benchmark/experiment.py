"""A benchmark script's arguments, chrono, losses and report, in one object."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections import deque
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from rla.benchmark.chrono import MultiStageChrono, Stage
from rla.benchmark.reports import call_remote, log_metrics, make_report, version_of
from rla.metrics.text_log import INFO
from rla.metrics.values import to_value
from rla.run import current
from rla.runtime.extras import require
from rla.store import params
from rla.store.paths import PathLike, absolute
from rla.text.tables import format_clock, format_seconds, shown

_ARGUMENTS: list[tuple[str, str, dict[str, Any]]] = [
    ("--batch-size", "items per batch", {"type": int, "default": 1}),
    ("--number", "batches per observation", {"type": int, "default": 1}),
    ("--repeat", "observations, the warm-up included", {"type": int, "default": 100}),
    ("--report", "the report goes to <report>_<jr_id>.json (default: $REPORT_PATH)", {}),
    ("--jr_id", "tells apart the jobs that run side by side, one per device", {"default": "0"}),
    ("--cuda", "use the GPU if there is one", {"action": argparse.BooleanOptionalAction, "default": True}),
]


class Experiment:
    """`module` is the script: `__file__`, or a module. `remote_logger` has `log_metric` and `log_parameters`."""

    def __init__(self, module: PathLike | ModuleType, skip_obs: int = 10, remote_logger: Any = None) -> None:
        script = absolute(module.__file__ or module.__name__ if isinstance(module, ModuleType) else module)
        self.name = script.name
        self.args = argparse.Namespace()
        self.remote_logger = remote_logger
        self._version = version_of(script) or ""
        self._chrono = MultiStageChrono(self.name, skip_obs, _wait_for_cuda)
        self._batch_loss: deque[Any] = deque(maxlen=100)
        self._epoch_loss: deque[Any] = deque(maxlen=10)
        self._metrics: dict[str, deque[Any]] = {}

    def get_arguments(
        self, parser: argparse.ArgumentParser | None = None, argv: Sequence[str] | None = None
    ) -> argparse.Namespace:
        """Adds the standard arguments that `parser` lacks, and parses the command line."""
        parser = parser or argparse.ArgumentParser()
        taken = {action.dest for action in parser._actions}
        for flag, meaning, options in _ARGUMENTS:
            if (name := flag[2:].replace("-", "_")) in taken:
                continue
            default = {} if parser.get_default(name) is None else {"default": parser.get_default(name)}
            with contextlib.suppress(argparse.ArgumentError):  # the script has the flag, under another name
                parser.add_argument(flag, help=meaning, **options | default)
        self.args = parser.parse_args(argv)
        call_remote(self.remote_logger, "log_parameters", params.to_json(vars(self.args)))
        return self.args

    def chrono(self) -> MultiStageChrono:
        """The one chrono of this experiment. It waits for CUDA at both ends of a block, once torch uses CUDA."""
        return self._chrono

    def get_device(self) -> Any:
        """A `torch.device`: the GPU, unless there is none or `--no-cuda` was given."""
        torch = require("torch", needed_by="get_device()")
        return torch.device("cuda" if getattr(self.args, "cuda", True) and torch.cuda.is_available() else "cpu")

    def log_batch_loss(self, val: Any) -> None:
        self._log(self._batch_loss, "batch_loss", val)

    def log_epoch_loss(self, val: Any) -> None:
        self._log(self._epoch_loss, "epoch_loss", val)

    def log_metric(self, name: str, val: Any) -> None:
        self._log(self._metrics.setdefault(str(name), deque(maxlen=10)), str(name), val)

    def show_eta(self, epoch_id: int, timer: Stage, msg: str = "") -> None:
        """`epoch_id` counts from 0 to `repeat`. During the warm-up, the estimate rests on the latest time."""
        done, repeat = epoch_id + 1, getattr(self.args, "repeat", None)
        parts = [f"[{done}/{repeat}]" if repeat else f"[{done}]", format_seconds(timer.val)]
        if repeat:
            parts.append(f"ETA {format_clock(max(repeat - done, 0) * (timer.avg or timer.val))}")
        current.recorder.text.message(INFO, shown(" | ".join([*parts, msg] if msg else parts)))

    def report(self) -> dict[str, Any]:
        """Prints the report, adds it to the device's file, and returns it."""
        losses = self._batch_loss, self._epoch_loss
        return make_report(self._chrono, self.args, self._version, *losses, self._metrics, self.remote_logger)

    def _log(self, kept: deque[Any], name: str, val: Any) -> None:
        kept.append(value := to_value(val, name))
        log_metrics({name: value}, self.remote_logger)


def _wait_for_cuda() -> None:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
