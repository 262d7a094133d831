"""`rla run`."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from typing import NoReturn

import click

from rla.capture.settings import NOTHING_RECORDED, CaptureSettings
from rla.cli.selection import explained, root_option
from rla.config import CONFIG_FILE, default_config_file, load_config
from rla.errors import StorageError, UsageError
from rla.runtime import process
from rla.store.atomic import make_folder, unique_token
from rla.store.paths import absolute, task_folder
from rla.stored.reading.notes import as_name, as_tags
from rla.text import notices

# It waits for the end of its input, which comes when the command and all its children have ended.
_WATCHER = 'exec 3<&0; (read line <&3; [ -e "$1" ] || echo "$2" >&2; rm -f "$1") >/dev/null &'


@click.command(context_settings={"allow_interspersed_args": False})
@root_option
@click.option("--task", help="[default: the script's wandb project, or else its own name]")
@click.option("--name", help="The run's name.  [default: the one given to wandb]")
@click.option("--tag", "tags", multiple=True, help="A tag for the run.")
@click.option("--config", metavar="YAML", help=f"The private YAML.  [default: {CONFIG_FILE}, if it exists]")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def run(
    command: tuple[str, ...], root: str, task: str | None, name: str | None, tags: tuple[str, ...], config: str | None
) -> None:
    """Record an unchanged Python script as a run.

    For example: rla run -- python train.py. What the script gives to wandb or to a TensorBoard writer becomes the
    run's parameters and metrics. Nothing is sent to W&B. Output, signals and the exit status pass through.

    This records a run, and cannot resume it. Resuming needs three lines in the script: see docs/resumable.md.
    """
    if config is None:
        config = default_config_file()
    # Once the script trains, a mistake in these could only be a warning.
    with explained():
        load_config(config)
        if task is not None:
            task_folder(task)
        settings = CaptureSettings(
            root=str(absolute(root)),
            marker=os.path.join(tempfile.gettempdir(), f"rla-run-{unique_token()}"),
            launcher=os.getppid() if os.name == "posix" else os.getpid(),
            task=task,
            config=config and str(absolute(config)),
            name=as_name(name),
            tags=as_tags(tags),
        )
        _check_program(command[0])
        _check_root(root)
        if os.name == "posix":
            _become(command, settings)
        _run_as_child(command, settings)


def _check_program(program: str) -> None:
    if not shutil.which(program):
        hint = f" Start it with Python: rla run -- python {program}" if program.endswith(".py") else ""
        raise UsageError(f"Cannot run {program[:200]!r}: there is no such program, or it is not executable.{hint}")


def _check_root(root: str) -> None:
    try:
        make_folder(absolute(root))
        tempfile.TemporaryFile(dir=absolute(root)).close()
    except OSError as error:
        raise StorageError(f"Cannot write to {root} ({error.strerror}). Choose another folder with --root.") from None


def _become(command: Sequence[str], settings: CaptureSettings) -> NoReturn:
    """With no process in between, signals, the terminal and the exit status are the script's own."""
    reading, writing = os.pipe()
    watcher = ["/bin/sh", "-c", _WATCHER, "rla", settings.marker, f"rla: warning: {NOTHING_RECORDED}"]
    subprocess.run(watcher, stdin=reading, start_new_session=True, check=False)
    os.set_inheritable(writing, True)
    # Python ignores these, and the command would inherit that.
    process.handle(process.signals("SIGPIPE", "SIGXFSZ"), signal.SIG_DFL)
    try:
        os.execvpe(command[0], list(command), settings.added_to(os.environ))
    except OSError as error:
        open(settings.marker, "wb").close()
        raise UsageError(f"Cannot run {command[0]} ({error.strerror}). Start it with its interpreter.") from None


def _run_as_child(command: Sequence[str], settings: CaptureSettings) -> NoReturn:
    from rla.sweep.resume import run_in_foreground

    status = run_in_foreground(list(command), absolute("."), settings.added_to(os.environ)).returncode
    try:
        os.remove(settings.marker)
    except FileNotFoundError:
        notices.warn(NOTHING_RECORDED)
    raise SystemExit(status)
