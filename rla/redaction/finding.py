"""Finds secrets in text, by their own form or by the name written before them."""

from __future__ import annotations

import enum
import re
import string
from collections.abc import Iterable, Iterator

from rla.redaction.names import MASK, has_letter_and_digit, is_secret, is_stand_in, kind_of, looks_generated

Span = tuple[int, int]


class Syntax(enum.Enum):
    """Says when a word without quotes, after a secret's name, is a secret."""

    #: Never: it is a variable.
    CODE = enum.auto()
    #: If it is long enough and has a digit. Logs hold both prose and lines of code.
    PROSE = enum.auto()
    #: Also where no space follows the name's `=` or `:`, as in a connection string, and after a flag.
    VALUE = enum.auto()
    #: Always, as in YAML or a shell script.
    SETTINGS = enum.auto()


# The first group is the secret. Each is tried only on text that has its clue, and starts with fixed text, for speed.
_FORMS = [
    (clue, re.compile(pattern))
    for clue, pattern in (
        ("://", r"""://[^\s/:"]{0,200}:([^\s/"]{1,500})@(?!sha256:)[\w\[{$%<]"""),
        ("://", r"""://[\w.%+-]{1,200}:(?![0-9]+\W|[{$])([^\s/"'@]{0,200}/[^\s"'@]{0,200})@(?!sha256:)\w"""),
        ("://", r"://(?<=[ps]://)((?=[a-zA-Z_-]{0,200}[0-9])[\w-]{20,500})(?::|:x-oauth-basic)?@"),
        ("?", r"\?(?:[^\s?]{0,1000}?&)?(?i:key|sig|(?:x-\w+-)?signature)=([\w%+/=-]{16,})"),
        ("hooks", r"hooks(?:\.slack\.com/services|(?<=/api/webhooks))/([\w/-]{20,})"),
        ("Bearer ", r"Bearer ((?=[^\s0-9]{0,200}[0-9])[\w.~+/=-]{12,})"),
        ("login(", r"""login\(\s{0,40}(?:key ?= ?)["']([\w-]{16,})["']"""),
        ("hf_", r"(hf_(?<!\whf_)[A-Za-z0-9]{30,})"),
        ("sk-", r"(sk-(?<![\w-]sk-)(?=[\w-]{0,40}[A-Za-z0-9]{20})[\w-]{32,})"),
        ("gh", r"(gh(?<!\wgh)[pousr]_[A-Za-z0-9]{30,})"),
        ("github_pat_", r"(github_pat_\w{30,})"),
        ("glpat-", r"(glpat-[\w-]{20,})"),
        ("xox", r"(xox[abps]-[0-9][\w-]{20,})"),
        ("AKIA", r"(AKIA(?<![\w+/]AKIA)[A-Z0-9]{16})(?![\w+/])"),
        ("AIza", r"(AIza(?<![\w+/]AIza)[\w-]{35})(?![\w+/-])"),
        ("PRIVATE KEY-----", r"PRIVATE KEY-----((?:[\w+/=\s\\:,]|-(?!----)){40,20000})-?-----END"),
    )
]

_SEPARATOR = r"""(?:\\?["']\]?)?[ \t]{0,40}(?:: ?str ?=|=(?!=)|:(?![:=]))[ \t]{0,40}|\\?["'], ?|[ \t]{1,40}"""
_NAMES = [
    (stem, re.compile(rf"{stem}[\w-]{{0,30}}(?![\w-])(?P<separator>{_SEPARATOR})"))
    for stem in ("key", "token", "secret", "pass", "pw", "cred", "auth", "webhook")
]
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_QUOTED = re.compile(
    r"""[bru]?(?:"((?:\\.|[^"\\\n]){1,8000})"|'((?:\\.|''|[^'\\\n]){1,8000})'|\\"([^"\n]{1,8000}?)\\")"""
)
_BARE = re.compile(r"""(?:(?:Bearer|Basic|Token) )?([^\s,;&'"`\\()\[\]{}<>]{1,4000})([(\[{]?)""")
_REST_OF_LINE = re.compile(r"""([^\s#'"\[{|>&*!][^\r\n]{0,8000}?)[ \t]{0,200}(?:[ \t]#|\r|\n|\Z)""")
_STARTS_LINE = re.compile(r"[-+#; \t]*")
_VARIABLE_NAME = re.compile(r"[A-Za-z_]+")


