"""`progress.csv` as the only copy of a run's metrics, also after a spreadsheet has saved it."""

from __future__ import annotations

import collections
import csv
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from rla.errors import StorageError
from rla.metrics.history import BLOCK_BYTES
from rla.metrics.rows import MAX_LINE_BYTES, STEP
from rla.text import notices
from rla.text.decoding import guess_encoding
from rla.text.notices import warn

MAX_LINES_ABOVE_HEADER = 50
MAX_COLUMNS = 1_000_000
MAX_STEP = 2**63
_SAMPLE_ROWS = 500
_SAMPLE_CHARACTERS = 4 << 20
_DELIMITERS = ",;\t|"
# Fed to the reader after the last line: it ends up within a cell if a quote is open. The file's own are dropped.
_END = "\x1a"
_REMEDY = "Save the file as CSV with plain numbers such as 1234.5."

_NO_VALUE = {"", "none", "null", "na", "n/a", "#n/a", "#num!", "#div/0!", "#value!", "-"}
_TRUTH = {"true": True, "false": False}
_GROUPING = re.compile(r"(?<=\d)[ \xa0\u202f\u2009'\u2019](?=\d{3}(?!\d))")
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{other}]\d{{2,3}})*[{other}]\d{{3}}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


class Header(NamedTuple):
    keys: list[str]
    #: The key of the column of steps.
    step: str
    delimiter: str
    #: The lines before it.
    above: list[str]


def read_rows(
    path: Path, keys: Collection[str] | None = None, report: Callable[[str], None] = warn
) -> Iterator[dict[str, Any]]:
    """The filled cells of each row that has any, step first. With `keys`, other cells are not converted."""
    try:
        with path.open("rb") as raw:
            encoding = guess_encoding(raw.read(BLOCK_BYTES))
        with path.open(encoding=encoding, errors="replace", newline="") as file:
            lines = lines_of(file, path)
            if header := find_header(lines, path):
                yield from rows_below(header, lines, path, keys, notices.WarnOnce(report))
    except csv.Error as error:
        raise StorageError(f"{path} is not a CSV file ({error}). Restore it from a copy.") from None


def is_read_whole(path: Path) -> bool:
    """False if rows are left out, which may be of any step."""
    messages: list[str] = []
    collections.deque(read_rows(path, (), messages.append), maxlen=0)
    return not messages


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    while line := file.readline(MAX_LINE_BYTES):
        if len(line) == MAX_LINE_BYTES:
            raise StorageError(f"{path} has a line of over {MAX_LINE_BYTES >> 20} MB. Is it the right file?")
        if len(line) > MAX_COLUMNS and max(map(line.count, _DELIMITERS)) >= MAX_COLUMNS:
            raise StorageError(f"{path} has a line of over {MAX_COLUMNS:,} columns. Is it the right file?")
        yield line.replace("\0", "").replace("\x1a", "")


def rows_below(
    found: Header, lines: Iterator[str], path: Path, keys: Collection[str] | None, warn_once: notices.WarnOnce
) -> Iterator[dict[str, Any]]:
    header, step_key, delimiter, above = found
    numbered = _whole_rows(lines, delimiter, len(header), len(above) + 1)
    sample = _first_rows(numbered)
    mark = decimal_mark((cell for _, row in sample for cell in row if cell), delimiter)
    step_at = header.index(step_key)
    names = ["" if key == step_key else key for key in header]
    is_number: dict[str, bool] = {}
    for number, row in itertools.chain(sample, numbered):
        if row and row[-1].endswith(_END):
            warn_once("quote", f"{path}, line {number}: a quote is never closed. The rest is left out.")
            continue
        if "".join(row[len(header) :]).strip():
            warn_once("wide", f"{path}, line {number}: more cells than the header has. Such rows are left out.")
            continue
        try:
            step = to_value(row[step_at], mark) if step_at < len(row) else None
            cells = {
                key: value
                for key, cell in zip(names, row, strict=False)
                if cell and key and (value := to_value(cell, mark) if keys is None or key in keys else 0) is not None
            }
        except ValueError as error:
            raise StorageError(f"{path}, line {number}: {error}. {_REMEDY}") from None
        if not cells or (isinstance(step, str) and _key(step) == step_key):
            continue
        if not isinstance(step, int | float) or not abs(step) < MAX_STEP:
            warn_once("step", f"{path}, line {number}: no number under {step_key}. Such rows are left out.")
            continue
        for key, value in cells.items():
            if is_number.setdefault(key, type(value) is not str) == (type(value) is str):
                warn_once(key, f"{path}, line {number}: {key!r} mixes numbers and text. {_REMEDY}")
        yield {STEP: int(step) if step == int(step) else step, **cells}


