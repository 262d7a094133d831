"""The callback. It saves and resumes at the start of a rollout, the one place where no update is half done."""

from __future__ import annotations

import copy
import sys

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import HumanOutputFormat, Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from rla.integrations import frames
from rla.integrations.sb3.output import RlaOutput, StepRows
from rla.integrations.sb3.settings import hyper_parameters
from rla.integrations.sb3.state import ModelState
from rla.integrations.sb3.workers import Shield
from rla.integrations.session import Adapter
from rla.integrations.training import Training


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
        self._iterations, self._has_begun = 0, False
        call = frames.caller("learn", having="callback") or sys._getframe(2)
        self._training = training = Training(self._session, hyper_parameters(model, self._total), model, call)
        self._take_over_logger()
        self._state = ModelState(model, self.locals.get("callback"), self, training)
        self._shield = Shield(self._state.vec_envs if training.saves else [])
        if training.saved:
            # `learn` looks at it next. The rest waits until the other callbacks have started.
            model.num_timesteps = training.saved["num_timesteps"] if training.ended_at is None else self._total
            model._num_timesteps_at_start = model.num_timesteps  # or `time/fps` would count the earlier steps too
        training.listen()
        self._shield.raise_()

    def _on_rollout_start(self) -> None:
        self._catch_up()
        if self._training.stop_signal or self._training.is_due(self.model.num_timesteps):
            try:
                self._training.pause(self.model.num_timesteps, self.model.num_timesteps)
            except SystemExit:
                self._let_go()
                raise
        done = self.model.num_timesteps
        self._training.offer_turn(done, lambda: self._training.save(done, done, is_planned=False))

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
            training.finish(model.num_timesteps, model.num_timesteps, model.num_timesteps < self._total)
        finally:
            self._let_go()

    def _catch_up(self, is_last: bool = False) -> None:
        """Restores, the first time, and ends the row of the step that is over."""
        model, training, rows = self.model, self._training, self._rows
        if not self._has_begun:
            self._has_begun = True
            if saved := training.saved:
                self._state.restore(saved)
                self._iterations = saved["iterations"]
                if self._is_on_policy:
                    rows.iterations_before, rows.log_interval = self._iterations, self._log_interval or 1
            if not training.is_earlier:
                training.slot.capture = lambda: self._state.capture() | {"iterations": self._iterations}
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
        self._rows = StepRows(self._training.attachment, shows=not prints)
        self._training.core.before_end.insert(0, self._rows.flush)
        logger.output_formats = [*others, self._rows]
        self.model._logger = logger

    def _let_go(self) -> None:
        self._shield.lower()
        self.model._logger = self._given
