"""What one rank needs beside Lightning's own checkpoint to go on exactly, also in the middle of an epoch."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection

from rla import notices
from rla.checkpoints import rng

_trouble = notices.Trouble(notices.warn)


def on_cpu(value: Any) -> Any:
    """Keeps the `_metadata` of a state dict, which holds its modules' versions."""
    if isinstance(value, dict):
        moved = copy.copy(value)
        for key, item in value.items():
            moved[key] = on_cpu(item)
        return moved
    if type(value) is list:
        return [on_cpu(item) for item in value]
    return value.detach().cpu() if isinstance(value, torch.Tensor) else value


class LoopPosition:
    def __init__(self, trainer: Any) -> None:
        self._trainer, self._loop = trainer, trainer.fit_loop
        self._saved: dict[str, Any] | None = None
        self._earlier_sums: dict[str, Any] = {}
        #: The generators as they were when this epoch's data was started. None between epochs.
        self._at_data_start: dict[str, Any] | None = None

    def capture(self) -> dict[str, Any]:
        loop = self._loop.epoch_loop
        is_within = self._is_within()
        sums = {key: one for key, one in loop._results.items() if one.is_tensor and one.meta.on_epoch and is_within}
        tensors = {
            "monitored": dict(self._trainer.callback_metrics),
            "validation_batches": dict(loop.val_loop._seen_batches_per_dataloader),
            "sums": {key: (one.value, getattr(one, "cumulated_batch_size", None)) for key, one in sums.items()},
            "metrics": {name: (dict(one.metric_state), one._update_count) for name, one in self._metrics().items()},
        }
        return {
            "generators": self._generators(),
            "at_data_start": self._at_data_start if is_within else None,
            **apply_to_collection(tensors, torch.Tensor, lambda tensor: tensor.detach().cpu()),
        }

    def expect(self, ranks: list[dict[str, Any]]) -> None:
        trainer = self._trainer
        self._saved = ranks[trainer.global_rank % len(ranks)]
        if len(ranks) != trainer.world_size and trainer.is_global_zero:
            notices.warn(
                f"it was saved by {len(ranks)} ranks and has {trainer.world_size} now: this resume is not exact."
            )

    def before_epoch(self) -> None:
        self._at_data_start = None
        if (saved := self._saved) is None:
            return
        self._trainer.callback_metrics.update(self._on_device(saved["monitored"]))
        self._loop.epoch_loop.val_loop._seen_batches_per_dataloader.update(saved["validation_batches"])
        for name, metric in self._metrics().items():
            if name in saved["metrics"]:
                values, metric._update_count = saved["metrics"][name]
                for key, value in self._on_device(values).items():
                    setattr(metric, key, value)
        if saved["at_data_start"] is None:
            self._forget_restart()
            self.restore_generators()
        else:
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch ended")

    def start_data(self, start: Callable[[], None], fetcher: Any) -> None:
        """Lightning would go on with the epoch's first batches. They are drawn again as before, and passed over."""
        if (saved := self._saved) is None:
            self._at_data_start = self._generators()
            start()
            return
        self._at_data_start, self._earlier_sums = saved["at_data_start"], saved["sums"]
        loaders = self._loop._combined_loader.flattened
        if all(hasattr(one, "load_state_dict") for one in loaders) or not hasattr(fetcher, "prefetch_batches"):
            start()
        else:
            self._forget_restart()
            self._set_generators(saved["at_data_start"])
            start()
            trained = self._loop.epoch_loop.batch_progress.current.ready
            fetcher.fetched -= trained
            for _ in range(trained):
                next(fetcher, None)
        self._forget_restart()
        self.restore_generators()

    def restore_generators(self) -> None:
        saved, self._saved = self._saved, None
        if saved:
            self._set_generators(saved["generators"])

    def add_earlier_sums(self) -> None:
        """The epoch's means so far. Lightning makes the place for each when the module first logs it."""
        results = self._loop.epoch_loop._results
        for key in [key for key in self._earlier_sums if key in results]:
            (value, count), result = self._on_device(self._earlier_sums.pop(key)), results[key]
            is_extreme = result.meta.is_max_reduction or result.meta.is_min_reduction
            result.value = result.meta.reduce_fx(result.value, value) if is_extreme else result.value + value
            if count is not None:
                result.cumulated_batch_size = result.cumulated_batch_size + count

    def _is_within(self) -> bool:
        epochs = self._loop.epoch_progress.total
        return self._at_data_start is not None and bool(epochs.started > epochs.completed)

    def _forget_restart(self) -> None:
        """From here, the loops are to act as if they had never stopped."""
        for loop in (self._loop, self._loop.epoch_loop, self._loop.epoch_loop.val_loop):
            loop.on_iteration_done()

    def _metrics(self) -> dict[str, Any]:
        """torchmetrics leaves their running state out of the state dict."""
        modules = self._trainer.lightning_module.named_modules()
        return {name: module for name, module in modules if hasattr(type(module), "metric_state")}

    def _loaders_generators(self) -> list[Any]:
        loaders = self._loop._combined_loader.flattened if self._loop._combined_loader else []
        owners = [owner for loader in loaders for owner in (loader, getattr(loader, "sampler", None))]
        return [one for owner in owners if isinstance(one := getattr(owner, "generator", None), torch.Generator)]

    def _generators(self) -> dict[str, Any]:
        return {"global": rng.capture(_trouble), "loaders": [one.get_state() for one in self._loaders_generators()]}

    def _set_generators(self, state: dict[str, Any]) -> None:
        rng.restore(state["global"], _trouble)
        for generator, saved in zip(self._loaders_generators(), state["loaders"], strict=False):
            generator.set_state(saved.cpu())

    def _on_device(self, value: Any) -> Any:
        device = self._trainer.strategy.root_device
        return apply_to_collection(value, torch.Tensor, lambda tensor: tensor.to(device))
