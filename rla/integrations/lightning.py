"""Lightning, under either of its import names: `Trainer(logger=RlaLogger("task"))`."""

from __future__ import annotations

import copy
import signal
import sys
import time
from collections.abc import Mapping
from typing import Any

from rla.integrations.session import Adapter, Session
from rla.integrations.training import SaveMethod, Training
from rla.run.run import Run
from rla.runtime import frames, process
from rla.runtime.extras import require
from rla.state.matching import restoring
from rla.store.params import as_dict

__all__ = ["RlaLogger"]

pl = require("lightning.pytorch", "pytorch_lightning", needed_by=__name__)
torch = require("torch", needed_by=__name__)

#: Only a checkpoint between epochs resumes exactly, so a save waits for an epoch's end that is this near.
_SECONDS_TO_WAIT = 10.0
_SAVE_METHODS = [SaveMethod(pl.Trainer, "save_checkpoint")]


class RlaLogger(Adapter, pl.loggers.Logger):  # type: ignore[misc,name-defined]
    """Logs metrics and hyper-parameters. In `Trainer.fit` it also saves checkpoints and resumes from them.

    Without a `task` it uses the current run, if there is one. `checkpoint_every` counts optimizer steps. The
    other keywords are those of `rla.start`, but `resume` is "auto" by default.
    """

    # Lightning appends these two to `save_dir`, which is already the run's own.
    name = version = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._resumer = _Resumer(self._session)
        self._reported: dict[str, Any] = {}
        self._shows = True

    @property
    def experiment(self) -> Run | None:
        """The run. A Trainer reads this on every rank before it sets its callbacks up, which is when it opens."""
        if (trainer := self._running_trainer()) is not None:
            self._shows = trainer.progress_bar_callback is None
            self._resumer.join(trainer)
            # A script may validate before it fits. One that only tests must not finish a stopped run.
            can_resume = trainer.state.fn in ("fit", "validate") and _can_save(trainer)
            ranks = "together" if trainer.world_size > 1 else None
            self._session.open(_hyper_parameters(trainer) | self._reported, can_resume, ranks)
        return self.run if self._session.log else None

    @property
    def save_dir(self) -> str | None:
        return str(run.results_dir) if (run := self.experiment) else None

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self._reported |= as_dict(params)
        if self._session.is_open and not self.run.rank:
            self._session.open({}).record_params(as_dict(params))

    @pl.utilities.rank_zero_only  # type: ignore[untyped-decorator]
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        log = self._session.open(self._reported, can_resume=False)
        if step is None:
            log.handle.log(metrics)
        else:
            log.write(metrics, step, self._shows)

    def _running_trainer(self) -> Any:
        """Lightning gives a logger no reference to its Trainer."""
        trainer = call.f_locals["self"] if (call := frames.caller("_run", having="ckpt_path")) else None
        return trainer if any(logger is self for logger in getattr(trainer, "loggers", ())) else None


