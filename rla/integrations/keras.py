"""Keras 3: `model.fit(..., callbacks=[RlaCallback("task")])`. A step is an epoch."""

from __future__ import annotations

from typing import Any

from rla.errors import UsageError
from rla.integrations.session import Adapter
from rla.integrations.training import SaveMethod, Training
from rla.runtime import frames
from rla.runtime.extras import require
from rla.state import registry
from rla.state.matching import restoring

__all__ = ["RlaCallback"]

keras = require("keras", needed_by=__name__)

#: What EarlyStopping, ReduceLROnPlateau, ModelCheckpoint and History remember from epoch to epoch.
_CALLBACK_STATE = (
    "best",
    "best_epoch",
    "best_weights",
    "cooldown_counter",
    "epoch",
    "history",
    "stopped_epoch",
    "wait",
)
_SAVE_METHODS = [SaveMethod(keras.Model, "save"), SaveMethod(keras.Model, "save_weights")]
_NO_OPTIMIZER = {"built": False, "variables": []}


class RlaCallback(Adapter, keras.callbacks.Callback):  # type: ignore[misc,name-defined]
    """Logs each epoch, records the hyper-parameters, saves checkpoints, and resumes from them.

    Without a `task` it uses the current run, if there is one. `checkpoint_every` counts epochs. The other
    keywords are those of `rla.start`, but `resume` is "auto" by default.
    """

    def on_train_begin(self, logs: Any = None) -> None:
        if (call := frames.caller("fit", having="epoch_iterator")) is None:
            raise UsageError("RlaCallback works within model.fit. In a loop of your own, use run.track and run.steps.")
        data, listed = call.f_locals["epoch_iterator"].data_adapter, call.f_locals["callbacks"].callbacks
        training = Training(
            self._session, self._hyper_parameters(data), self.model, call, _SAVE_METHODS, steps_from_zero=True
        )
        listed[:] = [callback for callback in listed if not isinstance(callback, _Last)]
        listed.append(last := _Last(training, list(listed), data, call.f_locals["initial_epoch"]))
        last.set_model(self._model)
        last.set_params(self.params)

    def on_test_end(self, logs: Any = None) -> None:
        """`evaluate` after the training. Within `fit`, the epoch's row has these values."""
        if frames.caller("fit", having="epoch_iterator") is None:
            values = {f"test_{key}": value for key, value in (logs or {}).items()}
            self._session.open({}, can_resume=False).write(values, None, show=not self.params.get("verbose"))

    def _hyper_parameters(self, data: Any) -> dict[str, Any]:
        optimizer = self.model.optimizer
        # Keras numbers the names of objects in the order that the process made them.
        settings = {} if optimizer is None else optimizer.get_config() | {"name": type(optimizer).__name__}
        return {
            "model": type(self.model).__name__,
            "model_size": self.model.count_params() if self.model.built else None,
            "optimizer": settings,
            "epochs": self.params.get("epochs"),
            "steps_per_epoch": self.params.get("steps"),
            "batch_size": data.batch_size,
        }


class _Last(keras.callbacks.Callback):  # type: ignore[misc,name-defined]
    """Does the work from the end of the list, where every other callback has had its turn."""

    def __init__(self, training: Training, others: list[Any], data: Any, first_epoch: int) -> None:
        super().__init__()
        self._training, self._data, self._done = training, data, first_epoch
        self._others: dict[str, Any] = {}
        for callback in others:
            kind = type(callback).__name__
            self._others[f"{kind} {sum(key.startswith(f'{kind} ') for key in self._others)}"] = callback

    def on_train_begin(self, logs: Any = None) -> None:
        training, model = self._training, self.model
        if saved := training.saved:
            self._restore(saved)
            self._done = saved["epochs_done"]
            # How Keras's own BackupAndRestore moves the start.
            model._initial_epoch = self._done if training.ended_at is None else self.params["epochs"]
        if not training.is_earlier:
            training.slot.capture = self._capture
        training.go_on(self._done)
        training.listen()
        training.offer_turn(self._done)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.model._initial_epoch = None
        self._training.move_to(epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._done = epoch + 1
        self._training.log.write(logs or {}, epoch, show=not self.params.get("verbose"))
        if not self.model.stop_training and self._done < self.params["epochs"]:
            self._training.pause(self._done)

    def on_train_end(self, logs: Any = None) -> None:
        self.model._initial_epoch = None
        stopped_early = self.model.stop_training or self._training.ended_at is not None
        self._training.finish(self._done, stopped_early)

    def _capture(self) -> dict[str, Any]:
        return {
            "model": _handler(self.model).save(self.model),
            "epochs_done": self._done,
            # Keras seeds each epoch's shuffling with this count.
            "data_epoch": getattr(self._data, "_epoch", None),
            "callbacks": {
                key: {name: vars(callback)[name] for name in _CALLBACK_STATE if name in vars(callback)}
                for key, callback in self._others.items()
            },
        }

    def _restore(self, saved: dict[str, Any]) -> None:
        is_earlier, state = self._training.is_earlier, saved["model"]
        # A later training may have compiled the model with another optimizer.
        with restoring("model"):
            _handler(self.model).load(
                self.model, state | {"optimizer": _NO_OPTIMIZER} if is_earlier and "optimizer" in state else state
            )
        if saved["data_epoch"] is not None:
            self._data._epoch = saved["data_epoch"]
        for key, callback in self._others.items():
            if not is_earlier or isinstance(callback, keras.callbacks.History):
                vars(callback).update(saved["callbacks"].get(key, {}))


def _handler(model: Any) -> Any:
    """The state engine's for a Keras model, on either backend, unless the user has registered another."""
    cls: type = type(model)
    return registry.handler_for(cls)
