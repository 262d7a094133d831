"""Tracked TensorFlow and Keras objects, as numpy arrays that a background thread can write."""

from __future__ import annotations

import atexit
import shutil
from collections.abc import Iterable
from typing import Any

from rla.checkpoints.tf.files import plain_temporary_directory
from rla.checkpoints.tracking.stateful import Kind, check_shape
from rla.extras import loaded

#: The entry under which an optimizer notes which variables it trains.
TRAINS = "trains"


def kind_of(obj: Any) -> Kind | None:
    if (keras := loaded("keras")) and hasattr(keras, "ops"):
        if isinstance(obj, keras.optimizers.Optimizer):
            return KERAS_OPTIMIZER
        if isinstance(obj, keras.layers.Layer):
            return _KERAS_LAYER
        if isinstance(obj, keras.metrics.Metric | keras.random.SeedGenerator | keras.Variable):
            return _VARIABLES
    if (tf := loaded("tensorflow")) is None:
        return None
    if isinstance(obj, tf.compat.v1.Session | tf.compat.v1.InteractiveSession):
        return _SESSION
    if isinstance(obj, tf.Variable | tf.random.Generator):
        return _VARIABLES
    is_trackable = isinstance(obj, tf.__internal__.tracking.Trackable) and not isinstance(obj, dict | list)
    return _TRACKABLE if is_trackable else None


def variables_of(obj: Any) -> list[Any]:
    """For a Keras layer these include the seed state of Dropout and the like."""
    if hasattr(obj, "assign"):
        return [obj]
    return [obj.state] if hasattr(obj, "state") and not hasattr(obj, "variables") else list(obj.variables)


def _arrays(variables: Iterable[Any]) -> list[Any]:
    return [loaded("numpy").array(variable.numpy()) for variable in variables]


def _assign(variables: list[Any], arrays: list[Any]) -> None:
    if len(variables) != len(arrays):
        raise ValueError(f"it has {len(variables)} variables, but was saved with {len(arrays)}")
    for variable, array in zip(variables, arrays, strict=True):
        check_shape(f"the variable {getattr(variable, 'path', variable.name)}", variable, array)
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)


def _capture_layer(layer: Any) -> dict[str, Any]:
    state = {
        "variables": _arrays(layer.variables),
        "build": layer.get_build_config() if layer.built else None,
    }
    if (optimizer := getattr(layer, "optimizer", None)) is not None and kind_of(optimizer) is KERAS_OPTIMIZER:
        # `fit` creates the variables of compiled metrics, and resets them at each epoch.
        state["variables"] = _arrays(_without_compiled_metrics(layer))
        state["optimizer"] = _capture_optimizer(optimizer)
    return state


def _without_compiled_metrics(model: Any) -> list[Any]:
    compiled = [getattr(model, name, None) for name in ("_compile_metrics", "_compile_loss", "_loss_tracker")]
    skipped = {id(variable) for part in compiled for variable in getattr(part, "variables", ())}
    return [variable for variable in model.variables if id(variable) not in skipped]


def _restore_layer(layer: Any, state: dict[str, Any]) -> None:
    if not layer.built and state["build"]:
        layer.build_from_config(state["build"])
    _assign(_without_compiled_metrics(layer) if "optimizer" in state else layer.variables, state["variables"])
    if "optimizer" in state:
        if (optimizer := getattr(layer, "optimizer", None)) is None:
            raise ValueError("it was saved with its optimizer, so compile it before tracking it")
        if state["optimizer"]["built"] and not optimizer.built:
            optimizer.build(layer.trainable_variables)
        _restore_optimizer(optimizer, state["optimizer"])


def _capture_optimizer(optimizer: Any) -> dict[str, Any]:
    return {"variables": _arrays(optimizer.variables), "built": optimizer.built}


def _restore_optimizer(optimizer: Any, state: dict[str, Any]) -> None:
    arrays = state["variables"]
    _assign(optimizer.variables if state["built"] else optimizer.variables[: len(arrays)], arrays)


def _variable_places(objects: dict[Any, Any]) -> dict[int, tuple[Any, int, Any]]:
    places = {}
    for key, obj in objects.items():
        if kind_of(obj) in (_KERAS_LAYER, _VARIABLES, _TRACKABLE):
            own = variables_of(obj) if kind_of(obj) is _VARIABLES else getattr(obj, "trainable_variables", ())
            for index, variable in enumerate(own):
                places[id(variable)] = places[id(getattr(variable, "value", variable))] = (
                    key,
                    index,
                    variable,
                )
    return places


def note_trained_variables(optimizer: Any, state: dict[str, Any], objects: dict[Any, Any]) -> None:
    """Keras makes an optimizer's slots at its first step. To restore them, a resume must make them sooner."""
    places = _variable_places(objects)
    trained = [places.get(id(variable)) for variable in optimizer._trainable_variables] if optimizer.built else []
    state[TRAINS] = [place and place[:2] for place in trained]


def build_optimizer(optimizer: Any, state: dict[str, Any], objects: dict[Any, Any]) -> bool:
    """False while the variables it trains are not among `objects`."""
    if optimizer.built or not state["built"]:
        return True
    variables = {place[:2]: place[2] for place in _variable_places(objects).values()}
    if not all(place in variables for place in state[TRAINS]):
        return False
    optimizer.build([variables[place] for place in state[TRAINS]])
    return True


def _capture_trackable(obj: Any) -> dict[str, bytes]:
    """Modules, dataset iterators and the like, in TensorFlow's format: only it can restore them lazily."""
    folder = plain_temporary_directory()
    try:
        loaded("tensorflow").train.Checkpoint(tracked=obj).write(str(folder / "state"))
        return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _restore_trackable(obj: Any, files: dict[str, bytes]) -> None:
    folder = plain_temporary_directory()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)
    status = loaded("tensorflow").train.Checkpoint(tracked=obj).read(str(folder / "state"))
    status.expect_partial().assert_existing_objects_matched()


def _session_variables(session: Any) -> dict[str, Any]:
    return {variable.op.name: variable for variable in session.graph.get_collection("variables")}


def _capture_session(session: Any) -> dict[str, Any]:
    # A fetched value can share memory with the variable.
    return {name: loaded("numpy").array(value) for name, value in session.run(_session_variables(session)).items()}


def _restore_session(session: Any, arrays: dict[str, Any]) -> None:
    variables = _session_variables(session)
    if different := sorted(variables.keys() ^ arrays.keys()):
        raise ValueError(f"the variable {different[0]} is in only one of the graph and the checkpoint")
    for name, variable in variables.items():
        check_shape(f"the variable {name}", variable, arrays[name])
    # Feeding the initialisers adds nothing to the graph, which may be finalised.
    feeds = {variable.initializer.inputs[1]: arrays[name] for name, variable in variables.items()}
    session.run([variable.initializer for variable in variables.values()], feeds)


KERAS_OPTIMIZER = Kind(_capture_optimizer, _restore_optimizer)
_KERAS_LAYER = Kind(_capture_layer, _restore_layer)
_VARIABLES = Kind(lambda obj: _arrays(variables_of(obj)), lambda obj, arrays: _assign(variables_of(obj), arrays))
_TRACKABLE = Kind(_capture_trackable, _restore_trackable)
_SESSION = Kind(_capture_session, _restore_session)
