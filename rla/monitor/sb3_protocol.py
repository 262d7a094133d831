"""What stable-baselines3 expects of a logger, so that `rla.logger` can stand in for its own. Does not import it."""

from __future__ import annotations

import os
from collections import defaultdict
from typing import Any

from rla.metrics.recorder import Exclude
from rla.run import current
from rla.run.lifecycle import OpenRun

STEP_KEY = "time/total_timesteps"

_MODULE = "stable_baselines3.common.logger"

#: Values that are no cells of a row. Their step is known only at the dump.
_waiting: dict[str, Any] = {}


def record(key: Any, val: Any = None, exclude: Exclude = None, freq: int | None = None, *, value: Any = None) -> None:
    """`record_tabular`, which also takes SB3's keyword `value` and its Image, Figure, Video and HParam."""
    recorder = current.recorder
    val = val if value is None else value
    if key == STEP_KEY and not recorder.clock.is_driven and isinstance(val, int):
        # SB3 gives its step only to `dump`, but the last update's values are still pending when the run ends.
        recorder.clock.time = val
        freq = 1  # EvalCallback and the algorithm may both report one step
    if type(val) is float or not is_special(val):
        recorder.record(key, val, exclude, freq)
    elif recorder.is_due(str(key), freq):
        if current.run:
            current.run.observers.before_end.add(_write_waiting_at_end)
        _waiting[str(key)] = val


def dump(step: Any = None, with_prefix: bool = True) -> dict[str, Any]:
    """`dump_tabular`, which also writes those four kinds of value."""
    if _waiting:
        _write_waiting(step)
    return current.recorder.dump(step, with_prefix)


def record_mean(key: Any, value: Any, exclude: Exclude = None) -> None:
    """`logkv_mean`, but None is passed over."""
    if value is not None:
        current.recorder.record_mean(key, value, exclude)


def close() -> None:
    """The files stay open until the run ends."""


def attribute(name: str) -> Any:
    """The data members of SB3's Logger. Each is a copy."""
    recorder = current.recorder
    if name == "name_to_value":
        return defaultdict(float, recorder.pending())
    if name in ("name_to_count", "name_to_excluded"):
        with recorder.lock:
            row = recorder._pending.gather()
            if name == "name_to_count":
                return defaultdict(int, {key: count for key, (_, count) in row.sums.items()})
            return {key: tuple(row.exclude.get(key, ("",))) for key in row.cells}
    if name == "dir":
        return os.path.join(recorder.journal.path.parent, "") if recorder.journal else None
    if name == "level":
        return recorder.text.level
    if name == "output_formats":
        return []
    raise AttributeError(f"module 'rla.logger' has no attribute {name!r}")


def is_special(value: Any) -> bool:
    return type(value).__module__ == _MODULE


def write_special(run: OpenRun | None, key: str, value: Any, step: Any) -> None:
    kind, media = type(value).__name__, run.media if run else current.media()
    if kind == "Image":
        media.image(key, value.image, step, value.dataformats)
    elif kind == "Figure":
        media.figure(key, value.figure, step, value.close)
    elif kind == "Video":
        media.video(key, value.frames, step, value.fps, "CHW")
    elif kind == "HParam" and run:
        given = value.hparam_dict.items()
        run.description.add_params({name: item for name, item in given if name not in run.request.params})


def _write_waiting(step: Any = None) -> None:
    while _waiting:
        write_special(current.run, *_waiting.popitem(), step)


def _write_waiting_at_end(status: str) -> None:
    _write_waiting()
