"""Parameters for a script that gives none: what argparse or Hydra has made of its arguments, and a trial's values."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from typing import Any

from rla.config import hydra
from rla.metrics.values import as_number
from rla.store.params import flatten

_namespaces: list[Any] = []
#: What the last parser did not know, which the script may give to another.
_leftovers: list[list[str]] = []
#: The parser has shown its help, so the script never began.
has_shown_help = False


def watch_argparse(argparse: Any) -> None:
    parse = argparse.ArgumentParser.parse_known_args

    @functools.wraps(parse)
    def parse_known_args(parser: Any, args: Any = None, namespace: Any = None) -> Any:
        global has_shown_help
        if args is not None and args != sys.argv[1:] and args not in _leftovers:
            return parse(parser, args, namespace)
        try:
            parsed = parse(parser, args, namespace)
        except SystemExit as request:
            has_shown_help = not request.code
            raise
        if not hasattr(parsed[0], "hydra_help"):
            _namespaces.append(parsed[0])
            _leftovers[:] = [parsed[1]]
        return parsed

    argparse.ArgumentParser.parse_known_args = parse_known_args


def parsed_arguments() -> dict[str, Any]:
    """As they are now, since scripts fill in a seed or a device afterwards."""
    values = {key: value for namespace in _namespaces for key, value in getattr(namespace, "__dict__", {}).items()}
    return {key: value for key, value in values.items() if not callable(value)} | hydra.job_config()


def lacking_from(params: Mapping[str, Any], cell: Mapping[str, Any]) -> dict[str, Any]:
    """The values of a trial that its parameters do not show. Without them, its run looks like the others."""
    shown = {key.replace("-", "_") for key in [*params, *flatten(params)]}
    parsed = parsed_arguments()
    typed = {name.lstrip("+~").replace("-", "_"): value for name, value in cell.items() if value is not None}
    return {name: parsed.get(name, _as_typed(value)) for name, value in typed.items() if name not in shown}


def _as_typed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_typed, value))
    number = as_number(value)
    return value if number is None else number
