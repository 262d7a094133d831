"""One run on disk, live or not, stored by rla or by RLAssistant."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rla.checkpoints import formats, loading
from rla.checkpoints.listing import DEFAULT_NAME
from rla.errors import DamagedError, RunNotFoundError
from rla.store import batches
from rla.store import params as stored_params
from rla.store.liveness import observed_status
from rla.store.manifest import FINISHED, RUNNING, Manifest, read_sound_manifest
from rla.store.paths import LOG, RunPaths
from rla.stored import legacy
from rla.stored.reading.notes import Notes, read_notes
from rla.text.redaction.values import mask_manifest

if TYPE_CHECKING:
    import pandas

    from rla.stored.reading.resumes import Resume, ResumeHistory

_NON_FINITE = ("NaN", "Infinity", "-Infinity")


class StoredRun:
    """Comes from `rla.runs`."""

    def __init__(self, paths: RunPaths) -> None:
        from rla.stored.reading.excerpt import read_excerpt

        self._paths = paths
        log_dir = paths.as_text(LOG)
        try:
            self._manifest = read_excerpt(log_dir)
        except FileNotFoundError:
            if not legacy.is_legacy(log_dir):
                raise
            self._manifest = {"status": legacy.UNKNOWN}

    def __repr__(self) -> str:
        return f"<StoredRun {self.task} {self.record_date}>"

    @property
    def record_date(self) -> str:
        return self._paths.record_date

    @property
    def task(self) -> str:
        if batches.is_batch(self._paths):  # only `rla rm` and `rla du` see one, once it has no runs
            return batches.members_task(self._paths)
        recorded = self._manifest.get("task")
        return self._paths.task_folder if recorded == self._paths.task_folder else self._paths.task_name(recorded)

    @property
    def params(self) -> dict[str, Any]:
        params: dict[str, Any] = stored_params.from_json(self._masked_params)
        return params

    @property
    def status(self) -> str:
        """`running`, `finished`, `failed`, `interrupted` or `crashed`, as of now. `unknown` for RLAssistant's."""
        return legacy.UNKNOWN if is_legacy(self) else observed_status(self._log_dir)

    @property
    def parent(self) -> dict[str, Any] | None:
        """For a fork: the `task`, `record_date` and `step` it came from."""
        parent = self._manifest.get("parent")
        return mask_manifest({"parent": dict(parent)})["parent"] if parent else None

    @property
    def batch(self) -> dict[str, Any] | None:
        """For a run of `rla.start_many`: its batch's `record_date`, and its `index` among the batch's `size` runs."""
        likely = batches.batch_places(self._paths, self._manifest)
        if not likely:
            return None
        entry = self._manifest["batch"]
        return {"record_date": likely[0].record_date, "index": entry["index"], "size": entry["size"]}

    @property
    def sweep(self) -> str | None:
        """The name of the sweep that started the run."""
        entry = self._manifest.get("sweep")
        return entry.get("name") if isinstance(entry, dict) else None

    @property
    def rerun_of(self) -> dict[str, Any] | None:
        """For a run that `rla rerun` started: the `task` and `record_date` of the original, or of its batch."""
        return self._manifest.get("rerun_of")

    @property
    def resumes(self) -> list[Resume]:
        """Per resume, oldest first: the checkpoint's `step`, and the `problems` that rla knew it could not restore."""
        shared_paths(self)  # without its batch, a member would seem never to have resumed
        return resume_history(self).resumes

    @property
    def step(self) -> int | None:
        """How far the run got. None if its metrics cannot be read."""
        return self._progress.get("step")

    @property
    def summary(self) -> dict[str, dict[str, Any]]:
        """Per metric: `count`, `last` and its `step`; for numbers also `min` and `max`."""
        return {
            key: {name: as_logged(value) for name, value in facts.items()}
            for key, facts in stored_summary(self).items()
        }

    @property
    def name(self) -> str | None:
        return self._notes.name

    @property
    def tags(self) -> list[str]:
        return self._notes.tags

    @property
    def note(self) -> str:
        return self._notes.note

    @property
    def log_dir(self) -> Path:
        return self._log_dir

    @property
    def code_dir(self) -> Path:
        return shared_paths(self).code

    @property
    def checkpoint_dir(self) -> Path:
        return shared_paths(self).checkpoint

    @property
    def results_dir(self) -> Path:
        return self._paths.directory("results")

    def metrics(self, keys: str | Iterable[str] | None = None) -> pandas.DataFrame:
        """One row per logged row. With `keys`: `time-step`, those columns, and the rows that have any."""
        from rla.stored.reading.sources import metrics_frame

        return metrics_frame(self._log_dir, keys)

    def checkpoints(self, name: str = DEFAULT_NAME) -> list[int]:
        paths = shared_paths(self)
        return loading.steps_in(paths.checkpoint, name, legacy.checkpoint_scanner(paths))

    def load_checkpoint(
        self,
        which: str | int = "latest",
        name: str = DEFAULT_NAME,
        *,
        into: Mapping[str, Any] | None = None,
        rank: int | None = None,
        map_location: Any = None,
    ) -> tuple[int, Any]:
        """`(step, object)` for "latest", "best" or a step. Runs a pickle: load only what you trust.

        `map_location` says where the returned tensors go, as in `torch.load`. The runs of `rla.start_many` have one
        state for all, in which this run is at `batch["index"]`.
        """
        read = functools.partial(formats.read, into=into, rank=rank, map_location=map_location)
        paths = shared_paths(self)
        checkpoint, payload = loading.load(paths.checkpoint, name, which, read, legacy.checkpoint_scanner(paths))
        return checkpoint.step, payload

    @functools.cached_property
    def _log_dir(self) -> Path:
        return self._paths.log

    @property
    def _notes(self) -> Notes:
        return read_notes(self._log_dir)

    @functools.cached_property
    def _masked_params(self) -> dict[str, Any]:
        if "params" in self._manifest:
            return stored_params.mask_stored(self._manifest["params"])
        from rla.stored.legacy.parameters import read_params

        return read_params(self._paths)

    @functools.cached_property
    def _progress(self) -> Manifest:
        """`step` and `summary`. Only a run that recorded its end has their final values in the manifest."""
        from rla.stored.reading import summary

        has_report = self._manifest.get("summary") is not None
        if has_report and self._manifest["status"] != RUNNING:
            return summary.brought_up_to_date(self._paths, self._manifest)
        if has_report and not summary.is_quick_to_read(self._log_dir) and self.status == RUNNING:
            return self._manifest
        return summary.read_summary(self._paths)


