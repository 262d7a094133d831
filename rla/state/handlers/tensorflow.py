"""TensorFlow and Keras objects, as numpy arrays that a background thread can write."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rla.runtime import process
from rla.runtime.extras import loaded
from rla.state.problems import Refusal
from rla.state.registry import HANDLE, Handler, handler_for, known_objects, register

#: TensorFlow reads these as patterns, with no way to escape them, and may then touch another run's files.
PATTERN_CHARACTERS = frozenset("*?[]\\" if os.sep == "/" else "*?[]")

#: The entry under which an optimizer notes which variables it trains, each as its owner and its position there.
TRAINS = "trains"


def plain_temporary_directory() -> Path:
    candidates = [tempfile.gettempdir(), "/tmp", os.path.expanduser("~")]
    parent = next((path for path in candidates if not PATTERN_CHARACTERS & set(path) and os.path.isdir(path)), None)
    return Path(tempfile.mkdtemp(prefix="rla-", dir=parent))


def check_shape(label: str, live: Any, saved: Any) -> None:
    if tuple(live.shape) != tuple(saved.shape):
        raise ValueError(f"{label} has the shape {tuple(live.shape)}, but was saved with {tuple(saved.shape)}")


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
    if (optimizer := getattr(layer, "optimizer", None)) is not None and handler_for(type(optimizer)) is KERAS_OPTIMIZER:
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


def trainable_variables(owner: Any) -> list[Any]:
    is_variable = handler_for(type(owner)) is VARIABLES
    return variables_of(owner) if is_variable else list(getattr(owner, "trainable_variables", ()))


def _save_optimizer(optimizer: Any) -> dict[str, Any]:
    """Keras makes an optimizer's slots at its first step. To restore them, a resume must make them sooner."""
    places = {}
    for owner in filter(is_tensorflows, known_objects.get()()):
        for position, variable in enumerate(trainable_variables(owner)):
            places[id(variable)] = places[id(getattr(variable, "value", variable))] = owner, position
    trained = optimizer._trainable_variables if optimizer.built else []
    return _capture_optimizer(optimizer) | {TRAINS: [places.get(id(variable)) for variable in trained]}


def _load_optimizer(optimizer: Any, state: dict[str, Any]) -> None:
    if state["built"] and not optimizer.built:
        if None in state[TRAINS]:
            raise Refusal(
                "cannot be restored before it is built. Track the model it trains too, "
                "or call optimizer.build(variables) before tracking it."
            )
        if any(owner is None for owner, _ in state[TRAINS]):
            return  # rla loads it again once the model is tracked
        optimizer.build([trainable_variables(owner)[position] for owner, position in state[TRAINS]])
    _restore_optimizer(optimizer, state)


def _save_variables(obj: Any) -> list[Any] | None:
    """None in a TensorFlow 1 graph, where the session holds the values."""
    variables = variables_of(obj)
    is_in_graph = any(getattr(one, "_in_graph_mode", False) or not hasattr(one, "numpy") for one in variables)
    return None if is_in_graph else _arrays(variables)


def _load_variables(obj: Any, arrays: list[Any] | None) -> None:
    if arrays is not None:
        _assign(variables_of(obj), arrays)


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
    process.at_exit(shutil.rmtree, folder, ignore_errors=True)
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


KERAS_OPTIMIZER = Handler(_save_optimizer, _load_optimizer)
VARIABLES = Handler(_save_variables, _load_variables)

_HANDLERS = {
    "keras.src.optimizers.base_optimizer.BaseOptimizer": KERAS_OPTIMIZER,
    # It is a Trackable first.
    "keras.src.backend.tensorflow.optimizer.TFOptimizer": KERAS_OPTIMIZER,
    "keras.src.layers.layer.Layer": Handler(_capture_layer, _restore_layer),
    "keras.src.metrics.metric.Metric": VARIABLES,
    "keras.src.random.seed_generator.SeedGenerator": VARIABLES,
    "keras.src.backend.common.variables.Variable": VARIABLES,
    "tensorflow.python.ops.variables.Variable": VARIABLES,
    "tensorflow.python.ops.stateful_random_ops.Generator": VARIABLES,
    "tensorflow.python.client.session.BaseSession": Handler(_capture_session, _restore_session),
    "tensorflow.python.trackable.base.Trackable": Handler(_capture_trackable, _restore_trackable),
    "tensorflow.python.eager.polymorphic_function.polymorphic_function.Function": HANDLE,
    "tensorflow.python.eager.polymorphic_function.concrete_function.ConcreteFunction": HANDLE,
    "tensorflow.python.eager.backprop.GradientTape": HANDLE,
    "tensorflow.python.framework.ops.Graph": HANDLE,
    "tensorflow.python.framework.ops.Operation": HANDLE,
    "tensorflow.python.framework.ops.SymbolicTensor": HANDLE,
    "tensorflow.python.ops.summary_ops_v2.SummaryWriter": HANDLE,
    "tensorflow.python.training.saver.Saver": HANDLE,
}
for _name, _handler in _HANDLERS.items():
    register(_name, _handler)


def is_tensorflows(obj: Any) -> bool:
    """A model, optimizer, variable, session or the like."""
    handler = handler_for(type(obj))
    return handler is not HANDLE and any(handler is own for own in _HANDLERS.values())
