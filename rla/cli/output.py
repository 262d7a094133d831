"""What the commands print. Users' text is shown, never obeyed by the terminal."""

from __future__ import annotations

import json
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import click

from rla.metrics.rows import spell_non_finite
from rla.text.notices import printable_lines
from rla.text.tables import render

MAX_CELL_LENGTH = 60


def say(text: str = "", *, err: bool = False, **style: Any) -> None:
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    text = printable_lines(text).encode(encoding, "backslashreplace").decode(encoding)
    click.echo(click.style(text, **style) if style else text, err=err)


def say_json(value: Any) -> None:
    """Strict: NaN and the infinities are spelt as in the record."""
    click.echo(json.dumps(_strict(value), indent=2, default=str))


def say_table(header: Sequence[str], rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> None:
    first, _, body = render(header, rows, right=right).partition("\n")
    say(first, bold=True)
    if body:
        say(body)


def say_pairs(pairs: Mapping[str, str], indent: str = "  ") -> None:
    """Two columns without a header."""
    _, *lines = render(["", ""], list(pairs.items())).split("\n")
    say("\n".join(indent + line for line in lines))


def say_heading(text: str) -> None:
    say(f"\n{text}", bold=True)


def cell(value: Any, exact: bool = False) -> str:
    """A value for a table. Unless `exact`, numbers are rounded and the middle of a long text is left out."""
    from rla.analysis.selecting.groups import spell

    if exact:
        return spell(value)
    if value is None:
        return "-"
    text = f"{value:.6g}" if type(value) is float else spell(value)
    half = MAX_CELL_LENGTH // 2
    return text if len(text) <= MAX_CELL_LENGTH else f"{text[: half - 3]}...{text[-half:]}"


def counted(count: int, noun: str = "run") -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    return spell_non_finite(value) if isinstance(value, float) else value