def _first_rows(numbered: Iterator[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Enough to tell the decimal mark."""
    sample, characters = [], 0
    for number, row in itertools.islice(numbered, _SAMPLE_ROWS):
        sample.append((number, row))
        characters += len(row) + sum(map(len, row))
        if characters > _SAMPLE_CHARACTERS:
            break
    return sample


def _whole_rows(lines: Iterator[str], delimiter: str, width: int, offset: int) -> Iterator[tuple[int, list[str]]]:
    """With line numbers. A last line that is unfinished, and the only short one, is still being written."""
    line = ""
    texts = itertools.chain(((line := text) for text in lines), [_END])
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True)
    rows_are_ragged, first_line = False, 1
    for row in reader:
        if row != [_END] and (len(row) >= width or rows_are_ragged or line.endswith(("\n", "\r"))):
            rows_are_ragged |= 1 < len(row) < width
            yield offset + first_line, row
        first_line = reader.line_num + 1


def find_header(lines: Iterator[str], path: Path, step_keys: Sequence[str] = (STEP,)) -> Header | None:
    """The first line with one of `step_keys`, which come best first. None for a file with nothing in it."""
    is_empty = True
    above: list[str] = []
    for number, line in enumerate(itertools.islice(lines, MAX_LINES_ABOVE_HEADER), 1):
        is_empty &= not line.strip(_DELIMITERS + " \r\n")
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            header = [_key(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if step_key := _step_key(header, step_keys):
                repeated, times = collections.Counter(filter(None, header)).most_common(1)[0]
                if times > 1:
                    raise StorageError(f"{path}, line {number}: two columns are called {repeated!r}. Rename one.")
                return Header(header, step_key, delimiter, above)
        above.append(line[: _SAMPLE_CHARACTERS // MAX_LINES_ABOVE_HEADER])
    if is_empty:
        return None
    raise StorageError(
        f"{path} has no {step_keys[0]!r} column in its first {MAX_LINES_ABOVE_HEADER} lines. "
        "Give the column of steps that name, and separate cells by commas, semicolons or tabs."
    )


def _step_key(header: list[str], step_keys: Sequence[str]) -> str | None:
    in_any_case = {key.casefold(): key for key in header}
    found = (key if key in header else in_any_case.get(key.casefold()) for key in step_keys)
    return next(filter(None, found), None)


def _key(cell: str) -> str:
    key = cell.strip().lstrip("\ufeff")
    return STEP if re.fullmatch(r"(?i)time[-\u2010-\u2013]step", key) else key


def decimal_mark(cells: Iterable[str], delimiter: str) -> str | None:
    """The mark that most cells prove. None if, as with 1,234 alone, they could mean either."""
    votes = dict.fromkeys(_NUMBERS, 0)
    saw_comma = False
    for text in (_bare(cell)[0] for cell in cells):
        marks = [mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(text)]
        saw_comma |= bool(marks) and "," in text
        if len(marks) == 1:
            votes[marks[0]] += 1
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    return None if saw_comma or delimiter == ";" else "."


def to_value(cell: str, mark: str | None) -> float | int | bool | str | None:
    """Whichever way a spreadsheet spelt it. Raises ValueError, with the reason, for a number that needs a guess."""
    if (mark == "." or "." not in cell) and "_" not in cell:
        try:
            return int(cell) if cell.lstrip("-").isdigit() and len(cell) < 19 else float(cell)
        except ValueError:
            pass
    text, scale = _bare(cell)
    word = text.casefold()
    if word in _NO_VALUE or word in _TRUTH:
        return _TRUTH.get(word)
    readings = {
        candidate: float(text.replace("," if candidate == "." else ".", "").replace(",", ".")) / scale
        for candidate, pattern in _NUMBERS.items()
        if pattern.fullmatch(text)
    }
    if not readings:
        return cell.strip()
    if mark is None and len(set(readings.values())) > 1:
        raise ValueError(f"{cell!r} could be {' or '.join(f'{number:g}' for number in readings.values())}")
    if mark is not None and mark not in readings:
        raise ValueError(f"{cell!r} does not use {mark!r} as its decimal mark, as the rest of the file does")
    return readings[mark] if mark else next(iter(readings.values()))


def _bare(cell: str) -> tuple[str, int]:
    """Without a spreadsheet's decorations, and what these divide the number by."""
    text = _GROUPING.sub("", cell.strip().replace("\u2212", "-")).removeprefix("'")
    if text.startswith('="') and text.endswith('"'):
        text = text[2:-1]
    return (text[:-1].rstrip(), 100) if text.endswith("%") else (text, 1)
