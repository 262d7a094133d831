"""Names and tags, as a script gives them and as the library takes them back."""

import functools
import itertools
import shutil
import signal

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rla
from rla.errors import ConfigError, RunNotFoundError
from rla.lab import Experiment
from tests.analysis.building import cli
from tests.support import csv_rows, files_under, warnings_in

LEAN = {"LOG_USED": [], "SYSTEM_METRICS": False}
start = functools.partial(rla.start, config=LEAN)


def labels(task=None):
    return [(run.name, run.tags) for run in rla.runs("runs", task)]


def trained(run):
    with run:
        run.track(state={"weight": 1})
        list(run.steps(2))
    return run


def test_a_resume_keeps_the_first_name_and_what_the_user_and_the_training_changed(project):
    project.script("""
        run = rla.start("task", resume="auto", name=f"ppo-{time.time_ns()}", tags=sys.argv[2:], config={"LOG_USED": []})
        run.tags += ("set-up",)
        run.track(state={})
        for step in run.steps(9, checkpoint_every=1):
            if step == 1:
                run.tags = {*run.tags, "warm"} - {"cold", "set-up"}
            if step == int(sys.argv[1]):
                os.kill(os.getpid(), signal.SIGKILL)
            if step == 7:
                run.name = "done"
    """)
    project.run(3, "a", "b", "cold", status=-signal.SIGKILL)
    [(first, tags)] = labels()
    assert first.startswith("ppo-") and tags == ["a", "b", "warm"]
    cli("tag", "a", first, "--remove"), cli("tag", "mine", first)
    project.run(5, "a", "b", "cold", "new", status=-signal.SIGKILL)
    assert labels() == [(first, ["b", "mine", "new", "warm"])]
    cli("name", "chosen", first)
    assert not warnings_in(project.run(99, "a", "b", "cold").stderr)
    assert labels() == [("chosen", ["b", "mine", "new", "warm"])] and project.only_run().status == "finished"


def test_a_replayed_set_up_does_not_take_back_a_later_name_and_a_finished_run_is_left_alone():
    for stop in (2, None):
        with start("task", resume="auto") as run:
            run.name = "early"
            run.track(state={})
            for step in run.steps(4, checkpoint_every=1):
                if step == 1:
                    run.name = "late"
                if step == stop:
                    run._open.end(KeyboardInterrupt())
                    break
    assert labels() == [("late", [])] and run.resumed_from == 1
    before = files_under("runs/log")
    with start("task", resume="always", name="other", tags=["more"]) as run:
        run.name = "third"
        assert (run.name, run.tags) == ("late", ())
    assert files_under("runs/log") == before


def test_resume_and_fork_take_a_name_and_a_fork_inherits_no_label():
    base = trained(start("task", name="base", tags="good"))
    fork = start("task", fork="base")
    assert (fork.name, fork.tags) == (None, ())
    fork.name = "auto"
    trained(fork)
    assert rla.runs()["auto"].parent["record_date"] == base.record_date
    assert trained(start("task", resume="base", name="ignored")).record_date == base.record_date
    assert rla.tester.load_tester("base", "task", "runs").log_dir == f"{base.log_dir}/"

    # What these meant before, they still mean.
    dated = trained(start("task", resume="auto", name=base.record_date))
    assert dated.record_date != fork.record_date
    assert trained(start("task", resume=base.record_date)).record_date == base.record_date

    with pytest.raises(RunNotFoundError, match="Did you mean 'base'"):
        start("task", fork="bass")
    cli("name", "base", dated.record_date)
    for option in ("resume", "fork"):
        with pytest.raises(RunNotFoundError, match=f"(?s)2 runs.*{base.record_date}.*{dated.record_date}"):
            start("task", **{option: "base"})
    (dated.log_dir / "notes.json").write_text("{")
    with pytest.raises(RunNotFoundError, match="its name cannot be read"):
        start("task", resume="base")
    assert len(rla.runs()) == 3


