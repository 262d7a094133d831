"""Reads the values of a YAML file, or of its diff, with the keys that they stand under."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

#: A list's dash and a diff's signs count as indentation.
_LINE = re.compile(r"(?m)^\ufeff?([-+]?(?: |-(?= ))*)([^\r\n]*)")
_KEY = re.compile(r"""(?:#[ \t]*)?["']?([\w.-]{1,200})["']?[ \t]*:(?:[ \t]+|$)(?:[&!]\S+[ \t]*)?""")
_OPENS_TEXT = re.compile(r"[>|][-+0-9]{0,2}[ \t]*(?:#.*)?")
_VALUE = re.compile(r"""'((?:[^']|'')+)'|"((?:\\.|[^"\\])+)"|([^\s#'"\[{&*!]\S*(?:[ \t]+[^\s#]\S*)*)""")


class _Group(NamedTuple):
    depth: int
    label: str
    #: After `>` or `|`, the lines are text, whatever they look like.
    is_text: bool


def nested_values(text: str) -> Iterator[tuple[str, int, int]]:
    """The dotted label, start and end of each value that is indented under a key."""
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
