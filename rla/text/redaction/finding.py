"""Finds secrets in text, by their own form or by the name written before them.

A name's value may be a bare word, a string in code (plain, a default, or in a list), or nested under it in YAML.
"""

from __future__ import annotations

import enum
import re
import string
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rla.text.patterns import lazy_regex
from rla.text.redaction.names import MASK, could_be_key, has_letter_and_digit, is_placeholder, is_secret, kind_of

Span = tuple[int, int]
#: Whether a name and its value make a secret.
Rule = Callable[[str, str], bool]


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


_LOGS_IN = r"""(?<=wandb login)|(?<=swanlab login)|(?<=wandb["'], ["']login)"""
_GAP = r"""[ \t"',]{1,8}"""
_OPTION = r"--?[\w-]{1,30}(?:=\S{1,200}| https?://\S{1,200})?"
_TYPED_KEY = r"((?=[\w-]{0,40}[0-9])\w[\w-]{7,})"

# The first group is the secret. A pattern is compiled and tried only for text that has its clue, and starts with fixed
# text, for speed.
_FORMS = {
    "://": [
        r"""://[^\s/:"]{0,200}:([^\s/"]{1,500})@(?!sha256:)[\w\[{$%<]""",
        r"""://[\w.%+-]{1,200}:(?![0-9]+\W|[{$])([^\s/"'@]{0,200}/[^\s"'@]{0,200})@(?!sha256:)\w""",
        r"://(?<=[ps]://)((?=[a-zA-Z_-]{0,200}[0-9])[\w-]{20,500})(?::|:x-oauth-basic)?@",
    ],
    "?": [r"\?(?:[^\s?]{0,1000}?&)?(?i:key|sig|(?:x-\w+-)?signature)=([\w%+/=-]{16,})"],
    "hooks": [r"hooks(?:\.slack\.com/services|(?<=/api/webhooks))/([\w/-]{20,})"],
    "Bearer ": [r"Bearer ((?=[^\s0-9]{0,200}[0-9])[\w.~+/=-]{12,})"],
    "login": [
        r"""login\(\s{0,40}(?:key ?= ?)["']([\w-]{16,})["']""",
        rf"login(?:{_LOGS_IN})(?:{_GAP}{_OPTION}){{0,4}}{_GAP}{_TYPED_KEY}",
        rf"""login [^\n;&|]{{0,100}}?--token[ =]{{1,8}}["']?{_TYPED_KEY}""",
    ],
    "hf_": [r"(hf_(?<!\whf_)[A-Za-z0-9]{30,})"],
    "sk-": [r"(sk-(?<![\w-]sk-)(?=[\w-]{0,40}[A-Za-z0-9]{20})[\w-]{32,})"],
    "gh": [r"(gh(?<!\wgh)[pousr]_[A-Za-z0-9]{30,})"],
    "github_pat_": [r"(github_pat_\w{30,})"],
    "glpat-": [r"(glpat-[\w-]{20,})"],
    "xox": [r"(xox[abps]-[0-9][\w-]{20,})"],
    "AKIA": [r"(AKIA(?<![\w+/]AKIA)[A-Z0-9]{16})(?![\w+/])"],
    "AIza": [r"(AIza(?<![\w+/]AIza)[\w-]{35})(?![\w+/-])"],
    "PRIVATE KEY-----": [r"PRIVATE KEY-----((?:[\w+/=\s\\:,]|-(?!----)){40,20000})-?-----END"],
}

_SEPARATOR = r"""(?:\\?["']\]?)?[ \t]{0,40}(?:=(?!=)|:(?![:=]))[ \t]{0,40}|\\?["'], ?|[ \t]{1,40}"""
_STEMS = ("key", "token", "secret", "pass", "pw", "cred", "auth", "webhook")
_NAMES = [(stem, lazy_regex(rf"{stem}[\w-]{{0,30}}(?![\w-])(?P<separator>{_SEPARATOR})")) for stem in _STEMS]
_ANY_STEM = lazy_regex("|".join(_STEMS))
_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"
_LONGEST_NAME = 200
#: Calls whose second argument is the default for the name in the first.
_TAKES_DEFAULT = lazy_regex(r"""(?:\.get|getenv|setdefault|DEFINE_string)\(\s*["']$""")
_JOINED = lazy_regex(r"""\\?["'] ?(?:[+%]|\.format\(|\.join\()""")
_BARE = lazy_regex(r"""(?:(?:Bearer|Basic|Token) )?([^\s,;&'"`\\()\[\]{}<>]{1,4000})([(\[{]?)""")
_REST_OF_LINE = lazy_regex(r"""([^\s#'"\[{|>&*!][^\r\n]{0,8000}?)[ \t]{0,200}(?:[ \t]#|\r|\n|\Z)""")
_STARTS_LINE = lazy_regex(r"[-+#; \t\ufeff]*")
_VARIABLE_NAME = lazy_regex(r"[A-Za-z_]+")

