"""State that differs by rank, under torch's own wrappers, with gloo on loopback."""

import itertools

import pytest

import rla
from tests.ranks.jobs import Job
from tests.support import Project, history, warnings_in

pytestmark = pytest.mark.slow

# Each process goes through all the cases, because importing torch is what takes time.
SCRIPT = """
    import itertools
    import gymnasium as gym, torch, torch.distributed as dist
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.optim import ZeroRedundancyOptimizer
    from torch.nn.parallel import DistributedDataParallel

    phases, store, *cases = sys.argv[1:]
    rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)

    def train(case, root, stop=None):
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.Linear(4, 51), torch.nn.Tanh(), torch.nn.Linear(51, 1))
        if "fsdp" in case:
            fully_shard(net[0])
            model = fully_shard(net)
        else:
            model = DistributedDataParallel(net, find_unused_parameters="unused" in case)
        if "zero" in case:
            optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.1)
        else:
            optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        torch.manual_seed(rank)
        env, total = gym.make("CartPole-v1"), 0.0
        with torch.no_grad():
            model(torch.zeros(4))

        with rla.start(case, root=root, resume="auto", ranks="together", config={"LOG_USED": []}) as run:
            if "variables" in case:
                run.track_variables(exclude=["root", "stop"])
            elif "per_rank" in case:
                run.track(model=model, scheduler=scheduler)
                run.track_per_rank(optimizer=optimizer, env=env)
            else:
                run.track(model=model, optimizer=optimizer, scheduler=scheduler, env=env)
            for step in run.steps(7, checkpoint_every=3):
                if step == 0:
                    env.reset(seed=rank)
                state = torch.tensor(env.step(step % 2)[0]) + torch.randn(4)
                (model(state) - 1).square().sum().backward()
                optimizer.step()
                optimizer.zero_grad(set_to_none=step % 2)
                scheduler.step()
                with torch.no_grad():
                    total = total * ("variables" in case) + model(state).item()
                run.log_mean({f"rank{rank}": total})
                if step == stop:
                    dist.barrier()
                    sys.exit(3)

    for phase, case in itertools.product(phases.split(), cases):
        try:
            if phase == "first":
                train(case, "whole")
            train(case, "runs", stop=4 if phase == "first" else None)
        except (SystemExit, rla.errors.RlaError) as error:
            print(f"{case} ended: {error}")
        dist.barrier()
    dist.destroy_process_group()
"""
SHARDED = ["fsdp", "fsdp_variables", "zero", "zero_per_rank"]
CASES = [*SHARDED, "ddp", "ddp_variables"]
_stores = itertools.count()


def launch(project, phase, cases, size=2):
    return "".join(Job(project, phase, project.folder / f"store-{next(_stores)}", *cases, size=size).end())


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """The project, and what was printed: until the stop, with one rank too few, and on the resume."""
    project = Project(tmp_path_factory.mktemp("sharding")).script(SCRIPT)
    try:
        outputs = [launch(project, "first", CASES), launch(project, "again", SHARDED, size=1)]
        yield project, *outputs, launch(project, "again", CASES)
    finally:
        for process in project.processes:
            process.kill()


@pytest.mark.parametrize("case", CASES)
def test_each_rank_gets_its_own_state_back(outcome, case):
    project, first, _, last = outcome
    (whole,), (run,) = (rla.runs(project.folder / root, case) for root in ("whole", "runs"))
    assert run.status == "finished" and run.resumes[-1] == {"step": 2, "problems": []}
    assert history(run).to_csv() == history(whole).to_csv()
    assert len(set(history(run)["rank0"]) | set(history(run)["rank1"])) == 14
    assert not warnings_in(first + last)


@pytest.mark.parametrize("case", SHARDED)
def test_another_world_size_is_refused(outcome, case):
    (line,) = [line for line in outcome[2].splitlines() if line.startswith(f"{case} ended")]
    assert "sharded over 1 rank, but was saved over 2. rla does not reshard, so resume with 2" in line


def test_three_ranks_under_ddp_are_exact_or_warned(project):
    cases = ["ddp", "ddp_unused"]
    launch(project.script(SCRIPT), "first again", cases, size=3)
    (problem,) = rla.runs(project.root, "ddp")[0].resumes[0]["problems"]
    assert "'model' adds up" in problem and "find_unused_parameters=True" in problem
    (whole,), (run,) = (rla.runs(root, "ddp_unused") for root in ("whole", "runs"))
    assert run.resumes == [{"step": 2, "problems": []}]
    assert history(run).to_csv() == history(whole).to_csv()


def test_shards_are_read_without_a_process_group(outcome):
    (run,) = rla.runs(outcome[0].root, "fsdp")
    weights = [run.load_checkpoint(**part)[1]["model"]["0.weight"] for part in ({}, {"rank": 1})]
    assert [weight["shape"] for weight in weights] == [(51, 4), (51, 4)]
    assert [weight["shard"].shape for weight in weights] == [(26, 4), (25, 4)]
