"""Takes the bytes that were printed, masks their secrets, and appends them to the files of the open runs."""

from __future__ import annotations

import codecs
import os
import threading
import time

from rla.runtime.output.screen import MAX_ROW, Screen
from rla.text.patterns import lazy_regex
from rla.text.redaction import MASK, known_texts, redact
from rla.text.redaction.names import is_distinctive

#: Once a file is this large, only the end of what follows is added, when it is closed.
MAX_FILE_BYTES = 100 << 20
#: Of what waits in memory: for the first run, for room on the disk, or past a file's limit.
MAX_WAITING_BYTES = 1 << 20

#: More than a secret and its name take up.
_OVERLAP = MAX_ROW // 4
_KEY_MARK = "PRIVATE KEY-----"
_LINE_OF_KEY = lazy_regex(r"[A-Za-z0-9+/=]{16,}\s*$|[A-Za-z0-9+/]+=+\s*$")
_FULL_LINE_OF_KEY = lazy_regex(r"[A-Za-z0-9+/]{32}\s*$")
#: A message may quote a key's first line alone. Headers, or other writers' lines, may come before its next.
_MAX_LINES_AMID_KEY = 10


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _masked(text: str) -> str:
    text = redact(text)
    # The lines of one secret may come at different times.
    for secret in known_texts():
        if "\n" in secret:
            for line in filter(is_distinctive, secret.splitlines()):
                text = text.replace(line, MASK)
    return text


class _Stream:
    """Gives out only text that can be masked by itself: a secret may be split across two writes."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._screen = Screen()
        self._end_of_long_line = ""
        #: How many more lines may be those of a private key.
        self._key_lines_left = 0

    @property
    def rest(self) -> str:
        rest = self._end_of_long_line + self._screen.rest
        return self._without_private_keys(rest.removesuffix("\n") + "\n") if rest else ""

    def feed(self, data: bytes) -> str:
        text = self._end_of_long_line + self._screen.feed(self._decoder.decode(data), time.monotonic())
        end = text.rfind("\n") + 1
        if len(text) - end > MAX_ROW:
            end = _safe_cut(text)
        self._end_of_long_line = text[end:]
        return self._without_private_keys(text[:end])

    def _without_private_keys(self, text: str) -> str:
        """Their shape spans many lines."""
        if not (self._key_lines_left or _KEY_MARK in text):
            return text
        lines = text.split("\n")
        for index, line in enumerate(lines):
            if _KEY_MARK in line:
                self._key_lines_left = 0 if "-----END" in line else _MAX_LINES_AMID_KEY
            elif self._key_lines_left and line:
                is_full = _FULL_LINE_OF_KEY.search(line[-200:])
                self._key_lines_left = _MAX_LINES_AMID_KEY if is_full else self._key_lines_left - 1
                lines[index] = _LINE_OF_KEY.sub(MASK, line) if len(line) < 200 else line
        return "\n".join(lines)


def _safe_cut(text: str) -> int:
    """A place near the end of a line that is not in a secret, nor between one and its name."""
    start = len(text) - 3 * _OVERLAP
    whole = _masked(text[start:])
    places = range(len(text) - _OVERLAP, start + _OVERLAP, -997)
    return next((cut for cut in places if _masked(text[start:cut]) + _masked(text[cut:]) == whole), places[0])


class _Backlog:
    """The newest bytes, from the start of a line."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._dropped = 0

    def add(self, data: bytes) -> None:
        self._data += data
        if (excess := len(self._data) - MAX_WAITING_BYTES) > 0:
            count = self._data.find(b"\n", excess) + 1 or excess
            del self._data[:count]
            self._dropped += count

    def take(self) -> bytes:
        note = f"[rla: {self._dropped:,} bytes of output are left out here.]\n" if self._dropped else ""
        data = note.encode() + self._data
        self._data, self._dropped = bytearray(), 0
        return data


class _File:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._size = os.fstat(descriptor).st_size
        self._unwritten = b""
        self._backlog = _Backlog()
        #: The errno of the first write that failed.
        self.error = 0

    def add(self, data: bytes) -> None:
        if self._size >= MAX_FILE_BYTES or not self._write(b""):
            self._backlog.add(data)
            return
        self._write(self._backlog.take() + data)
        if self._size >= MAX_FILE_BYTES:
            self._write(b"[rla: this file is full. The last megabyte is added when the run ends.]\n")

    def close(self) -> None:
        self._write(self._backlog.take())
        try:
            os.close(self._descriptor)
        except OSError as error:  # NFS tells of a full disk only now
            self.error = self.error or error.errno or 0

    def _write(self, data: bytes) -> bool:
        """What fails is tried again next time."""
        self._unwritten += data
        try:
            while self._unwritten:
                count = os.write(self._descriptor, self._unwritten)
                self._unwritten = self._unwritten[count:]
                self._size += count
        except OSError as error:
            self.error = self.error or error.errno or 0
        return not self._unwritten


class Transcript:
    """Streams and files are known by numbers that the caller chooses. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._streams: dict[int, _Stream] = {}
        self._files: dict[int, _File] = {}
        #: Not yet masked, since the run's secrets are not known before it starts.
        self._early: _Backlog | None = None

    def feed(self, stream: int, data: bytes) -> None:
        with self._lock:
            if not self._files and self._early is None:
                return
            if stream not in self._streams:
                self._streams[stream] = _Stream()
            self._add(self._streams[stream].feed(data))

    def end_stream(self, stream: int) -> None:
        with self._lock:
            if stream in self._streams:
                self._add(self._streams.pop(stream).rest)

    def keep_early(self, is_wanted: bool) -> None:
        """Whether to keep what comes for the next file that is opened."""
        with self._lock:
            self._early = _Backlog() if is_wanted else None

    def open(self, file: int, descriptor: int) -> None:
        """Takes the descriptor over."""
        with self._lock:
            self._files[file] = _File(descriptor)
            early, self._early = self._early, None
            if early:
                self._add(early.take().decode("utf-8", "surrogateescape"))

    def close(self, file: int, last_words: str = "") -> int:
        """Returns the errno of a write that failed, or 0."""
        with self._lock:
            closed = self._files.pop(file, None)
            if closed is None:
                return 0
            rest = "".join(stream.rest for stream in self._streams.values())
            closed.add(_encoded(_masked(rest)) + _masked(last_words).encode("utf-8", "backslashreplace"))
            closed.close()
            if not self._files:
                self._streams.clear()
            return closed.error

    def close_all(self) -> None:
        with self._lock:
            for file in list(self._files):
                self.close(file)

    def _add(self, text: str) -> None:
        if text and self._early is not None:
            self._early.add(_encoded(text))
        elif text:
            data = _encoded(_masked(text))
            for file in self._files.values():
                file.add(data)
