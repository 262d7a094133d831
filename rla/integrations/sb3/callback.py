"""The callback. It saves and resumes at the start of a rollout, the one place where no update is half done."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ProgressBarCallback
from stable_baselines3.common.logger import HumanOutputFormat, Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.vec_env import VecNormalize

from rla.integrations.sb3 import format_1
from rla.integrations.sb3.keeping import PolicyKeeper
from rla.integrations.sb3.output import RlaOutput, StepRows
from rla.integrations.sb3.parts import find_callbacks
from rla.integrations.sb3.settings import hyper_parameters
from rla.integrations.sb3.state import ModelState
from rla.integrations.session import Adapter
from rla.integrations.training import SaveMethod, Training
from rla.runtime import frames

#: The callback's own attributes. Those that a subclass adds are state, like those of any other callback.
_OF_THIS_CALL = (
    *("_session", "_training", "_state", "_keeper", "_rows", "_given", "_root"),
    *("_total", "_log_interval", "_is_on_policy", "_iterations", "_has_started", "_has_begun"),
)


_SAVE_METHODS = [
    SaveMethod(BaseAlgorithm, "save", ".zip"),
    SaveMethod(BaseModel, "save"),
    SaveMethod(OffPolicyAlgorithm, "save_replay_buffer", ".pkl"),
    SaveMethod(VecNormalize, "save"),
]


class RlaCallback(Adapter, BaseCallback):  # type: ignore[misc]
    """Logs the model's metrics, records its hyper-parameters, saves checkpoints, and resumes from them.

    Without a `task` it uses the current run, if there is one. `checkpoint_every` counts timesteps. The other
    keywords are those of `rla.start`, but `resume` is "auto" by default.
    """

    def _on_training_start(self) -> None:
        model = self.model
        # Kept apart from `locals`, which each rollout overwrites.
        self._total, self._log_interval = self.locals["total_timesteps"], self.locals.get("log_interval")
        self._is_on_policy = isinstance(model, OnPolicyAlgorithm)
        self._iterations, self._has_started, self._has_begun = 0, False, False
        self._root = self.locals.get("callback")
        call = frames.caller("learn", having="callback") or sys._getframe(2)
        self._training = training = Training(
            self._session, hyper_parameters(model, self._total), model, call, _SAVE_METHODS, steps_from_zero=False
        )
        self._take_over_logger()
        if training.saves:
            if "state" not in training.slot.notes:
                training.slot.notes["state"] = ModelState(model, training)
                training.slot.notes["keeper"] = PolicyKeeper(model, training.run.folder.text.warn_once)
            self._keeper: PolicyKeeper = training.slot.notes["keeper"]
            self._keeper.watch(model.logger)
            self._state: ModelState = training.slot.notes["state"]
            self._state.begin_call(self._root, {id(self): _OF_THIS_CALL}, training.is_retry)
            self._check_total()
        if isinstance(self._root, CallbackList):
            _AfterOthers(self._root.callbacks, self._after_all_started)
        else:
            self._after_all_started()

    def _check_total(self) -> None:
        """A resume makes only the first of the calls that were retried."""
        notes = self._training.slot.notes
        if not self._training.is_retry or "total" not in notes:
            notes["total"] = self._total
        elif notes["total"] != self._total:
            self._training.run.resume.record_problem(
                f"learn is called again after an exception, and now ends at {self._total:,} timesteps. A resume will "
                f"end at the first call's {notes['total']:,}. Give each call the timesteps that remain."
            )

    def _after_all_started(self) -> None:
        """Until here a resume shows the other callbacks just what the first start did."""
        model, training = self.model, self._training
        self._has_started = True
        if training.saves:
            self._state.track()
        if training.saved:
            # `learn` looks at it next. The rest waits for the rollout, where it was saved.
            done = training.saved["num_timesteps"] if training.ended_at is None else self._total
            for callback in find_callbacks(self._root):
                if isinstance(callback, ProgressBarCallback):
                    callback.pbar.update(done - model.num_timesteps)
            model.num_timesteps = done
            model._num_timesteps_at_start = done  # or `time/fps` would count the earlier steps too
        training.listen()

    def _on_rollout_start(self) -> None:
        self._catch_up()
        try:
            self._training.pause(self.model.num_timesteps)
        except SystemExit:
            self._let_go()
            raise

    def _on_step(self) -> bool:
        self._training.move_to(self.num_timesteps)
        if (row := self._rows.row) is not None and row.step < self.num_timesteps:
            self._rows.flush()
        return True

    def _on_rollout_end(self) -> None:
        self._iterations += 1
        rows = self._rows
        if rows.iterations_before % rows.log_interval and not self._iterations % rows.log_interval:
            self.model.dump_logs(self._iterations - rows.iterations_before)

    def _on_training_end(self) -> None:
        model, training = self.model, self._training
        has_trained = self._has_begun
        self._catch_up(is_last=has_trained)
        if training.ended_at is not None:
            model.num_timesteps = training.ended_at
        try:
            training.finish(model.num_timesteps, model.num_timesteps < self._total)
        finally:
            self._let_go()

    def _catch_up(self, is_last: bool = False) -> None:
        """Restores, the first time, and ends the row of the step that is over."""
        model, training, rows = self.model, self._training, self._rows
        if not self._has_started:  # a list of the user's own may not start its callbacks in turn
            self._after_all_started()
        if not self._has_begun:
            self._has_begun = True
            if saved := training.saved:
                if format_1.is_format_1(saved):
                    format_1.restore(saved, model, self._root, self, training)
                else:
                    self._state.restore(saved, training)
                self._iterations, self._keeper.best = saved["iterations"], saved.get("best")
                if self._is_on_policy:
                    rows.iterations_before, rows.log_interval = self._iterations, self._log_interval or 1
            if training.saves and not training.is_earlier:
                state, keeper = self._state, self._keeper
                training.slot.capture = lambda: state.capture() | keeper.capture() | {"iterations": self._iterations}
            training.go_on(model.num_timesteps)
            training.move_to(model.num_timesteps)
        if is_last:
            # SB3 never dumps the values of its last update. They stay pending for its other outputs.
            rows.write(model.logger.name_to_value, model.logger.name_to_excluded, model.num_timesteps)
        if self._is_on_policy:
            rows.after_update(model.logger, model.num_timesteps)
        rows.flush()

    def _take_over_logger(self) -> None:
        """A copy of the model's logger, which shares its pending values and keeps its other outputs."""
        self._given = given = self.model.logger
        logger = copy.copy(given) if isinstance(given, Logger) else Logger(None, [])
        others = [output for output in logger.output_formats if not isinstance(output, RlaOutput | StepRows)]
        prints = any(isinstance(output, HumanOutputFormat) and output.file is sys.stdout for output in others)
        self._rows = StepRows(self._training.log, shows=not prints)
        self._training.run.observers.before_end.add(self._rows.flush, first=True)
        logger.output_formats = [*others, self._rows]
        self.model._logger = logger

    def _let_go(self) -> None:
        self.model._logger = self._given


class _AfterOthers(BaseCallback):  # type: ignore[misc]
    """Joins a list of callbacks that is being started, and leaves it again when its turn has come."""

    def __init__(self, callbacks: list[Any], then: Callable[[], None]) -> None:
        super().__init__()
        self._callbacks, self._then = callbacks, then
        # One is left over if a callback raised as it started.
        callbacks[:] = [*(one for one in callbacks if not isinstance(one, _AfterOthers)), self]

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        self._callbacks.remove(self)
        self._then()

    def on_step(self) -> bool:
        return True

    _on_step = on_step
