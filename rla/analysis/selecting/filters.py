"""Picks the runs that a `where` filter describes. It looks like Python but is never given to Python.

Its own grammar lets names such as `eval/return`, `time-step` and `lambda` go without quotes.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from rla.analysis.selecting.fields import FACT_PREFIX, NAME, REDUCTIONS, Fields
from rla.errors import ConfigError, did_you_mean
from rla.store.manifest import CRASHED, FAILED, FINISHED, INTERRUPTED, RUNNING
from rla.stored.legacy import UNKNOWN
from rla.stored.run import StoredRun
from rla.text.notices import warn

STATUSES = (RUNNING, FINISHED, FAILED, INTERRUPTED, CRASHED, UNKNOWN)
MAX_LENGTH = 100_000
MAX_NESTING = 32

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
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


def select(runs: Sequence[StoredRun], where: str) -> list[StoredRun]:
    if not isinstance(where, str):
        raise ConfigError(f'A filter is text such as "lr < 1e-3 and seed == 0", not {where!r}.')
    if not where.strip():
        return list(runs)
    tree, fields = parse(where), Fields(runs)
    values_of = functools.cache(fields.values)

    def evaluate(node: Node) -> list[Any]:
        """One value per run. Nothing is short-circuited, so a misspelt name is always noticed."""
        if node.kind == "value":
            return [node.value] * len(runs)
        if node.kind == "name":
            return values_of(node.value)
        if node.kind in ("==", "!=", "in"):
            _check_equality(node, fields)
            _warn_of_hidden_name(node, fields)
        per_run = zip(*map(evaluate, node.parts), strict=True) if node.parts else [()] * len(runs)
        return list(map(_operation(node.kind), per_run))

    return [run for run, is_chosen in zip(runs, evaluate(tree), strict=True) if is_chosen]


def _operation(kind: str) -> Callable[[Any], Any]:
    if kind in _ORDERINGS:
        return lambda pair: _is_ordered(_ORDERINGS[kind], *pair)
    operations: dict[str, Callable[[Any], Any]] = {
        "list": list,
        "and": all,
        "or": any,
        "not": lambda parts: not parts[0],
        "==": lambda pair: _is_equal(*pair),
        "!=": lambda pair: not _is_equal(*pair),
        "in": lambda pair: _is_in(*pair),
    }
    return operations[kind]


def _is_equal(left: Any, right: Any) -> bool:
    return bool(operator.eq(*_alike(left, right)))


def _is_ordered(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> bool:
    try:
        return bool(compare(*_alike(left, right)))
    except TypeError:
        return False


def _is_in(item: Any, whole: Any) -> bool:
    if isinstance(whole, list):
        return any(_is_equal(item, member) for member in whole)
    return isinstance(item, str) and isinstance(whole, str) and item in whole


def _alike(left: Any, right: Any) -> tuple[Any, Any]:
    """YAML and command lines often leave a number as text, such as '1e-3'."""
    with contextlib.suppress(ValueError):
        if isinstance(left, str) and type(right) in (int, float):
            return float(left), right
        if isinstance(right, str) and type(left) in (int, float):
            return left, float(right)
    return left, right


def _check_equality(node: Node, fields: Fields) -> None:
    """Catches the two slips that would otherwise select the wrong runs, or blame the wrong thing."""
    left, right = node.parts
    if left.kind != "name" or not fields.runs:
        return
    for member in right.parts if right.kind == "list" else (right,):
        is_bare_word = member.kind == "name" and member.value not in fields.param_names
        if is_bare_word and member.value in fields.values(left.value):
            raise ConfigError(f"Text in a filter needs quotes: write {member.value!r}.")
        is_status = left.value.removeprefix(FACT_PREFIX) == "status" and left.value not in fields.param_names
        if is_status and member.kind == "value" and member.value not in STATUSES:
            raise ConfigError(f"There is no status {member.value!r}.{did_you_mean(str(member.value), STATUSES)}")


def _warn_of_hidden_name(node: Node, fields: Fields) -> None:
    """A parameter called `name` hides the run's own. That is a slip if only the run's own has the text looked for."""
    if NAME not in fields.param_names or Node("name", value=NAME) not in node.parts:
        return
    members = [member for part in node.parts for member in (part.parts if part.kind == "list" else (part,))]
    is_part_enough = node.kind == "in" and node.parts[1].kind == "name"

    def is_among(text: str, values: list[Any]) -> bool:
        return any(_is_in(text, value) if is_part_enough else text == value for value in values)

    for text in [member.value for member in members if member.kind == "value" and isinstance(member.value, str)]:
        if not is_among(text, fields.param_values(NAME)) and is_among(text, fields.run_names):
            warn(f"{NAME!r} is taken as the parameter. Write {FACT_PREFIX}{NAME} for the run's own name.")
            return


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
            right = self._operand()
            link = Node({"not": "in", "is": "=="}.get(sign, sign), (left, right))
            links.append(Node("not", (link,)) if is_negated else link)
            left = right
        if len(links) > 1:
            return Node("and", tuple(links))
        return links[0] if links else left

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
