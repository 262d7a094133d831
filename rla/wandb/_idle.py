"""What concerns only W&B's service, and so has nothing to do here."""

from __future__ import annotations

import secrets
import string
import sys
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from rla.errors import UsageError
from rla.text import notices, redaction
from rla.wandb._unknown import Unknown

_ID_CHARACTERS = string.ascii_lowercase + string.digits

_keys: set[str] = set()


class Error(UsageError):
    """Stands for each of wandb's errors."""


class Settings(SimpleNamespace):
    """`init` reads those that it also has as arguments. One that was not given is None."""

    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


#: Scripts test for a key before they start a run.
api = Unknown("wandb.api", {"api_key": "not-needed"})


def login(key: Any = None, *args: Any, **kwargs: Any) -> bool:
    # Older releases take `anonymous` first.
    _keys.update(text for text in (key, *args[:1]) if isinstance(text, str) and text not in ("allow", "must", "never"))
    redaction.learn(_keys)
    return True


def without_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """A parameter is masked by its name, and `key` or `wandb` need not be a secret's."""
    is_key = {name for name, value in values.items() if isinstance(value, str) and value and value in _keys}
    return {name: redaction.MASK if name in is_key else value for name, value in values.items()}


def setup(*args: Any, **kwargs: Any) -> Unknown:
    return Unknown()


def generate_id(length: int = 8) -> str:
    """Not from `random`, which the script has seeded."""
    return "".join(secrets.choice(_ID_CHARACTERS) for _ in range(length))


def termlog(string: str = "", *args: Any, **kwargs: Any) -> None:
    notices.show(sys.stderr, f"wandb: {string}\n")


def do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


termwarn = termerror = termlog
require = teardown = do_nothing
