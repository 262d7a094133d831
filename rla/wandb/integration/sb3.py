"""wandb's callback for stable-baselines3. As with wandb's own, the metrics come through `sync_tensorboard`."""

from __future__ import annotations

import os
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from rla.wandb._starting import needed_for

__all__ = ["WandbCallback"]


class WandbCallback(BaseCallback):  # type: ignore[misc]
    """Adds the model's settings to the parameters, and saves `model.zip`. Gradients are not recorded."""

    def __init__(
        self,
        verbose: int = 0,
        model_save_path: str | None = None,
        model_save_freq: int = 0,
        gradient_save_freq: int = 0,
        log: Any = "all",
    ) -> None:
        super().__init__(verbose)
        self.model_save_path = model_save_path
        self.model_save_freq = model_save_freq
        if model_save_path is not None:
            self.path = os.path.join(model_save_path, "model.zip")

    def _init_callback(self) -> None:
        settings = {key: value for key, value in vars(self.model).items() if _is_setting(key, value)}
        needed_for("WandbCallback").config.setdefaults({"algo": type(self.model).__name__, **settings})

    def _on_step(self) -> bool:
        if self.model_save_freq and self.n_calls % self.model_save_freq == 0:
            self.save_model()
        return True

    def _on_training_end(self) -> None:
        self.save_model()

    def save_model(self) -> None:
        if self.model_save_path is not None:
            os.makedirs(self.model_save_path, exist_ok=True)
            self.model.save(self.path)
            needed_for("WandbCallback").save(self.path, base_path=self.model_save_path)


def _is_setting(key: str, value: Any) -> bool:
    """Addresses, times and folders would make every seed a setting of its own."""
    is_of_this_start = key.startswith("_") or key in ("start_time", "tensorboard_log")
    return type(value) in (bool, int, float, str) and not is_of_this_start