def find(text: str, syntax: Syntax) -> list[Span]:
    spans = []
    for clue, pattern in _FORMS:
        if clue in text:
            spans += [match.span(1) for match in pattern.finditer(text) if not is_stand_in(match[1])]
    # Unlike `text.lower()`, this keeps every position.
    lowered = text.encode("ascii", "replace").lower().decode()
    for stem, pattern in _NAMES:
        if stem in lowered:
            spans += _after_names(text, pattern.finditer(lowered), syntax)
    return spans


def masked(text: str, spans: Iterable[Span]) -> str:
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join(parts) + text[done:]


def _after_names(text: str, names: Iterable[re.Match[str]], syntax: Syntax) -> Iterator[Span]:
    done = 0
    for match in names:
        if match.start() < done:
            continue
        before = text[max(match.start() - 200, 0) : match.start("separator")]
        lead = before.rstrip(_NAME_CHARACTERS)
        name, separator = before[len(lead) :], match["separator"]
        if syntax is Syntax.SETTINGS and separator.startswith(":"):
            name = _group_of(text, match.start()) + name
        if not kind_of(name):
            continue
        is_assigned = "=" in separator or ":" in separator
        is_default = "," in separator and name.isupper()  # os.environ.get("API_KEY", "...")
        if not (is_assigned or is_default or name.startswith("--")):
            continue
        line = lead.rpartition("\n")[2]
        if quoted := _QUOTED.match(text, match.end()):
            span = quoted.span(quoted.lastindex or 0)
            if syntax is Syntax.CODE and _closes_string(line + name + separator, text[span[0] - 1]):
                continue
        elif syntax is Syntax.CODE or "," in separator:
            continue
        else:
            span = _bare_value(text, match.end(), line, separator, syntax)
        value = text[span[0] : span[1]]
        if not is_assigned and (value.startswith("-") or (is_default and not looks_generated(value))):
            continue
        if is_secret(name, value) and not _is_code(value):
            done = span[1]
            yield span


def _group_of(text: str, position: int) -> str:
    """The YAML key above the one at `position`, with a dot. So `key` under `wandb` is a secret."""
    *above, line = text[max(position - 2000, 0) : position].split("\n")
    depth = len(line) - len(line.lstrip("+- "))
    for other in reversed(above):
        key = other.lstrip("+- ")
        if key.strip() and not key.startswith("#") and len(other) - len(key) < depth:
            return key.partition(":")[0] + "."
    return ""


def _bare_value(text: str, start: int, line: str, separator: str, syntax: Syntax) -> Span:
    """Empty if there is none."""
    is_setting = syntax is Syntax.SETTINGS and separator.strip() and separator.endswith((" ", "\t"))
    if is_setting and _STARTS_LINE.fullmatch(line):
        rest = _REST_OF_LINE.match(text, start)
        return rest.span(1) if rest else (start, start)
    bare = _BARE.match(text, start)
    if not bare or bare[2]:
        return start, start
    is_argument = syntax is not Syntax.PROSE and (separator in ("=", ":") or separator.isspace())
    if is_argument or (len(bare[1]) >= 6 and (bare[1].isdigit() or has_letter_and_digit(bare[1]))):
        return bare.span(1)
    return start, start


def _closes_string(before: str, quote: str) -> bool:
    """As the second quote of `print("password: " + text + "!")` does."""
    return before.count(quote) % 2 == 1


def _is_code(value: str) -> bool:
    """What lies between two strings, or the name of the variable that holds the secret."""
    if value[0] in " ,)]}" or value.startswith(".format("):
        return True
    return bool(_VARIABLE_NAME.fullmatch(value) and kind_of(value) and (value.isupper() or value.count("_") < 2))