# Strings in code.
_QUOTED = lazy_regex(
    r"""[bru]?(?:"((?:\\.|[^"\\\n]){1,8000})"|'((?:\\.|''|[^'\\\n]){1,8000})'|\\"([^"\n]{1,8000}?)\\")"""
)
_STRING = r"""(?:"[^"\n]{0,300}"|'[^'\n]{0,300}')"""
_TYPE = r"[\w.]{1,40}(?:\[(?:[^\[\]\n]|\[[^\[\]\n]{0,40}\]){0,80}\])?"
#: A type and `=`, after a name's colon.
_ANNOTATION = lazy_regex(rf"(?=[^=\n]{{0,60}}?(?:[sS]tr|Any|Final)){_TYPE}(?: ?\| ?{_TYPE}){{0,3}} ?= ?(?!=)")
_UP_TO_DEFAULT = rf"""(?:[^()"']|{_STRING}|\([^()]{{0,100}}\)){{0,120}}?(?<!\w)default ?= ?"""
#: The remaining arguments of a call, up to the value of `default=`.
_DEFAULT = lazy_regex(_UP_TO_DEFAULT)
#: What may stand between `name =` and its string.
_WRAPPER = lazy_regex(
    rf"[\w.]{{1,40}}\({_UP_TO_DEFAULT}"
    r"|(?:\w{1,20}\.)?(?:Field|SecretStr)\(\s{0,40}"
    rf"|(?:os\.)?(?:getenv|environ\.get)\({_STRING}(?:, ?|\) or )"
)
_ITEM = lazy_regex(
    r"""\s{0,200}(?:["']?(?P<key>[\w.-]{1,100})["']?: {0,40})?"""
    r"""(?:"([^"\n]{0,2000})"|'([^'\n]{0,2000})'|(?P<bare>[^\s,"'()\[\]{}]{1,500}))\s{0,200}(?P<end>[,)\]}])"""
)

# Lines of YAML.
#: A list's dash and a diff's signs count as indentation.
_LINE = lazy_regex(r"(?m)^\ufeff?([-+]?(?: |-(?= ))*)([^\r\n]*)")
_KEY = lazy_regex(r"""(?:#[ \t]*)?["']?([\w.-]{1,200})["']?[ \t]*:(?:[ \t]+|$)(?:[&!]\S+[ \t]*)?""")
_OPENS_TEXT = lazy_regex(r"[>|][-+0-9]{0,2}[ \t]*(?:#.*)?")
_VALUE = lazy_regex(r"""'((?:[^']|'')+)'|"((?:\\.|[^"\\])+)"|([^\s#'"\[{&*!]\S*(?:[ \t]+[^\s#]\S*)*)""")


def find(text: str, syntax: Syntax, rule: Rule = is_secret) -> list[Span]:
    spans = []
    for clue, forms in _FORMS.items():
        if clue in text:
            matches = (match for form in forms for match in re.finditer(form, text))
            spans += [match.span(1) for match in matches if not is_placeholder(match[1])]
    # Beyond ASCII, `lower` may shift positions.
    lowered = (text if text.isascii() else text.encode("ascii", "replace").decode()).lower()
    patterns = [pattern for stem, pattern in _NAMES if stem in lowered]
    for pattern in patterns:
        spans += _after_names(text, pattern.finditer(lowered), syntax, rule)
    if patterns and syntax is Syntax.SETTINGS:
        for label, start, end in _nested_values(text):
            if _ANY_STEM.search(label.lower()) and _holds_secret(label, text[start:end], rule):
                spans.append((start, end))
    return spans


def masked(text: str, spans: Iterable[Span]) -> str:
    parts, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join(parts) + text[done:]


def _after_names(text: str, names: Iterable[re.Match[str]], syntax: Syntax, rule: Rule) -> Iterator[Span]:
    done = 0
    for match in names:
        if match.start() < done:
            continue
        before = text[max(match.start() - _LONGEST_NAME, 0) : match.start("separator")]
        lead = before.rstrip(_NAME_CHARACTERS)
        name, separator = before[len(lead) :], match["separator"]
        if (separator.isspace() and not name.startswith("--")) or not kind_of(name):
            continue
        for label, start, end in _values(text, match.end(), lead, name, separator, syntax):
            if _holds_secret(label, text[start:end], rule):
                done = end
                yield start, end
            # So that one long word is not read again for each name in it.
            done = max(done, end - _LONGEST_NAME)


def _holds_secret(label: str, value: str, rule: Rule) -> bool:
    return rule(label, value) and not _is_code(value)


