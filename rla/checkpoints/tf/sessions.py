"""Name-based checkpoints, for TF1 graphs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rla.checkpoints.listing import Checkpoint
from rla.checkpoints.tf.files import read_arrays, readable, writable
from rla.errors import CheckpointError, UsageError
from rla.runtime.extras import loaded
from rla.text.notices import warn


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
            if missing := arrays.keys() - {v.op.name for v in variables} if not self._var_prefix else None:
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
        if not (variables := self._variables(session.graph) if variables is None else variables):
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
