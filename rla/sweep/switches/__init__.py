"""Gets a trial's `--anneal_lr False` to a script whose parser has a switch for it, and so takes no value.

Only the parser knows which options those are. So the command stays as typed, and is respelt in the trial's process.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

#: A JSON list of the names whose values are truths.
VARIABLE = "RLA_SWITCHES"
TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_STARTUP_FOLDER = Path(__file__).parent / "startup"


def with_switches(environment: Mapping[str, str], values: Mapping[str, Any]) -> dict[str, str]:
    """Adds nothing unless one of the values, which are as typed, is a truth."""
    names = [name for name, value in values.items() if isinstance(value, str) and value.lower() in TRUTHS]
    if not names:
        return dict(environment)
    path = [str(_STARTUP_FOLDER), *filter(None, [environment.get("PYTHONPATH")])]
    return {**environment, "PYTHONPATH": os.pathsep.join(path), VARIABLE: json.dumps(names)}


def grouped(words: Sequence[str]) -> Iterator[tuple[list[str], str, str]]:
    """All words in order. `--name True` and `--name=True` come with that name and value, and others with none."""
    index = 0
    while index < len(words):
        flag, equals, value = words[index].partition("=")
        end = index + 1
        if not equals and end < len(words):
            value, end = words[end], end + 1
        if flag.startswith("--") and flag != "--" and value.lower() in TRUTHS:
            yield list(words[index:end]), flag[2:], value
            index = end
        else:
            yield [words[index]], "", ""
            index += 1
