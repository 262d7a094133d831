"""One script runs several jobs, and none gets another's status or parameters."""

import signal

import pytest

import rla
from tests.support import manifest, warnings_in

STARTS = {
    "start": 'run = rla.start("task", config)',
    "unbound": 'rla.start("task", config)',
    "singleton": 'tester.configure("task"); tester.set_hyper_param(**config); tester.log_files_gen()',
    "set first": 'tester.set_hyper_param(**config); tester.configure("task"); tester.log_files_gen()',
    "set last": 'tester.configure("task"); tester.log_files_gen(); tester.set_hyper_param(**config)',
}
CONFIGS = [{"x": 1, "only": "first"}, {"x": 0}, {"x": 2, "also": "last"}]


def outcomes(project):
    return [(run.params, run.status) for run in rla.runs(project.root)]


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("logs", ["logger.record('a', 1), logger.dump()", "pass"], ids=["rows", "no rows"])
def test_a_loop_that_skips_failed_jobs(project, start, logs):
    result = project.script(f"""
        def train(config):
            {STARTS[start]}
            {logs}
            1 / config["x"]
        for config in {CONFIGS}:
            try:
                train(config)
            except Exception as error:
                print(error)
        sys.exit(1)
    """).run(status=1)
    assert outcomes(project) == list(zip(CONFIGS, ["finished", "failed", "finished"], strict=True))
    assert 'train.py", line 8' in manifest(rla.runs(project.root)[1])["traceback"]
    assert not warnings_in(result.stderr)


@pytest.mark.parametrize("start", ["start", "singleton"])
@pytest.mark.parametrize("end", ["pass", "sys.exit(0)"])
def test_the_last_job_fails_in_a_script_that_ends_well(project, start, end):
    project.script(f"""
        def set_up(config):
            {STARTS[start]}
        def train(config):
            set_up(config)
            logger.record('a', 1), logger.dump()
            1 / config["x"]
        for x in (1, 0):
            try:
                train({{"x": x}})
            except ZeroDivisionError:
                pass
        {end}
    """).run()
    assert outcomes(project) == [({"x": 1}, "finished"), ({"x": 0}, "failed")]


@pytest.mark.parametrize(
    ("start", "after"),
    [(STARTS["start"], "finally: run.finish()"), (STARTS["singleton"], ""), ("set_up(config)", "")],
    ids=["start", "singleton", "helper"],
)
def test_a_loop_that_starts_each_run_itself(project, start, after):
    project.script(f"""
        def set_up(config):
            rla.start("task", config)
        def train(config):
            logger.record('a', 1), logger.dump()
            1 / config["x"]
        for config in [{{"x": 0}}, {{"x": 1}}, {{"x": 0}}]:
            {start}
            try:
                train(config)
            except ZeroDivisionError:
                pass
            {after}
    """).run()
    assert [run.status for run in rla.runs(project.root)] == ["failed", "finished", "failed"]


def test_an_optional_evaluation_that_raises_does_not_fail_the_job(project):
    project.script("""
        def evaluate(run):
            run.log({"score": 1})
            raise RuntimeError("no display")
        for seed in range(2):
            run = rla.start("task", {"seed": seed})
            for step in range(3):
                run.log({"a": step})
            try:
                evaluate(run)
            except RuntimeError:
                pass
    """).run()
    assert [run.status for run in rla.runs(project.root)] == ["finished", "finished"]


def test_jobs_in_threads_of_which_one_ends_the_script(project):
    project.script("""
        from concurrent.futures import ThreadPoolExecutor
        def train(x):
            rla.start("task", {"x": x}).log({"a": 1})
            1 / x
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(train, [1, 2, 0]))
    """).run(status=1)
    assert {run.params["x"]: run.status for run in rla.runs(project.root)} == {
        1: "finished",
        2: "finished",
        0: "failed",
    }


def test_a_cell_that_raised_and_is_run_again_goes_on(project):
    project.script(r"""
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        cell = "run = rla.start('task', resume='auto'); run.track(state={})\n"
        cell += "for step in run.steps(6, checkpoint_every=2): run.log({'a': step}), 1 / (step != bad)"
        for code in ["import rla; bad = 3", cell, "bad = None", cell]:
            shell.run_cell(code)
    """).run(env={"IPYTHONDIR": str(project.folder / "ipython")})
    run = project.only_run()
    assert (run.status, len(run.resumes), list(run.metrics()["a"])) == ("finished", 1, list(range(6)))


