"""A run's resumes, and what rla knew that it could not restore. Runs no pickle."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypedDict

import msgspec

from rla.errors import StorageError
from rla.metrics.text_log import LOG_FILE
from rla.store.manifest import Manifest
from rla.store.resumes import RESUMES_FILE, Line
from rla.stored.text_files import whole_lines
from rla.text.notices import warn

_DECODER = msgspec.json.Decoder(Line)
_DATE = r"\d{4}/\d\d/\d\d/[\d-]+"
_START_NOTE = re.compile(
    rf"rla: (?:started|restarted|resumed) .*? {_DATE}"
    r"(?:(?: after|, forked from \S+ at) step (-?\d{1,19})| from its beginning: [\w ]+)?\. Logs: "
)
_WARNING = "rla: warning: "
_WORDS_FOR_LOST_STATE = ("not exact", "not be exact", "leaves out the simulation", "afresh on a resume")


class Resume(TypedDict):
    step: int
    problems: list[str]


class ResumeHistory(NamedTuple):
    #: Oldest first.
    resumes: list[Resume]
    #: What a resume from the latest attempt's checkpoints will not restore.
    problems: list[str]


def read_resumes(log_dir: Path, manifest: Manifest) -> ResumeHistory:
    """Empty for a run without a manifest, which RLAssistant stored."""
    attempt = manifest.get("attempt")
    if not isinstance(attempt, int):
        return ResumeHistory([], [])
    by_rank = {rank: list(_recorded_lines(file, log_dir)) for rank, file in _files(log_dir)}
    log_size = manifest.get("log_bytes_before_resumes")
    if log_size != 0:
        by_rank[0] = _with_older_attempts(by_rank[0], log_dir, attempt, log_size)
    steps = {line.attempt: line.resumed_from for line in by_rank[0] if line.resumed_from is not None}
    resumes: list[Resume] = []
    for number, step in sorted(steps.items()):
        problems = {rank: _of_resume(lines, number) for rank, lines in by_rank.items()}
        resumes.append({"step": step, "problems": _merged(problems)})
    return ResumeHistory(resumes, _merged({rank: _of_saves(lines, attempt) for rank, lines in by_rank.items()}))


def _files(log_dir: Path) -> list[tuple[int, Path]]:
    of_ranks = log_dir.glob(f"ranks/*/{RESUMES_FILE}")
    others = [(int(file.parent.name), file) for file in of_ranks if file.parent.name.isdecimal()]
    return [(0, log_dir / RESUMES_FILE), *sorted(others)]


def _of_resume(lines: list[Line], attempt: int) -> list[str]:
    saved_with: list[str] = []
    found = []
    for line in lines:
        if line.attempt == attempt and line.resumed_from is not None:
            saved_with = line.saved_with or []  # a script may go back further: the last checkpoint counts
        if line.attempt == attempt and line.on_restore:
            found.append(line.on_restore)
    return saved_with + found


def _of_saves(lines: list[Line], attempt: int) -> list[str]:
    return [line.on_save for line in lines if line.attempt == attempt and line.on_save]


def _merged(by_rank: dict[int, list[str]]) -> list[str]:
    """Each text once. One that rank 0 does not have names its ranks."""
    ranks_of: dict[str, list[int]] = {}
    for rank, texts in by_rank.items():
        for text in dict.fromkeys(texts):
            ranks_of.setdefault(text, []).append(rank)
    return [text if 0 in ranks else f"rank {', '.join(map(str, ranks))}: {text}" for text, ranks in ranks_of.items()]


def _recorded_lines(file: Path, log_dir: Path) -> Iterator[Line]:
    for text in _text_lines(file, log_dir):
        try:
            yield _DECODER.decode(text)
        except (msgspec.MsgspecError, RecursionError):
            continue  # torn by a kill


def _with_older_attempts(recorded: list[Line], log_dir: Path, attempt: int, log_size: int | None) -> list[Line]:
    """Adds what the text log tells of the attempts that came before rla wrote this file."""
    starts = _starts_in_text_log(log_dir, log_size)
    # If newer attempts follow, these are numbered below 1.
    last_number = attempt if log_size is None else 0
    lines: list[Line] = []
    saved_with: list[str] = []
    for number, (step, problems) in enumerate(starts, last_number - len(starts) + 1):
        lines.append(Line(number, resumed_from=step, saved_with=saved_with + problems))
        saved_with = [text for text in problems if "resume is not exact" not in text]
        lines += [Line(number, on_save=text) for text in saved_with]
    if recorded:
        lines += [Line(recorded[0].attempt, on_restore=text) for text in saved_with]
    return lines + recorded


def _starts_in_text_log(log_dir: Path, size: int | None) -> list[tuple[int | None, list[str]]]:
    """For each start: the step that it resumed from, if any, and the problems that it warned of."""
    starts: list[tuple[int | None, list[str]]] = []
    for text in _text_lines(log_dir / LOG_FILE, log_dir, size):
        if start := _START_NOTE.match(text):
            starts.append((int(start[1]) if start[1] else None, []))
        elif starts and text.startswith(_WARNING) and any(words in text for words in _WORDS_FOR_LOST_STATE):
            starts[-1][1].append(text.removeprefix(_WARNING))
    return starts


def _text_lines(file: Path, log_dir: Path, size: int | None = None) -> Iterator[str]:
    """None of a file behind a link, which could lead to anything."""
    if os.path.realpath(file) != os.path.join(os.path.realpath(log_dir), file.relative_to(log_dir)):
        return
    try:
        for piece in whole_lines(file, end=sys.maxsize if size is None else size):
            yield from piece.decode("utf-8", "replace").split("\n")
    except FileNotFoundError:
        return
    except (OSError, StorageError) as error:
        warn(f"the run's resumes may be incomplete: {file.name} cannot be read ({error}).")