def _values(
    text: str, position: int, lead: str, name: str, separator: str, syntax: Syntax
) -> Iterator[tuple[str, int, int]]:
    """The label, start and end of what is given to a name. `lead` stands before the name."""
    line = lead.rpartition("\n")[2]
    if "," in separator:
        yield from ((name, *span) for span in _next_argument(text, position, lead, name))
        return
    if lead.endswith("${") and separator == ":":  # ${API_KEY:-default}
        if text.startswith("-", position):
            yield name, *_bare_value(text, position + 1, line, separator, syntax)
        return
    if separator.isspace() and text.startswith("-", position):
        return
    in_code = syntax is Syntax.CODE
    if separator.strip() == ":" and (annotation := _ANNOTATION.match(text, position)):
        position = annotation.end()
        in_code = True
    position = _unwrapped(text, position)
    if quoted := _QUOTED.match(text, position):
        start, end = quoted.span(quoted.lastindex or 0)
        is_fragment = _JOINED.match(text, end) and not could_be_key(text[start:end])
        if not (in_code and (is_fragment or _closes_string(line + name + separator, text[start - 1]))):
            yield name, start, end
    elif text.startswith(("[", "(", "{"), position):
        with_bare = syntax is Syntax.SETTINGS and text[position] != "("
        for key, start, end in _items(text, position + 1, with_bare):
            yield (f"{name}.{key}" if key else name), start, end
    elif not in_code:
        yield name, *_bare_value(text, position, line, separator, syntax)


def _next_argument(text: str, position: int, lead: str, name: str) -> Iterator[Span]:
    """After a quoted name and a comma: a flag's value in a list, or a default."""
    is_flag = name.startswith("--")
    opens_call = is_flag and lead[:-1].rstrip().endswith("(")
    if opens_call and (default := _DEFAULT.match(text, position)):
        position = _unwrapped(text, default.end())
    if not (quoted := _QUOTED.match(text, position)):
        return
    value = quoted[quoted.lastindex or 0]
    is_default = (name.isupper() or _TAKES_DEFAULT.search(lead)) and could_be_key(value)
    if (is_flag or is_default) and not value.startswith("-"):
        yield quoted.span(quoted.lastindex or 0)


def _bare_value(text: str, start: int, line: str, separator: str, syntax: Syntax) -> Span:
    """If there is none, it is empty and says how far the text was read."""
    is_setting = syntax is Syntax.SETTINGS and separator.strip() and separator.endswith((" ", "\t"))
    if is_setting and _STARTS_LINE.fullmatch(line):
        rest = _REST_OF_LINE.match(text, start)
        return rest.span(1) if rest else (start, start)
    bare = _BARE.match(text, start)
    if not bare:
        return start, start
    if bare[2]:
        return bare.end(), bare.end()
    is_argument = syntax is not Syntax.PROSE and (separator in ("=", ":") or separator.isspace())
    if is_argument or (len(bare[1]) >= 6 and (bare[1].isdigit() or has_letter_and_digit(bare[1]))):
        return bare.span(1)
    return bare.end(), bare.end()


def _closes_string(before: str, quote: str) -> bool:
    """As the second quote of `print("password: " + text + "!")` does."""
    return before.count(quote) % 2 == 1


def _is_code(value: str) -> bool:
    """What lies between two strings, or the name of the variable that holds the secret."""
    if value[0] in " ,)]}" or value.startswith(".format("):
        return True
    return bool(_VARIABLE_NAME.fullmatch(value) and kind_of(value) and (value.isupper() or value.count("_") < 2))


def _unwrapped(text: str, position: int) -> int:
    """Steps into `field(default=` and `os.getenv("KEY") or`."""
    for _ in range(2):
        if not (wrapper := _WRAPPER.match(text, position)):
            break
        position = wrapper.end()
    return position


def _items(text: str, position: int, with_bare: bool) -> Iterator[tuple[str, int, int]]:
    """The key, start and end of the plain items in a list or dict whose bracket ends at `position`."""
    while item := _ITEM.match(text, position):
        group = next(group for group in (2, 3, 4) if item[group] is not None)
        if with_bare or not item["bare"]:
            yield item["key"] or "", *item.span(group)
        if item["end"] != ",":
            return
        position = item.end()


class _Group(NamedTuple):
    depth: int
    label: str
    #: After `>` or `|`, the lines are text, whatever they look like.
    is_text: bool


def _nested_values(text: str) -> Iterator[tuple[str, int, int]]:
    """The dotted label, start and end of each value that is indented under a key, in a YAML file or its diff."""
    groups: list[_Group] = []
    for line in _LINE.finditer(text):
        depth, content = len(line[1]), line[2].rstrip()
        if not content:
            continue
        is_comment = content.startswith("#")
        while groups and groups[-1].depth >= depth and not is_comment:
            groups.pop()
        label = groups[-1].label if groups else ""
        if groups and groups[-1].is_text and groups[-1].depth < depth:
            yield label, line.start(2), line.start(2) + len(content)
            continue
        start = 0
        if key := _KEY.match(content):
            label, start = f"{label}.{key[1]}"[-200:], key.end()
            is_text = bool(_OPENS_TEXT.fullmatch(content, start))
            if is_text or content[start : start + 1] in ("", "#"):
                if not is_comment:
                    groups.append(_Group(depth, label, is_text))
                continue
        if groups and groups[-1].depth < depth and (value := _VALUE.match(content, start)):
            start, end = value.span(value.lastindex or 0)
            yield label, line.start(2) + start, line.start(2) + end
