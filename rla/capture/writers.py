"""Listens to TensorBoard's writers. They go on writing their own files."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from rla.capture import recording as recordings
from rla.capture import workers
from rla.capture.imports import when_imported
from rla.capture.recording import Recording
from rla.capture.settings import capture_settings
from rla.metrics import attachments
from rla.metrics.clock import as_step
from rla.metrics.values import clean_key
from rla.run import current
from rla.runtime import process
from rla.text import notices
from rla.text.redaction import redact

#: By library, the module of the class that all its events pass through. torch and skrl use TensorBoard's.
_EVENT_WRITERS = {
    "tensorboard": "tensorboard.summary.writer.event_file_writer",
    "tensorboardX": "tensorboardX.event_file_writer",
    "tensorflow": "tensorflow.python.summary.writer.event_file_writer",
}
_SUMMARY_WRITERS = {"tensorboard": "torch.utils.tensorboard.writer", "tensorboardX": "tensorboardX.writer"}
_MAX_HELD_EVENTS = 20

#: The arguments of `record_event`, for events that came before the run.
_held: list[tuple[str, str, bytes]] = []
warn_once = notices.WarnOnce(notices.warn)


class _Inside(threading.local):
    """Two methods write to folders of their own, which are no other runs."""

    #: In `add_scalars`: the writer's folder, and the keys that are still to come.
    add_scalars: tuple[str, Iterator[Any]] | None = None
    add_hparams: bool | None = None


_inside = _Inside()


@functools.cache
def listen() -> None:
    current.on_follow.append(lambda run: run.observers.before_end.add(_record_held))
    process.after_fork(_held.clear)
    for library, name in _EVENT_WRITERS.items():
        when_imported(name, functools.partial(_wrap_event_writer, library))
    for library, name in _SUMMARY_WRITERS.items():
        when_imported(name, functools.partial(_wrap_summary_writer, library))


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = str(error).rstrip(".")
        warn_once(type(error).__name__, f"values for TensorBoard are not recorded: {cause}. Training goes on.")


def _wrap_event_writer(library: str, module: Any) -> None:
    add = module.EventFileWriter.add_event

    @functools.wraps(add)
    def add_event(writer: Any, event: Any) -> Any:
        result = add(writer, event)
        with guarded():
            record_event(library, _folder_of(writer), event.SerializeToString())
        return result

    module.EventFileWriter.add_event = add_event


def _wrap_summary_writer(library: str, module: Any) -> None:
    scalars, hparams = module.SummaryWriter.add_scalars, module.SummaryWriter.add_hparams

    @functools.wraps(scalars)
    def add_scalars(writer: Any, main_tag: Any, tag_scalar_dict: Any, *args: Any, **kwargs: Any) -> Any:
        with _within("add_scalars", (_folder_of(writer), iter(list(tag_scalar_dict)))):
            return scalars(writer, main_tag, tag_scalar_dict, *args, **kwargs)

    @functools.wraps(hparams)
    def add_hparams(*args: Any, **kwargs: Any) -> Any:
        with _within("add_hparams", True):
            return hparams(*args, **kwargs)

    module.SummaryWriter.add_scalars, module.SummaryWriter.add_hparams = add_scalars, add_hparams


@contextlib.contextmanager
def _within(method: str, value: object) -> Iterator[None]:
    outer = getattr(_inside, method)
    setattr(_inside, method, value)
    try:
        yield
    finally:
        setattr(_inside, method, outer)


def _folder_of(writer: Any) -> str:
    """As it was at first, since a script may change its working directory."""
    if "_rla_folder" not in vars(writer):
        given = writer.get_logdir() if hasattr(writer, "get_logdir") else writer.logdir
        writer._rla_folder = os.path.abspath(given)
    return str(writer._rla_folder)


def record_event(library: str, folder: str, data: bytes) -> None:
    from rla.metrics import events
    from rla.metrics.board.hparams import params_of

    event = events.Event.FromString(data)
    if event.WhichOneof("what") not in ("summary", "graph_def"):
        return
    if _inside.add_scalars:
        folder, keys = _inside.add_scalars
        event.summary.value[0].tag += f"/{clean_key(next(keys))}"
    numbers = events.scalars_of(event)
    if not numbers and _is_init_to_come():
        _held.append((library, folder, data))
        return
    tags = [value.tag for value in event.summary.value]
    recording = recordings.recording_for_events(None if _inside.add_hparams else folder, tags)
    if recording is None:
        return
    _record_held()
    recording.add_params({key: value for key, value in params_of(event).items() if key not in recording.config_keys})
    _record_numbers(recording, library, folder, numbers, as_step(event.step, 0), event.wall_time)
    # The run has a session of hyper-parameters already.
    others = [value for value in event.summary.value if value.tag not in numbers and "_hparams_/" not in value.tag]
    if others or event.graph_def:
        rest = events.Event(graph_def=event.graph_def) if event.graph_def else events.Event(summary={"value": others})
        _record_for_board(recording, library, folder, rest, event.step, event.wall_time)


def _is_init_to_come() -> bool:
    """Text and graphs can wait for `wandb.init`, whose project then becomes the task."""
    is_unopened = capture_settings() and current.run is None and not (workers.is_worker() or workers.has_parents_run())
    return bool(is_unopened) and "wandb" in sys.modules and len(_held) < _MAX_HELD_EVENTS


def _record_held(*_: object) -> None:
    held, _held[:] = _held[:], []
    if held:
        with _within("add_scalars", None), _within("add_hparams", None):
            for event in held:
                record_event(*event)


def _record_numbers(
    recording: Recording, library: str, folder: str, numbers: dict[str, float], step: int, walltime: Any
) -> None:
    with recordings.lock:
        cells = {}
        for tag, number in numbers.items():
            if key := recording.repeats.key_for(library, _key_for(recording, library, folder, tag), step, number):
                cells[key] = number
        if cells:
            recording.run.folder.recorder.join(cells, step, walltime)


def _key_for(recording: Recording, library: str, folder: str, tag: str) -> str:
    if _inside.add_hparams:
        # A final score is no point of the curve that has its name.
        return f"hparams/{tag}" if tag in recording.folders.tags() else tag
    key = recording.folders.key_for(library, folder, tag)
    if key != tag:
        recording.remark_once(f"writers in several folders log {tag!r}. This run keeps them apart, as in {key!r}.")
    return key


def _record_for_board(recording: Recording, library: str, folder: str, event: Any, step: int, walltime: float) -> None:
    """Images, histograms and the like go to the run's own event file."""
    with recordings.lock:
        for value in event.summary.value:
            value.tag = clean_key(_key_for(recording, library, folder, value.tag))
            if value.metadata.plugin_data.plugin_name == "text":
                texts = [text.decode("utf-8", "replace") for text in value.tensor.string_val]
                value.tensor.string_val[:] = [redact(text).encode() for text in texts]
    own = recording.run.folder
    own.recorder.write_meta(attachments.store(own.path, event.SerializeToString()), step, walltime)
