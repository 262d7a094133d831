"""The one YAML reader: for the private config, sweep files and RLAssistant's parameter files.

No error here quotes the file, because the line at fault may hold a password.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from rla.errors import ConfigError
from rla.text.decoding import decode_text

MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_CHARACTERS = 5_000_000
MAX_DIGITS = 4_300
MAX_MERGED_KEYS = 1_000_000

NULL = "tag:yaml.org,2002:null"
MERGE = "tag:yaml.org,2002:merge"

_NUMBERS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_FAST_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_REMEDY = "Move that data to a file of its own."


def read_lines(path: Path, max_bytes: int, remedy: str) -> list[str]:
    """Also from a pipe, whose size is not known beforehand."""
    with path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        size = f"{max_bytes >> 20} MB" if max_bytes >> 20 else f"{max_bytes >> 10} KB"
        raise ConfigError(f"{path} is larger than {size}. {remedy}")
    return re.split(r"\r\n|\r|\n", decode_text(data).rstrip("\x1a"))


def _is_number(scalar: Any) -> bool:
    is_bare = scalar.implicit[0]
    return scalar.tag in _NUMBERS or bool(is_bare and re.fullmatch(r"[-+0-9_:.]+", scalar.value))


class _SizeCounter:
    """Counts values and characters as aliases would multiply them, before anything is built."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._values = 0
        self._characters = 0
        #: For each collection that has begun: its anchor, and both counts at that point.
        self._open: list[tuple[str | None, int, int]] = []
        self._anchored: dict[str | None, tuple[int, int]] = {}

    def add(self, event: Any) -> None:
        values, characters = 1, 0
        if isinstance(event, yaml.ScalarEvent):
            characters = len(event.value)
            # A number in base 60, such as 1:2:3, takes time by the square of its length.
            if characters > MAX_DIGITS and _is_number(event):
                self._refuse(event, f"{MAX_DIGITS:,} digits in a number")
            self._anchored[event.anchor] = (values, characters)
        elif isinstance(event, yaml.AliasEvent):
            values, characters = self._anchored.get(event.anchor, (1, 0))
        self._values += values
        self._characters += characters
        if isinstance(event, yaml.CollectionStartEvent):
            self._open.append((event.anchor, self._values, self._characters))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values, characters = self._open.pop()
            self._anchored[anchor] = (self._values - values, self._characters - characters)
        if len(self._open) > MAX_DEPTH:
            self._refuse(event, f"{MAX_DEPTH} levels")
        if self._values > MAX_VALUES:
            self._refuse(event, f"{MAX_VALUES:,} values, with each alias written out")
        if self._characters > MAX_CHARACTERS:
            self._refuse(event, f"{MAX_CHARACTERS:,} characters, with each alias written out")

    def _refuse(self, event: Any, limit: str) -> None:
        raise ConfigError(f"{self._path}, line {event.start_mark.line + 1}: more than {limit}. {_REMEDY}")


class YamlFile(yaml.SafeLoader):
    """`root` is the node of the file's one document, or None if it has none. Every fault is a ConfigError."""

    def __init__(self, text: str, path: Path) -> None:
        self.path = path
        self._counter = _SizeCounter(path)
        self._merged_keys = 0
        _refuse_early(text, path)
        documents = []
        try:
            super().__init__(text)
            while self.check_node():
                documents.append(self.get_node())
        except yaml.YAMLError as error:
            raise _syntax_error(error, path, text) from None
        except ConfigError:
            raise
        except (ValueError, OverflowError):
            raise ConfigError(f"{path}, line {self.line + 1}: a number or an escape is out of range.") from None
        filled = [node for node in documents if node and node.tag != NULL]
        if len(filled) > 1:
            raise ConfigError(f"{self.where(filled[1])}: a second YAML document starts. Remove the '---'.")
        self.root = next(iter(filled), None)

    def where(self, node: yaml.Node) -> str:
        return f"{self.path}, line {node.start_mark.line + 1}"

    def as_typed(self, node: yaml.Node) -> str | None:
        """The text of a scalar, so that `1e-3`, `no` and `010` stay as they are."""
        if "\ufffd" in node.value:
            raise ConfigError(f"{self.where(node)}: this value is not UTF-8 text. Save the file as UTF-8.")
        if re.fullmatch("[\u2018\u201c].*[\u2019\u201d]", node.value) and not getattr(node, "style", None):
            raise ConfigError(f"{self.where(node)}: this value is in curly quotes. Use straight ones.")
        return None if node.tag == NULL else str(node.value)

    def value(self, node: yaml.Node) -> Any:
        """With YAML's usual types."""
        with self._building(node):
            return self.construct_document(node)

    def pairs(self, mapping: yaml.MappingNode) -> list[tuple[yaml.Node, yaml.Node]]:
        """Keys that `<<` merged in give way to the mapping's own, and to earlier merges. Its own may repeat."""
        own = [(key, node) for key, node in mapping.value if key.value != "<<"]
        with self._building(mapping):
            self.flatten_mapping(mapping)
        for key, _ in mapping.value:
            if not isinstance(key, yaml.ScalarNode):
                raise ConfigError(f"{self.where(key)}: a key must be a single word.")
        merged = {key.value: (key, node) for key, node in mapping.value}
        for key, _ in own:
            merged.pop(key.value, None)
        return [*merged.values(), *own]

    @contextlib.contextmanager
    def _building(self, node: yaml.Node) -> Iterator[None]:
        try:
            yield
        except ConfigError:
            raise
        except (yaml.YAMLError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
            # The innermost node that PyYAML had begun to build.
            faulty = next(reversed(self.recursive_objects), node)
            raise ConfigError(f"{self.where(faulty)}: this value is not plain YAML. Put it in quotes.") from None

    # PyYAML calls the methods below.

    def get_event(self) -> Any:
        event = super().get_event()  # type: ignore[no-untyped-call]
        self._counter.add(event)
        return event

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # No count of events foresees the size of a mapping that is merged into itself or its own members.
        super().flatten_mapping(node)
        self._merged_keys += len(node.value)
        if self._merged_keys > MAX_MERGED_KEYS:
            raise ConfigError(f"{self.where(node)}: '<<' merges more than {MAX_MERGED_KEYS:,} keys. {_REMEDY}")


def _refuse_early(text: str, path: Path) -> None:
    """libyaml finds an oversized file far sooner. It rejects a few that PyYAML reads, so it only counts."""
    counter = _SizeCounter(path)
    with contextlib.suppress(yaml.YAMLError, UnicodeError):
        for event in yaml.parse(text, _FAST_PARSER):
            counter.add(event)


def _syntax_error(error: yaml.YAMLError, path: Path, text: str) -> ConfigError:
    if isinstance(error, yaml.reader.ReaderError):
        line = text.count("\n", 0, error.position) + 1
        return ConfigError(f"{path}, line {line}: a control character. Save the file as plain UTF-8 text.")
    problem = getattr(error, "problem", None) or "invalid YAML"
    mark = getattr(error, "problem_mark", None)
    if "end of stream" in problem or "could not find expected" in problem:
        mark = getattr(error, "context_mark", None) or mark
    where = f"{path}, line {mark.line + 1}" if mark else str(path)
    if r"'\t'" in problem:
        return ConfigError(f"{where}: the line contains a tab. YAML needs spaces.")
    cause = re.sub(r" (['\"])\w[^'\"]*\1", "", problem)
    return ConfigError(
        f"{where}: {cause}. Check the indentation, put a space after each colon, "
        "and put quotes around a value with special characters."
    )