@pytest.mark.parametrize("shape", ["function", "inline"])
@pytest.mark.parametrize(
    ("fault", "exit_status", "status"),
    [
        ("1 / 0", 1, "failed"),
        ("signal.raise_signal(signal.SIGKILL)", -signal.SIGKILL, "crashed"),
        ("signal.raise_signal(signal.SIGTERM)", 143, "interrupted"),
    ],
)
def test_what_ends_the_process_concerns_only_the_job_under_way(project, shape, fault, exit_status, status):
    project.script(f"""
        {"def train(seed):" if shape == "function" else "for seed in range(3):"}
            run = rla.start("task", {{"seed": seed}})
            state = {{"sum": 0}}
            run.{"track_variables()" if shape == "function" else "track(state=state)"}
            for step in run.steps(3, checkpoint_every=1):
                run.log({{"a": step}})
                if (seed, step) == (2, 1):
                    {fault}
        for seed in range(3):
            train(seed)
    """).run(status=exit_status)
    assert [run.status for run in rla.runs(project.root)] == ["finished", "finished", status]


def test_runs_that_the_script_comes_back_to_stay_open_and_share_its_fate(project):
    project.script("""
        def make(seed):
            run = rla.start("task", {"seed": seed})
            run.log({"a": 0})
            return run
        runs = [make(seed) for seed in range(3)]
        for run in runs:
            run.log({"a": 1})
        1 / 0
    """).run(status=1)
    assert [(run.status, len(run.metrics())) for run in rla.runs(project.root)] == [("failed", 2)] * 3


def test_a_run_that_is_kept_after_its_job_has_its_own_status(project):
    project.script("""
        def train(x):
            run = rla.start("task", {"x": x})
            run.log({"a": 0})
            1 / x
            return run
        kept = [train(x) for x in (1, 2, 0)]
    """).run(status=1)
    assert [run.status for run in rla.runs(project.root)] == ["finished", "finished", "failed"]


def test_a_set_up_that_raises_does_not_fail_a_run_that_goes_on(project):
    project.script("""
        def set_up():
            rla.start("task")
            import a_tracker_that_is_not_installed
        try:
            set_up()
        except ImportError:
            pass
        logger.record("a", 1), logger.dump()
    """).run()
    assert project.only_run().status == "finished"


