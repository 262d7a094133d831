"""Object-based checkpoints, for TF2 and Keras."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rla.checkpoints import pickles
from rla.checkpoints.listing import Checkpoint
from rla.checkpoints.tf.files import read_arrays, readable, writable
from rla.errors import CheckpointError
from rla.runtime.extras import loaded, require

_KERAS_VARIABLES = "rla_keras_variables"


def is_trackable(value: Any) -> bool:
    if (tf := loaded("tensorflow")) is None:
        return False
    if isinstance(value, tf.__internal__.tracking.Trackable):
        return True
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return any(map(is_trackable, items))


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
