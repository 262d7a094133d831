"""Q-learning whose environments, replay buffer and generators all live on one torch device, in mixed precision.

Arguments: the device, float16 or bfloat16, the steps, and the megabytes of the replay buffer.
"""

import copy
import os
import sys

import torch
from torch import nn

import rla

ENVS, WIDTH, ACTIONS, BATCH = 64, 256, 4, 128

device, precision = torch.device(sys.argv[1]), getattr(torch, sys.argv[2])
steps, rows = int(sys.argv[3]), int(sys.argv[4]) * 2**20 // (4 * WIDTH)
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
run = rla.start("accelerated", resume="auto")

torch.manual_seed(0)
sampler = torch.Generator(device).manual_seed(1)
layers = nn.Linear(WIDTH, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, ACTIONS)
net = nn.Sequential(*layers).to(device)
target = copy.deepcopy(net).eval()
optimizer = torch.optim.Adam(net.parameters(), 1e-3, fused=precision == torch.bfloat16)
# It grows so often that float16 overflows, and updates are skipped.
scaler = torch.amp.GradScaler(device.type, growth_interval=3, enabled=precision == torch.float16)
pushes = torch.randn(ACTIONS, WIDTH, device=device)
observation = torch.randn(ENVS, WIDTH, device=device)
replay = {
    "seen": torch.randn(rows, WIDTH, device=device),
    "action": torch.randint(ACTIONS, (rows, 1), device=device),
    "reward": torch.zeros(rows, dtype=torch.bfloat16, device=device),
}

run.track_variables()
for step in run.steps(steps, checkpoint_every=10):
    with torch.no_grad():
        action = torch.multinomial(target(observation).softmax(1), 1)
    newest = slice(step * ENVS % rows, step * ENVS % rows + ENVS)
    replay["seen"][newest], replay["action"][newest] = observation, action
    observation = 0.9 * observation + 0.1 * pushes[action[:, 0]] + 0.1 * torch.randn_like(observation)
    replay["reward"][newest] = -observation.square().mean(1)

    # Half of the batch is recent, so that a row which a resume has lost shows in the loss.
    recent = torch.randint(min((step + 1) * ENVS, rows), (BATCH // 2,), device=device, generator=sampler)
    batch = torch.cat([recent, torch.randint(rows, (BATCH // 2,), device=device, generator=sampler)])
    with torch.autocast(device.type, precision):
        with torch.no_grad():
            goal = replay["reward"][batch].float() + 0.9 * target(replay["seen"][(batch + ENVS) % rows]).amax(1)
        value = net(replay["seen"][batch]).gather(1, replay["action"][batch])[:, 0]
        loss = nn.functional.mse_loss(value.float(), goal)
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    if step % 7 == 0:
        target.load_state_dict(net.state_dict())
    run.log({"loss": loss, "value": value.mean(), "scale": scaler.get_scale()})