def test_a_retry_goes_on_with_the_failed_run(project):
    project.script("""
        def train(fails):
            run = rla.start("task", resume="auto")
            run.track(state={})
            for step in run.steps(4, checkpoint_every=1):
                run.log({"a": step})
                assert not (fails and step == 2)
        try:
            train(True)
        except AssertionError:
            train(False)
    """).run()
    run = project.only_run()
    assert (run.status, list(run.metrics()["a"])) == ("finished", [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("handler", "exit_status", "status"),
    [
        ("finally: run.finish()", 1, "failed"),
        ("except ZeroDivisionError: run.finish(); raise", 1, "failed"),
        ("except ZeroDivisionError: run.finish(); sys.exit(1)", 1, "failed"),
        ("except ZeroDivisionError as error: run.finish()", 0, "finished"),
    ],
)
def test_finish_in_a_handler(project, handler, exit_status, status):
    project.script(f"run = rla.start('task')\ntry: 1 / 0\n{handler}").run(status=exit_status)
    assert project.only_run().status == status


def test_common_parameters_stay_and_a_jobs_own_go(project):
    project.script("""
        tester.set_hyper_param(lr=1, gamma=1)
        for changes in [{"lr": 2}, {"gamma": 2}]:
            tester.configure("task")
            tester.set_hyper_param(**changes)
            tester.log_files_gen()
            logger.record("a", 1), logger.dump()
            tester.update_hyper_param(f"result_{len(rla.runs('runs'))}", 5)
    """).run()
    assert [run.params for run in rla.runs(project.root)] == [
        {"lr": 2, "gamma": 1, "result_1": 5},
        {"lr": 1, "gamma": 2, "result_2": 5},
    ]


def test_what_another_branch_set_is_taken_back(project):
    project.script("""
        for algorithm in ["ppo", "sac", "ppo"]:
            tester.configure("task")
            if algorithm == "ppo":
                tester.set_hyper_param(clip=1)
            else:
                tester.set_hyper_param(tau=2)
            tester.log_files_gen()
    """).run()
    assert [run.params for run in rla.runs(project.root)] == [{"clip": 1}, {"tau": 2}, {"clip": 1}]


def test_a_kill_while_the_next_job_is_set_up_leaves_the_last_ones_parameters(project):
    project.script("""
        for seed in range(2):
            tester.configure("task")
            tester.set_hyper_param(seed=seed)
            if seed:
                signal.raise_signal(signal.SIGKILL)
            tester.log_files_gen()
            logger.record("a", 1), logger.dump()
    """).run(status=-signal.SIGKILL)
    assert project.only_run().params == {"seed": 0}


@pytest.mark.parametrize("start", ["start", "singleton"])
def test_hydras_multirun(project, start):
    project.write("conf/config.yaml", "defaults: [{algo: a}, _self_]")
    for name, text in {"a": "x: 1\nclip: 2", "b": "x: 0", "c": "x: 2\ntau: 3"}.items():
        project.write(f"conf/algo/{name}.yaml", f"# @package _global_\n{text}")
    project.script(f"""
        import hydra
        @hydra.main("conf", "config", version_base=None)
        def main(config):
            {STARTS[start]}
            logger.record("a", 1), logger.dump()
            1 / config.x
        main()
    """).run("--multirun", "algo=a,b,c", status=1)
    expected = [({"x": 1, "clip": 2}, "finished"), ({"x": 0}, "failed"), ({"x": 2, "tau": 3}, "finished")]
    assert outcomes(project) == expected
    assert "ZeroDivisionError" in manifest(rla.runs(project.root)[1])["traceback"]


@pytest.mark.parametrize(
    ("start", "jobs"),
    [
        ('with rla.start("task", config, resume="auto"):', 1),
        ('if rla.start("task", config, resume="auto"):', 1),
        ('if rla.start("task", config, resume="auto"):', 2),
        (f"{STARTS['singleton']}\n            if True:", 1),
    ],
    ids=["with", "start", "threads", "singleton"],
)
def test_optunas_trials(project, start, jobs):
    project.script(f"""
        import optuna
        def objective(trial):
            config = {{"kind": ["good", "pruned", "bad"][trial.number % 3]}}
            {start}
                logger.record("a", 1), logger.dump()
                if config["kind"] == "pruned":
                    raise optuna.TrialPruned
                return 1 / (config["kind"] == "good")
        optuna.create_study().optimize(objective, n_trials=5, n_jobs={jobs}, catch=[ZeroDivisionError])
    """).run()
    assert sorted((run.params["kind"], run.status, run.tags) for run in rla.runs(project.root)) == [
        ("bad", "failed", []),
        *[("good", "finished", [])] * 2,
        *[("pruned", "interrupted", ["pruned"])] * 2,
    ]


def test_what_is_assigned_to_the_parameters_is_stored(project):
    project.script("""
        import yaml
        run = rla.start("task", {"lr": 1.0, "seed": 3, "net": {"width": 8}, "sizes": [1]}, resume="auto")
        run.params["lr"] /= 2
        run.params["net"]["depth"] = 2
        run.params.update(x=1)
        run.params["sizes"] += [2]
        arguments = run.params
        arguments.pop("seed")
        print(yaml.safe_dump(run.params))
        run.log({"lr": run.params["lr"]})
        if sys.argv[1:]:
            signal.raise_signal(signal.SIGKILL)
    """)
    expected = {"lr": 0.5, "seed": 3, "net": {"width": 8, "depth": 2}, "x": 1, "sizes": [1, 2]}
    project.run("kill", status=-signal.SIGKILL)
    assert project.only_run().params == expected
    project.run()
    assert (project.only_run().params, list(project.only_run().metrics()["lr"])) == (expected, [0.5])
