"""Data-parallel training in one run. Kill any rank at any instant, run the same command, and it goes on bit for bit.

torchrun --standalone --nproc-per-node 2 examples/ddp_resumable.py
"""

import argparse

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import rla


class RandomWalk:
    """Stands for an environment: each rank has its own, and its next data depend on all before."""

    def __init__(self) -> None:
        self.position = torch.zeros(32, 8)

    def step(self) -> tuple[Tensor, Tensor]:
        self.position = 0.9 * self.position + 0.4 * torch.randn(32, 8)
        return self.position, self.position.sin().sum(1, keepdim=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="runs")
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--checkpoint-every", type=int, default=500)
    parser.add_argument("--lr", type=float, default=3e-3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(args.seed + dist.get_rank())
    net = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Dropout(0.05), nn.Linear(64, 1))
    model = DistributedDataParallel(net)
    optimizer = torch.optim.Adam(net.parameters(), args.lr)
    walk = RandomWalk()

    params = {"lr": args.lr, "seed": args.seed, "steps": args.steps}
    with rla.start("ddp", params, root=args.root, name_by=["lr", "seed"], resume="auto") as run:
        run.track(net=net, optimizer=optimizer)
        run.track_per_rank(walk=walk)
        for _ in run.steps(args.steps, checkpoint_every=args.checkpoint_every):
            inputs, targets = walk.step()
            loss = nn.functional.mse_loss(model(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log_mean({"loss": loss})
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
