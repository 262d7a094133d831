"""Parses a `where` filter into a tree. It looks like Python but is never given to Python.

Its own grammar lets names such as `eval/return`, `time-step` and `lambda` go without quotes.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from rla.analysis.selecting.fields import REDUCTIONS
from rla.errors import ConfigError, did_you_mean

MAX_LENGTH = 100_000
MAX_NESTING = 32

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>[-+]?(?:(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|inf)(?![\w./-]))
      | (?P<word>\w[\w./@-]*)
      | (?P<text>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")
      | (?P<quoted>`[^`]+`)
      | (?P<sign>[<>=!]=|[<>()\[\],])
      | (?P<other>\S))""",
    re.VERBOSE | re.DOTALL,
)
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}
_KEYWORDS = ("and", "or", "not", "in", "is")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "in")
_ADVICE = {
    "=": "compare with ==",
    "&": "write 'and'",
    "|": "write 'or'",
    "!": "write 'not'",
    **dict.fromkeys("'\"`", "this quote is never closed"),
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "use straight quotes"),
}


class Node(NamedTuple):
    """`kind` is "value", "name", "list", "and", "or", "not" or a comparison."""

    kind: str
    parts: tuple[Node, ...] = ()
    value: Any = None


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse(text: str) -> Node:
    if len(text) > MAX_LENGTH:
        raise ConfigError(f"A filter has at most {MAX_LENGTH:,} characters. Select by task, date or tag instead.")
    return _Parser(text).whole()


def _tokens_of(text: str) -> list[_Token]:
    tokens = []
    for match in _TOKEN.finditer(text.rstrip()):
        kind = str(match.lastgroup)
        tokens.append(_Token(kind, match[kind], match.start(kind)))
        # No filter gets past it, and each further open quote would be followed to the end.
        if kind == "other":
            break
    return tokens


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._depth = 0
        self._tokens = [_Token("end", "", len(text)), *reversed(_tokens_of(text))]

    def whole(self) -> Node:
        node = self._either()
        if self._tokens[-1].kind != "end":
            self._fail("expected a comparison, 'and' or 'or'")
        return node

    def _either(self) -> Node:
        return self._joined("or", lambda: self._joined("and", self._negation))

    def _joined(self, word: str, part: Callable[[], Node]) -> Node:
        parts = [part()]
        while self._take(word):
            parts.append(part())
        return Node(word, tuple(parts)) if len(parts) > 1 else parts[0]

    def _negation(self) -> Node:
        return Node("not", (self._nested(self._negation),)) if self._take("not") else self._comparison()

    def _comparison(self) -> Node:
        left, links = self._operand(), []
        while sign := self._take(*_COMPARISONS, "not", "is"):
            is_negated = sign == "not" or (sign == "is" and bool(self._take("not")))
            if sign == "not" and not self._take("in"):
                self._fail("expected 'in'")
            link = Node({"not": "in", "is": "=="}.get(sign, sign), (left, left := self._operand()))
            links.append(Node("not", (link,)) if is_negated else link)
        return left if not links else links[0] if len(links) == 1 else Node("and", tuple(links))

    def _operand(self) -> Node:
        if opening := self._take("(", "["):
            return self._nested(lambda: self._bracketed(")" if opening == "(" else "]"))
        kind, text, _ = self._tokens[-1]
        if kind not in ("number", "text", "word", "quoted") or text.lower() in _KEYWORDS:
            self._fail("expected a name or a value")
        if kind == "word" and self._tokens[-2].text == "(":
            return self._reduction(text)
        self._tokens.pop()
        if kind == "number":
            return Node("value", value=int(text) if re.fullmatch(r"[-+]?[\d_]{1,100}", text) else float(text))
        if kind == "text":
            return Node("value", value=_unquoted(text))
        if text.lower() in _CONSTANTS:
            return Node("value", value=_CONSTANTS[text.lower()])
        return Node("name", value=text.strip("`"))

    def _reduction(self, function: str) -> Node:
        if function not in REDUCTIONS:
            self._fail(f"there is no function {function[:50]!r}.{did_you_mean(function, REDUCTIONS)}")
        del self._tokens[-2:]
        kind, text, _ = self._tokens[-1]
        if kind not in ("word", "text", "quoted"):
            self._fail("expected the name of a metric")
        self._tokens.pop()
        if not self._take(")"):
            self._fail("expected ')'. Put a name with unusual characters in quotes")
        return Node("name", value=f"{function}({_unquoted(text) if kind == 'text' else text.strip('`')})")

    def _bracketed(self, closing: str) -> Node:
        items, is_list = [], closing == "]"
        while not self._take(closing):
            items.append(self._either())
            if self._take(","):
                is_list = True
            elif self._tokens[-1].text != closing:
                self._fail(f"expected {closing!r}")
        return Node("list", tuple(items)) if is_list or not items else items[0]

    def _nested(self, part: Callable[[], Node]) -> Node:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self._fail(f"it is nested more than {MAX_NESTING} levels deep")
        node = part()
        self._depth -= 1
        return node

    def _take(self, *texts: str) -> str | None:
        return self._tokens.pop().text.lower() if self._tokens[-1].text.lower() in texts else None

    def _fail(self, problem: str) -> NoReturn:
        kind, text, position = self._tokens[-1]
        if kind == "other":
            problem = _ADVICE.get(
                text, f"{text!r} means nothing here. Put text in quotes, and odd names in `backticks`"
            )
        where = "at its end" if kind == "end" else f"at {self._text[position : position + 30]!r}"
        raise ConfigError(f"Cannot read the filter {where}: {problem}{'' if problem.endswith(('.', '?')) else '.'}")


def _unquoted(text: str) -> str:
    return re.sub(r"""\\([\\'"])""", r"\1", text[1:-1])
