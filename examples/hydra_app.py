"""A Hydra app that logs through Python's `logging`. Try: python hydra_app.py -m optimizer.lr=0.1,0.3"""

import logging
from dataclasses import dataclass, field

import hydra
from hydra.core.config_store import ConfigStore

import rla
from rla.integrations import capture_logging


@dataclass
class Optimizer:
    lr: float = 0.1


@dataclass
class Config:
    steps: int = 20
    optimizer: Optimizer = field(default_factory=Optimizer)
    label: str = "lr-${optimizer.lr}"


ConfigStore.instance().store("config", Config)


@hydra.main(config_name="config", version_base="1.3")
def main(config: Config) -> None:
    capture_logging()
    with rla.start("descent", config, name_by="optimizer.lr", resume="auto") as run:
        run.track(state=(state := {"x": 1.0}))
        for _ in run.steps(config.steps):
            state["x"] -= config.optimizer.lr * 2 * state["x"]
            run.log({"loss": state["x"] ** 2})
        logging.getLogger("descent").info("%s ended at x = %.3g", config.label, state["x"])


if __name__ == "__main__":
    main()
