"""What `wandb.init` returns."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
import time
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace, TracebackType
from typing import Any

from rla.capture import recording as recordings
from rla.capture import workers
from rla.capture.recording import Recording
from rla.errors import ConfigError, RlaError
from rla.store.atomic import make_folder
from rla.stored.reading import notes
from rla.wandb._config import Config, Summary
from rla.wandb._files import Artifact, Files
from rla.wandb._history import History, items_of
from rla.wandb._idle import Settings, without_keys
from rla.wandb._unknown import Unknown, warn_once

#: Before the key of a summary's value, if a curve has that key.
_SUMMARY = "summary/"

_by_id: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()


class Run:
    """Without a recording it is disabled, and stores nothing."""

    def __init__(
        self, recording: Recording | None, settings: Settings, config: Mapping[str, Any], first_step: int | None = None
    ) -> None:
        """`first_step` is given for a run that is continued."""
        self.settings = self._settings = settings
        self.id: str = settings.run_id
        self.project: str = settings.project
        self.entity: str = settings.entity or ""
        self.group: str = settings.run_group or ""
        self.job_type: str = settings.run_job_type or ""
        self.sweep_id = None
        self.resumed = first_step is not None
        self.starting_step = first_step or 0
        self.start_time = time.time()
        self.disabled = recording is None
        self.offline = True
        self.config = Config(config, self._store_config)
        self.summary = Summary(on_change=self._store_summary)
        self._recording = recording
        self._history = History(recording, self.starting_step) if recording else None
        # A start that passes through a finished run changes none of its files.
        self._files = Files(recording.run) if recording and not recording.run.opening.is_finished else None
        self._logged_keys: set[str] = set()
        #: Assigned before anything was logged. They may be only the first values of curves to come.
        self._early_summary: dict[str, Any] = {}
        self._is_finished = False
        self._pid = os.getpid()
        if recording:
            recording.config_keys.update(config)
            recording.run.observers.before_end.add(self._complete)
            settings.sync_dir = str(recording.run.folder.path)
        settings.files_dir = self.dir if recording else None
        if recording and self.resumed:
            self._recall_summary(recording)
        _by_id[self.id] = self

    def __repr__(self) -> str:
        return f"<wandb run {self.id} on rla>"

    def __reduce__(self) -> tuple[Any, ...]:
        """In a worker that receives it, it logs to the same run."""
        log_dir = self._recording and str(self._recording.run.folder.path)
        return _receive, (log_dir, self.settings, dict(self.config), self.step)

    def __deepcopy__(self, memo: object) -> Run:
        return self

    def __enter__(self) -> Run:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error and self._recording and self._recording.is_own:
            self._recording.run.end(error)
        self.finish()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return Unknown(f"wandb.run.{name}")

    @property
    def _is_active(self) -> bool:
        return not (self._is_finished or (self._recording and self._recording.run.status.has_ended))

    @property
    def name(self) -> str:
        return self.settings.run_name or self.id

    @name.setter
    def name(self, name: Any) -> None:
        self.settings.run_name = str(name)
        if self._recording:
            self._recording.run.labels.set_name(as_name(name))

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self.settings.run_tags or ())

    @tags.setter
    def tags(self, tags: Iterable[Any]) -> None:
        dropped = set(as_tags(self.tags))
        self.settings.run_tags = tags = (tags,) if isinstance(tags, str) else tuple(tags)
        if self._recording:
            labels = self._recording.run.labels
            labels.set_tags({*labels.tags} - dropped | {*as_tags(tags)})

    @property
    def notes(self) -> str | None:
        text: str | None = self.settings.run_notes
        return text

    @notes.setter
    def notes(self, text: Any) -> None:
        self.settings.run_notes = text
        if self._recording and self._recording.run.lease.is_owner:
            try:
                notes.set_note(self._recording.run.paths.log, str(text)[: notes.MAX_NOTE_LENGTH])
            except (OSError, RlaError) as error:
                warn_once("notes", f"the run's note is not stored. {error}")

    @property
    def dir(self) -> str:
        """The run's results directory. Scripts keep their models in it."""
        folder = self._files.folder if self._files else Path(tempfile.gettempdir(), f"rla-wandb-{self.id}")
        with contextlib.suppress(OSError):
            make_folder(folder)
        return str(folder)

    @property
    def url(self) -> str:
        return (self._recording.run.paths.log if self._recording else Path(self.dir)).as_uri()

    project_url = url

    @property
    def path(self) -> str:
        return "/".join(filter(None, [self.entity, self.project, self.id]))

    @property
    def step(self) -> int:
        return self._history.step if self._history else 0

    def get_url(self) -> str:
        return self.url

    get_project_url = get_url

    def project_name(self) -> str:
        return self.project

    def log(self, data: Any, step: Any = None, commit: bool | None = None, sync: Any = None) -> None:
        if not isinstance(data, Mapping):
            raise ConfigError(f"wandb.log takes a dict such as {{'reward': 1.0}}, not {type(data).__name__!r}.")
        if self._recording and self._recording.run.status.has_ended:
            warn_once(
                ("late", self.id), "wandb.log came after its run ended, so it is left out. Call wandb.init again."
            )
        elif self._history:
            items = items_of(data)
            self._history.log(items, step, commit)
            self._logged_keys.update(items)
            self._note_logged(data, items, self._history.step - 1 if step is None else step)

    def define_metric(self, name: str, step_metric: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Only `step_metric` matters. A run's summary always has each metric's last, least and greatest value."""
        if self._history and step_metric is not None:
            self._history.define(name, getattr(step_metric, "name", step_metric))
        return SimpleNamespace(name=name, step_metric=step_metric)

    def save(self, glob_str: Any = None, base_path: Any = None, policy: str = "live", **kwargs: Any) -> list[str]:
        return self._files.save(glob_str, base_path, policy) if self._files and glob_str else []

    def log_artifact(self, artifact_or_path: Any, name: Any = None, type: Any = None, *args: Any, **_: Any) -> Artifact:
        artifact = artifact_or_path
        if not isinstance(artifact, Artifact):
            path = Path(artifact_or_path)
            artifact = Artifact(name or path.name, type)
            (artifact.add_dir if path.is_dir() else artifact.add_file)(path)
        if self._files:
            self._files.log_artifact(artifact)
        return artifact

    def log_model(self, path: Any, name: Any = None, aliases: Any = None) -> None:
        self.log_artifact(path, name, "model")

    def finish(self, exit_code: int | None = None, quiet: Any = None) -> None:
        if self._is_active and self._recording and self._pid == os.getpid():
            self._complete()
            self._recording.finish(exit_code or 0)
        self._is_finished = True

    def watch(self, *args: Any, **kwargs: Any) -> None:
        """Gradients are not recorded, the source always is, and nothing waits for a preempted run."""

    unwatch = log_code = mark_preempting = _label = watch

    def _complete(self, *_: object) -> None:
        if self._history:
            self._history.end_step()
            early, self._early_summary = self._early_summary, {}
            if never_logged := {key: early[key] for key in early.keys() - self._curves()}:
                self._store_summary(never_logged, may_wait=False)
        if self._files:
            self._files.save_watched()

    def _store_config(self, values: dict[str, Any]) -> None:
        if self._recording:
            self._recording.config_keys.update(values)
            self._recording.add_params(without_keys(values))

    def _note_logged(self, data: Mapping[Any, Any], items: dict[str, Any], step: Any) -> None:
        now, latest = time.time(), self.summary._items
        latest |= {key: item for key, item in items.items() if not isinstance(item, list)}
        latest |= {key: dict(value) for key, value in data.items() if type(value) is dict}
        latest |= {"_step": step, "_timestamp": now, "_runtime": now - self.start_time}

    def _recall_summary(self, recording: Recording) -> None:
        stored = {key: facts["last"] for key, facts in recording.run.folder.flush().items()}
        assigned = {key.removeprefix(_SUMMARY): value for key, value in stored.items() if key.startswith(_SUMMARY)}
        self.summary._items.update(stored | assigned)
        self._logged_keys = stored.keys() - set(recording.run.lease.manifest.get("wandb", {}).get("assigned") or ())

    def _store_summary(self, values: dict[str, Any], may_wait: bool = True) -> None:
        """A metric's best value, say, is no point of its curve."""
        if not (self._history and self._recording) or self._recording.run.status.has_ended:
            return
        curves, items = self._curves(), items_of(values)
        if may_wait and not curves:
            self._early_summary |= items
            return
        self._early_summary = {key: item for key, item in self._early_summary.items() if key not in items}
        self._history.add_to_last_row({_SUMMARY + key if key in curves else key: item for key, item in items.items()})
        run = self._recording.run
        entry = run.lease.manifest.get("wandb", {})
        assigned = sorted({*(entry.get("assigned") or ()), *(items.keys() - curves)})
        if run.status.is_open and assigned != entry.get("assigned", []):
            run.lease.update({"wandb": entry | {"assigned": assigned}})

    def _curves(self) -> set[str]:
        return self._logged_keys | (self._recording.folders.tags() if self._recording else set())


def as_name(name: Any) -> str | None:
    """wandb takes any text, and a name must not end the run."""
    shown = "".join(character if character.isprintable() else " " for character in str(name or ""))
    return shown[: notes.MAX_NAME_LENGTH].strip() or None


def as_tags(tags: Iterable[Any]) -> tuple[str, ...]:
    words = (re.sub(r"[\s,]+", "-", as_name(tag) or "")[: notes.MAX_TAG_LENGTH] for tag in tags)
    return tuple(filter(None, words))[: notes.MAX_TAGS // 2]


def _receive(log_dir: str | None, settings: Settings, config: dict[str, Any], step: int) -> Run:
    if own := _by_id.get(settings.run_id):
        return own
    joined = workers.join(log_dir) if log_dir and workers.is_worker() else None
    return Run(recordings.of(joined) if joined else None, settings, config, step)
