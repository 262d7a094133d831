"""Saves one image, figure or video. Whatever goes wrong costs one warning, and the result is then None."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rla.metrics import attachments
from rla.metrics.clock import as_step
from rla.metrics.media import files
from rla.metrics.recorder import Recorder
from rla.metrics.rows import MEDIA
from rla.metrics.values import clean_text
from rla.store import atomic, reader
from rla.text.redaction import redact

if TYPE_CHECKING:
    from rla.metrics.media.pictures import Encoded


class _RolloutError(BaseException):
    """Carries an error of the program's own generator past the handler that turns errors into warnings."""


class MediaWriter(NamedTuple):
    recorder: Recorder
    #: None outside a run: the files then go to `results/` beside the record.
    results_dir: Path | None
    #: What becomes of a file of the same key and step: None keeps both, True the new one, False the old one.
    replaces: bool | None = None
    names_by_step: bool = True

    def image(self, key: Any, image: Any, step: Any = None, layout: str | None = None) -> Path | None:
        from rla.metrics.media.pictures import encode_image

        return self._save(key, "png", step, lambda extension: encode_image(image, extension, layout))

    def figure(self, key: Any, figure: Any, step: Any = None, close: bool = True, **options: Any) -> Path | None:
        from rla.metrics.media.pictures import encode_figure

        default = str(options.get("format") or "png").lower()
        return self._save(key, default, step, lambda extension: encode_figure(figure, extension, close, options))

    def video(
        self, key: Any, frames: Iterable[Any], step: Any = None, fps: float = 30, layout: str | None = None
    ) -> Path | None:
        from rla.metrics.media.videos import encode_video

        warn_once = self.recorder.text.warn_once
        source = _passing_errors_on(frames) if isinstance(frames, Iterator) else frames
        try:
            return self._save(
                key, "mp4", step, lambda extension: encode_video(source, extension, fps, layout, warn_once)
            )
        except _RolloutError as carrier:
            error: Exception = carrier.args[0]
        raise error

    def encoded(self, key: Any, step: Any, encode: Callable[[], Encoded]) -> Path | None:
        """For data that has its format already."""
        return self._save(key, "", step, lambda extension: encode())

    def _save(self, key: Any, default: str, step: Any, encode: Callable[[str], Encoded]) -> Path | None:
        recorder, warn_once = self.recorder, self.recorder.text.warn_once
        tag, extension = files.split_extension(clean_text(redact(str(key))), default)
        if (journal := recorder.journal) is None:
            warn_once("media", f"{tag!r} is not saved: this process writes to no run. Start one before logging media.")
            return None
        step = recorder.clock.time if step is None else as_step(step, recorder.clock.time)
        try:
            encoded = encode(extension)
            place = files.place_of(tag, step if self.names_by_step else None, encoded.extension)
            event = encoded.preview and _event(tag, encoded.preview)
        except Exception as error:
            warn_once(("media", tag), f"{tag[:200]!r} is not saved: {str(error).rstrip('.') or repr(error)}.")
            return None
        results = self.results_dir or journal.path.parent / "results"
        try:
            _let_resume_go_first(recorder, step)
            if self.replaces is False and reader.exists(results / place):
                return results / place
            if self.replaces is None:
                place, temporary = files.claim_place(results, tag, step, encoded.extension)
            else:
                temporary = atomic.temporary_beside(results / place)
                atomic.make_folder(temporary.parent)
            try:
                # The line comes first: after a kill between the two, no file is left that a resume knows nothing of.
                attached = attachments.store(journal.path.parent, event) if event else {}
                recorder.write_meta(attached | {MEDIA: place}, step, None)
                temporary.write_bytes(encoded.data)
                atomic.replace(temporary, results / place)
            except BaseException:
                with contextlib.suppress(OSError):
                    temporary.unlink()
                raise
        except OSError as error:
            warn_once(
                ("media", error.errno),
                f"cannot write {place[:200]} ({error.strerror or error}). "
                "Training goes on, without the media files that fail.",
            )
            return None
        return results / place


def _let_resume_go_first(recorder: Recorder, step: int) -> None:
    """After a resume, logging a step anew supersedes its lines and takes their files away. That comes first."""
    with recorder.lock:
        recorder.announce_row(step)


def _event(tag: str, preview: bytes) -> bytes:
    from rla.metrics.events import Event
    from rla.metrics.media.pictures import add_preview

    add_preview(event := Event(), tag, preview)
    return bytes(event.SerializeToString())


def _passing_errors_on(frames: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from frames
    except Exception as error:
        raise _RolloutError(error) from None
