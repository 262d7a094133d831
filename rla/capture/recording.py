"""The run that takes what a script gives to other libraries. It opens when the script first logs, to get its name."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from rla.capture import arguments, workers
from rla.capture.folders import Folders
from rla.capture.repeats import Repeats
from rla.capture.restart import Restart
from rla.capture.settings import capture_settings
from rla.config import default_config_file, hydra, load_config
from rla.run import current, scope
from rla.run.lifecycle import OpenRun
from rla.run.request import RunRequest
from rla.run.run import open_for_steps
from rla.runtime import process
from rla.snapshot.selection import SourceOptions
from rla.store.manifest import FAILED, FINISHED, Manifest
from rla.store.paths import DEFAULT_ROOT, absolute
from rla.text import notices

#: Held while a run opens, and while a value is stored.
lock = threading.RLock()

_FOLDERS_FILE = "writer-folders.jsonl"
_recordings: dict[OpenRun, Recording] = {}


class Recording:
    def __init__(self, run: OpenRun) -> None:
        self.run = run
        self.repeats = Repeats()
        self.folders = Folders(run.own_directory("tmp_data") / _FOLDERS_FILE, run.lease.number)
        #: Whether rla has opened the run for the script. Otherwise it is the script's own, or another process's.
        self.is_own = False
        self.takes_events = capture_settings() is not None
        #: Those of wandb's config. A writer's table of them has lost their types.
        self.config_keys: set[str] = set()
        #: Under `--multirun`, one process runs many jobs, each in a folder of its own.
        self.hydra_job = hydra.output_dir()
        #: Set once the script has said that the run is over.
        self.exit_code: int | None = None
        self._has_remarked = run.opening.is_worker
        run.observers.before_close.add(self._note_failure)
        run.observers.on_end.add(lambda status: _recordings.pop(run, None))

    def add_params(self, values: Mapping[str, Any]) -> None:
        if self.run.status.is_open and not self.run.opening.is_worker:
            if values:
                self.run.description.add_params(values)
        elif not (self.run.status.has_ended or workers.is_importing_script()):
            self._warn_of_unstored(values)

    def _warn_of_unstored(self, values: Mapping[str, Any]) -> None:
        if new := [key for key in values if key not in self.run.lease.manifest["params"]]:
            listed = notices.first_of(new)
            text = f"a worker cannot add to the run's parameters: {listed}. Set them in the main process."
            self.run.folder.text.warn_once("worker's parameters", text)

    def remark_once(self, text: str) -> None:
        if not self._has_remarked:
            self._has_remarked = True
            notices.show(sys.stderr, notices.printable_lines(f"rla: {text}\n"))

    def watch(self, read: Callable[..., None]) -> None:
        """Calls it now and then, and before the run ends."""
        self.run.observers.on_heartbeat.add(read)
        self.run.observers.before_end.add(read)

    def finish(self, exit_code: int) -> None:
        """Under `rla run`, the run stays open for what the script still logs, and for its exit status."""
        if not self.is_own:
            return
        self.exit_code = exit_code
        self.run.folder.recorder.write_open_rows()
        if capture_settings() is None or workers.is_worker():
            self.end()
        elif self.run.scope.error_in_flight() is None:
            # Simulators such as Isaac Sim end the process from native code.
            self.run.lease.update({"declared_status": "failed" if exit_code else "finished"})

    def make_way(self) -> None:
        """For the next job's run. That shows which function is one job, and so how this one and the last have ended."""
        scope.make_way(self.run.request.task)
        self.run.end()

    def end(self) -> None:
        # In a `finally`, finishing does not mean that all went well.
        self.run.end(self.run.scope.error_in_flight())

    def _note_failure(self, last: Manifest) -> None:
        if self.exit_code and last["status"] == FINISHED:
            last["status"] = FAILED
            last["traceback"] = f"The script finished the run with exit code {self.exit_code}.\n"


