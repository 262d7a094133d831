"""What `rla.start_many` stores, and what it refuses."""

import dataclasses
import itertools
import json
import pickle
from typing import NamedTuple

import numpy as np
import pytest

import rla
from rla import logger
from rla.errors import ConfigError, UsageError
from tests.analysis.building import cli
from tests.support import QUIET, history, manifest, steps_in_every_view, warnings_in

SEEDS = {"seed": range(3)}


def start(root, params=None, over=SEEDS, **options):
    return rla.start_many("ppo", params, over=over, root=root, config=QUIET, **options)


def rows(run):
    return history(run).to_dict("records")


class Losses(NamedTuple):
    actor: np.ndarray
    critic: np.ndarray


@dataclasses.dataclass
class Optimizer:
    lr: float = 0.1
    eps: float = 1e-5


def test_each_element_of_the_product_is_an_ordinary_run(tmp_path):
    over = {"lr": np.array([0.5, 0.25]), "seed": range(3)}
    with start(tmp_path, {"env": "cartpole", "seed": 99}, over) as runs:
        assert len(runs) == 6
        assert dict(runs.params) == {"env": "cartpole", "seed": 99}
        returns = np.arange(24.0).reshape(6, 4)
        runs.log_series({"return": returns, "loss": Losses(-returns, returns / 2)}, steps=[10, 20, 30, 40])
    stored = rla.runs(tmp_path)
    assert [run.log_dir for run in runs.stored()] == [run.log_dir for run in stored]
    assert "numpy" in json.loads(cli("show", "--root", tmp_path, runs[1].record_date, "--json").stdout)["packages"]
    wanted = [{"env": "cartpole", "seed": seed, "lr": lr} for lr, seed in itertools.product([0.5, 0.25], range(3))]
    assert [run.params for run in stored] == [run.params for run in runs] == wanted
    assert [run.log_dir for run in stored] == [run.log_dir for run in runs]
    assert stored[4].log_dir.name.endswith("&lr=0.25&seed=1")
    for index, run in enumerate(stored):
        assert (run.task, run.status, run.step) == ("ppo", "finished", 40)
        assert steps_in_every_view(run, "loss/actor") == [10, 20, 30, 40]
        assert list(run.metrics()["return"]) == list(returns[index])
        assert json.loads((run.log_dir / "parameter.json").read_text()) == wanted[index]
    assert list(stored.where("lr < 0.3").curves("return", band=None)["center"]) == [16, 17, 18, 19]
    assert rla.Tester.load_tester(stored[4].record_date, "ppo", str(tmp_path)).hyper_param == wanted[4]


def test_a_dotted_key_reaches_into_nested_parameters(tmp_path):
    with start(tmp_path, {"optim": Optimizer()}, {"optim.lr": [1, 2], "optim.eps": [3], "a.b": [4]}) as runs:
        assert runs[1].params == {"optim": {"lr": 2, "eps": 3}, "a.b": 4}
    assert rla.runs(tmp_path, where="optim.lr == 2")[0].record_date == runs[1].record_date


def test_log_splits_arrays_by_run_and_gives_a_scalar_to_all(tmp_path):
    with start(tmp_path) as runs:
        runs.log({"a": np.array([1.5, 2.5, 3.5]), "lr": 0.1, "phase": "warm", "n": {"b": [1, 2, 3]}}, step=7)
        runs.log({"a": 0}, step=np.array([8, 9, 10]))
        assert runs.step == 10
        runs[-1].log({"a": 4})
    first, _, last = rla.runs(tmp_path)
    assert rows(last)[0] == {"time-step": 7, "a": 3.5, "lr": 0.1, "phase": "warm", "n/b": 3}
    assert steps_in_every_view(first, "a") == [7, 8]
    assert steps_in_every_view(last, "a") == [7, 10, 10]
    assert (first.step, last.step) == (8, 10)


def test_each_run_numbers_its_own_rows_until_something_sets_the_step(tmp_path):
    with start(tmp_path) as runs:
        for step in range(2):
            for run in runs:
                run.log({"a": 1})
                assert run.log_image("frame", np.zeros((2, 2, 3))).name == f"{step}-frame.png"
        runs.log({"a": 2})
    assert [steps_in_every_view(run, "a") for run in rla.runs(tmp_path)] == [[0, 1, 2]] * 3


def test_rows_of_the_logger_go_to_every_run(tmp_path):
    with start(tmp_path) as runs:
        runs.step = 5
        logger.record("fps", 100)
        logger.dump()
        logger.record("left", 1)
    for run in rla.runs(tmp_path):
        assert steps_in_every_view(run, "fps") == steps_in_every_view(run, "left") == [5]


def test_media_and_assigned_parameters_are_each_runs_own(tmp_path):
    with start(tmp_path, {"optim": {"lr": 1}}) as runs:
        runs.step = 3
        runs[0].params["optim"]["lr"] = 2
        assert runs[1].params["optim"] == runs.params["optim"] == {"lr": 1}
        file = runs[1].log_image("frame", np.zeros((4, 4, 3), np.uint8))
        runs[1].params["note"] = "odd"
        with pytest.raises(TypeError):
            runs.params["note"] = "lost"
    stored = rla.runs(tmp_path)
    assert list(stored[1].results_dir.rglob("*.png")) == [file] and file.name.startswith("3-")
    assert not list(stored[0].results_dir.iterdir())
    assert [run.params.get("note") for run in stored] == [None, "odd", None]
    assert [run.params["optim"]["lr"] for run in stored] == [2, 1, 1]


