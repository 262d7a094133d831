"""Runs a stored run's command again, on the project as it is now, so that it continues that run."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from rla import notices
from rla.analysis.stored import StoredRun, paths_of
from rla.checkpoints.listing import scan
from rla.errors import RunIsLiveError, UsageError
from rla.redaction.commands import fill_command, redact_command
from rla.run.origins.missing_checkpoints import HAS_CHECKPOINT
from rla.run.origins.resume_order import ResumeOrder
from rla.store import liveness
from rla.store.manifest import FINISHED, RUNNING, Manifest, read_manifest
from rla.store.paths import RunPaths
from rla.sweep.execution import own_environment
from rla.sweep.space import is_python


def resume(run: StoredRun, arguments: list[str], project: Path | None) -> int:
    """Returns the exit status."""
    paths = paths_of(run)
    try:
        manifest = read_manifest(paths.log)
    except FileNotFoundError:
        raise UsageError(f"RLAssistant stored {run.record_date}, without its command. See docs/migration.md.") from None
    _check_resumable(paths, manifest)
    command, cwd = _command(paths, manifest, arguments, project)
    if manifest.get("identity", {}).get("start_number"):
        notices.warn("the command started other runs before this one. They are started again, as the script says.")
    notices.show(sys.stderr, f"rla: in {cwd}: {notices.printable(shlex.join(redact_command(command)))}\n")
    order = ResumeOrder(str(paths.root), *paths[1:], manifest.get("attempt", 1), bool(arguments))
    status = _run(command, cwd, own_environment() | order.as_environment())
    if status == 0 and read_manifest(paths.log).get("attempt", 1) == order.attempt:
        raise UsageError(
            f"The command ended without continuing {run.record_date}. "
            f"If the script or its task has changed, pass resume={run.record_date!r} where it starts the run."
        )
    return status if status >= 0 else 128 - status


def _check_resumable(paths: RunPaths, manifest: Manifest) -> None:
    name = paths.record_date
    # On another machine, the start itself waits for a sign of life.
    if manifest["status"] == RUNNING and liveness.process_is_alive(manifest):
        raise RunIsLiveError(f"{name} is still running, as process {manifest['process']['pid']}. Stop that first.")
    if manifest.get("ranks", 1) > 1 and not _launch(manifest).get("command"):
        raise UsageError(
            f"{name} has {manifest['ranks']} ranks, and their launcher's command is not stored. "
            f"Launch it as before, with resume='auto' or resume={name!r} in the script."
        )
    if manifest["status"] == FINISHED and not (manifest.get(HAS_CHECKPOINT) or scan(paths.checkpoint)):
        raise UsageError(
            f"{name} is finished, and has no checkpoint here to go on from. "
            "If the remote has one, fetch it with `rla pull`. To repeat the run, use `rla rerun`."
        )


def _command(paths: RunPaths, manifest: Manifest, arguments: list[str], project: Path | None) -> tuple[list[str], Path]:
    launch, script = _launch(manifest), (manifest.get("source") or {}).get("script")
    stored = list(launch.get("command") or manifest.get("command") or ())
    is_notebook = any("ipykernel" in word or Path(word).name == "ipython" for word in stored[:4])
    is_worker = "--multiprocessing-fork" in stored
    if len(stored) < 2 or stored[1] == "-" or is_notebook or is_worker:
        raise UsageError(
            f"{paths.record_date} was started in a notebook, at a prompt or by a worker, so it has no command of "
            f"its own. Pass resume={paths.record_date!r} where the run starts."
        )
    command = fill_command(stored, arguments)
    if is_python(command[0]):
        command[0] = sys.executable
    was_at = Path(launch.get("project") or launch.get("cwd") or os.getcwd())
    is_at = Path(os.path.realpath(project or _present_place(was_at, paths.root, script)))
    cwd = Path(launch.get("cwd") or was_at)
    if cwd.is_relative_to(was_at):
        cwd = is_at / cwd.relative_to(was_at)
    elif is_at != was_at:
        # The command was typed outside the project, so its way to the script no longer holds.
        named = [index for index, word in enumerate(command) if script and Path(word).name == Path(script).name]
        for index in named[:1]:
            command[index] = str(is_at / str(script))
    prefix = re.compile(rf"(^|=){re.escape(str(was_at))}(?=[/\\]|$)")
    command[1:] = [prefix.sub(lambda match: match[1] + str(is_at), word) for word in command[1:]]
    return command, cwd if cwd.is_dir() else is_at


def _present_place(was_at: Path, root: Path, script: str | None) -> Path:
    """After a copy, the old project is still there. The one that holds the data root is meant."""
    here = Path(os.path.realpath("."))
    has_script = script is not None and (here / script).is_file()
    if was_at.is_dir() and not (has_script and root.is_relative_to(here) and not root.is_relative_to(was_at)):
        return was_at
    if script and not has_script:
        raise UsageError(f"The project is no longer in {was_at}. Go to where {script} is now, or pass --project.")
    return here


def _launch(manifest: Manifest) -> Manifest:
    return manifest.get("launch") or {}


def _run(command: list[str], cwd: Path, environment: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, cwd=cwd, env=environment)
    except OSError as error:
        raise UsageError(f"Cannot run {command[0]} ({error.strerror}). Put it on the PATH.") from None
    # The terminal sends Ctrl-C to the script too. A scheduler's signals come here, and the script needs them to save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for name in ("SIGTERM", "SIGUSR1"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda number, _: process.send_signal(number))
    return process.wait()
