"""The cells of a CSV as values, whichever way a spreadsheet spelt its numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable

_NO_VALUE = {"", "none", "null", "na", "n/a", "#n/a", "#num!", "#div/0!", "#value!", "-"}
_TRUTH = {"true": True, "false": False}
_GROUPING = re.compile(r"(?<=\d)[ \xa0\u202f\u2009'\u2019](?=\d{3}(?!\d))")
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:[1-9]\d{{0,2}}(?:[{other}]\d{{2,3}})*[{other}]\d{{3}}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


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
    """Raises ValueError, with the reason, for a number that cannot be read without guessing."""
    if (mark == "." or "." not in cell) and "_" not in cell:
        try:
            return int(cell) if cell.lstrip("-").isdigit() and len(cell) < 19 else float(cell)
        except ValueError:
            pass
    text, scale = _bare(cell)
    if (word := text.casefold()) in _NO_VALUE or word in _TRUTH:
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
