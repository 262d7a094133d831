"""Runs a stored run's command again, on the project as it is now, so that it continues that run."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from rla.capture.settings import CaptureSettings
from rla.config import default_config_file
from rla.errors import RunIsLiveError, UsageError
from rla.run.opening.missing_checkpoints import has_checkpoint
from rla.run.opening.resume_order import ResumeOrder
from rla.runtime.process import END_SIGNALS, FORWARDED, handling, unless_ignored
from rla.store import liveness
from rla.store.manifest import FINISHED, RUNNING, Manifest, read_manifest
from rla.store.params import flatten
from rla.store.paths import RunPaths
from rla.stored.run import StoredRun, paths_of, shared_paths
from rla.sweep.execution import own_environment
from rla.sweep.placeholders import is_python
from rla.sweep.switches import TRUTHS, grouped, with_switches
from rla.text import notices
from rla.text.redaction.commands import fill_command, redact_command


class StoredCommand:
    """Made ready to be run again where the project is now."""

    def __init__(self, manifest: Manifest) -> None:
        launch = manifest.get("launch") or {}
        self.words: list[str] = list(launch.get("command") or manifest.get("command") or ())
        #: A trial's command is whole. Otherwise only Python's own is known, without a launcher around it.
        self.is_whole = "command" in launch
        self.script: str | None = (manifest.get("source") or {}).get("script")
        self.project = Path(launch.get("project") or os.getcwd())
        self._cwd = Path(launch.get("cwd") or self.project)

    def words_in(self, project: Path, arguments: Sequence[str]) -> list[str]:
        """`arguments` give the masked values. Any others are added."""
        program, *rest = fill_command(self.words, arguments)
        prefix = re.compile(rf"(^|=){re.escape(str(self.project))}(?=[/\\])")
        rest = [prefix.sub(lambda match: match[1] + str(project), word) for word in rest]
        return [sys.executable if is_python(program) else program, *rest]

    def cwd_in(self, project: Path) -> Path:
        if self._cwd.is_relative_to(self.project):
            return project / self._cwd.relative_to(self.project)
        return self._cwd if self._cwd.is_dir() else project

    def point_at_script(self, words: list[str], project: Path) -> None:
        """However the command spelt the script's path."""
        if self.script is None:
            return
        named = [index for index, word in enumerate(words) if index and Path(word).name == Path(self.script).name]
        if named:
            words[named[0]] = str(project / self.script)


