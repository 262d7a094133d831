"""Finds the strings that code gives to a name: plainly, as a default, or in a list."""

from __future__ import annotations

import re
from collections.abc import Iterator

QUOTED = re.compile(
    r"""[bru]?(?:"((?:\\.|[^"\\\n]){1,8000})"|'((?:\\.|''|[^'\\\n]){1,8000})'|\\"([^"\n]{1,8000}?)\\")"""
)
_STRING = r"""(?:"[^"\n]{0,300}"|'[^'\n]{0,300}')"""
_TYPE = r"[\w.]{1,40}(?:\[(?:[^\[\]\n]|\[[^\[\]\n]{0,40}\]){0,80}\])?"
_ANNOTATION = re.compile(rf"(?=[^=\n]{{0,60}}?(?:[sS]tr|Any|Final)){_TYPE}(?: ?\| ?{_TYPE}){{0,3}} ?= ?(?!=)")
_UP_TO_DEFAULT = rf"""(?:[^()"']|{_STRING}|\([^()]{{0,100}}\)){{0,120}}?(?<!\w)default ?= ?"""
_DEFAULT = re.compile(_UP_TO_DEFAULT)
#: What may stand between `name =` and its string.
_WRAPPER = re.compile(
    rf"[\w.]{{1,40}}\({_UP_TO_DEFAULT}"
    r"|(?:\w{1,20}\.)?(?:Field|SecretStr)\(\s{0,40}"
    rf"|(?:os\.)?(?:getenv|environ\.get)\({_STRING}(?:, ?|\) or )"
)
_ITEM = re.compile(
    r"""\s{0,200}(?:["']?(?P<key>[\w.-]{1,100})["']?: {0,40})?"""
    r"""(?:"([^"\n]{0,2000})"|'([^'\n]{0,2000})'|(?P<bare>[^\s,"'()\[\]{}]{1,500}))\s{0,200}(?P<end>[,)\]}])"""
)


def after_annotation(text: str, position: int) -> int | None:
    """Where the value begins, if a type and `=` follow a name's colon."""
    annotation = _ANNOTATION.match(text, position)
    return annotation.end() if annotation else None


def after_default(text: str, position: int) -> int | None:
    """Where the value of `default=` begins, among the remaining arguments of a call."""
    default = _DEFAULT.match(text, position)
    return default.end() if default else None


def unwrapped(text: str, position: int) -> int:
    """Steps into `field(default=` and `os.getenv("KEY") or`."""
    for _ in range(2):
        if not (wrapper := _WRAPPER.match(text, position)):
            break
        position = wrapper.end()
    return position


def items(text: str, position: int, with_bare: bool) -> Iterator[tuple[str, int, int]]:
    """The key, start and end of the plain items in a list or dict whose bracket ends at `position`."""
    while item := _ITEM.match(text, position):
        group = next(group for group in (2, 3, 4) if item[group] is not None)
        if with_bare or not item["bare"]:
            yield item["key"] or "", *item.span(group)
        if item["end"] != ",":
            return
        position = item.end()
