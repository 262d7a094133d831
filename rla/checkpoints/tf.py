"""Checkpoints in TensorFlow's own formats: by object for TF2 and Keras, and by name for TF1 graphs.

Nothing here imports them before it must.
"""

import contextlib
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rla.checkpoints import pickles
from rla.checkpoints.listing import Checkpoint
from rla.errors import CheckpointError, UsageError
from rla.runtime import process
from rla.runtime.extras import loaded, require
from rla.state.handlers.tensorflow import PATTERN_CHARACTERS, plain_temporary_directory
from rla.store.atomic import write_atomically
from rla.text.notices import warn

_KERAS_VARIABLES = "rla_keras_variables"


@contextlib.contextmanager
def writable(prefix: Path) -> Iterator[str]:
    """A prefix that TensorFlow can use, whatever the data root is called."""
    if not PATTERN_CHARACTERS & set(str(prefix)):
        yield str(prefix)
        return
    temporary = plain_temporary_directory()
    alias = temporary / "staging"
    try:
        try:
            alias.symlink_to(prefix.parent, target_is_directory=True)
        except OSError:  # Windows, without the right to make links
            alias.mkdir()
        yield str(alias / prefix.name)
        if not alias.is_symlink():
            shutil.copytree(alias, prefix.parent, dirs_exist_ok=True)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def readable(checkpoint: Checkpoint) -> str:
    """A prefix that stays valid until exit: TensorFlow reads an optimizer's slots when they are created."""
    paths = [checkpoint.path(name) for name in checkpoint.files]
    if all(path.parent == checkpoint.folder for path in paths) and not PATTERN_CHARACTERS & set(str(checkpoint.folder)):
        return str(checkpoint.folder / checkpoint.stem)
    temporary = plain_temporary_directory()
    process.at_exit(shutil.rmtree, temporary, ignore_errors=True)
    for path in paths:
        try:
            (temporary / path.name).symlink_to(path)
        except OSError:
            shutil.copyfile(path, temporary / path.name)
    return str(temporary / checkpoint.stem)