def of(run: OpenRun) -> Recording:
    with lock:
        return _recordings.get(run) or _recordings.setdefault(run, Recording(run))


def open_recording() -> Recording | None:
    """That of the newest run which this process has open, or has joined."""
    return of(current.run) if current.run else None


def recording_for_events(folder: str | None = None, tags: Collection[str] = ()) -> Recording | None:
    """None if nothing asks for them. `folder` is the writer's, and `tags` are what it is about to write."""
    with lock:
        while current.run and workers.leave_if_ended(current.run):
            pass
        recording = open_recording()
        task = None
        if recording and _is_next_job(recording, folder, tags):
            task = recording.run.request.task
            recording.make_way()
            recording = open_recording()
        if recording or not capture_settings():
            return recording if recording and recording.takes_events else None
        if run := workers.join_parents_run():
            return of(run)
        recording = start(task, arguments.parsed_arguments())
        if not recording.hydra_job:
            # The call that happens to log first says nothing about when the script's work is over.
            recording.run.scope.leave()
        return recording


def _is_next_job(recording: Recording, folder: str | None, tags: Collection[str]) -> bool:
    if not (recording.is_own and recording.run.status.is_open):
        return False
    if recording.hydra_job and "wandb" not in recording.run.lease.manifest:
        return hydra.output_dir() not in (None, recording.hydra_job)
    return recording.exit_code is not None and folder is not None and recording.folders.begins_again(folder, tags)


def start(project: str | None, params: Mapping[str, Any], **options: Any) -> Recording:
    """`options` are fields of the request. What `rla run` was told comes before what the script says."""
    settings = capture_settings()
    added = arguments.lacking_from(params, settings.cell) if settings else {}
    params = {**params, **added}
    if settings:
        options["name"] = settings.name or options.get("name")
        options["tags"] = (*options.get("tags", ()), *settings.tags)
    config = load_config(settings.config if settings else default_config_file())
    is_shown = "stdout" in config.views
    # What the script prints stays as it is.
    config.values["LOG_USED"] = [view for view in config.views if view != "stdout"]
    request = RunRequest(
        task_for(project), params, data_root(), config, (), SourceOptions(), is_captured=True, **options
    )
    with lock:
        run = open_for_steps(request, {})
        recording = of(run)
        recording.is_own = True
        if added:
            run.lease.update({"trial_params": list(added)})
        if run.lease.is_owner and run.lease.number > 1:
            Restart(run, may_begin_anew=request.resume is None)
    if is_shown and not run.rank:
        notices.show(sys.stderr, notices.printable_lines(f"rla: {run.greeting()}\n"))
    return recording


def data_root() -> Path:
    settings = capture_settings()
    return absolute(settings.root if settings else DEFAULT_ROOT)


def task_for(project: str | None) -> str:
    settings = capture_settings()
    return (settings and settings.task) or project or _script_name()


def _script_name() -> str:
    module = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", None)
    name = module.removesuffix(".__main__") if module else Path(sys.argv[0] if sys.argv else "").stem
    return name if name and not name.startswith("-") else "python"


def _note_run(run: OpenRun) -> None:
    """Of each run that this process opens, the script's own too."""
    if run.opening.is_worker:
        return
    settings = capture_settings()
    if settings or run.request.is_captured:
        workers.publish(run)
    if settings:
        run.lease.update({"captured": True})
        with contextlib.suppress(OSError):
            Path(settings.marker).touch()
    earlier = [other for other in _recordings.values() if other.is_own and other.exit_code is None]
    if earlier and not run.request.is_captured:
        run.folder.text.warn(
            f"wandb.init or a TensorBoard writer had already opened the run {earlier[-1].run.paths.record_date}. "
            "To have one run, call rla.start before them."
        )


current.on_follow.append(_note_run)
# A child that was forked while another thread opened the run would inherit half of it.
process.hold_during_fork(lock)
