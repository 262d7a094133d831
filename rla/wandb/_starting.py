"""`wandb.init`, and the run that the module's other calls go to."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from typing import Any

from rla.capture import recording as recordings
from rla.capture import tf_summaries, workers, writers
from rla.capture.recording import Recording
from rla.capture.settings import capture_settings
from rla.errors import RlaError, RunIsLiveError
from rla.run import scope
from rla.run.request import AUTO
from rla.runtime import process
from rla.store import finder
from rla.store.assignment import current_assignment
from rla.stored.run import StoredRun, wandb_entry
from rla.text.redaction import redact
from rla.wandb._config import DEFAULTS_FILE, Config, Summary, read_config
from rla.wandb._idle import Error, Settings, generate_id, without_keys
from rla.wandb._run import Run, as_name, as_tags
from rla.wandb._unknown import warn_once

#: By argument of `init`: its name among the settings, and its environment variable.
_SETTINGS = {
    "entity": ("entity", "WANDB_ENTITY"),
    "project": ("project", "WANDB_PROJECT"),
    "id": ("run_id", "WANDB_RUN_ID"),
    "name": ("run_name", "WANDB_NAME"),
    "notes": ("run_notes", "WANDB_NOTES"),
    "tags": ("run_tags", "WANDB_TAGS"),
    "group": ("run_group", "WANDB_RUN_GROUP"),
    "job_type": ("run_job_type", "WANDB_JOB_TYPE"),
    "mode": ("mode", "WANDB_MODE"),
    "resume": ("resume", "WANDB_RESUME"),
    "reinit": ("reinit", ""),
    "sync_tensorboard": ("sync_tensorboard", ""),
}

#: Oldest first.
_runs: list[Run] = []
#: What a script sets before `init`.
_early_config = Config()
_syncs_tensorboard = False


def active() -> Run | None:
    _runs[:] = [run for run in _runs if run._is_active]
    return _runs[-1] if _runs else None


def needed_for(call: str) -> Run:
    """A script that has called `rla.start` needs no `init`."""
    if run := active():
        return run
    recording = recordings.open_recording()
    if recording is None or recording.exit_code is not None:
        raise Error(f"{call} needs a run. Call wandb.init() first.")
    return init()


def config_or_summary(name: str) -> Any:
    if run := active():
        return getattr(run, name)
    return _early_config if name == "config" else Summary()


def sync_tensorboard(*args: Any, **kwargs: Any) -> None:
    """For every run from now on."""
    global _syncs_tensorboard
    _syncs_tensorboard = True
    if recording := recordings.open_recording():
        _take_events(recording)


def init(entity: str | None = None, project: str | None = None, *, config: Any = None, **options: Any) -> Run:
    """Starts a run whose task is `project`. If the script has a run open from `rla.start`, it takes that one.

    Other arguments than these make no difference: `id`, `name`, `notes`, `tags`, `group`, `job_type`, `mode`, `resume`,
    `reinit`, `settings`, `sync_tensorboard`, `config_include_keys` and `config_exclude_keys`.
    """
    settings = _read_settings({"entity": entity, "project": project, **options})
    with recordings.lock:
        if previous := _make_way(settings.reinit):
            return previous
        values = _read_values(config, options.get("config_include_keys"), options.get("config_exclude_keys"))
        # Scripts are run with wandb disabled to keep them off the network. `rla run` asks for a record all the same.
        if settings.mode == "disabled" and capture_settings() is None:
            settings.run_id = settings.run_id or generate_id()
            run = Run(None, settings, values)
        else:
            run = _start(settings, values)
        _runs.append(run)
    return run


def _read_settings(given: Mapping[str, Any]) -> Settings:
    held = given.get("settings") or {}
    settings = Settings(**(held if isinstance(held, Mapping) else vars(held)))
    for argument, (name, variable) in _SETTINGS.items():
        choices = (given.get(argument), getattr(settings, name), os.environ.get(variable) or None)
        setattr(settings, name, next((value for value in choices if value is not None), None))
    tags = settings.run_tags or ()
    settings.run_tags = tuple(tags.split(",") if isinstance(tags, str) else tags)
    settings.run_id = settings.run_id and str(settings.run_id)
    settings.project = str(settings.project) if settings.project else recordings.task_for(None)
    settings.sync_tensorboard = settings.sync_tensorboard or given.get("tensorboard") or _syncs_tensorboard
    return settings


def _read_values(config: Any, include: Any, exclude: Any) -> dict[str, Any]:
    given = read_config(config)
    kept = {
        key: value for key, value in given.items() if (not include or key in include) and key not in (exclude or ())
    }
    values = read_config(DEFAULTS_FILE if os.path.isfile(DEFAULTS_FILE) else None) | dict(_early_config) | kept
    _early_config.clear()
    return values


def _make_way(reinit: Any) -> Run | None:
    """The run that `init` returns again, if there is one."""
    previous = active()
    if previous is None or previous._pid != os.getpid() or reinit == "create_new":
        return None
    is_default = reinit in (None, "default")
    if reinit in (True, "finish_previous") or (is_default and process.is_interactive()):
        scope.make_way()
        for run in _runs[::-1]:
            run.finish()
        return None
    return previous


def _start(settings: Settings, values: dict[str, Any]) -> Run:
    recording, first_step = _recording_to_take(), None
    name, tags = as_name(settings.run_name), as_tags(settings.run_tags)
    if recording:
        recording.add_params(without_keys(values))
        recording.run.labels.begin(recording.run.request._replace(name=name, tags=tags))
    else:
        recording, first_step = _open(settings, without_keys(values), name=name, tags=tags)
        values = recording.run.description.values | values if first_step is not None else values
    lease = recording.run.lease
    # A resumed script names its folders after the id.
    settings.run_id = settings.run_id or lease.manifest.get("wandb", {}).get("id") or generate_id()
    described = {"id": settings.run_id, "entity": settings.entity, "group": settings.run_group}
    entry = described | {"job_type": settings.run_job_type}
    if recording.run.status.is_open:
        given = {key: redact(str(value)) if value else None for key, value in entry.items()}
        lease.update({"wandb": lease.manifest.get("wandb", {}) | given})
    if settings.sync_tensorboard:
        _take_events(recording)
    run = Run(recording, settings, values, first_step)
    if settings.run_notes:
        run.notes = settings.run_notes
    return run


def _recording_to_take() -> Recording | None:
    """The run of `rla.start`, of a writer that logged before `init`, or of the script that a worker imports again."""
    recording = recordings.open_recording()
    if recording is None and workers.is_importing_script():
        joined = workers.join_parents_run()
        return recordings.of(joined) if joined else None
    if recording is None or not recording.run.status.is_open:
        return None
    if recording.exit_code is not None:
        recording.make_way()
        return _recording_to_take()
    is_taken = recording.is_own and "wandb" in recording.run.lease.manifest
    return None if is_taken or (recording.run.opening.is_worker and not workers.is_importing_script()) else recording


def _open(settings: Settings, values: dict[str, Any], **labels: Any) -> tuple[Recording, int | None]:
    """Also returns the next step, if the run is an earlier one."""
    if earlier := _find_earlier(settings):
        # A sweep decides for itself which run a trial goes on with.
        resume = AUTO if current_assignment() else earlier
        try:
            recording = recordings.start(settings.project, values, resume=resume, may_change=tuple(values), **labels)
        except RunIsLiveError:
            warn_once("live", f"the run with the id {settings.run_id!r} is still running, so this is a new one.")
        else:
            if recording.run.lease.number == 1:
                return recording, None
            has_rows = recording.run.folder.flush()
            return recording, recording.run.folder.furthest_step() + 1 if has_rows else 0
    return recordings.start(settings.project, values, **labels), None


def _find_earlier(settings: Settings) -> StoredRun | None:
    if not settings.run_id or settings.resume in (None, False, "never"):
        return None
    for paths in reversed(finder.list_runs(recordings.data_root(), recordings.task_for(settings.project))):
        with contextlib.suppress(OSError, RlaError):
            if wandb_entry(stored := StoredRun(paths)).get("id") == settings.run_id:
                return stored
    if settings.resume == "must":
        warn_once("must", f"no run in {recordings.data_root()} has the id {settings.run_id!r}, so this is a new one.")
    return None


def _take_events(recording: Recording) -> None:
    recording.takes_events = True
    writers.listen()
    tf_summaries.listen()