def read_arrays(checkpoint: Checkpoint) -> dict[str, Any]:
    reader = require("tensorflow").train.load_checkpoint(readable(checkpoint))
    names = [name for name in reader.get_variable_to_shape_map() if name != "_CHECKPOINTABLE_OBJECT_GRAPH"]
    return {name.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"): reader.get_tensor(name) for name in sorted(names)}


def point_to_latest(checkpoint: Checkpoint) -> None:
    """For `tf.train.latest_checkpoint`. The path is relative, so the root can move."""
    line = f"model_checkpoint_path: {json.dumps(checkpoint.stem, ensure_ascii=False)}\n"
    with contextlib.suppress(OSError):
        write_atomically(checkpoint.folder / "checkpoint", line.encode())


def is_trackable(value: Any) -> bool:
    if (tf := loaded("tensorflow")) is None:
        return False
    if isinstance(value, tf.__internal__.tracking.Trackable):
        return True
    if isinstance(value, dict):
        return any(map(is_trackable, value.values()))
    return isinstance(value, list | tuple) and any(map(is_trackable, value))


def _as_checkpoint(objects: Mapping[str, Any]) -> Any:
    tf = require("tensorflow")
    root = tf.train.Checkpoint()
    # A dict, because names such as "root" and "save" mean something to Checkpoint itself.
    root.objects = {
        name: value for name, value in objects.items() if name.startswith("_") or name == "root" or hasattr(root, name)
    }
    for name, value in objects.items():
        if name not in root.objects:
            setattr(root, name, value)
    # TensorFlow does not find the seed state of layers such as Dropout by itself.
    if keras := loaded("keras"):
        layers = {name: value for name, value in _leaves(objects) if isinstance(value, keras.layers.Layer)}
        setattr(root, _KERAS_VARIABLES, {name: list(layer.variables) for name, layer in layers.items()})
    return root


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{name}/{key}" if name else str(key))
    else:
        yield name, value


def write_objects(objects: Mapping[str, Any], prefix: Path) -> str:
    """Values that TensorFlow cannot track, such as an epoch number, go into a pickle beside its files."""
    tracked = {name: value for name, value in objects.items() if is_trackable(value)}
    with writable(prefix) as path:
        _as_checkpoint(tracked).write(path)
    others = {name: value for name, value in objects.items() if name not in tracked}
    pickles.write_pickle({"tracked": list(tracked), "others": others}, prefix)
    return "tensorflow"


def read_objects(checkpoint: Checkpoint, into: Mapping[str, Any] | None, reading: pickles.Reading) -> dict[str, Any]:
    """Without `into`, the tensors come back as arrays under TensorFlow's names for them."""
    extra = pickles.read_pickle(checkpoint.path(f"{checkpoint.stem}.pkl"), reading)
    if into is None:
        return read_arrays(checkpoint) | dict(extra["others"])
    targets = {name: value for name, value in into.items() if name not in extra["others"]}
    for name, value in targets.items():
        if name not in extra["tracked"]:
            raise CheckpointError(f"{checkpoint.stem} has no {name!r}. It holds: {', '.join(extra['tracked'])}.")
        try:
            status = _as_checkpoint({name: value}).read(readable(checkpoint)).expect_partial()
            status.assert_existing_objects_matched()
        except Exception as error:
            raise CheckpointError(
                f"{name!r} does not fit {checkpoint.stem}: {str(error)[:500]}. Build it as it was built when saved."
            ) from error
    return targets | dict(extra["others"])


def default_session() -> Any:
    tf = loaded("tensorflow")
    return tf and tf.compat.v1.get_default_session()


class SessionSaver:
    """Saves and restores the global variables whose names start with `var_prefix`."""

    def __init__(self, var_prefix: str | None) -> None:
        self._var_prefix = var_prefix or ""
        self._savers: dict[tuple[Any, tuple[str, ...]], Any] = {}

    def prepare(self) -> None:
        """Adds the saver's operations now, in case the program finalises its graph."""
        if (tf := loaded("tensorflow")) and not tf.executing_eagerly():
            graph = tf.compat.v1.get_default_graph()
            if (variables := self._variables(graph)) and not graph.finalized:
                self._saver(graph, variables)

    def write(self, prefix: Path) -> str:
        session = default_session()
        if not session:
            raise UsageError(
                "save_checkpoint() needs a model_dict, or else a default TensorFlow session: "
                "call it inside `with sess.as_default():`."
            )
        with writable(prefix) as path:
            self._saver_for(session).save(session, path, write_meta_graph=False, write_state=False)
        return "tensorflow1"

    def restore(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Into the default session, if there is one. Returns the values by variable name."""
        arrays = read_arrays(checkpoint)
        if session := default_session():
            variables = [v for v in self._variables(session.graph) if self._var_prefix or v.op.name in arrays]
            for variable in variables:
                name = variable.op.name
                if name not in arrays or not variable.shape.is_compatible_with(arrays[name].shape):
                    found = f"has the shape {arrays[name].shape}" if name in arrays else "is missing"
                    raise CheckpointError(
                        f"In {checkpoint.stem}, the variable {name!r} of shape {variable.shape} {found}. "
                        "Build the graph as it was built when saved, or narrow var_prefix."
                    )
            missing = arrays.keys() - {v.op.name for v in variables}
            if missing and not self._var_prefix:
                lack = f"default session's graph lacks {sorted(missing)[0]!r} of {checkpoint.stem}"
                if not variables or len(variables) < len(self._variables(session.graph)):
                    raise CheckpointError(
                        f"The {lack}. Build the graph first, or pass var_prefix to new_saver to restore a part."
                    )
                # A script that only evaluates builds no optimizer.
                warn(f"the {lack}. Its own {len(variables)} variables are restored.")
            self._saver_for(session, variables).restore(session, readable(checkpoint))
        return arrays

    def _variables(self, graph: Any) -> list[Any]:
        return [v for v in graph.get_collection("variables") if v.name.startswith(self._var_prefix)]

    def _saver_for(self, session: Any, variables: list[Any] | None = None) -> Any:
        if variables is None:
            variables = self._variables(session.graph)
        if not variables:
            raise CheckpointError(
                f"The session's graph has no variable whose name starts with {self._var_prefix!r}. Check var_prefix."
            )
        return self._saver(session.graph, variables)

    def _saver(self, graph: Any, variables: list[Any]) -> Any:
        key = (graph, tuple(variable.name for variable in variables))
        if key not in self._savers:
            with graph.as_default():
                self._savers[key] = loaded("tensorflow").compat.v1.train.Saver(variables, max_to_keep=None)
        return self._savers[key]
