"""The hyper-parameters that a TensorBoard event carries: a session of the HParams plugin, or known texts."""

from __future__ import annotations

import ast
import json
import re
import warnings
from typing import Any

from google.protobuf.message import DecodeError

from rla.metrics.events import HPARAMS_TAG
from rla.metrics.values import as_number

#: The tags of CleanRL's table, and of the Transformers Trainer's JSON.
_TABLE_TAG, _JSON_TAGS = "hyperparameters", ("args", "model_config")
_TABLE_HEAD = re.compile(r"\s*\|? *param\w* *\| *value *\|?\s*\n[-|: ]+\r?\n", re.IGNORECASE)
_MAX_LITERAL_LENGTH = 10_000
_MAX_EXACT_INTEGER = 2**53
_LITERAL_START = re.compile(r"[-\d\[({]")
_WORDS = {"True": True, "False": False, "None": None}


def params_of(event: Any) -> dict[str, Any]:
    """Empty for an event of another kind. Secrets are not yet masked."""
    params: dict[str, Any] = {}
    for value in event.summary.value:
        if value.tag == HPARAMS_TAG:
            params |= _from_session(value.metadata.plugin_data.content)
        elif len(value.tensor.string_val) == 1:
            # torch and tensorboardX add the suffix to the tag of every text.
            tag, text = value.tag.removesuffix("/text_summary"), value.tensor.string_val[0]
            if tag == _TABLE_TAG:
                params |= _from_table(text.decode("utf-8", "replace"))
            elif tag in _JSON_TAGS:
                params |= _from_json(text)
    return params


def _from_json(text: bytes) -> dict[str, Any]:
    try:
        held = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return held if isinstance(held, dict) else {}


def _from_session(content: bytes) -> dict[str, Any]:
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    try:
        session = HParamsPluginData.FromString(content).session_start_info
    except (DecodeError, UnicodeDecodeError):
        return {}
    params = {}
    for key, slot in sorted(session.hparams.items()):
        kind = slot.WhichOneof("kind")
        value = getattr(slot, kind) if kind in ("number_value", "string_value", "bool_value") else None
        # The plugin has one type for all numbers, and a seed should not read 3.0.
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= _MAX_EXACT_INTEGER
        params[key] = int(value) if is_whole else value  # type: ignore[arg-type]
    return params


def _from_table(text: str) -> dict[str, Any]:
    """Rows of `|key|value|`. Nothing in them is escaped, so a value may hold bars and line breaks."""
    head = _TABLE_HEAD.match(text)
    if not head:
        return {}
    rows = re.split(r"\|\r?\n\|", text[head.end() :].strip().removeprefix("|").removesuffix("|"))
    cells = (row.partition("|") for row in rows)
    return {key.strip(): _as_printed(value.strip()) for key, bar, value in cells if bar and key.strip()}


def _as_printed(text: str) -> Any:
    """The value that Python prints as this text. So `007` and `1_2` stay text."""
    if text in _WORDS:
        return _WORDS[text]
    number = as_number(text)
    if number is not None and repr(number) == text:
        return number
    if len(text) > _MAX_LITERAL_LENGTH or not _LITERAL_START.match(text):
        return text
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the compiler's remarks on what is not meant as code
            value = ast.literal_eval(text)
        return value if repr(value) == text and not isinstance(value, complex) else text
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return text