def run_in_foreground(command: list[str], cwd: Path, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Returns once it has ended."""
    try:
        process = subprocess.Popen(command, cwd=cwd, env={**environment, FORWARDED: "1"})
    except OSError as error:
        raise UsageError(f"Cannot run {command[0]} in {cwd} ({error.strerror}). Check that both exist.") from None
    # The terminal sends Ctrl-C to the script too. A scheduler's signals come here, and the script needs them to save.
    passed_on = unless_ignored(set(END_SIGNALS) - {signal.SIGINT})
    with handling([signal.SIGINT], signal.SIG_IGN), handling(passed_on, lambda number, _: process.send_signal(number)):
        process.wait()
    return process


def with_trials_switches(environment: dict[str, str], manifest: Manifest) -> dict[str, str]:
    """Not where the run records True for a typed False: that is how its script read the command, and must again."""
    stored = StoredCommand(manifest)
    params = {key.replace("-", "_"): value for key, value in flatten(manifest["params"]).items()}
    typed = {}
    for _, name, text in grouped(stored.words if stored.is_whole else []):
        if name and (TRUTHS[text.lower()] or params.get(name.replace("-", "_")) is not True):
            typed[name] = text
    return with_switches(environment, typed)


def as_captured(environment: dict[str, str], run: StoredRun, manifest: Manifest) -> dict[str, str]:
    """Without that, the command of `rla run` would record nothing, and would talk to the real W&B."""
    if not manifest.get("captured"):
        return environment
    file = default_config_file()
    config = file and os.path.abspath(file)
    stored = flatten(manifest["params"]) | manifest["params"]
    cell = {name: stored.get(name) for name in manifest.get("trial_params", ())}
    settings = CaptureSettings(str(paths_of(run).root), os.devnull, os.getpid(), run.task, config, cell=cell)
    return settings.added_to(environment)


def resume(run: StoredRun, arguments: list[str], project: Path | None) -> int:
    """Returns the exit status."""
    paths = shared_paths(run)
    try:
        manifest = read_manifest(paths.log)
    except FileNotFoundError:
        raise UsageError(f"RLAssistant stored {run.record_date}, without its command. See docs/migration.md.") from None
    _check_resumable(run.record_date, paths, manifest)
    command, cwd = _command(paths_of(run), StoredCommand(manifest), arguments, project)
    if batch := run.batch:
        notices.show(sys.stderr, f"rla: the {batch['size']:,} runs of its batch share a checkpoint, so all go on.\n")
    if manifest.get("identity", {}).get("start_number"):
        notices.warn("the command started other runs before this one. They are started again, as the script says.")
    notices.show(sys.stderr, f"rla: in {cwd}: {notices.printable(shlex.join(redact_command(command)))}\n")
    order = ResumeOrder(str(paths.root), *paths[1:], manifest.get("attempt", 1), redact_command(arguments))
    environment = with_trials_switches(own_environment() | order.as_environment(), manifest)
    environment = as_captured(environment, run, manifest)
    status = run_in_foreground(command, cwd, environment).returncode
    if status == 0 and read_manifest(paths.log).get("attempt", 1) == order.attempt:
        raise UsageError(
            f"The command ended without continuing {run.record_date}. "
            f"If the script or its task has changed, pass resume={run.record_date!r} where it starts the run."
        )
    return status if status >= 0 else 128 - status


def _check_resumable(name: str, paths: RunPaths, manifest: Manifest) -> None:
    # On another machine, the start itself waits for a sign of life.
    if manifest["status"] == RUNNING and liveness.process_is_alive(manifest):
        pid = (manifest["process"] or {}).get("pid")
        raise RunIsLiveError(f"{name} is still running, as process {pid}. Stop that first.")
    if manifest.get("ranks", 1) > 1 and not StoredCommand(manifest).is_whole:
        raise UsageError(
            f"{name} has {manifest['ranks']} ranks, and their launcher's command is not stored. "
            f"Launch it as before, with resume='auto' or resume={name!r} in the script."
        )
    if "imported" in manifest:
        raise UsageError(f"{name} was imported, so it has no script or checkpoint to go on from. Start a new run.")
    if manifest["status"] == FINISHED and not has_checkpoint(paths, manifest):
        raise UsageError(
            f"{name} is finished, and has no checkpoint here to go on from. "
            "If the remote has one, fetch it with `rla pull`. To repeat the run, use `rla rerun`."
        )


def _command(
    paths: RunPaths, stored: StoredCommand, arguments: list[str], project: Path | None
) -> tuple[list[str], Path]:
    words = stored.words
    is_notebook = any("ipykernel" in word or Path(word).name == "ipython" for word in words[:4])
    if len(words) < 2 or words[1] == "-" or is_notebook or "--multiprocessing-fork" in words:
        raise UsageError(
            f"{paths.record_date} was started in a notebook, at a prompt or by a worker, so it has no command of "
            f"its own. Pass resume={paths.record_date!r} where the run starts."
        )
    is_at = Path(os.path.realpath(project or _present_place(stored, paths.root)))
    command = stored.words_in(is_at, arguments)
    if is_at != stored.project and stored.script and (is_at / stored.script).is_file():
        stored.point_at_script(command, is_at)
    return command, stored.cwd_in(is_at)


def _present_place(stored: StoredCommand, root: Path) -> Path:
    """After a copy, the old project is still there. The one that holds the data root is meant."""
    was_at, here = stored.project, Path(os.path.realpath("."))
    has_script = stored.script is not None and (here / stored.script).is_file()
    is_copy = has_script and root.is_relative_to(here) and not root.is_relative_to(was_at)
    if was_at.is_dir() and not is_copy:
        return was_at
    if stored.script and not has_script:
        raise UsageError(f"The project is no longer in {was_at}. Go to where {stored.script} is, or pass --project.")
    return here
