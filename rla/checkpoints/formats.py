"""Picks the format for what is being saved, and the reader for what was."""

from __future__ import annotations

import functools
import importlib.util
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rla.checkpoints import pickles, tf
from rla.checkpoints.by_position.restorer import PER_RANK, Layout
from rla.checkpoints.listing import STATE_SUFFIX, Checkpoint, rank_stem
from rla.checkpoints.restoring import restore_into
from rla.checkpoints.store import Writer
from rla.errors import CheckpointError, ConfigError, RlaError
from rla.runtime.extras import loaded
from rla.store import reader
from rla.text import notices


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
) -> Any:
    """Runs the checkpoint's pickle, and restores the objects of `into` from it.

    With `rank`, returns the objects that are that rank's own instead of the shared ones.
    """
    if into and checkpoint.format == "tensorflow1":
        notices.warn(
            f"nothing is restored into {', '.join(map(repr, into))}: {checkpoint.stem} holds a TensorFlow 1 session. "
            "Load it with the session as the default one."
        )
    elif into and (checkpoint.format != "tensorflow" or rank is not None):
        # Read twice, so that what is returned shares nothing with the objects.
        saved = read(checkpoint, reading=pickles.TO_RESTORE, rank=rank)
        restore_into(into, saved, checkpoint.stem, _layout(checkpoint, rank))
    try:
        if rank is not None:
            stem = rank_stem(checkpoint.stem, rank)
            readers = {f"{stem}.pt": pickles.read_torch, f"{stem}.pkl": pickles.read_pickle}
            name = next((name for name in readers if name in checkpoint.files), None)
            return _load(readers[name], checkpoint.path(name), reading) if name else {}
        if checkpoint.format == "tensorflow":
            return tf.read_objects(checkpoint, into, reading)
        if checkpoint.format == "tensorflow1":
            return (session_saver or tf.SessionSaver(None)).restore(checkpoint)
        if checkpoint.format == "torch":
            return _load(pickles.read_torch, checkpoint.path(f"{checkpoint.stem}.pt"), reading)
        return _load(pickles.read_pickle, checkpoint.path(f"{checkpoint.stem}.pkl"), reading)
    except (RlaError, FileNotFoundError):
        raise
    except Exception as error:
        raise CheckpointError(
            f"{checkpoint.stem} in {checkpoint.folder} cannot be loaded ({type(error).__name__}: {error}). "
            "The classes and packages it was saved with must be defined by now."
        ) from error


def _load(read_file: Callable[[Path, pickles.Reading], Any], path: Path, reading: pickles.Reading) -> Any:
    return reader.retried(path, lambda: read_file(path, reading), only_reads=False)


def _layout(checkpoint: Checkpoint, rank: int | None) -> Layout:
    """Where format 1 noted what to restore in place."""
    name = (rank_stem(checkpoint.stem, rank) if rank else checkpoint.stem) + STATE_SUFFIX
    if name not in checkpoint.files:
        return {}
    layout: Layout = pickle.loads(reader.read_bytes(checkpoint.path(name)))["layout"]
    return layout if rank is None else layout.get(PER_RANK, {})
