"""Picks the format for what is being saved, and the reader and restorer for what was."""

from __future__ import annotations

import copy
import functools
import importlib.util
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rla.checkpoints import pickles, tf
from rla.checkpoints.by_position import parts
from rla.checkpoints.by_position.restorer import PER_RANK, Layout
from rla.checkpoints.by_position.restorer import Restorer as RestorerByPosition
from rla.checkpoints.chunk_index import chunked_arrays
from rla.checkpoints.listing import STATE_SUFFIX, Checkpoint, rank_stem
from rla.checkpoints.placing import Placing
from rla.checkpoints.store import Writer
from rla.errors import CheckpointDamagedError, CheckpointError, ConfigError, RlaError
from rla.runtime.extras import loaded
from rla.state import filling, kinds, pytrees
from rla.state.graph import Node
from rla.state.matching import first_unknown, restoring
from rla.state.problems import Problem
from rla.state.snapshot import Snapshot
from rla.state.tracker import Restorer, Tracker, is_value
from rla.store import reader
from rla.text import activity, notices

AnyRestorer = Restorer | RestorerByPosition

_WITH_OWN_STATE = (kinds.MODULE, kinds.OPTIMIZER, kinds.STATE_DICT, kinds.HANDLED)


def pickle_writer(payload: Any, framework: str | None) -> Writer:
    uses_torch = loaded("torch") or (framework == "torch" and importlib.util.find_spec("torch"))
    return functools.partial(pickles.write_torch if uses_torch else pickles.write_pickle, payload)


def writer_for(model_dict: Any, framework: str | None, session_saver: tf.SessionSaver) -> Writer:
    if model_dict is None or (isinstance(model_dict, Mapping) and not model_dict and tf.default_session()):
        return session_saver.write
    if not tf.is_trackable(model_dict):
        return pickle_writer(model_dict, framework)
    if not isinstance(model_dict, Mapping) or not all(isinstance(name, str) for name in model_dict):
        raise ConfigError('TensorFlow objects are saved by name: save_checkpoint({"model": model}).')
    return functools.partial(tf.write_objects, model_dict)


def read(
    checkpoint: Checkpoint,
    into: Mapping[str, Any] | None = None,
    session_saver: tf.SessionSaver | None = None,
    reading: pickles.Reading = pickles.LENIENT,
    rank: int | None = None,
    map_location: Any = None,
) -> Any:
    """Runs the checkpoint's pickle, and restores the objects of `into` from it.

    With `rank`, returns the objects that are that rank's own instead of the shared ones.
    """
    placing = Placing(map_location) if map_location is not None and checkpoint.format == "torch" else None
    if into and checkpoint.format == "tensorflow1":
        notices.warn(
            f"nothing is restored into {', '.join(map(repr, into))}: {checkpoint.stem} holds a TensorFlow 1 session. "
            "Load it with the session as the default one."
        )
    elif into and (checkpoint.format != "tensorflow" or rank is not None):
        # Read twice, so that what is returned shares nothing with the objects. Those keep their devices.
        on_host = "cpu" if str(map_location) == "cpu" else None
        saved = read(checkpoint, reading=pickles.TO_RESTORE, rank=rank, map_location=on_host)
        with activity.showing(f"restoring from {checkpoint.stem}"):
            restore_into(into, saved, checkpoint.stem, _layout(checkpoint, rank))
    try:
        with activity.showing(f"reading {checkpoint.stem}"):
            if rank is not None:
                stem = rank_stem(checkpoint.stem, rank)
                suffix = next((suffix for suffix in (".pt", ".pkl") if stem + suffix in checkpoint.files), None)
                return _load(checkpoint, stem, suffix, reading, placing) if suffix else {}
            if checkpoint.format == "tensorflow":
                return tf.read_objects(checkpoint, into, reading)
            if checkpoint.format == "tensorflow1":
                return (session_saver or tf.SessionSaver(None)).restore(checkpoint)
            suffix = ".pt" if checkpoint.format == "torch" else ".pkl"
            return _load(checkpoint, checkpoint.stem, suffix, reading, placing)
    except (RlaError, FileNotFoundError):
        raise
    except Exception as error:
        raise CheckpointError(
            f"{checkpoint.stem} in {checkpoint.folder} cannot be loaded ({type(error).__name__}: {error}). "
            "The classes and packages it was saved with must be defined by now."
        ) from error


def _load(checkpoint: Checkpoint, stem: str, suffix: str, reading: pickles.Reading, placing: Placing | None) -> Any:
    path = checkpoint.path(stem + suffix)
    # A restore reads each of them later, straight into its place.
    is_lazy = reading is pickles.TO_RESTORE
    stored = chunked_arrays(checkpoint, stem)

    def find_array(number: int) -> Any:
        if number >= len(stored):
            raise CheckpointDamagedError(
                f"{path} has large arrays in other files, which its folder lacks or has no receipt for. "
                "Copy the whole folder, or read only the weights with torch.load."
            )
        if is_lazy:
            return stored[number]
        array = stored[number].read()
        return placing.move(array) if placing and stored[number].layout.torch_dtype else array

    reading = pickles.with_chunked_arrays(reading, find_array, is_lazy)
    if placing:
        reading = pickles.substituting(reading, "numpy", "asarray", placing.as_array)
    read_file = functools.partial(pickles.read_torch, map_location=placing) if suffix == ".pt" else pickles.read_pickle
    return reader.retried(path, lambda: read_file(path, reading), only_reads=False)


