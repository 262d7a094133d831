"""Stands for whatever part of wandb rla does not have, so that using it costs one warning and not the run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from rla.run import current
from rla.text import notices

_REMEDIES = {"wandb.sweep": " Use: rla sweep --capture", "wandb.agent": " Use: rla sweep --capture"}


def _warn(text: str) -> None:
    (current.run.folder.text.warn if current.run else notices.warn)(text)


warn_once = notices.WarnOnce(_warn)


class Unknown:
    """Only a call warns, since libraries look for names that they may never use.

    `known` has what a name means wherever wandb's own modules keep it.
    """

    def __init__(self, path: str = "", known: Mapping[str, Any] | None = None) -> None:
        vars(self).update(_path=path, _known=known or {})

    def __repr__(self) -> str:
        return f"<{self._path or 'a result of wandb'}, which rla does not have>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_path", "_known"):
            raise AttributeError(name)
        return look_up(f"{self._path}.{name}", self._known) if self._path else Unknown()

    def __call__(self, *args: Any, **kwargs: Any) -> Unknown:
        if path := self._path:
            warn_once(path, f"rla does not have {path}, so the call does nothing.{_REMEDIES.get(path, '')}")
        return Unknown()

    def __getitem__(self, key: Any) -> Unknown:
        return Unknown()

    def __setitem__(self, key: Any, value: Any) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __len__(self) -> int:
        return 0

    def __enter__(self) -> Unknown:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    # It may have been a class.

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __mro_entries__(self, bases: object) -> tuple[type, ...]:
        self()
        return (_UnknownBase,)

    def __or__(self, other: object) -> Any:
        return Any

    __ror__ = __or__


class _UnknownBase:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(Unknown(), name)


def look_up(path: str, known: Mapping[str, Any]) -> Any:
    name = path.rpartition(".")[2]
    if path == f"wandb.env.{name.upper()}":
        return f"WANDB_{name}"
    # An `except` clause takes only a real class.
    name = "Error" if name.endswith("Error") else name
    return known.get(path) or known.get(name) or Unknown(path, known)
