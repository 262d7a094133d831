"""`rla sweep` up to the point where a back end takes over, and `rla sweep cancel`."""

from __future__ import annotations

import re
import shlex
import threading
import time
from collections.abc import Sequence

from rla.config import Config
from rla.errors import ConfigError
from rla.snapshot.environment import learn_environment
from rla.store import liveness
from rla.store.assignment import read_links
from rla.store.manifest import FINISHED
from rla.store.paths import absolute
from rla.sweep.attempts import read_state
from rla.sweep.driver import Job, is_due
from rla.sweep.earlier_trials import as_they_began, with_ids_from_secrets
from rla.sweep.folder import Launch, Sweep, numbered
from rla.sweep.passwords import as_stored, holds_secrets
from rla.sweep.placeholders import CommandTemplate
from rla.sweep.process import POLL_SECONDS, Order, stop_tree
from rla.sweep.recorded import record_settings
from rla.sweep.search.plan import search_name
from rla.sweep.settings import Settings
from rla.sweep.source import LiveSource, check_command
from rla.sweep.space import Trial, identifying, spellings, template_of
from rla.text import notices
from rla.text.redaction import knows_remote_password, learn, redact_remote_password, secrets_in
from rla.text.redaction.commands import mask_command, secrets_of


def prepare(settings: Settings, config: Config, trials: list[Trial], new_source: bool, extends: bool = False) -> Launch:
    """Freezes the source if need be, and records the launch. For a search, `trials` is only an example."""
    sweep, command = Sweep(absolute(settings.root), settings.name), list(settings.command)
    words = spellings(settings, [] if settings.is_search else trials)
    check_command(words)
    is_new_command = check_same_command(sweep, command)
    masked = mask_command(command)
    learn(secret for trial in trials if holds_secrets(masked, trial) for secret in secrets_of(trial.command))
    learn_environment()
    live = LiveSource(words, config, sweep.root)
    template = template_of(settings, [trial.params for trial in trials])
    _warn_of_values_not_passed(template, live)
    _warn_of_values_lost(template, trials)
    _refuse_what_would_be_stored(settings, trials)
    sweep.create()
    number = max(numbered(sweep.sources), default=0)
    frozen = sweep.sources / str(number)
    changed = live.changes_since(frozen) if number else []
    if not number or is_new_command or new_source:
        number += 1
        live.freeze(sweep.sources / str(number))
    elif live.has_moved_since(frozen):
        number += 1
        live.adopt(frozen, sweep.sources / str(number))
    if changed and not (is_new_command or new_source):
        listed = notices.first_of(changed)
        notices.warn(
            f"the project has changed since the sweep froze its source ({listed}). Trials go on with the frozen one. "
            "To run the unfinished ones with the changes, add --new-source."
        )
    launch = Launch(sweep, Launch.new_id(), masked, settings.backend, number, settings.retries, settings.grace)
    if settings.capture:
        launch = launch._replace(capture=True, config=str(config.path) if config.path else None)
    launch = launch._replace(extends=extends)
    if settings.is_search:
        launch, trials = launch._replace(search=search_name(settings)), []
    record_settings(launch, settings)
    launch.write([as_stored(masked, trial) for trial in trials])
    return launch


def _warn_of_values_not_passed(template: CommandTemplate, live: LiveSource) -> None:
    """With `--out runs/{lr}`, each trial would have a folder of its own and the script's default rate."""
    code = [data for place, data in live.files.items() if place.suffix == ".py"]
    for name in sorted(template.only_labels):
        spelt = re.escape(name.replace("-", "_")).replace("_", "[-_]")
        declared = re.compile(rf"""(?m)["']--{spelt}["']|DEFINE_\w+\(\s*["']{spelt}["']|^    {spelt}: \w.*=""".encode())
        if any(map(declared.search, code)):
            notices.warn(
                f"{name} only fills in {{{name}}} in the command, and the project has an option of that name. "
                f"If the script needs the value too, add --{name} '{{{name}}}' to the command."
            )


def _warn_of_values_lost(template: CommandTemplate, trials: Sequence[Trial]) -> None:
    """With `sh -c 'python train.py --lr {lr}'`, every seed would be the script's own."""
    if not template.loses_arguments():
        return
    if names := list(dict.fromkeys(name for trial in trials for name in template.rest_of(trial.params))):
        notices.warn(
            f"the shell's code does not pass on all that is added to the command ({notices.first_of(names)}). "
            f'Write {{{names[0]}}} in it, or end it with "$@" and one more word: sh -c \'... "$@"\' sh'
        )


def _refuse_what_would_be_stored(settings: Settings, trials: Sequence[Trial]) -> None:
    lines = (" ".join(trial.command) for trial in trials if knows_remote_password())
    if any(redact_remote_password("", line) != line for line in lines):
        raise ConfigError(
            "The command holds the remote's password, and would be stored. Pass the private YAML instead."
        )
    for key, value in settings.options.items():
        if settings.backend == "slurm" and secrets_in(key, value):
            raise ConfigError(
                f"The option {key} holds a secret, and would be stored in the batch script. "
                "Export the variable in this shell instead: Slurm passes it on."
            )


def with_recorded_ids(sweep: Sweep, command: Sequence[str], trials: list[Trial]) -> list[Trial]:
    """A trial that an earlier version recorded keeps its id, and once it has begun its command."""
    return as_they_began(sweep, command, with_ids_from_secrets(sweep, command, trials))


def check_same_command(sweep: Sweep, command: Sequence[str]) -> bool:
    """True if the command replaces one that never got anywhere, such as one with a typing error."""
    launches = sweep.launches()
    if not launches or identifying(launches[-1].command) == identifying(command):
        return False
    for trial in sweep.trials():
        folder = sweep.trial_folder(trial.id)
        state = read_state(folder)
        if state.is_held or state.status == FINISHED or read_links(folder):
            other = shlex.join(mask_command(launches[-1].command))
            raise ConfigError(
                f"The sweep {sweep.name!r} has trials of another command: {other}\nUse that command, or another --name."
            )
    return True


def due_jobs(launch: Launch, trials: Sequence[Trial]) -> list[Job]:
    """Those that an earlier launcher left running come first, since they already take up the machine."""
    due = []
    for trial in trials:
        state = read_state(launch.sweep.trial_folder(trial.id))
        job = Job(trial, state.attempt - state.is_held)
        if is_due(launch, job, state):
            due.append((not state.is_held, job))
    return [job for _, job in sorted(due, key=lambda entry: entry[0])]


def cancel(sweep: Sweep, at_once: bool) -> None:
    """Stops every launch. Trials may save first, unless `at_once`."""
    from rla.sweep.backends.slurm import cancel_jobs

    launches = sweep.launches()
    for launch in launches:
        launch.cancel(at_once)
    cancel_jobs(sweep, at_once)
    for trial in sweep.trials():
        state = read_state(sweep.trial_folder(trial.id))
        record = state.record
        has_holder = liveness.process_is_alive({"process": record.get("holder")})
        if state.is_held and not has_holder and liveness.process_is_alive(record):
            stopping = (record["process"]["pid"], lambda: Order.KILL if at_once else Order.STOP, launches[-1].grace)
            threading.Thread(target=stop_tree, args=stopping).start()


def await_trials(sweep: Sweep) -> None:
    """Returns once no process has any in hand."""
    for trial in sweep.trials():
        while read_state(sweep.trial_folder(trial.id)).is_held:
            time.sleep(POLL_SECONDS / 2)
