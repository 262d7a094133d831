"""The logger. A Trainer tells its loggers too little to resume, so this one adds a callback to it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rla.integrations import frames
from rla.integrations.attachment import Attachment
from rla.integrations.lightning.package import pl
from rla.integrations.lightning.resumer import Resumer, can_save
from rla.integrations.session import DEFAULT_SECONDS, Session
from rla.run.handle import Run
from rla.store.params import as_dict


class RlaLogger(pl.loggers.Logger):  # type: ignore[misc,name-defined]
    """Logs metrics and hyper-parameters. In `Trainer.fit` it also saves checkpoints and resumes from them.

    Without a `task` it uses the current run, if there is one. `checkpoint_every` counts optimizer steps. The
    other keywords are those of `rla.start`, but `resume` is "auto" by default.
    """

    def __init__(
        self,
        task: str | None = None,
        params: Any = None,
        *,
        checkpoint_every: int | None = None,
        checkpoint_seconds: float | None = DEFAULT_SECONDS,
        **options: Any,
    ) -> None:
        super().__init__()
        self._session = Session(task, params, checkpoint_every, checkpoint_seconds, options)
        self._resumer = Resumer(self._session)
        #: Reported before the run began. They are part of what tells it from other runs.
        self._reported: dict[str, Any] = {}
        self._shows = True

    @property
    def run(self) -> Run:
        """Only on rank zero."""
        return self._session.run

    @property
    def experiment(self) -> Run | None:
        """The run; None on other ranks. The Trainer reads this on every rank before it sets its callbacks up."""
        return attachment.run if (attachment := self._open()) else None

    # Lightning joins these three to the folder for ModelCheckpoint's files and the like.

    @property
    def save_dir(self) -> str | None:
        return str(attachment.run.results_dir) if (attachment := self._open()) else None

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def log_dir(self) -> str | None:
        return self.save_dir

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        self._reported |= as_dict(params)
        if self._session.is_open and (attachment := self._open()):
            attachment.record_params(as_dict(params))

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if attachment := self._open():
            if step is None:
                attachment.run.log(metrics)
            else:
                attachment.write(self._resumer.without_repeats(metrics, step), step, self._shows)

    def _open(self) -> Attachment | None:
        is_known = self._session.is_open and self._resumer.is_fitting
        trainer = None if is_known else self._find_trainer()
        if trainer is not None:
            self._shows = trainer.progress_bar_callback is None
            if not any(callback is self._resumer for callback in trainer.callbacks):
                others = [callback for callback in trainer.callbacks if not isinstance(callback, Resumer)]
                trainer.callbacks = [*others, self._resumer]
        if (trainer.global_rank if trainer else self._resumer.rank) != 0:
            return None
        if trainer is None or self._session.is_open:
            return self._session.open(self._reported, can_resume=False)
        is_fit = trainer.state.fn in (None, "fit")
        return self._session.open(_hyper_parameters(trainer) | self._reported, is_fit and can_save(trainer))

    def _find_trainer(self) -> Any:
        for frame in frames.callers():
            if "lightning" in frame.f_globals.get("__name__", "") and frame.f_globals is not globals():
                for trainer in (frame.f_locals.get("trainer"), frame.f_locals.get("self")):
                    if hasattr(type(trainer), "fit") and any(one is self for one in getattr(trainer, "loggers", ())):
                        return trainer
        return None


def _hyper_parameters(trainer: Any) -> dict[str, Any]:
    found = {"model": type(trainer.lightning_module).__name__} if trainer.lightning_module is not None else {}
    for owner in (trainer.lightning_module, getattr(trainer, "datamodule", None)):
        if owner is not None and owner._log_hyperparams:
            found |= {key: value for key, value in as_dict(owner.hparams_initial).items() if key != "_class_path"}
    limits = {"max_epochs": trainer.max_epochs, "max_steps": trainer.max_steps}
    return found | {name: value for name, value in limits.items() if value not in (None, -1) and name not in found}
