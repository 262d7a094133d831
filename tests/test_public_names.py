"""What programs may rely on. A line of the list may be added, or gain an optional argument, but nothing may go.

`python -m tests.test_public_names` writes the list anew.
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import click

import RLA
from rla import cli, compat, errors
from rla.config.schema import SCHEMA

PINNED = Path(__file__).with_name("public_names.txt")
MODULES = ["", ".logger", ".sync", ".timing", ".gtimer", ".profiler", ".profiler.columns", ".benchmark", ".lab"]
MODULES += [".integrations", ".integrations.sb3", ".integrations.lightning", ".integrations.keras"]
MODULES += [".wandb", ".wandb.integration.sb3"]


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("rla.")


def arguments(function):
    """Names, order and kind. Not the defaults' values, which the features' own tests cover."""
    signature = inspect.signature(function)
    plain = [
        one.replace(annotation=one.empty, default=one.empty if one.default is one.empty else 0)
        for one in signature.parameters.values()
    ]
    return str(signature.replace(parameters=plain, return_annotation=signature.empty)).replace("=0", "=")


def described(name, value, seen):
    if not is_ours(value) or not callable(value):
        yield name
    elif seen.setdefault(id(value), name) != name:
        yield f"{name} is {seen[id(value)]}"
    elif not inspect.isclass(value):
        yield name + arguments(value)
    else:
        yield name + (arguments(value) if is_ours(value.__init__) else "")
        for member in sorted({key for base in value.__mro__ if is_ours(base) for key in vars(base) if key[0] != "_"}):
            yield from described(f"{name}.{member}", inspect.getattr_static(value, member), seen)


def python_names():
    old_modules = [found.name for found in pkgutil.walk_packages(compat.__path__, "RLA.") if "._" not in found.name]
    seen = {}
    for name in [*(f"rla{module}" for module in MODULES), RLA.__name__, *old_modules]:
        module = importlib.import_module(name)
        if name == module.__name__ or module.__name__.startswith("rla.compat"):
            for member in sorted(getattr(module, "__all__", ())):
                yield from described(f"{name}.{member}", getattr(module, member), seen)
        else:
            yield f"{name} is {module.__name__}"
    for name, error in inspect.getmembers(errors, lambda value: inspect.isclass(value) and is_ours(value)):
        yield f"rla.errors.{name}({', '.join(base.__name__ for base in error.__bases__)})"


def commands(words, command):
    flags = [flag for one in command.params if isinstance(one, click.Option) for flag in one.opts + one.secondary_opts]
    yield " ".join([*words, *sorted(flags)])
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from commands([*words, name], inner)


def config_keys(prefix, section):
    for key, entry in section.items():
        yield from config_keys(f"{prefix}{key}.", entry) if isinstance(entry, dict) else [prefix + key]


def surface():
    return [*python_names(), *commands(["$ rla"], cli.main), *config_keys("config: ", SCHEMA)]


def test_the_public_names_are_the_pinned_ones():
    assert surface() == PINNED.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n", encoding="utf-8")
