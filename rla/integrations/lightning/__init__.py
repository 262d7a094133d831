"""Lightning, under either of its import names: `Trainer(logger=RlaLogger("task"))`."""

from rla.integrations.lightning.logger import RlaLogger

__all__ = ["RlaLogger"]