def _layout(checkpoint: Checkpoint, rank: int | None) -> Layout:
    """Where format 1 noted what to restore in place."""
    name = (rank_stem(checkpoint.stem, rank) if rank else checkpoint.stem) + STATE_SUFFIX
    if name not in checkpoint.files:
        return {}
    layout: Layout = pickle.loads(reader.read_bytes(checkpoint.path(name)))["layout"]
    return layout if rank is None else layout.get(PER_RANK, {})


class _SnapshotRestorer(Restorer):
    """One start may track an object, and the next the dict of its state, or the other way round."""

    def __init__(self, tracker: Tracker, snapshot: Snapshot, source: str, root: Path | None) -> None:
        super().__init__(tracker, snapshot, source, root)
        record = snapshot.record
        self._saved_kinds = {
            name: Node(*record.nodes[node]).kind for name, (node, _) in record.roots.items() if node is not None
        }
        self._by_position = RestorerByPosition(Tracker(), source, dict(snapshot.payload), {}, root)
        self._copies: dict[int, Any] = {}

    def restore(self, objects: Mapping[str, Any]) -> None:
        for name, obj in objects.items():
            both = {kinds.kind_of(obj), self._saved_kinds.get(name)}
            if kinds.DICT in both and both.intersection(_WITH_OWN_STATE) and self._fits(name, obj):
                # A deep copy has the chunked arrays themselves.
                self._by_position.payload[name] = copy.deepcopy(self._by_position.payload[name], self._copies)
                self._by_position.restore({name: obj})
                self.left_out.add(name)
        super().restore(objects)

    def _fits(self, name: str, obj: Any) -> bool:
        if isinstance(obj, dict):
            saved = self._by_position.payload[name]
            return isinstance(saved, dict) and saved.keys() == obj.keys()
        return parts.kind_of(obj) is not None


def restorer_for(tracker: Tracker, saved: Any, source: str, layout: Layout, root: Path | None) -> AnyRestorer:
    """`saved` is a snapshot, or the plain dict that format 1 and `save_checkpoint` store."""
    if isinstance(saved, Snapshot):
        return _SnapshotRestorer(tracker, saved, source, root)
    return RestorerByPosition(tracker, source, saved, layout, root)


def restore_into(objects: Mapping[str, Any], saved: Any, source: str, layout: Layout) -> None:
    """Outside a resume, so the checkpoint may hold more than these."""
    if not isinstance(objects, Mapping):
        raise ConfigError(f'into takes objects by name, such as into={{"net": net}}, not a {type(objects).__name__}.')
    for name, obj in objects.items():
        _check_can_be_filled(name, obj)
    whole = {}
    if isinstance(saved, Snapshot):
        saved = saved.with_variables_as_roots()
    objects = {name: obj for name, obj in objects.items() if not _fill_pytree(name, obj, saved, source)}
    if not objects:
        return
    if isinstance(saved, Snapshot):
        maker = Restorer(Tracker(), saved, source)
        unnamed = [name for name, (node, _) in saved.record.roots.items() if node is None and name in objects]
        whole = {name: maker.make_anew(name) for name in unnamed}
        _warn(maker.finish())
    elif isinstance(saved, Mapping) and not layout:
        # `save_checkpoint` may have been given the objects themselves, rather than their state.
        whole = {name: saved[name] for name, obj in objects.items() if _is_whole(saved.get(name), obj)}
    if whole:
        _restore({name: objects[name] for name in whole}, Tracker.without_set_up(whole).capture(), source, layout)
    _restore({name: obj for name, obj in objects.items() if name not in whole}, saved, source, layout)


def _check_can_be_filled(name: str, obj: Any) -> None:
    is_array = kinds.kind_of(obj) is kinds.JAX_ARRAY or pytrees.is_abstract(obj)
    if is_array or is_value(obj):
        raise ConfigError(
            f"{name!r} is of type {type(obj).__name__}, which cannot be restored in place. Leave it out of into, "
            f"and take saved[{name!r}] from `step, saved = load_checkpoint()`. "
            "To keep the classes of a tuple or an Optax state, save it within a dict, and give into such a dict."
        )


def _fill_pytree(name: str, obj: Any, saved: Any, source: str) -> bool:
    """False unless it is a frozen one, such as a TrainState."""
    if not (pytrees.is_immutable(obj) and kinds.kind_of(obj) is kinds.OBJECT and isinstance(saved, Snapshot | Mapping)):
        return False
    if mismatch := first_unknown([name], saved.record.roots if isinstance(saved, Snapshot) else saved, source):
        raise CheckpointError(f"{mismatch} Use the names under which it was saved.")
    if not isinstance(saved, Snapshot):
        saved = Tracker.without_set_up({name: saved[name]}, is_incidental=True).capture()
    with restoring(name, source):
        _warn(filling.fill(name, obj, saved))
    return True


def _restore(objects: Mapping[str, Any], saved: Any, source: str, layout: Layout) -> None:
    tracker = Tracker()
    tracker.add(objects)
    restorer = restorer_for(tracker, saved, source, layout, root=None)
    if mismatch := restorer.unknown(objects):
        raise CheckpointError(f"{mismatch} Use the names under which it was saved.")
    restorer.restore(objects)
    _warn(restorer.finish())


def _warn(problems: list[Problem]) -> None:
    for problem in problems:
        notices.warn(str(problem))


def _is_whole(saved: Any, obj: Any) -> bool:
    return saved is not None and kinds.kind_of(saved) is kinds.kind_of(obj)
