"""One launch of a sweep: starts it, watches it, and says how it ended."""

from __future__ import annotations

import contextlib
import shlex
import signal
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rla.cli.output import counted, say
from rla.cli.sweep.display import Display, show_report
from rla.cli.sweep.winner import describe_result, describe_search
from rla.cli.sweep.work import Work
from rla.config import load_config
from rla.errors import ConfigError
from rla.runtime import process
from rla.store.manifest import FAILED, FINISHED
from rla.sweep import launcher
from rla.sweep.attempts import count_failures
from rla.sweep.backends import Backend, make_backend
from rla.sweep.execution import source_folder
from rla.sweep.folder import Launch
from rla.sweep.passwords import as_stored
from rla.sweep.process import POLL_SECONDS
from rla.sweep.search.plan import Plan
from rla.sweep.status import TrialReport, Watcher
from rla.sweep.workspace import WorkspaceTemplate
from rla.text.redaction.commands import mask_command

if TYPE_CHECKING:
    from rla.sweep.search.searcher import Searcher

MAX_REPORT_ROWS = 40


def show_plan(work: Work) -> None:
    settings, sweep = work.settings, work.sweep
    load_config(settings.config)
    launcher.check_same_command(sweep, settings.command)
    masked = mask_command(settings.command)
    trials = [as_stored(masked, trial) for trial in launcher.with_recorded_ids(sweep, settings.command, work.trials)]
    if settings.is_search:
        say(f"{sweep.name}: {describe_search(settings)}. A trial might be:\n{shlex.join(trials[0].command)}")
        say("Nothing was started.")
        return
    pairs = list(zip(trials, Watcher(sweep, trials).look(), strict=True))
    say("\n".join(f"{trial.id}  {report.status:<11}  {shlex.join(trial.command)}" for trial, report in pairs))
    left = sum(report.status != FINISHED for _, report in pairs)
    say(f"{sweep.name}: {counted(len(trials), 'trial')}, {left:,} not finished. Nothing was started.")


def launch_and_watch(work: Work, new_source: bool, detach: bool) -> int:
    """Returns the exit status."""
    settings, sweep = work.settings, work.sweep
    if detach and settings.backend != "slurm":
        raise ConfigError(
            "--detach is for --backend slurm. The others need their launcher: run it in tmux, or with nohup."
        )
    config = load_config(settings.config)
    backend = make_backend(settings, config)
    trials = launcher.with_recorded_ids(sweep, settings.command, work.trials)
    launch = launcher.prepare(settings, config, trials, new_source, work.extends)
    searcher = None
    if settings.is_search:
        from rla.sweep.search.preparing import with_fresh_retries
        from rla.sweep.search.searcher import Searcher

        launch = with_fresh_retries(launch, Plan.of(settings))
        say(f"{sweep.name}: {describe_search(settings)}. The trials' output is under {sweep.folder}")
        searcher = Searcher(launch, settings, backend.at_a_time)
        jobs, watcher = searcher.advance(), Watcher(sweep, searcher.trials, searcher.plan.objective)
    else:
        jobs, watcher = launcher.due_jobs(launch, trials), Watcher(sweep, trials)
        say(
            f"{sweep.name}: {counted(len(trials), 'trial')}, {len(jobs):,} to run. Their output is under {sweep.folder}"
        )
    signals = list[int]()
    if jobs:
        template = WorkspaceTemplate(source_folder(launch))
        with template.warning_of_writes(), Display(watcher) as display, contextlib.ExitStack() as stack:
            stack.enter_context(_noting(signals))
            backend.start(launch, jobs)
            stack.enter_context(_noting(signals))  # Ray installs handlers of its own
            if detach and not signals:
                say("Submitted. Follow it with `rla sweep status`.")
                if searcher:
                    say("Only a launcher chooses more trials. Launch again once these have ended.")
                return 0
            _watch(launch, backend, searcher, display, signals)
    reports = watcher.look()
    show_report(sweep, reports, MAX_REPORT_ROWS)
    is_done = _conclude_search(launch, searcher) if searcher else _conclude(launch, reports)
    if is_done:
        return 0
    return 128 + signals[0] if signals else 1


def _watch(launch: Launch, backend: Backend, searcher: Searcher | None, display: Display, signals: list[int]) -> None:
    """Returns once the back end has no job left."""
    answered, is_closed = 0, False
    while True:
        if not is_closed and (not searcher or searcher.is_over):
            backend.close()
            is_closed = True
        is_idle = backend.wait(searcher.pause if searcher else POLL_SECONDS)
        if len(signals) > answered and (searcher or not is_idle):
            answered = len(signals)
            display.note("Killing the trials." if answered > 1 else "Trials are saving. Ctrl-C again kills them.")
            launcher.cancel(launch.sweep, at_once=answered > 1)
        if searcher and not is_closed and not launch.is_cancelled:
            jobs = searcher.advance()
            backend.add(jobs)
            is_idle = is_idle and not jobs
            if searcher.obstacle:
                launcher.cancel(launch.sweep, at_once=False)
        if is_idle:
            return
        display.update()


def _conclude(launch: Launch, reports: Sequence[TrialReport]) -> bool:
    if all(report.status == FINISHED for report in reports):
        return True
    say(f"\n{_advice(launch, reports)}")
    return False


def _conclude_search(launch: Launch, searcher: Searcher) -> bool:
    from rla.sweep.search.result import read_result

    if searcher.obstacle:
        raise ConfigError(searcher.obstacle)
    result = read_result(launch.sweep)
    assert result
    say(f"\n{describe_result(launch.sweep, result)}")
    if not searcher.is_over:
        say("\nRun the same command again to go on.")
    return result.is_complete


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