class _Resumer(pl.Callback):  # type: ignore[misc,name-defined]
    """Keeps Lightning's own checkpoint in the run's. The connector that makes and loads it has no public name."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._training: Training | None = None
        #: Taken at the end of a batch, and not saved yet.
        self._state: dict[str, Any] | None = None

    def join(self, trainer: Any) -> None:
        """Ahead of the callbacks that act on the restored state, but after the Tuner's, whose fits are trials."""
        if not any(callback is self for callback in trainer.callbacks):
            tuners = (pl.callbacks.BatchSizeFinder, pl.callbacks.LearningRateFinder)
            trainer.callbacks.insert(sum(isinstance(callback, tuners) for callback in trainer.callbacks), self)

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        call = frames.caller("_run", having="ckpt_path") or sys._getframe(1)
        training = Training(
            self._session,
            {},
            module,
            call,
            _SAVE_METHODS,
            steps_from_zero=True,
            can_save=_can_save(trainer),
            ranks=trainer.world_size,
        )
        if not training.saves:
            return
        self._training, self._limit, self._has_begun = training, trainer.limit_train_batches, False
        self._saved_at, self._state, self._epoch_began = -1, None, (0.0, 0)
        self._handlers = process.handlers_of(process.STOP_SIGNALS)
        if training.saved:
            connector = trainer._checkpoint_connector
            # The Trainer goes on to restore its loops and optimizers from what the connector holds.
            connector._loaded_checkpoint = training.saved
            with restoring("model"):
                connector.restore_model()
            if training.is_earlier:  # the checkpoint has the optimizers and callbacks of a later fit
                connector._loaded_checkpoint = {}
            connector.restore_datamodule()
            connector.restore_callbacks()
        if training.ended_at is not None:
            trainer.limit_train_batches = 0

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if self._training:
            # Lightning's SIGTERM handler would raise before the checkpoint. Its signal to requeue a job stays its own.
            taken = {number for number, handler in self._handlers.items() if signal.getsignal(number) != handler}
            if signal.SIGTERM in taken:
                process.handle([signal.SIGTERM], self._handlers[signal.SIGTERM])
            self._training.listen(but=taken - {signal.SIGTERM})

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if not (training := self._training):
            return
        if training.saved:
            # A loop that knows it was restored keeps the batches it drew before the generators were.
            for loop in (trainer.fit_loop, trainer.fit_loop.epoch_loop, trainer.fit_loop.epoch_loop.val_loop):
                loop.on_iteration_done()
        self._go_on(training, trainer)
        self._epoch_began, self._state = (time.monotonic(), 0), None
        if self._agree_to_save(training, trainer):
            self._pause(training, trainer, _dump(trainer))
        training.offer_turn(trainer.global_step, lambda: self._pause(training, trainer, _dump(trainer)))

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if training := self._training:
            if not self._has_begun:
                self._epoch_began = time.monotonic(), index
                self._go_on(training, trainer)
            if self._state:
                self._pause(training, trainer, self._state)
            training.move_to(trainer.global_step)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        """Lightning can resume from here. The save waits for the next batch, by when this one's row is logged."""
        if (training := self._training) and (index + 1) % trainer.accumulate_grad_batches == 0:
            (began, first), left = self._epoch_began, trainer.num_training_batches - index - 1
            is_far = left * (time.monotonic() - began) / (index + 1 - first) > _SECONDS_TO_WAIT
            if self._agree_to_save(training, trainer, is_far):
                self._state = _dump(trainer)

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._state = None  # early stopping and schedulers may now move on from it

    def on_train_end(self, trainer: Any, module: Any) -> None:
        if training := self._training:
            self._go_on(training, trainer)
            training.keep(_dump(trainer))

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        training, self._training = self._training, None
        if training:
            trainer.limit_train_batches = self._limit
            self._go_on(training, trainer)
            has_stopped = trainer.should_stop or training.ended_at is not None
            training.finish(trainer.global_step, has_stopped)

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        training, self._training = self._training, None
        if training:
            training.release()
        if trainer.state.fn == "fit":
            self._session.end_own_run(exception)

    def _go_on(self, training: Training, trainer: Any) -> None:
        if not self._has_begun:
            self._has_begun, self._saved_at = True, trainer.global_step
            if training.saved:
                training.keep(training.saved)
            training.go_on(trainer.global_step)

    def _agree_to_save(self, training: Training, trainer: Any, may: bool = True) -> bool:
        """Signals and clocks differ from rank to rank."""
        votes = [training.is_due(trainer.global_step), training.stop_signal or 0, may]
        if trainer.world_size > 1:
            votes = trainer.strategy.reduce(torch.tensor(votes).to(trainer.strategy.root_device), None, "max").tolist()
        self._is_due, self._signal, is_allowed = votes
        return bool(is_allowed and (self._is_due or self._signal))

    def _pause(self, training: Training, trainer: Any, state: dict[str, Any]) -> None:
        done, self._state = trainer.global_step, None
        if done != self._saved_at:
            self._saved_at = done
            training.keep(state)
            training.save(done, is_planned=bool(self._is_due))
        if self._signal:
            training.run.checkpointer.wait()
            trainer.strategy.barrier()  # a launcher kills all ranks as soon as one has exited
            training.stop(self._signal, done)


def _can_save(trainer: Any) -> bool:
    """Strategies that shard the model write folders of their own."""
    return not (trainer.strategy.restore_checkpoint_after_setup or trainer.fast_dev_run)


def _dump(trainer: Any) -> dict[str, Any]:
    return dict(_on_cpu(trainer._checkpoint_connector.dump_checkpoint(weights_only=False)))


def _on_cpu(value: Any) -> Any:
    """Spares the GPU a second copy. Unlike Lightning's helper, it keeps the `_metadata` of a state dict."""
    if isinstance(value, dict):
        moved = copy.copy(value)
        moved.update({key: _on_cpu(item) for key, item in value.items()})
        return moved
    if type(value) is list:
        return [_on_cpu(item) for item in value]
    return value.cpu() if isinstance(value, torch.Tensor) else value


def _hyper_parameters(trainer: Any) -> dict[str, Any]:
    found: dict[str, Any] = {"model": type(trainer.lightning_module).__name__}
    limits = {"max_epochs": trainer.max_epochs, "max_steps": trainer.max_steps}
    found |= {name: limit for name, limit in limits.items() if limit not in (None, -1)}
    for owner in (trainer.lightning_module, trainer.datamodule):
        if owner is not None and owner._log_hyperparams:
            found |= {key: value for key, value in owner.hparams_initial.items() if key != "_class_path"}
    return found
