"""Reads a YAML file into entries that remember their line and the text that was typed.

No error here quotes the file, because the line at fault may hold the password.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from rla.config.entries import Entry
from rla.decoding import decode_text
from rla.errors import ConfigError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 100_000

_CREDENTIAL_LINE = re.compile(r"(?i)( *(?:username|password) *: +)([^\s'\"].*?)(\s+#\s.*|\s+#|\s*)")
_NULL = "tag:yaml.org,2002:null"
_UNDECODABLE = "\ufffd"


def read_entries(path: Path) -> list[Entry]:
    lines = [_prepare(line, f"{path}, line {n}") for n, line in enumerate(_read_lines(path), 1)]
    text = "\n".join(lines) + "\n"
    try:
        check_extent(text, path)
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node.tag != _NULL]
    except yaml.YAMLError as error:
        raise syntax_error(error, path, text) from None
    if not documents:
        return []
    if len(documents) > 1:
        raise ConfigError(f"{_where(path, documents[1])}: a second YAML document starts. Remove the '---'.")
    if not isinstance(documents[0], yaml.MappingNode):
        raise ConfigError(f"{_where(path, documents[0])}: expected 'KEY: value' lines, as `rla init` writes.")
    return _entries(documents[0], path)


def _read_lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(
            f"Cannot read the config file {path} ({error.strerror}). "
            "Correct the path, create the file with `rla init`, or pass no config to use the defaults."
        ) from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES // 1024} KB. Is it the right file?")
    return re.split(r"\r\n|\r|\n", decode_text(data).rstrip("\x1a"))


def _prepare(line: str, where: str) -> str:
    """Mends what is invisible in an editor, and quotes a bare credential so YAML leaves it alone."""
    content = line.lstrip(" \t\xa0")
    if not content or content.startswith("#"):
        return ""
    indent = line[: -len(content)]
    if "\t" in indent:
        raise ConfigError(f"{where}: the line is indented with a tab. YAML needs spaces.")
    content = re.sub(r"^(\w+ *:|-)[\t\xa0][ \t\xa0]*", r"\1 ", content.rstrip(" \t\xa0"))
    line = " " * len(indent) + content
    match = _CREDENTIAL_LINE.fullmatch(line)
    if not match or re.fullmatch(r"#(\s.*)?|~|null|Null|NULL|[|>][+-]?", match[2]):
        return line
    if re.search(r"(^|\s)#", match[2]):
        raise ConfigError(f"{where}: '#' could start a comment or be part of the value. Quote the value.")
    return match[1] + "'" + match[2].replace("'", "''") + "'"


def check_extent(text: str, path: Path) -> None:
    """Counts values as aliases would multiply them, before anything is built."""
    total = 0
    open_collections: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    for event in yaml.parse(text, yaml.SafeLoader):
        total += anchored.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchored[anchor] = total - start
        if len(open_collections) > MAX_DEPTH or total > MAX_VALUES:
            raise ConfigError(
                f"{_where(path, event)}: more than {MAX_DEPTH} levels or {MAX_VALUES:,} values. "
                "Move that data to a file of its own."
            )


def _entries(mapping: yaml.MappingNode, path: Path) -> list[Entry]:
    own = [(key, node) for key, node in mapping.value if key.value != "<<"]
    _construct(yaml.SafeLoader("").flatten_mapping, mapping, path)
    # Keys that `<<` merged in give way to the mapping's own, and to earlier merges.
    merged = {str(key.value): (key, node) for key, node in mapping.value}
    for key, _ in own:
        merged.pop(str(key.value), None)
    return [_entry(key, node, path) for key, node in [*merged.values(), *own]]


def _entry(key: yaml.Node, node: yaml.Node, path: Path) -> Entry:
    if not isinstance(key, yaml.ScalarNode):
        raise ConfigError(f"{_where(path, key)}: a key must be a single word.")
    items = node.value if isinstance(node, yaml.SequenceNode) else None
    return Entry(
        key=key.value,
        where=_where(path, key),
        value=_typed_text(node, path) if items is None else [_typed_text(item, path) for item in items],
        children=(lambda: _entries(node, path)) if isinstance(node, yaml.MappingNode) else None,
        plain=lambda: _construct(yaml.SafeLoader("").construct_document, node, path),
    )


def _typed_text(node: yaml.Node, path: Path) -> Any:
    if not isinstance(node, yaml.ScalarNode):
        return {} if isinstance(node, yaml.MappingNode) else []
    if _UNDECODABLE in node.value:
        raise ConfigError(f"{_where(path, node)}: this value is not UTF-8 text. Save the file as UTF-8.")
    if re.fullmatch("[\u2018\u201c].*[\u2019\u201d]", node.value) and not node.style:
        raise ConfigError(f"{_where(path, node)}: this value is in curly quotes. Use straight ones.")
    return None if node.tag == _NULL else node.value


def _construct(build: Any, node: yaml.Node, path: Path) -> Any:
    try:
        return build(node)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ConfigError(f"{_where(path, node)}: this value is not plain YAML. Put it in quotes.") from None


def _where(path: Path, node: Any) -> str:
    return f"{path}, line {node.start_mark.line + 1}"


def syntax_error(error: yaml.YAMLError, path: Path, text: str) -> ConfigError:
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
