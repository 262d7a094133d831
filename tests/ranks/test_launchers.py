"""Ranks on several nodes, whose variables differ in more than their numbers."""

import pytest

import rla
from rla.distributed import addresses
from tests.ranks.jobs import Job, srun_variables, training
from tests.support import manifest, warnings_in

# Node n is called node<n> and has the address 192.0.2.<n>, which is set aside for examples. Nothing connects to it.
ON_NODES = """
from rla.distributed import addresses
from rla.store import liveness
liveness.host_name = lambda: "node" + os.environ["NODE"]
addresses._interfaces = lambda: {"127.0.0.1", "192.0.2." + os.environ["NODE"]}
with rla.start("task", config={"LOG_USED": []}, ranks=os.environ.get("MODE")) as run:
    print("rank", run.rank)
    run.log_mean({"job": int(sys.argv[1])})
"""


def on_two_nodes(first, here, there):
    def variables(rank, size, job):
        node, local_rank = divmod(rank, size // 2)
        names = {"TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": there if node else here, "MASTER_PORT": 29500}
        return names | {"NODE": first + node, "RANK": rank, "LOCAL_RANK": local_rank, "WORLD_SIZE": size}

    return variables


def on_one_node(node):
    names = {"NODE": node, "MASTER_ADDR": "localhost", "MASTER_PORT": 29500}
    return lambda rank, size, job: names | {"RANK": rank, "WORLD_SIZE": size}


def test_node_zero_may_call_itself_localhost(project):
    training(project, ON_NODES)
    outputs = Job(project, 1, size=4, launcher=on_two_nodes(1, "localhost", "192.0.2.1")).end()
    assert manifest(project.only_run())["ranks"] == 4 and not warnings_in("".join(outputs))


def open_mpi(rank, size, job):
    """Two ranks a node. Those beside mpirun are children of the batch script, and the others of one task a node."""
    node, local_rank = divmod(rank, 2)
    slurm = srun_variables(node - 1, size // 2 - 1, 7) if node else {"SLURM_JOB_ID": 7, "SLURM_PROCID": 0}
    own = {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": size, "OMPI_COMM_WORLD_LOCAL_RANK": local_rank}
    return slurm | own | {"NODE": node, "PMIX_NAMESPACE": f"prterun-node0-{job}@1"}


def mpich(rank, size, job):
    """Ranks are dealt to the nodes in turn."""
    local_rank, node = divmod(rank, 2)
    own = {"PMI_RANK": rank, "PMI_SIZE": size, "MPI_LOCALRANKID": local_rank, "PMI_JOBID": f"{job}.0"}
    return srun_variables(node, 2, job) | own | {"NODE": node}


@pytest.mark.parametrize(
    "launchers",
    [
        [on_two_nodes(1, "127.0.0.1", "192.0.2.1"), on_two_nodes(3, "localhost", "node3")],
        [on_one_node(1), on_one_node(2)],
        [open_mpi, open_mpi],
    ],
)
def test_two_jobs_that_look_alike_stay_apart(project, launchers):
    lookup = "import socket; socket.getaddrinfo = lambda name, _: [(0, 0, 0, '', (name, 0))]\n"
    training(project, lookup + ON_NODES)
    first = Job(project, 10, launcher=launchers[0], only=[1])
    Job(project, 20, launcher=launchers[1]).end()
    first.launch(0)
    first.end()
    assert [(run.metrics()["job"].item(), manifest(run)["ranks"]) for run in rla.runs(project.root)] == [
        (20, 2),
        (10, 2),
    ]


@pytest.mark.parametrize("launcher", [open_mpi, mpich])
def test_mpi_ranks_under_one_slurm_task_per_node_go_by_their_own_numbers(project, launcher):
    training(project, ON_NODES)
    outputs = Job(project, 1, size=4, launcher=launcher).end()
    assert all(f"rank {rank}\n" in output for rank, output in enumerate(outputs))
    assert manifest(project.only_run())["ranks"] == 4 and not warnings_in("".join(outputs))


@pytest.mark.parametrize(("mode", "count"), [("auto", 2), ("together", 1)])
def test_outside_slurm_mpi_ranks_share_a_run_if_they_ask(project, mode, count):
    training(project, ON_NODES)
    Job(
        project, 1, launcher=lambda rank, size, job: {"PMI_RANK": rank, "PMI_SIZE": size, "NODE": 0, "MODE": mode}
    ).end()
    assert len(rla.runs(project.root)) == count


@pytest.mark.parametrize(
    ("address", "host", "own_address", "expected"),
    [
        ("master", "b", "localhost", True),
        ("debian", "b", "0.0.0.0", True),
        ("2001:db8::1", "b", "::1", True),
        ("[::1]", "a", "master", True),
        ("localhost", "b", "localhost", False),
        ("other", "b", "localhost", False),
        ("unknown", "b", "localhost", False),
        ("other", "b", "other", True),
        ("192.0.2.9", "b", "other", True),
        ("", "b", "", True),
    ],
)
def test_an_address_leads_to_rank_zero_under_any_of_its_names(monkeypatch, address, host, own_address, expected):
    names = {"master": "192.0.2.1", "debian": "127.0.1.1", "other": "192.0.2.9"}
    monkeypatch.setattr(addresses.liveness, "host_name", lambda: "a")
    monkeypatch.setattr(addresses, "_interfaces", lambda: {"192.0.2.1", "2001:db8::1"})
    monkeypatch.setattr(addresses, "_resolved", lambda name: {names.get(name, name)})
    assert addresses.leads_here(address, host, own_address) == expected
