"""The example under the real torchrun, with gloo on loopback."""

import os
import signal
import subprocess
import sys

import torch

import rla
from tests.support import REPOSITORY, history, manifest

# Runs the example unchanged. What goes wrong depends on how often torchrun has restarted it.
SABOTEUR = """
import runpy
from rla.checkpoints import store
from rla.run.ranks import parts

restart, rank = int(os.environ["TORCHELASTIC_RESTART_COUNT"]), int(os.environ["RANK"])

def dying(sync, stem):
    return lambda path: os.killpg(0, signal.SIGKILL) if path.name.startswith(stem) else sync(path)

def log_mean(run, values, real=rla.Run.log_mean):
    real(run, values)
    if run.step == 25 and rank == 1:
        os.kill(os.getpid(), signal.SIGTERM)

if restart == 0 and rank == 1:
    parts.sync_file = dying(parts.sync_file, "checkpoint-19.")
elif restart == 1:
    rla.Run.log_mean = log_mean
elif restart == 2 and rank == 0:
    def kill_everything(path, real=store.sync_file):
        if path.name.startswith("checkpoint-49."):
            import psutil
            agent = psutil.Process().parent()
            for process in [agent, *sorted(agent.children(), key=lambda child: child.pid == os.getpid())]:
                process.kill()
        real(path)
    store.sync_file = kill_everything
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def torchrun(project, *arguments, root):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--max-restarts=2"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    example = [REPOSITORY / "examples/ddp_resumable.py", "--steps=60", "--checkpoint-every=10", f"--root={root}"]
    process = subprocess.Popen(
        [sys.executable, *launcher, *loopback, *arguments, *example],
        # Otherwise a restart finds the addresses of the last one in the agent's store.
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    project.processes.append(process)
    output = process.communicate(timeout=380)[0]
    return process.returncode, output


def test_a_job_killed_in_three_ways_ends_like_an_uninterrupted_one(project):
    project.script(SABOTEUR)
    for arguments, root, expected in [([], "whole", 0), (["train.py"], "runs", -signal.SIGKILL), ([], "runs", 0)]:
        status, output = torchrun(project, *arguments, root=root)
        assert status == expected, output
    run, (whole,) = project.only_run(), rla.runs("whole")
    attempts = manifest(run)["earlier_attempts"]
    assert [attempt["status"] for attempt in attempts] == ["failed", "interrupted", "crashed"]
    assert "Rank 1" in attempts[0]["traceback"] and run.status == "finished"
    assert len(history(run)) == 60 and history(run).to_csv() == history(whole).to_csv()
    state, expected = run.load_checkpoint()[1], whole.load_checkpoint()[1]
    torch.testing.assert_close(state["net"], expected["net"], rtol=0, atol=0)
    walks = [[stored.load_checkpoint(rank=rank)[1]["walk"].position for rank in (0, 1)] for stored in (run, whole)]
    torch.testing.assert_close(*walks, rtol=0, atol=0)
    assert not torch.equal(*walks[0])
