"""TensorFlow and Keras objects in a checkpoint of format 1. Their state is what the handlers still save."""

from __future__ import annotations

from typing import Any

from rla.checkpoints.by_position.stateful import Kind
from rla.state.handlers import tensorflow
from rla.state.registry import Handler, handler_for


def _kind(handler: Handler | None) -> Kind:
    assert handler and handler.load
    return Kind(handler.load)


KERAS_OPTIMIZER = _kind(tensorflow.KERAS_OPTIMIZER)


def kind_of(obj: Any) -> Kind | None:
    if isinstance(obj, dict | list) or not tensorflow.is_tensorflows(obj):
        return None
    handler = handler_for(type(obj))
    return KERAS_OPTIMIZER if handler is tensorflow.KERAS_OPTIMIZER else _kind(handler)


def build_optimizer(optimizer: Any, state: dict[str, Any], objects: dict[Any, Any]) -> bool:
    """False while the variables it trains are not among `objects`. The state names their owners by place."""
    if optimizer.built or not state["built"]:
        return True
    places = state[tensorflow.TRAINS]
    if not all(place and place[0] in objects for place in places):
        return False
    optimizer.build([tensorflow.trainable_variables(objects[owner])[position] for owner, position in places])
    return True
