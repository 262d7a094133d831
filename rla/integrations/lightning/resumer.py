"""The callback that the logger adds to its Trainer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rla.integrations.lightning.fit import Fit
from rla.integrations.lightning.package import pl
from rla.integrations.session import Session


def can_save(trainer: Any) -> bool:
    """Strategies that shard the model write folders of their own."""
    return not (trainer.strategy.restore_checkpoint_after_setup or trainer.fast_dev_run)


class Resumer(pl.Callback):  # type: ignore[misc,name-defined]
    def __init__(self, session: Session) -> None:
        self._session = session
        self._fit: Fit | None = None
        self._rank: int | None = None
        self._last: tuple[int, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_fit": None}

    @property
    def is_fitting(self) -> bool:
        return self._fit is not None

    @property
    def rank(self) -> int:
        return getattr(pl.utilities.rank_zero_only, "rank", 0) if self._rank is None else self._rank

    def without_repeats(self, metrics: Mapping[str, Any], step: int) -> Mapping[str, Any]:
        """Lightning adds the epoch to each of a step's rows: training, validation, and the epoch's means."""
        last, self._last = self._last, (step, metrics["epoch"]) if "epoch" in metrics else self._last
        is_repeat = "epoch" in metrics and last == self._last
        return {key: value for key, value in metrics.items() if key != "epoch"} if is_repeat else metrics

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        self._rank = trainer.global_rank

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        # The Tuner's trial fits take the logger and the callbacks away, but only after this hook.
        is_trial = any(type(one).__name__ in ("LearningRateFinder", "BatchSizeFinder") for one in trainer.callbacks)
        if can_save(trainer) and not is_trial:
            self._fit = Fit(trainer, self._session)

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if self._fit:
            self._fit.begin()

    def on_train_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if self._fit:
            self._fit.position.add_earlier_sums()

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        fit, self._fit = self._fit, None
        if fit:
            fit.end()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        if self._fit:
            self._fit.dump()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        fit, self._fit = self._fit, None
        if fit:
            fit.let_go()
        self._session.end_own_run(exception)
