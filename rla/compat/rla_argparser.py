"""Command-line flags."""

import argparse
import contextlib

__all__ = ["arg_parser_postprocess", "boolean_flag"]


def boolean_flag(parser: argparse.ArgumentParser, name: str, default: bool = False, help: str | None = None) -> None:
    """Adds `--name` and `--no-name`."""
    dest = name.replace("-", "_")
    parser.add_argument(f"--{name}", action="store_true", dest=dest, default=default, help=help)
    parser.add_argument(f"--no-{name}", action="store_false", dest=dest, default=default)


def arg_parser_postprocess(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Adds `--info`, and the two flags that ExperimentLoader reads. One that the parser has already stays."""
    for flag, default, meaning in (
        ("--info", "default exp info", "a few words about this run"),
        ("--loaded_task_name", "", "the task of a run to go on from"),
        ("--loaded_date", "", "that run's record date, as YYYY/MM/DD/HH-MM-SS-ffffff"),
    ):
        with contextlib.suppress(argparse.ArgumentError):
            parser.add_argument(flag, default=default, help=meaning)
    return parser
