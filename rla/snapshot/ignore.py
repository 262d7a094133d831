"""Ignore rules with git's precedence: the deepest file's last matching line decides."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from rla.errors import UnreadableError
from rla.store import reader
from rla.text.decoding import decode_text
from rla.text.notices import warn

MAX_FILE_BYTES = 1 << 20

# pathspec lets a pattern match everything below what it names, while git judges each entry by itself.
# Ending patterns and paths with a component that no real path has gives git's behaviour.
_END = "/\0"


class Rule(NamedTuple):
    base: str
    pattern: re.Pattern[str]
    ignores: bool
    directories_only: bool


def is_ignored(rules: Sequence[Rule], path: str, is_directory: bool) -> bool:
    rule = deciding_rule(rules, path, is_directory)
    return rule is not None and rule.ignores


def deciding_rule(rules: Sequence[Rule], path: str, is_directory: bool) -> Rule | None:
    for rule in reversed(rules):
        if path.startswith(rule.base) and (is_directory or not rule.directories_only):
            relative = path[len(rule.base) :].replace(os.sep, "/")
            if rule.pattern.search(relative + _END):
                return rule
    return None


def read_rules(file: Path, base: Path) -> list[Rule]:
    """The rules in `file`, relative to `base`; none if there is no such file."""

    def read() -> bytes:
        with file.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)

    try:
        data = reader.retried(file, read) if reader.is_file(file) else b""
    except FileNotFoundError:
        return []
    except UnreadableError as error:
        warn(f"the rules of an ignore file are not used. {error}")
        return []
    lines = re.split(r"\r\n|\r|\n", decode_text(data))
    if len(data) > MAX_FILE_BYTES:
        # Half a pattern could match far more than the whole one.
        lines.pop()
        warn(f"{file} is over 1 MB, so its rules from line {len(lines) + 1:,} on are not used. Shorten it.")
    return parse_rules(lines, base)


def parse_rules(lines: Iterable[str], base: Path) -> list[Rule]:
    prefix = os.path.join(base, "")
    return [rule for line in lines if not line.startswith("#") and (rule := _parse(line, prefix))]


def _parse(line: str, base: str) -> Rule | None:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    text = line.rstrip(" ")
    if text != line and (len(text) - len(text.rstrip("\\"))) % 2:
        text += " "
    ignores = not text.startswith("!")
    directories_only = text.endswith("/")
    if not (text := text.removeprefix("!").removesuffix("/")):
        return None
    text = "/" + text.removeprefix("/") if "/" in text else "/**/" + text
    if text.endswith("/**"):
        text += "/*"
    try:
        pattern = GitIgnoreSpecPattern(text + _END).regex
    except (ValueError, re.error):
        return None  # git passes over a malformed pattern too
    return Rule(base, pattern, ignores, directories_only) if pattern else None
