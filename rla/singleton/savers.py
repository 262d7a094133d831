"""A tester's checkpoints."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rla.checkpoints import formats, loading
from rla.checkpoints.listing import DEFAULT_NAME
from rla.checkpoints.retention import Retention, as_score, given_rules
from rla.checkpoints.tf import SessionSaver
from rla.metrics.recorder import Recorder
from rla.metrics.text_log import INFO
from rla.run.core import RunCore
from rla.run.saving import direct
from rla.runtime import extras
from rla.singleton.values import Values
from rla.store import params
from rla.stored import legacy


class Savers(Values):
    def __init__(self) -> None:
        super().__init__()
        self._retention: dict[str, Any] = {}
        self._sessions = SessionSaver(None)

    def new_saver(
        self,
        max_to_keep: int | None,
        var_prefix: str | None = None,
        verbose: bool = False,
        *,
        best: str | None = None,
        keep_every: int | None = None,
    ) -> None:
        """None or 0 keeps all. `var_prefix` picks TF1 variables. `best` and `keep_every` are those of `rla.start`.

        `verbose` logs which TF1 variables are picked.
        """
        self._retention = given_rules("max_to_keep", max_to_keep, best, keep_every)
        self._sessions = SessionSaver(var_prefix)
        self._sessions.prepare()
        if verbose:
            pick_variables(var_prefix, self._recorder)
        if self._core:
            self._set_up_saver(self._core)

    def save_checkpoint(
        self,
        model_dict: Any = None,
        related_variable: Mapping[Any, Any] | None = None,
        checkpoint_name: str = DEFAULT_NAME,
        *,
        score: Any = None,
    ) -> None:
        """Saves at the current step; on disk when it returns. Without `model_dict`, saves the default TF1 session."""
        core = self._open_run("save_checkpoint()")
        self._share_state()
        if core.probe:
            core.probe.note_saving(checkpoint_name, model_dict)
        direct.save(core, model_dict, checkpoint_name, params.as_dict(related_variable), as_score(score))

    def load_checkpoint(
        self,
        ckp_index: int | str | None = None,
        checkpoint_name: str = DEFAULT_NAME,
        *,
        into: Mapping[str, Any] | None = None,
    ) -> tuple[int, Any]:
        """`(step, object)` for a step, "best", or by default the newest. Runs a pickle: load only what you trust.

        The objects of `into` are restored in place, by name, and TF1 variables into the default session.
        """
        paths, folder = self._located("load_checkpoint()"), Path(self.checkpoint_dir)
        if self._core and self._core.paths.checkpoint == folder:
            return direct.load(self._core, checkpoint_name, ckp_index, into)
        checkpoint, payload = loading.load(
            folder,
            checkpoint_name,
            ckp_index,
            lambda found: formats.read(found, into, self._sessions),
            legacy.checkpoint_scanner(paths) if folder == paths.checkpoint else legacy.scan_either_kind,
        )
        return checkpoint.step, payload

    def _set_up_saver(self, core: RunCore) -> None:
        core.set_retention(self._retention, Retention())
        core.saver.sessions = self._sessions


def pick_variables(prefix: str | None, listed_to: Recorder | None) -> list[Any]:
    """Those of TensorFlow's default graph whose names start so. Empty in eager mode, or without TensorFlow."""
    if not (tf := extras.loaded("tensorflow")) or tf.executing_eagerly():
        return []
    variables = [variable for variable in tf.compat.v1.global_variables() if variable.name.startswith(prefix or "")]
    if listed_to and variables:
        listed_to.text.message(INFO, "\n  ".join(["Checkpoints hold the variables:", *(v.name for v in variables)]))
    return variables
