"""Turns what was sent to a terminal into plain lines. Of rows that are drawn over, it keeps few states."""

from __future__ import annotations

import math

from rla.text.patterns import lazy_regex

#: Rows that keep being redrawn are given out after this long, and then once in each longer interval.
FIRST_STATE_SECONDS = 10.0
NEXT_STATE_SECONDS = 60.0
#: Rows that the cursor has not gone back to for this long are final.
SETTLED_SECONDS = 10.0
#: A row that is longer is given out in pieces.
MAX_ROW = 1 << 16

_MAX_ROWS_UP = 200
_MAX_ESCAPE = 4096
_MOVES = "ABEFGHJKf"
#: Colours, titles, links, character sets and all other codes that change no text.
_DECORATION = lazy_regex(
    rf"\x1b(?:\[[0-?]{{0,100}}[ -/]?(?![{_MOVES}])[@-~]|\][^\a\x1b\n]{{0,{_MAX_ESCAPE}}}(?:\a|\x1b\\)|[()#].|[0-Z^-~])"
)
_UNFINISHED = lazy_regex(r"\x1b(?:\[[0-?]*[ -/]?|\][^\a\x1b\n]*\x1b?|[()#])?\Z")
_CONTROL = lazy_regex(rf"(\n|\r|\x08+|\x1b\[[0-9;]{{0,9}}[{_MOVES}])")


class Screen:
    """Knows no columns: text that follows a carriage return replaces its row."""

    def __init__(self) -> None:
        #: Those that may still change. The last one has no newline yet.
        self._rows = [""]
        self._cursor = 0
        self._is_at_start = False
        #: How far above the last row the cursor has lately been.
        self._reach = 0
        self._went_up_at = 0.0
        self._state_due_at = math.inf
        self._unfinished_code = ""
        self._final: list[str] = []

    @property
    def rest(self) -> str:
        """What has not been given out, as whole lines."""
        text = "\n".join(self._rows).rstrip("\n")
        return text + "\n" if text.strip() else ""

    def feed(self, text: str, now: float) -> str:
        """Returns the lines that have become final. Only a piece of a very long row lacks its newline."""
        text = self._without_decoration(self._unfinished_code + text)
        if "\r" in text:
            text = text.replace("\r\n", "\n")
        if now - self._went_up_at > SETTLED_SECONDS:
            self._reach = 0
        if len(self._rows) > 1 or self._reach or "\r" in text or "\x1b" in text or "\b" in text:
            for index, part in enumerate(_CONTROL.split(text)):
                if index % 2:
                    self._obey(part, now)
                else:
                    self._write(part)
            self._let_go_of_rows()
        else:
            self._write_plain(text)
        if len(self._rows[self._cursor]) > MAX_ROW:
            self._final.append("\n".join(self._rows[: self._cursor + 1]))
            self._rows[: self._cursor + 1] = [""]
            self._cursor = 0
        final, self._final = self._final, []
        return "".join(final)

    def _without_decoration(self, text: str) -> str:
        self._unfinished_code = ""
        if "\x1b" not in text:
            return text
        text = _DECORATION.sub("", text)
        if code := _UNFINISHED.search(text, max(len(text) - _MAX_ESCAPE, 0)):
            text, self._unfinished_code = text[: code.start()], code[0]
        return text

    def _write_plain(self, text: str) -> None:
        """Nearly all output comes this way, many lines at once."""
        first, newline, others = text.partition("\n")
        self._write(first)
        if newline:
            end = others.rfind("\n") + 1
            self._final += [self._rows[0], "\n", others[:end]]
            self._rows[0] = others[end:]
            self._is_at_start = False
            self._state_due_at = math.inf

    def _write(self, text: str) -> None:
        if text:
            self._rows[self._cursor] = text if self._is_at_start else self._rows[self._cursor] + text
            self._is_at_start = False

    def _obey(self, code: str, now: float) -> None:
        kind = code[-1]
        digits = code[2:-1].partition(";")[0] if code[0] == "\x1b" else ""
        number = min(int(digits or 0), _MAX_ROWS_UP)
        if kind == "\n":
            self._go_down(1)
        elif kind in "BE":
            self._go_down(number or 1)
        elif kind in "Hf":  # a program that fills the screen
            self._go_down(1 if self._rows[self._cursor] else 0)
        else:
            self._keep_state_if_due(now)
            self._go_back(kind, len(code) if kind == "\b" else number, now)

    def _go_back(self, kind: str, number: int, now: float) -> None:
        rows, cursor = self._rows, self._cursor
        if kind == "\r" or (kind == "G" and number <= 1):
            self._is_at_start = True
        elif kind == "\b":
            rows[cursor] = rows[cursor][:-number]
        elif kind in "AF":
            self._go_up(number or 1, now)
        elif kind == "K" and (number or self._is_at_start):
            rows[cursor] = ""
        elif kind == "J" and not number:
            rows[cursor:] = ["" if self._is_at_start else rows[cursor]]

    def _go_down(self, count: int) -> None:
        self._cursor += count
        self._rows += [""] * (self._cursor + 1 - len(self._rows))
        self._is_at_start = True
        if not self._reach:
            self._state_due_at = math.inf

    def _go_up(self, count: int, now: float) -> None:
        self._went_up_at = now
        self._is_at_start = True
        if count <= self._cursor:
            self._cursor -= count
        else:
            # Empty rows stand in for those that were given out.
            self._rows[:0] = [""] * min(count - self._cursor, _MAX_ROWS_UP + 1 - len(self._rows))
            self._cursor = 0
        self._reach = max(self._reach, len(self._rows) - 1 - self._cursor)

    def _keep_state_if_due(self, now: float) -> None:
        """Just before a row is drawn over it is whole, so no secret in it is cut short."""
        if self._state_due_at == math.inf:
            self._state_due_at = now + FIRST_STATE_SECONDS
        elif now >= self._state_due_at and (state := self.rest):
            self._final.append(state)
            self._state_due_at = now + NEXT_STATE_SECONDS

    def _let_go_of_rows(self) -> None:
        count = max(min(self._cursor, len(self._rows) - 1 - self._reach), 0)
        self._final += [row + "\n" for row in self._rows[:count]]
        del self._rows[:count]
        self._cursor -= count