def without_manifest(paths: RunPaths, kind: type[StoredRun] = StoredRun) -> StoredRun:
    """Read as RLAssistant's runs are: from whatever files there are."""
    stored = kind.__new__(kind)
    stored._paths, stored._manifest = paths, {"status": legacy.UNKNOWN}
    return stored


def paths_of(stored: StoredRun) -> RunPaths:
    return stored._paths


def wandb_entry(stored: StoredRun) -> Mapping[str, Any]:
    return stored._manifest.get("wandb") or {}


def batch_of(stored: StoredRun) -> RunPaths | None:
    """None for a run of its own, and if its batch is not in the root."""
    return batches.find_batch(stored._paths, stored._manifest)


def shared_paths(stored: StoredRun) -> RunPaths:
    """Where its source, checkpoints and text log are. Raises RunNotFoundError if that is a batch which is missing."""
    return batches.shared_paths(stored._paths, stored._manifest)


def shared_or_own_paths(stored: StoredRun) -> RunPaths:
    """For whoever shows as much of a run as there is."""
    return batch_of(stored) or stored._paths


def missing_batch(stored: StoredRun) -> str | None:
    """The cause and the remedy, if its batch is not in the root."""
    try:
        shared_paths(stored)
    except RunNotFoundError as error:
        return str(error)
    return None


def shown_name(stored: StoredRun) -> str | None:
    """For a label, which can do without a name that cannot be read."""
    try:
        return read_notes(stored.log_dir, strict=True).name
    except OSError:
        return None


def is_legacy(stored: StoredRun) -> bool:
    return bool(stored._manifest["status"] == legacy.UNKNOWN)


def manifest_of(stored: StoredRun) -> Manifest:
    """All of `run.json`, as of now. Empty for RLAssistant's runs."""
    if is_legacy(stored):
        return {}
    manifest = read_sound_manifest(stored.log_dir)
    if shared := _batch_manifest(stored):
        manifest["packages"] = shared.get("packages")
        # A signal may have left time to record only the batch's end.
        is_cut_short = manifest["status"] == RUNNING and shared["status"] != FINISHED
        if is_cut_short and shared.get("attempt") == manifest.get("attempt"):
            manifest |= {"end": shared.get("end"), "traceback": shared.get("traceback")}
    return mask_manifest(manifest)


def _batch_manifest(stored: StoredRun) -> Manifest:
    with contextlib.suppress(FileNotFoundError, DamagedError):
        if batch := batch_of(stored):
            return read_sound_manifest(batch.log)
    return {}


def resume_history(stored: StoredRun) -> ResumeHistory:
    from rla.stored.reading.resumes import read_resumes

    return read_resumes(shared_or_own_paths(stored).log, _batch_manifest(stored) or manifest_of(stored))


def listed_status(stored: StoredRun) -> str:
    """Like `status`, without another look at a run that had ended when it was listed."""
    status = stored._manifest["status"]
    return stored.status if status == RUNNING else status


def stored_summary(stored: StoredRun) -> dict[str, dict[str, Any]]:
    """Like `summary`, without the copy: pass its values through `as_logged`."""
    return stored._progress.get("summary") or {}


def as_logged(value: Any) -> Any:
    return float(value) if type(value) is str and value in _NON_FINITE else value
