"""Where `logger` writes: the newest open run, else the console.

A plain global rather than a ContextVar, which new threads would not see.
"""

from __future__ import annotations

from collections.abc import Callable

from rla.metrics.clock import TimeStepHolder
from rla.metrics.media.writer import MediaWriter
from rla.metrics.recorder import Recorder
from rla.metrics.text_log import TextLog
from rla.run.lifecycle import OpenRun

#: The singleton's step, which also serves while no run is open.
clock = TimeStepHolder()
recorder = Recorder(clock, TextLog(None, ["stdout"]))
run: OpenRun | None = None
#: Told of each run that becomes current.
on_follow: list[Callable[[OpenRun], None]] = []

_stack: list[tuple[Recorder, OpenRun | None]] = [(recorder, None)]


def push(new: Recorder, owner: OpenRun | None = None) -> None:
    _stack.append((new, owner))
    _switch()


def remove(old: Recorder) -> None:
    _stack[:] = [entry for entry in _stack if entry[0] is not old]
    _switch()


def follow(new: OpenRun) -> None:
    """Makes a run current until it ends."""
    remove(new.folder.recorder)
    push(new.folder.recorder, new)
    new.observers.on_end.add(lambda status: remove(new.folder.recorder))
    for callback in on_follow:
        callback(new)


def media() -> MediaWriter:
    return run.media if run else MediaWriter(recorder, None)


def _switch() -> None:
    global recorder, run
    text = recorder.text
    recorder, run = _stack[-1]
    recorder.text.level, recorder.text.prefixes = text.level, text.prefixes
