"""Logs to the current run. Before there is one, to the console."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rla.checkpoints.listing import DEFAULT_NAME
from rla.errors import ConfigError, UsageError
from rla.metrics.board_writer import BoardWriter, record_summary_scalars
from rla.metrics.recorder import Exclude
from rla.metrics.text_log import DEBUG, DISABLED, ERROR, INFO, WARN
from rla.metrics.values import to_cells
from rla.monitor import sb3_protocol as _sb3
from rla.monitor import standalone as _standalone
from rla.monitor.indicators import add_indicator, store, write
from rla.monitor.loops import finish_loop, loop, new_line, set_global_step
from rla.monitor.sections import progress, section, set_successful
from rla.monitor.timers import log_timing, time_tracker
from rla.monitor.trial import save_progress
from rla.run import current as _current
from rla.runtime.process import delayed_keyboard_interrupt
from rla.store.paths import PathLike
from rla.text.tables import format_pairs

__all__ = [
    "DEBUG",
    "DISABLED",
    "ERROR",
    "INFO",
    "WARN",
    "add_indicator",
    "backup",
    "configure",
    "debug",
    "delayed_keyboard_interrupt",
    "dump",
    "dump_mean",
    "dump_tabular",
    "dumpkvs",
    "error",
    "finish_loop",
    "get_dir",
    "get_tbx_writer",
    "get_time",
    "getkvs",
    "info",
    "log",
    "log_figure",
    "log_from_tf_summary",
    "log_image",
    "log_key_value",
    "log_time_tracker",
    "log_timing",
    "log_video",
    "logkv",
    "logkv_mean",
    "logkvs",
    "loop",
    "ma_record_tabular",
    "new_line",
    "open_time_tracker",
    "pop_prefix",
    "progress",
    "push_prefix",
    "record",
    "record_mean",
    "record_tabular",
    "save_itr_params",
    "save_progress",
    "section",
    "set_global_step",
    "set_level",
    "set_successful",
    "set_time",
    "store",
    "warn",
    "write",
]

_LEVELS = {"debug": DEBUG, "info": INFO, "warn": WARN, "warning": WARN, "error": ERROR, "disabled": DISABLED}


def record_tabular(
    key: Any, val: Any = None, exclude: Exclude = None, freq: int | None = None, *, value: Any = None
) -> None:
    """Adds a value to the pending row. `exclude` names views; `freq` is the least number of steps between records.

    `value` is stable-baselines3's name for `val`.
    """
    if type(val) is float:
        _current.recorder.record(key, val, exclude, freq)
    else:
        _sb3.record(key, val, exclude, freq, value=value)


def logkv_mean(key: Any, val: Any, exclude: Exclude = None) -> None:
    """The row gets the mean of the values given since the last dump."""
    _current.recorder.record_mean(key, val, exclude)


def dump_mean(step: Any = None) -> None:
    """Like `dump_tabular`, but each key gets its mean over what all ranks dump for it at this step."""
    run = _current.run
    if run and run.group and run.status.is_open:
        run.contribute_means(run.folder.recorder.take_pending(), step)
    else:
        dump_tabular(step)


def logkvs(d: Mapping[Any, Any], prefix: str = "", exclude: Exclude = None) -> None:
    for key, val in d.items():
        _current.recorder.record(f"{prefix}{key}", val, exclude)


def log_key_value(keys: Iterable[Any], values: Iterable[Any], prefix_name: str = "") -> None:
    """Records each value as `<prefix_name>/<key>`."""
    keys, values = list(keys), list(values)
    if len(keys) != len(values):
        raise ConfigError(f"log_key_value got {len(keys)} keys and {len(values)} values. Pass one value per key.")
    logkvs(dict(zip(keys, values, strict=True)), prefix_name.rstrip("/") + "/" if prefix_name else "")


def ma_record_tabular(
    key: Any,
    val: Any,
    record_len: int,
    ignore_nan: bool = False,
    exclude: Exclude = None,
    freq: int | None = None,
) -> None:
    """Records the mean of the last `record_len` values, once there are that many."""
    _current.recorder.record_moving_average(key, val, record_len, ignore_nan, exclude, freq)


def getkvs() -> dict[str, Any]:
    """A copy of the pending row."""
    return _current.recorder.pending()


def dump_tabular(step: Any = None, with_prefix: bool = True) -> dict[str, Any]:
    """Writes the pending row and returns it, with its `time-step` and `timestamp`. An empty row writes nothing."""
    return _sb3.dump(step, with_prefix)


logkv = record = record_tabular
dumpkvs = dump = dump_tabular
# The rest of what stable-baselines3 expects of its logger.
record_mean, close, __getattr__ = _sb3.record_mean, _sb3.close, _sb3.attribute
open_time_tracker = time_tracker
log_time_tracker = time_tracker.log


def log_image(key: str, image: Any, step: Any = None, *, layout: str | None = None) -> Path | None:
    """Saves an array, tensor or Pillow image as `<results_dir>/<folders of key>/<step>-<name>.png`, and shows it
    in TensorBoard. Returns the file, or None after a warning.

    `layout` is "HW", "HWC" or "CHW"; by default it follows from the shape. A key may end in another extension.
    """
    return _current.media().image(key, image, step, layout)


def log_figure(key: str, figure: Any = None, step: Any = None, *, close: bool = True) -> Path | None:
    """Like `log_image`, for a matplotlib figure: by default pyplot's current one. `close` makes pyplot let go of it."""
    return _current.media().figure(key, figure, step, close)


