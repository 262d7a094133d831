"""What concerns only W&B's service, and so has nothing to do here."""

from __future__ import annotations

import secrets
import string
import sys
from types import SimpleNamespace
from typing import Any

from rla.errors import UsageError
from rla.text import notices, redaction

_ID_CHARACTERS = string.ascii_lowercase + string.digits


class Error(UsageError):
    """Stands for each of wandb's errors."""


class Settings(SimpleNamespace):
    """`init` reads those that it also has as arguments. One that was not given is None."""

    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


#: Scripts test for a key before they start a run.
api = Settings(api_key="not-needed")


def login(anonymous: Any = None, key: Any = None, *args: Any, **kwargs: Any) -> bool:
    if isinstance(key, str):
        redaction.learn([key])
    return True


def generate_id(length: int = 8) -> str:
    """Not from `random`, which the script has seeded."""
    return "".join(secrets.choice(_ID_CHARACTERS) for _ in range(length))


def termlog(string: str = "", *args: Any, **kwargs: Any) -> None:
    notices.show(sys.stderr, f"wandb: {string}\n")


def do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


termwarn = termerror = termlog
require = setup = teardown = do_nothing