def test_each_run_of_a_batch_is_labelled_and_their_name_stands_for_the_batch():
    start_many = functools.partial(rla.start_many, "task", over={"seed": [0, 1, 2]}, config=LEAN)
    runs = start_many(name="grid", tags=["jax"])
    runs[2].name, runs[2].tags = "odd", ["jax", "x"]
    with pytest.raises(AttributeError, match=r"runs\[i\].name"):
        runs.name = "lost"
    trained(runs)
    expected = [("grid", ["jax"]), ("grid", ["jax"]), ("odd", ["jax", "x"])]
    assert trained(start_many(resume="grid", name="grid")).resumed_from == 1
    assert labels() == expected
    assert cli("ls", "grid").stdout.count("grid") == 2
    assert "2 runs are called 'grid'" in cli("rm", "grid", "--yes", status=1).stderr
    with pytest.raises(RunNotFoundError, match="2 runs of a batch"):
        rla.runs()["grid"]
    with pytest.raises(ConfigError, match="start_many"):
        start("task", fork="grid")
    trained(start_many(fork="odd"))
    assert labels() == [*expected, *[(None, [])] * 3]


def test_the_singleton_and_an_experiment_label_their_runs(project):
    for options in ({"name": "first", "tags": ["a"]}, {}):
        rla.tester.configure("task", LEAN, **options)
        rla.tester.log_files_gen()
    rla.tester.finish()
    experiment = Experiment("task", project.write("train.py", ""), config=LEAN)
    experiment.name = "lab"
    experiment.start().tags = ["b"]
    experiment.finish()
    assert labels() == [("first", ["a"]), (None, []), ("lab", ["b"])]


def test_a_worker_reads_the_labels_and_is_told_that_it_cannot_change_them(capsys):
    with start("task", name="owner", tags="a") as run:
        worker = rla.attach(run.log_dir)
        worker.name, worker.tags = "worker", ["b"]
        assert (worker.name, worker.tags) == ("owner", ("a",))
        worker.finish()
    assert labels() == [("owner", ["a"])] and len(warnings_in(capsys.readouterr().err)) == 1


def test_bad_labels_are_refused_before_a_run_exists(project):
    names = [3, b"x", ["a"], "x" * 301, "two\nlines", "bell\a", "\x1b[2J", "\udcff", "a\u202eb"]
    tags = [3, [3], [None], b"ab", {"k": "v"}, [""], "a,b", ["a b"], ["a\n"], ["x" * 101], map(str, itertools.count())]
    for options in [*({"name": name} for name in names), *({"tags": each} for each in tags)]:
        with pytest.raises(ConfigError, match=r"name|tag"):
            start("task", **options)
    assert not project.root.exists()


def test_secrets_are_masked_and_a_damaged_file_costs_one_warning(capsys):
    secret = "s3cr3t-Value-9931"
    with start("task", {"api_key": secret}, name=f" ppo {secret}\n", tags=[f"with-{secret}"]) as run:
        assert (run.name, run.tags) == ("ppo ********", ("with-********",))
        assert not any(secret.encode() in data for data in files_under("runs").values())
        (run.log_dir / "notes.json").write_text('{"name": 3}')
        run.name, run.tags = "lost", ["lost"]
        assert run.name is None
    printed = capsys.readouterr().err
    assert len(warnings_in(printed)) == 1 and secret not in printed
    assert (run.log_dir / "notes.json").read_text() == '{"name": 3}'


def test_any_name_is_refused_or_comes_back_from_every_reader(project):
    with start("task", name="other") as other:
        pass
    with start("task") as run:
        run.log({"y": 1})

        @settings(max_examples=30)
        @given(st.text(st.characters() | st.sampled_from("=+-@'\"\\`,;/ .*[<"), max_size=12))
        @example("=1+1")
        @example("../..")
        @example("--yes")
        def check(text):
            before = run.name
            if not text.strip().isprintable():
                with pytest.raises(ConfigError):
                    run.name = text
                assert run.name == before
                return
            run.name = text
            name, runs = text.strip() or None, rla.runs()
            assert run.name == runs[1].name == name and runs[0].name == "other"
            if name is None:
                return
            assert [found.record_date for found in runs.where(f"name == {name!r}")] == [run.record_date]
            if name.replace("\\", "/").strip("/") not in f"task/{other.record_date}":
                assert runs[name].record_date == run.record_date
            cli("export", run.record_date, "--table", "-o", "table/progress.csv")
            [row] = csv_rows(type("Table", (), {"log_dir": "table"}))
            assert row["name"] in (name, f"'{name}") and row["name"][0] not in "=@"
            shutil.rmtree("table")

        check()
