"""In a trial's process: has argparse, tyro, click and absl respell the trial's truths before they parse them."""

from __future__ import annotations

import argparse
import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from rla.capture.imports import when_imported
from rla.config.variables import read_variable
from rla.sweep.switches import TRUTHS, VARIABLE, grouped
from rla.sweep.switches.spelling import Option, is_negation, respell


def begin() -> None:
    names = read_variable(VARIABLE, "rla sweep", set) or set()
    for method in ("parse_known_args", "parse_known_intermixed_args"):
        setattr(argparse.ArgumentParser, method, _for_argparse(getattr(argparse.ArgumentParser, method), names))
    when_imported("tyro", lambda module: _adapt_tyro(module, names))
    when_imported("click.core", lambda module: _adapt_click(module, names))
    when_imported("absl.flags", lambda module: _adapt_absl(module, names))


def _mentions(words: Sequence[object], names: Collection[str]) -> bool:
    """Libraries parse lists of their own too, and not only of text."""
    texts = [word for word in words if isinstance(word, str)]
    return len(texts) == len(words) and any(name in names for _, name, _ in grouped(texts))


def _for_argparse(parse: Callable[..., Any], names: Collection[str]) -> Callable[..., Any]:
    @functools.wraps(parse)
    def parse_respelt(parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
        words = sys.argv[1:] if args is None else list(args)
        # The last words are for a subcommand's parser, or for the script that a launcher starts.
        passes_on = any(action.nargs in (argparse.PARSER, argparse.REMAINDER) for action in _positionals(parser))
        if passes_on or not _mentions(words, names):
            return parse(parser, words, namespace)
        respelt = respell(words, names, list(_options_of(parser)))
        namespace, unknown = parse(parser, respelt.words, namespace)
        for dest, value in respelt.unsaid.items():
            setattr(namespace, dest, value)
        return namespace, unknown

    return parse_respelt


def _positionals(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [action for action in parser._actions if not action.option_strings]


def _options_of(parser: argparse.ArgumentParser) -> Iterator[Option]:
    for action in parser._actions:
        flags = action.option_strings
        for flag in flags:
            # absl's actions keep their values themselves.
            dest = flags[0] if action.dest == argparse.SUPPRESS else action.dest
            if action.nargs != 0:
                yield Option(flag, dest, texts=_texts_for(action))
            elif isinstance(action.const, bool):
                yield Option(flag, dest, action.const)
            elif any(is_negation(flag, other) for other in flags):
                yield Option(flag, dest, False)
            elif any(is_negation(other, flag) for other in flags):
                yield Option(flag, dest, True)


def _texts_for(action: argparse.Action) -> tuple[str, str] | None:
    if action.type is bool:
        return "", "True"  # bool("False") is True
    if action.metavar in ("{True,False}", "{None,True,False}") and action.type in (None, str):
        return "False", "True"  # tyro's
    return None


def _adapt_tyro(tyro: Any, names: Collection[str]) -> None:
    cli = tyro.cli

    @functools.wraps(cli)
    def cli_respelt(f: Any, **given: Any) -> Any:
        words = sys.argv[1:] if given.get("args") is None else list(given["args"])
        if _mentions(words, names):
            given["args"] = respell(words, names, _options_of_tyro(tyro, f, given, words)).words
        return cli(f, **given)

    tyro.cli = cli_respelt


def _options_of_tyro(tyro: Any, f: Any, given: dict[str, Any], words: Sequence[str]) -> list[Option]:
    """With those of the subcommands that `words` choose."""
    accepted = inspect.signature(tyro.extras.get_parser).parameters
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it is deprecated, and nothing else lists the options
        parser = tyro.extras.get_parser(f, **{key: value for key, value in given.items() if key in accepted})
    options = list(_options_of(parser))
    for word in words:
        for action in _positionals(parser):
            if action.nargs == argparse.PARSER and isinstance(action.choices, dict) and word in action.choices:
                parser = action.choices[word]
                options = [*_options_of(parser), *options]
    return options


def _adapt_click(core: Any, names: Collection[str]) -> None:
    parse = core.Command.parse_args

    @functools.wraps(parse)
    def parse_respelt(command: Any, ctx: Any, args: list[str]) -> Any:
        # A group or a launcher passes the last words on.
        if not ctx.allow_interspersed_args or not _mentions(args, names):
            return parse(command, ctx, args)
        options = [option for parameter in command.params for option in _options_of_click(parameter)]
        respelt = respell(args, names, options)
        rest = parse(command, ctx, respelt.words)
        ctx.params.update({dest: value for dest, value in respelt.unsaid.items() if dest in ctx.params})
        return rest

    core.Command.parse_args = parse_respelt


def _options_of_click(parameter: Any) -> list[Option]:
    if parameter.param_type_name != "option" or parameter.count:
        return []
    if not parameter.is_flag:
        return [Option(flag, parameter.name) for flag in parameter.opts]
    if parameter.secondary_opts:
        on = [Option(flag, parameter.name, True) for flag in parameter.opts]
        return on + [Option(flag, parameter.name, False) for flag in parameter.secondary_opts]
    if parameter.is_bool_flag:
        return [Option(flag, parameter.name, parameter.flag_value is not False) for flag in parameter.opts]
    return []


def _adapt_absl(flags: Any, names: Collection[str]) -> None:
    """It reads `--name False` as True and a stray word, but any flag may be `--name=value`."""
    parse = flags.FlagValues.__call__

    @functools.wraps(parse)
    def parse_respelt(known: Any, argv: Any, *more: Any, **given: Any) -> Any:
        if not isinstance(argv, list | tuple) or not _mentions(argv, names):
            return parse(known, argv, *more, **given)
        words = []
        for typed, name, text in grouped(argv):
            if name not in names:
                words += typed
            elif name in known and known[name].boolean:
                words.append(f"--{name}={TRUTHS[text.lower()]}")
            else:
                words.append(f"--{name}={text}")  # ml_collections defines its flags only while they are parsed
        return parse(known, words, *more, **given)

    flags.FlagValues.__call__ = parse_respelt
