"""The work of `rla sweep`: from its options to its exit status."""

from __future__ import annotations

import contextlib
import shlex
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rla.cli.output import counted, say
from rla.cli.sweep.display import Display, show_report
from rla.config import default_config_file, load_config
from rla.errors import ConfigError
from rla.runtime import process
from rla.store.manifest import FAILED, FINISHED
from rla.store.paths import absolute
from rla.sweep import launcher
from rla.sweep.attempts import count_failures
from rla.sweep.backends import make_backend
from rla.sweep.execution import source_folder
from rla.sweep.folder import Launch, Sweep
from rla.sweep.passwords import as_stored
from rla.sweep.process import POLL_SECONDS
from rla.sweep.settings import Settings, read_setting
from rla.sweep.settings_file import read_settings_file
from rla.sweep.space import trials_of
from rla.sweep.status import TrialReport, Watcher
from rla.sweep.values import split_cell, split_pair, split_values
from rla.sweep.workspace import WorkspaceTemplate
from rla.text.redaction.commands import mask_command

MAX_REPORT_ROWS = 40

_BY_NAME: dict[str, Callable[[str], Any]] = {"grid": split_values, "random": str, "options": str}


def settings_from(file: str | None, given: dict[str, Any]) -> Settings:
    values = read_settings_file(Path(file)) if file else {}
    for key, value in given.items():
        if value is None or value == ():
            continue
        if key in _BY_NAME:
            pairs = [split_pair(text if key != "options" or "=" in text else f"{text}=") for text in value]
            if len(dict(pairs)) < len(pairs):
                raise ConfigError(
                    f"A name is given twice to --{key.removesuffix('s')}. Put its values in one, with commas."
                )
            values[key] = values.get(key, {}) | read_setting(key, {name: _BY_NAME[key](text) for name, text in pairs})
        elif key == "trials":
            values[key] = list(map(split_cell, value))
        else:
            values[key] = read_setting(key, list(value) if key == "command" else value)
    if not values.get("command"):
        raise ConfigError("There is no command. Put it last, after two dashes: rla sweep ... -- python train.py")
    if "name" not in values:
        script = next((word for word in values["command"] if word.endswith((".py", ".sh"))), values["command"][0])
        values["name"] = read_setting("name", Path(file or script).stem)
    values.setdefault("config", default_config_file())
    return Settings(**values)


def show_plan(settings: Settings) -> None:
    trials, sweep = trials_of(settings), Sweep(absolute(settings.root), settings.name)
    load_config(settings.config)
    launcher.check_same_command(sweep, settings.command)
    masked = mask_command(settings.command)
    trials = [as_stored(masked, trial) for trial in launcher.with_recorded_ids(sweep, settings.command, trials)]
    pairs = list(zip(trials, Watcher(sweep, trials).look(), strict=True))
    say("\n".join(f"{trial.id}  {report.status:<11}  {shlex.join(trial.command)}" for trial, report in pairs))
    left = sum(report.status != FINISHED for _, report in pairs)
    say(f"{sweep.name}: {counted(len(trials), 'trial')}, {left:,} not finished. Nothing was started.")


def launch_and_watch(settings: Settings, new_source: bool, detach: bool) -> int:
    """Returns the exit status."""
    if detach and settings.backend != "slurm":
        raise ConfigError(
            "--detach is for --backend slurm. The others need their launcher: run it in tmux, or with nohup."
        )
    trials, config = trials_of(settings), load_config(settings.config)
    backend = make_backend(settings, config)
    trials = launcher.with_recorded_ids(Sweep(absolute(settings.root), settings.name), settings.command, trials)
    launch = launcher.prepare(settings, config, trials, new_source)
    sweep, jobs = launch.sweep, launcher.due_jobs(launch, trials)
    say(f"{sweep.name}: {counted(len(trials), 'trial')}, {len(jobs):,} to run. Their output is under {sweep.folder}")
    watcher, signals = Watcher(sweep, trials), list[int]()
    if jobs:
        template = WorkspaceTemplate(source_folder(launch))
        with template.warning_of_writes(), Display(watcher) as display, contextlib.ExitStack() as stack:
            stack.enter_context(_noting(signals))
            backend.start(launch, jobs)
            stack.enter_context(_noting(signals))  # Ray installs handlers of its own
            if detach and not signals:
                say("Submitted. Follow it with `rla sweep status`.")
                return 0
            answered = 0
            while not backend.wait(POLL_SECONDS):
                if len(signals) > answered:
                    answered = len(signals)
                    display.note(
                        "Killing the trials." if answered > 1 else "Trials are saving. Ctrl-C again kills them."
                    )
                    launcher.cancel(sweep, at_once=answered > 1)
                display.update()
    reports = watcher.look()
    show_report(sweep, reports, MAX_REPORT_ROWS)
    if all(report.status == FINISHED for report in reports):
        return 0
    say(f"\n{_advice(launch, reports)}")
    return 128 + signals[0] if signals else 1


def _advice(launch: Launch, reports: Sequence[TrialReport]) -> str:
    failed = [launch.sweep.trial_folder(report.trial) for report in reports if report.status == FAILED]
    spent = sum(count_failures(folder, launch.source) > launch.retries for folder in failed)
    lines = []
    if spent < sum(report.status != FINISHED for report in reports):
        lines.append("Run the same command again to go on.")
    if spent:
        lines.append(f"No retries are left for {counted(spent, 'trial')}. Raise --retries to try again.")
    if failed:
        lines.append("After mending the script, add --new-source.")
    if launch.backend == "slurm":
        lines.append(f"Slurm's own logs are in {launch.sweep.folder / 'slurm'}")
    return " ".join(lines)


def _noting(received: list[int]) -> contextlib.AbstractContextManager[None]:
    numbers = [signal.SIGINT, signal.SIGTERM, *process.unless_ignored(process.signals("SIGHUP"))]
    return process.handling(numbers, lambda number, frame: received.append(number))
