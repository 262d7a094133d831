import rla
from tests.support import REPOSITORY, strict_json


def run_example(project, name, *arguments):
    return project.run(*arguments, program=REPOSITORY / f"examples/timing_{name}.py")


def counts(project):
    blocks = strict_json(project.run("rla", "profile", "--json", program="-m").stdout)["blocks"]
    return {"/".join(block["path"]): block["count"] for block in blocks}


def test_stamps(project):
    out = run_example(project, "stamps").stdout
    assert "workers(par)" in out and "worker 0" in out and "worker 1" in out
    assert counts(project).items() >= {"sample/workers (parallel)/step": 24, "train/update/backward": 4}.items()
    assert (project.only_run().metrics()["sample seconds"] > 0.012).all()


def test_regions(project):
    assert "\n. . backward" in run_example(project, "regions").stderr
    run = project.only_run()
    assert counts(project) == {"train_epoch()": 3} | {f"train_epoch()/{n}": 15 for n in ("load", "forward", "backward")}
    assert sum(event["name"] == "load" for event in strict_json((run.results_dir / "trace.json").read_bytes())) == 30
    assert run.metrics()["time_used/profiler/train_epoch()/backward"].diff()[1:].min() > 0.015


def test_benchmark(project):
    for device in (0, 1):
        assert "[6/6]" in run_example(project, "benchmark", "--report", "reports/linear", "--jr_id", device).stdout
    (result,) = strict_json(project.run("rla", "report", "reports", "--json", program="-m").stdout)
    assert len(result["devices"]) == 2 and result["total"] == sum(result["devices"].values()) > 0


def test_sections(project):
    assert "Load data ... done in" in run_example(project, "sections").stdout
    assert "| steps | 80 " in run_example(project, "sections", "--continue").stdout
    losses = rla.runs(project.root)[-1].metrics("loss")
    assert list(losses["time-step"]) == [*range(80)] and losses["loss"].is_monotonic_decreasing
    assert counts(project) == {"Load data": 1, "sample": 40, "train": 40}
