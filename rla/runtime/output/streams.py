"""Captures output at `sys.stdout` and `sys.stderr`, where descriptors cannot be led through the relay."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from rla.runtime.output.transcript import Transcript


class _CopyingWrite:
    """Stands in for one stream's `write`. The stream stays the same object, which logging handlers hold too."""

    def __init__(self, stream: Any, number: int, transcript: Transcript) -> None:
        self.stream = stream
        self.transcript: Transcript | None = transcript
        self._number = number
        self._write = stream.write
        self._was_own = "write" in vars(stream)
        stream.write = self

    def __call__(self, text: Any, *args: Any, **kwargs: Any) -> Any:
        written = self._write(text, *args, **kwargs)
        if self.transcript and isinstance(text, str):
            self.transcript.feed(self._number, text.encode("utf-8", "backslashreplace"))
        return written

    @property
    def is_in_place(self) -> bool:
        return vars(self.stream).get("write") is self

    def remove(self) -> None:
        self.transcript = None
        if self.is_in_place and self._was_own:
            self.stream.write = self._write
        elif self.is_in_place:
            del self.stream.write


class StreamCapture:
    """Sees nothing of native code and child processes, unless the host passes their output to these streams."""

    def __init__(self) -> None:
        self._transcript = Transcript()
        self._writes: dict[int, _CopyingWrite] = {}
        self.keep_early = self._transcript.keep_early
        self.open = self._transcript.open
        self.close = self._transcript.close

    def attach(self) -> None:
        if not self._writes and (events := _ipython_events()):
            events.register("pre_execute", self._attach_again)
        for number, stream in enumerate((sys.stdout, sys.stderr), 1):
            if not any(write.stream is stream for write in self._writes.values()):
                self._wrap(number, stream)

    def release(self) -> None:
        if events := _ipython_events():
            with contextlib.suppress(ValueError):
                events.unregister("pre_execute", self._attach_again)
        self.forget()

    def forget(self) -> None:
        while self._writes:
            self._writes.popitem()[1].remove()

    def _attach_again(self) -> None:
        """After each cell, IPython puts back the `write` that it found before."""
        for number, write in list(self._writes.items()):
            if not write.is_in_place:
                self._wrap(number, write.stream)

    def _wrap(self, number: int, stream: Any) -> None:
        if earlier := self._writes.pop(number, None):
            earlier.remove()
        with contextlib.suppress(AttributeError, TypeError):  # None, or a class that takes no attributes
            self._writes[number] = _CopyingWrite(stream, number, self._transcript)


def _ipython_events() -> Any:
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return getattr(get_shell and get_shell(), "events", None)
