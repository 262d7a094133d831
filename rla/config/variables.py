"""Reads what one of rla's commands tells the script that it starts, as JSON in an environment variable."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

from rla.errors import ConfigError

Told = TypeVar("Told")


def read_variable(name: str, command: str, build: Callable[[Any], Told]) -> Told | None:
    if not (text := os.environ.get(name)):
        return None
    try:
        return build(json.loads(text))
    except (ValueError, KeyError, TypeError):
        raise ConfigError(f"The variable {name} is not as `{command}` sets it. Unset it.") from None