@pytest.mark.parametrize(
    "call",
    [
        lambda runs: runs.log({"good": np.ones(3), "bad": np.ones(4)}),
        lambda runs: runs.log_series({"good": np.ones((3, 5)), "bad": np.ones((5, 3))}, range(5)),
        lambda runs: runs[0].log_series({"good": np.ones(5), "bad": np.ones(4)}, range(5)),
    ],
)
def test_a_shape_that_does_not_fit_names_its_key_and_writes_nothing(tmp_path, call):
    with start(tmp_path) as runs, pytest.raises(ConfigError, match="'bad' has the shape"):
        call(runs)
    assert [(run.log_dir / "metrics.jsonl").read_bytes() for run in runs] == [b""] * 3
    assert runs.step == 0


@pytest.mark.parametrize(
    ("over", "cause"),
    [
        ({}, "over takes the values"),
        (range(3), "over takes the values"),
        ({"seed": 3}, "must list values"),
        ({"env": "cartpole"}, "must list values"),
        ({"seed": []}, "has no values"),
        ({"env": {"a", "b"}}, "order may differ"),
        ({1: [2]}, "names of parameters"),
        ({"seed": itertools.count()}, "more than 100,000 runs"),
        ({"a": range(1000), "b": range(1000)}, "more than 100,000 runs"),
    ],
)
def test_a_wrong_over_is_refused_before_anything_is_made(tmp_path, over, cause):
    with pytest.raises(ConfigError, match=cause):
        start(tmp_path, over=over)
    assert not (tmp_path / "log").exists()


def test_mistaken_calls_name_their_remedy(tmp_path):
    with pytest.raises(TypeError, match="Did you mean 'resume'"):
        start(tmp_path, resum="auto")
    with pytest.raises(ConfigError, match="one process"):
        start(tmp_path, ranks="together")
    with pytest.raises(ConfigError, match="fork the batch"):
        start(tmp_path, may_change="seed")
    with pytest.raises(ConfigError, match="Rename the task"):
        rla.start("ppo/rla-batch", root=tmp_path)
    with start(tmp_path) as runs:
        with pytest.raises(AttributeError, match=r"call runs\.track"):
            runs[0].track(a=[])
        with pytest.raises(TypeError, match=r"runs\[i\]"):
            pickle.dumps(runs)
    with pytest.raises(UsageError, match="ended"):
        runs[0].log({"a": 1})
    for argument in ("resume", "fork"):
        with pytest.raises(ConfigError, match=f"Pass {argument}= to rla.start_many"):
            rla.start("ppo", root=tmp_path, **{argument: runs[0].record_date})
    with rla.start("ppo", root=tmp_path) as single, pytest.raises(ConfigError, match="a run of its own"):
        start(tmp_path, resume=single.record_date)


def test_an_exception_fails_every_run(tmp_path):
    with pytest.raises(ZeroDivisionError), start(tmp_path) as runs:
        runs.log({"a": 1})
        assert [run.status for run in rla.runs(tmp_path)] == ["running"] * 3
        assert [run.summary["a"]["last"] for run in rla.runs(tmp_path)] == [1] * 3
        raise ZeroDivisionError
    for run in rla.runs(tmp_path):
        assert run.status == "failed" and "ZeroDivisionError" in manifest(run)["traceback"]


def test_each_run_has_its_own_copy_of_an_observer(tmp_path):
    class Notes(rla.Observer):
        def __init__(self):
            self.events = []

        def on_start(self, log_dir, params):
            self.seed = params["seed"]

        def on_row(self, row):
            self.events.append((self.seed, row["a"]))

        def on_save(self, step):
            self.events.append((self.seed, f"saved {step}"))

        def on_end(self, status):
            self.events.append((self.seed, status))

    notes = Notes()
    with start(tmp_path, over={"seed": [5, 6]}, observers=[notes]) as runs:
        runs.track()
        for _ in runs.steps(1):
            runs.log_series({"a": [[1, 2, 3], [4, 5, 6]]}, range(3))
    assert [event for seed, event in notes.events if seed == 6] == [4, 5, 6, "saved 0", "finished"]
    assert len(notes.events) == 10


def test_secrets_stay_out_of_every_file(tmp_path):
    with start(tmp_path, {"api_key": "k3y-shared-1234"}, {"password": ["s3cret-one-111", "s3cret-two-222"]}) as runs:
        assert runs[1].params["password"] == "s3cret-two-222"
    for file in tmp_path.rglob("*"):
        held = file.read_bytes() if file.is_file() and "code" not in file.parts else b""
        assert b"s3cret" not in held + bytes(file.relative_to(tmp_path)) and b"k3y-" not in held, file


def test_1024_runs_share_one_snapshot_thread_and_checkpoint_within_a_low_file_limit(project):
    project.script("""
        import resource, threading
        import numpy as np
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with rla.start_many("ppo", over={"seed": range(1024)}, resume="auto") as runs:
            total = np.arange(1024.0)
            runs.track_variables("total")
            for step in runs.steps(2, checkpoint_every=1):
                total = total + 1
                runs.log_series({"total": total[:, None]}, [step])
                print("threads:", sum(thread.name != "rla-output" for thread in threading.enumerate()))
            if runs.resumed_from is None:
                os.kill(os.getpid(), signal.SIGKILL)
    """)
    killed = project.run(status=-9)
    assert "threads: 2" in killed.stdout and "512.5" in killed.stdout
    assert not warnings_in(killed.stderr + project.run().stderr)
    stored = rla.runs(project.root)
    assert [run.summary["total"]["last"] for run in stored] == list(range(2, 1026))
    assert {run.status for run in stored} == {"finished"}
    assert len(list((project.root / "code").rglob("train.py"))) == 1
    assert len(list((project.root / "checkpoint").rglob("checkpoint-1.rla.json"))) == 1