def log_video(
    key: str, frames: Iterable[Any], step: Any = None, *, fps: float = 30, layout: str | None = None
) -> Path | None:
    """Like `log_image`, for a sequence or generator of images. An MP4 file, or without the `video` extra a GIF."""
    return _current.media().video(key, frames, step, fps, layout)


def log(*args: Any, level: int = INFO) -> None:
    _current.recorder.text.message(level, " ".join(map(str, args)))


def debug(*args: Any) -> None:
    log(*args, level=DEBUG)


def info(*args: Any, **values: Any) -> None:
    """Keywords are shown as a table."""
    if args or not values:
        log(*args, level=INFO)
    if values:
        cells = {name: cell for key, value in values.items() for name, cell in to_cells(key, value).items()}
        log(format_pairs(cells).rstrip("\n"), level=INFO)


def warn(*args: Any) -> None:
    log(*args, level=WARN)


def error(*args: Any) -> None:
    log(*args, level=ERROR)


def backup(*args: Any) -> None:
    """A message that also goes to `backup.txt`."""
    _current.recorder.text.backup(" ".join(map(str, args)))


def set_level(level: int | str) -> None:
    """Messages below `level` are dropped; warnings and errors still reach the files. DISABLED also hides tables."""
    number = _LEVELS.get(level.lower()) if isinstance(level, str) else level
    if not isinstance(number, int):
        raise ConfigError(f"The level must be a number or one of {', '.join(_LEVELS)}, not {level!r}.")
    _current.recorder.text.level = number


def push_prefix(prefix: str) -> None:
    _current.recorder.text.prefixes.append(str(prefix))


def pop_prefix() -> None:
    if not _current.recorder.text.prefixes:
        raise UsageError("pop_prefix has no prefix to remove. Call push_prefix first.")
    _current.recorder.text.prefixes.pop()


def set_time(step: Any) -> None:
    _current.recorder.clock.set_time(step)


def get_time() -> int:
    return _current.recorder.clock.time


def get_dir() -> str | None:
    """The folder being logged to, ending in a separator."""
    journal = _current.recorder.journal
    return os.path.join(journal.path.parent, "") if journal else None


def configure(dir: PathLike | None = None, format_strs: str | Iterable[str] | None = None) -> None:
    """Logs to a folder that belongs to no run. Without `dir`, ends that again."""
    _standalone.configure(dir, format_strs)


def get_tbx_writer() -> BoardWriter:
    if _current.recorder.journal is None:
        raise UsageError("There is no run to write events to. Call rla.start() or tester.log_files_gen() first.")
    return BoardWriter(_current.recorder)


def log_from_tf_summary(summary: Any, name: str = "") -> None:
    """Records the scalars of a TensorFlow Summary, serialised or not."""
    record_summary_scalars(_current.recorder, summary, name)


def save_itr_params(itr: Any, params: Any) -> None:
    """Saves `params` as the current run's checkpoint of step `itr`."""
    if (run := _current.run) is None:
        raise UsageError("There is no run to save a checkpoint in. Call rla.start() or tester.log_files_gen() first.")
    run.check_can_save("save_checkpoint")
    with run.position.at_step(itr):
        run.checkpointer.save_object(params, DEFAULT_NAME)
