"""The example under the real torchrun, with gloo on loopback."""

import signal

import torch

import rla
from tests.support import REPOSITORY, history, manifest

# Runs the example unchanged, several times in each process, because importing torch is what takes time.
SABOTEUR = """
import runpy, psutil, torch.distributed as dist
from rla.distributed import parts

dist.init_process_group("gloo")
dist.init_process_group = dist.destroy_process_group = lambda *_: None

def example(root, command=sys.argv[1:]):
    sys.argv = [*command, f"--root={root}"]
    runpy.run_path(command[0], run_name="__main__")

def stopping(run, values, real=rla.Run.log_mean):
    real(run, values)
    if run.step == 25 and run.rank == 1 and run.resumed_from is None:
        os.kill(os.getpid(), signal.SIGTERM)

def kill_everything(path, real=parts.sync_file):
    if path.name.startswith("checkpoint-49."):
        agent = psutil.Process().parent()
        for process in [agent, *sorted(agent.children(), key=lambda child: child.pid == os.getpid())]:
            process.kill()
    real(path)

example("whole")
rla.Run.log_mean, parts.sync_file = stopping, kill_everything
try:
    example("runs")
except SystemExit:
    example("runs")
"""


def torchrun(project, *wrapper):
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    example = [REPOSITORY / "examples/ddp_resumable.py", "--steps=60", "--checkpoint-every=10"]
    env = {"GLOO_SOCKET_IFNAME": "lo", "RLA_RANKS_WAIT": "60"}
    status = -signal.SIGKILL if wrapper else 0
    project.run(*launcher, *loopback, *wrapper, *example, program="-m", env=env, status=status)


def test_a_job_that_is_stopped_and_then_killed_in_mid_save_ends_like_an_uninterrupted_one(project):
    torchrun(project.script(SABOTEUR), "train.py")
    assert project.only_run().checkpoints()[-1] == 39
    torchrun(project)
    run, (whole,) = project.only_run(), rla.runs("whole")
    assert [attempt["status"] for attempt in manifest(run)["earlier_attempts"]] == ["interrupted", "crashed"]
    assert (run.status, manifest(run)["ranks"]) == ("finished", 2)
    assert len(history(run)) == 60 and history(run).to_csv() == history(whole).to_csv()
    state, expected = run.load_checkpoint()[1], whole.load_checkpoint()[1]
    torch.testing.assert_close(state["net"], expected["net"], rtol=0, atol=0)
    walks = [[stored.load_checkpoint(rank=rank)[1]["walk"].position for rank in (0, 1)] for stored in (run, whole)]
    torch.testing.assert_close(*walks, rtol=0, atol=0)
    assert not torch.equal(*walks[0])
