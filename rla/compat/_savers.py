"""TensorFlow 1 savers that the program holds. The checkpoints are the run's, committed like any other."""

from __future__ import annotations

import weakref
from pathlib import Path
from typing import Any, NamedTuple

from rla.checkpoints import loading
from rla.checkpoints.listing import DEFAULT_NAME
from rla.checkpoints.retention import Retention, given_rules
from rla.checkpoints.store import CheckpointStore
from rla.checkpoints.tf import SessionSaver, default_session, point_to_latest
from rla.errors import UsageError
from rla.run import current
from rla.runtime.extras import require
from rla.store.paths import TIME_PATTERN, PathLike, absolute
from rla.stored.legacy import scan_either_kind
from rla.tester import Tester, exp_manager, pick_variables


class _Settings(NamedTuple):
    sessions: SessionSaver
    rules: dict[str, Any]
    folder: Path | None


_settings: weakref.WeakKeyDictionary[Any, _Settings] = weakref.WeakKeyDictionary()
_first_saver: weakref.WeakKeyDictionary[Any, SessionSaver] = weakref.WeakKeyDictionary()


def new_saver(
    max_to_keep: int | None,
    var_prefix: str | None = None,
    checkpoint_path: PathLike | None = None,
    verbose: bool = False,
) -> Any:
    """A real `tf.train.Saver`. `checkpoint_path` is a folder that gets each checkpoint too, unless it is a run's."""
    tf = require("tensorflow").compat.v1
    rules, sessions = given_rules("max_to_keep", max_to_keep, None, None), SessionSaver(var_prefix)
    if not (variables := pick_variables(var_prefix, current.recorder if verbose else None)):
        raise UsageError(f"No variable's name starts with {var_prefix or ''!r}. Build the graph before the saver.")
    sessions.prepare()
    saver = tf.train.Saver(variables, max_to_keep=max_to_keep, save_relative_paths=True)
    _settings[saver] = _Settings(sessions, rules, absolute(checkpoint_path) if checkpoint_path else None)
    return saver


def save_checkpoint(saver: Any, iter: Any = None) -> None:
    """Saves the default session at step `iter`, by default the current one."""
    if (run := current.run) is None:
        raise UsageError("There is no run to save a checkpoint in. Call exp_manager.log_files_gen() first.")
    run.check_can_save("save_checkpoint")
    sessions, rules, folder = _settings_of(saver)
    step = run.position.clock.time if iter is None else iter
    if not folder and _first_saver.setdefault(run, sessions) is not sessions:
        run.folder.text.warn_once(
            "savers", "two savers replace each other's checkpoints. Give each a checkpoint_path of its own."
        )
    earlier = run.checkpointer.sessions, run.checkpointer.retention
    try:
        run.checkpointer.sessions, run.checkpointer.retention = sessions, Retention(**rules)
        with run.position.at_step(step):
            run.checkpointer.save_object(None, DEFAULT_NAME)
            step = run.position.clock.time
    finally:
        run.checkpointer.sessions, run.checkpointer.retention = earlier
    # Saving into a stored run would prune its checkpoints.
    if folder and not run.resume.is_finished and not TIME_PATTERN.match(folder.name):
        store = CheckpointStore(folder, run.folder.text.warn_once, attempt=1)
        point_to_latest(store.commit(DEFAULT_NAME, step, sessions.write, b"", Retention(**rules)))


def load_checkpoint(saver: Any, tester: Tester | None = None) -> int:
    """Restores the newest checkpoint of a loaded `tester`, else the saver's own or the run's. Returns its step."""
    if not default_session():
        raise UsageError("load_checkpoint() restores into the default session. Call it in `with sess.as_default():`.")
    sessions, _, own_folder = _settings_of(saver)
    # In the run's folder another saver may have come later.
    is_saved_to = own_folder and not TIME_PATTERN.match(own_folder.name) and scan_either_kind(own_folder)
    if own_folder and (tester is None or (tester is exp_manager and is_saved_to)):
        folder = own_folder
    elif not scan_either_kind(folder := Path((tester or exp_manager).checkpoint_dir)):
        folder = own_folder or folder
    return loading.load(folder, DEFAULT_NAME, None, sessions.restore, scan_either_kind)[0].step


def _settings_of(saver: Any) -> _Settings:
    """A saver that the program built itself stands for all variables, and keeps all."""
    return _settings.setdefault(saver, _Settings(SessionSaver(None), {}, None))
