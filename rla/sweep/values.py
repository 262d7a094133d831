"""Parameter values, which stay the text that was typed, and how they become a script's arguments."""

from __future__ import annotations

import re
from collections.abc import Mapping

from rla.errors import ConfigError

MAX_TRIALS = 100_000
#: In the commands of all trials together.
MAX_WORDS = 10_000_000
MAX_CHARACTERS = 200_000_000
STYLES = ("flags", "hydra")

#: A list is several words after one flag. None is Hydra's null, and leaves a flag out.
Value = str | list[str] | None
Cell = dict[str, Value]

_NAME = re.compile(r"[+~]{0,2}\w[\w./@-]*")
_QUOTED = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)')\s*(?=,|\Z)""")
_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})")
_PLAIN_FOR_HYDRA = re.compile(r"[\w./+:@%*?|-]+|\[.*\]|\{.*\}|\$\{[^}]*\}[\w./-]*", re.ASCII | re.DOTALL)


def check_name(name: str) -> str:
    if not _NAME.fullmatch(bare := name.strip().removeprefix("--")):
        raise ConfigError(f"{name[:80]!r} cannot be a parameter's name. Use one such as lr or optim.weight_decay.")
    return bare


def split_pair(text: str) -> tuple[str, str]:
    name, equals, rest = text.partition("=")
    if not equals:
        raise ConfigError(f"Expected NAME=VALUE, such as lr=0.1, not {text[:80]!r}.")
    return check_name(name), rest


def split_values(text: str) -> list[str]:
    """At commas outside brackets and quotes. `0..4` stands for the whole numbers from 0 to 4."""
    values: list[str] = []
    start = 0
    while start <= len(text):
        value, end, is_quoted = _next_value(text, start)
        if not value and not is_quoted:
            raise ConfigError(f'{text[:80]!r} has an empty value. Remove the comma, or write "" for empty text.')
        values += [value] if is_quoted else expand_range(value)
        check_count(len(values))
        start = end + 1
    return values


def split_cell(text: str) -> Cell:
    """`lr=0.1,seed=3`."""
    cell: Cell = {}
    start = 0
    while start < len(text):
        name, rest = split_pair(text[start:])
        if name in cell:
            raise ConfigError(f"{text[:80]!r} sets {name} twice. Keep one.")
        cell[name], end, _ = _next_value(text, len(text) - len(rest))
        start = end + 1
    return cell


def expand_range(text: str) -> list[str]:
    if not (match := _RANGE.fullmatch(text)):
        return [text]
    first, last = int(match[1]), int(match[2])
    if last < first:
        raise ConfigError(f"The range {text} is empty. Write the smaller number first.")
    check_count(last - first + 1)
    return list(map(str, range(first, last + 1)))


def check_count(count: int) -> None:
    if count > MAX_TRIALS:
        raise ConfigError(
            f"That makes {count:,} trials or more, and a sweep takes {MAX_TRIALS:,}. Sample with --random, or split it."
        )


def check_size(count: int, words: list[str]) -> None:
    """For `count` trials whose commands are as long as `words`."""
    if count * len(words) > MAX_WORDS or count * sum(map(len, words)) > MAX_CHARACTERS:
        raise ConfigError(
            f"The commands of {count:,} trials would hold over {MAX_WORDS:,} words or {MAX_CHARACTERS:,} characters. "
            "Put what they share in a file that the script reads, or split the sweep."
        )


def arguments(cell: Mapping[str, Value], style: str) -> list[str]:
    words = []
    for name, value in cell.items():
        if value is None:
            if style == "hydra" and not name.startswith("~"):
                words.append(f"{name}=null")
        elif style == "hydra":
            text = _for_hydra(value) if isinstance(value, str) else f"[{','.join(map(_for_hydra, value))}]"
            words.append(f"{name}={text}")
        elif isinstance(value, str) and value.startswith("-"):
            words.append(f"--{name}={value}")  # on its own, the value would be taken for a flag
        else:
            words += [f"--{name}", *([value] if isinstance(value, str) else value)]
    return words


def describe(cell: Mapping[str, Value]) -> str:
    shown = {name: f"[{','.join(value)}]" if isinstance(value, list) else value for name, value in cell.items()}
    return " ".join(f"{name}={value}" for name, value in shown.items() if value is not None)


def describe_setting(setting: Mapping[str, Value]) -> str:
    """With its nulls, since a search chose those too."""
    return describe({name: "null" if value is None else value for name, value in setting.items()}) or "the defaults"


def _next_value(text: str, start: int) -> tuple[str, int, bool]:
    """The value, the index of the comma or end after it, and whether it was in quotes."""
    if match := _QUOTED.match(text, start):
        return match[1] or match[2] or "", match.end(), True
    depth, end = 0, start
    while end < len(text) and (text[end] != "," or depth or text.endswith("\\", start, end)):
        depth = max(depth + (text[end] in "([{") - (text[end] in ")]}"), 0)
        end += 1
    if depth:
        raise ConfigError(f"{text[start:][:80]!r} opens a bracket and does not close it. Put the value in quotes.")
    return text[start:end].strip().replace("\\,", ","), end, False


def _for_hydra(value: str) -> str:
    if _PLAIN_FOR_HYDRA.fullmatch(value):
        return value
    # In Hydra's quotes, backslashes are doubled only where a quote follows them.
    return "'" + re.sub(r"(\\*)('|\Z)", lambda match: match[1] * 2 + ("\\'" if match[2] else ""), value) + "'"
