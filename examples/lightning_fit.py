"""A Lightning module learns a curve. Stop it and run the same command again: it goes on in the same run."""

import argparse

import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset

from rla.integrations.lightning import RlaLogger


class Curve(L.LightningModule):
    def __init__(self, width: int = 64, lr: float = 3e-3) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Sequential(torch.nn.Linear(1, width), torch.nn.Tanh(), torch.nn.Linear(width, 1))

    def loss(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        self.log("loss", loss := self.loss(batch))
        return loss

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("val_loss", self.loss(batch), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


def points(count: int) -> TensorDataset:
    x = 6 * torch.rand(count, 1) - 3
    return TensorDataset(x, torch.sin(2 * x))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    L.seed_everything(args.seed)
    trainer = L.Trainer(max_epochs=args.epochs, logger=RlaLogger("curve", args, checkpoint_seconds=5))
    trainer.fit(Curve(), DataLoader(points(3200), 64, shuffle=True), DataLoader(points(512), 512))
