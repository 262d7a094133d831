import signal
import sys

import pytest
from click.testing import CliRunner

import rla
from rla.cli import main
from tests.ranks.jobs import Job, outcome, training
from tests.support import Project, files_under, manifest, wait_for_line, wait_until, warnings_in

pytestmark = pytest.mark.slow

KILLED = -signal.SIGKILL
#: The first argument is what happens at step 15, or in the save after step 19.
FAULTS = """
from rla.checkpoints import store
from rla.distributed import parts
fault, victim = (sys.argv[1:] + ["", ""])[:2]
def at(step, run):
    if step == 15 and str(RANK) in victim:
        if fault == "raise":
            1 / 0
        elif fault.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, fault))
        elif fault == "twice":
            os.kill(os.getpid(), signal.SIGTERM), os.kill(os.getpid(), signal.SIGTERM)
def dying(sync):
    return lambda path: os.kill(os.getpid(), 9) if path.name.startswith("checkpoint-19") else sync(path)
if fault == "mid-save" and str(RANK) in victim:
    parts.sync_file, store.sync_file = dying(parts.sync_file), dying(store.sync_file)
train(at=at)
"""


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    project = training(Project(tmp_path_factory.mktemp("reference")), "train()")
    Job(project, linked=True).end()
    return project.only_run()


@pytest.mark.parametrize(
    ("fault", "victim", "statuses", "status"),
    [
        ("SIGKILL", "1", (1, KILLED), "failed"),
        ("SIGKILL", "01", (KILLED, KILLED), "crashed"),
        ("mid-save", "1", (1, KILLED), "failed"),
        ("mid-save", "0", (KILLED, 1), "crashed"),
        ("raise", "1", (1, 1), "failed"),
    ],
)
def test_a_job_that_lost_ranks_resumes_exactly(project, reference, fault, victim, statuses, status):
    training(project, FAULTS)
    Job(project, fault, victim, linked=True).end(*statuses)
    run = project.only_run()
    # The save after step 9 is in the background, and may not be done by step 15.
    assert run.status == status and (run.checkpoints() == [9] or (fault == "SIGKILL" and not run.checkpoints()))
    if status == "failed":
        cause = "ZeroDivisionError" if fault == "raise" else "died without a traceback"
        assert "Rank 1" in manifest(run)["traceback"] and cause in manifest(run)["traceback"]
    assert not warnings_in("".join(Job(project, linked=True).end()))
    assert outcome(project.only_run()) == outcome(reference)
    assert not [path for path in run.checkpoint_dir.iterdir() if path.name.startswith(".")]


@pytest.mark.parametrize(("fault", "victim", "code"), [("SIGUSR1", "1", 138), ("twice", "0", 143)])
def test_a_signal_to_one_rank_stops_all_at_the_same_step(project, reference, fault, victim, code):
    training(project, FAULTS)
    Job(project, fault, victim, linked=True).end(code, code)
    run = project.only_run()
    last = run.checkpoints()[-1]
    assert run.status == "interrupted" and last in (15, 16) and len(run.metrics("state")) == last + 1
    for log in ("log.txt", "ranks/1/log.txt"):
        assert f"with {last + 1} steps done and saved" in (run.log_dir / log).read_text()
    Job(project, linked=True).end()
    assert outcome(project.only_run()) == outcome(reference)


@pytest.mark.parametrize("victim", [0, 1])
def test_without_collectives_nobody_runs_on_after_a_failure(project, victim):
    training(
        project,
        f"""
        def at(step, run):
            time.sleep(0.01)
            return RANK == {victim} and (run.log_dir / "ranks").exists() and 1 / 0
        train(total=10**9, steps={{}}, at=at)
        """,
    )
    outputs = Job(project).end(1, 1)
    assert f"cannot go on without rank {victim}" in outputs[1 - victim] and "ZeroDivisionError" in outputs[1 - victim]
    assert project.only_run().status == "failed" and "1 / 0" in manifest(project.only_run())["traceback"]


def test_a_rank_that_fails_after_rank_zero_has_finished_fails_the_run(project):
    training(
        project,
        """
        run = rla.start("task", ranks="together")
        if RANK == 0:
            while not (run.log_dir / "ranks").exists():
                time.sleep(0.01)
            run.finish()
        all_reduce(0.0)
        assert RANK == 0, "too late"
        """,
    )
    Job(project, linked=True, wait=2).end(0, 1)
    assert project.only_run().status == "failed" and "too late" in manifest(project.only_run())["traceback"]


def test_a_failed_rank_does_not_wait_for_rank_zero_that_has_cleared_up_and_lives_on(project):
    training(
        project,
        """
        from rla.distributed import exchange, follower, parts
        def fetch(path, real=exchange.fetch):
            state = real(path)
            return state and state | {"status": None}
        def catch_up(team, real=follower.Follower._catch_up):
            while not team._leader.state.get("is_closing"):
                real(team)
            all_reduce(0.0)
        def clean_up(*arguments, real=parts.clean_up):
            all_reduce(0.0)
            real(*arguments)
        if RANK:
            exchange.fetch, follower.Follower._catch_up = fetch, catch_up
        else:
            parts.clean_up = clean_up
        try:
            with rla.start("task", ranks="together") as run:
                run.checkpoint(wait=True)
                assert RANK == 0
        except AssertionError:
            pass
        all_reduce(0.0)
        """,
    )
    Job(project, linked=True).end()
    assert project.only_run().status == "failed"


def test_no_checkpoint_commits_before_every_part_is_there(project):
    training(
        project,
        """
        from rla.distributed import parts
        def held(*arguments, fill=parts.fill):
            while not os.path.exists("go"):
                time.sleep(0.01)
            return fill(*arguments)
        parts.fill = held
        train(at=lambda step, run: step == 19 and print("next save due", flush=True))
        """,
    )
    job = Job(project)
    wait_for_line(job.ranks[0], "next save due")
    wait_until(lambda: list(project.root.glob("checkpoint/**/.staging-*/checkpoint-9.pkl")))
    assert project.only_run().checkpoints() == []
    project.write("go", "")
    job.end()
    assert project.only_run().checkpoints() == [9, 19, 29]


def test_checkpoints_by_time_fall_on_the_same_step(project, reference):
    training(project, "train(steps={'checkpoint_seconds': 0.01}, keep=None, at=lambda *_: time.sleep(0.002))")
    assert not warnings_in("".join(Job(project, linked=True).end()))
    run = project.only_run()
    assert len(run.checkpoints()) > 2 and all(run.load_checkpoint(step, rank=1)[1] for step in run.checkpoints())
    assert outcome(run) == outcome(reference)


LATE_FILES = """
from rla.distributed import exchange
from rla.store import liveness
first_seen, shown = {}, {}
def is_old(key):
    return time.monotonic() - first_seen.setdefault(key, time.monotonic()) > 0.08
def names_in(folder, real=exchange.names_in):
    return [name for name in real(folder) if is_old((folder, name))]
def fetch(path, real=exchange.fetch):
    versions = shown.setdefault(path, [])
    versions.append((time.monotonic(), real(path)))
    return next((state for at, state in reversed(versions) if time.monotonic() - at > 0.08), None)
exchange.names_in, exchange.fetch = names_in, fetch
"""
OWN_MACHINES = "liveness._machine = lambda: os.environ['SLURM_PROCID']\n"


@pytest.mark.parametrize("placement", ["", OWN_MACHINES], ids=["one machine", "two machines"])
def test_ranks_agree_on_a_file_system_that_shows_files_late(project, reference, placement):
    training(project, LATE_FILES + placement + FAULTS)
    Job(project, "SIGTERM", "1", linked=True).end(143, 143)
    Job(project, linked=True).end()
    assert outcome(project.only_run()) == outcome(reference)


def test_a_rank_whose_last_words_show_only_after_its_exit_has_not_died(project, reference):
    training(
        project,
        """
        from rla.distributed import exchange
        from rla.store import liveness
        reads_after_exit = []
        def fetch(path, real=exchange.fetch):
            state = real(path)
            if RANK == 0 and state and state.get("status") and len(reads_after_exit) < 2:
                if not liveness.process_is_alive(state):
                    reads_after_exit.append(path)
                return None
            return state
        exchange.fetch = fetch
        train()
        """,
    )
    Job(project, linked=True).end()
    assert outcome(project.only_run()) == outcome(reference)


def test_a_rank_killed_just_before_rank_zero_ends_fails_the_run_however_short_the_wait(project):
    training(
        project,
        """
        from rla.distributed import joining
        from rla.store import liveness
        timeouts = joining.read_timeouts()
        joining.read_timeouts = lambda: timeouts._replace(maybe=0.01)
        with rla.start("task", ranks="together") as run:
            run.checkpoint(wait=True)
            other = liveness.describe_process(int(all_reduce(float(os.getpid()))) - os.getpid())
            if RANK:
                os.kill(os.getpid(), signal.SIGKILL)
            while liveness.process_is_alive({"process": other}):
                time.sleep(0.01)
        """,
    )
    Job(project, linked=True).end(0, KILLED)
    run = project.only_run()
    assert run.status == "failed" and "died without a traceback" in manifest(run)["traceback"]


def test_a_damaged_part_sends_every_rank_back(project, reference):
    training(project, FAULTS)
    Job(project, "SIGTERM", "0", linked=True).end(143, 143)
    run = project.only_run()
    part = run.checkpoint_dir / f"checkpoint-{run.checkpoints()[-1]}.rank1.pkl"
    part.write_bytes(part.read_bytes()[::-1])
    assert f"the contents of {part.name} were altered" in Job(project, linked=True).end()[0]
    assert "after step 9" in (run.log_dir / "log.txt").read_text()
    assert outcome(project.only_run()) == outcome(reference)


def test_another_world_size_goes_on_with_a_warning(project):
    training(project, "train(total=int(sys.argv[1]), resume=(rla.runs('runs') or [None])[0] if sys.argv[2:] else None)")
    Job(project, 10).end()
    outputs = Job(project, 20, "again", size=3).end()
    assert "checkpoint-9 was saved by 2 ranks, and the run now has 3" in outputs[0]
    assert "checkpoint-19 was saved by 3 ranks, and the run now has 1" in project.run(30, "again").stderr
    run = project.only_run()
    assert list(run.metrics("state")["time-step"]) == list(range(30))
    assert run.load_checkpoint(19, rank=2)[1]["env"]["state"] < run.load_checkpoint(19, rank=1)[1]["env"]["state"]


def test_a_fork_gives_each_rank_its_own_state(project, reference):
    training(project, "train(fork=rla.runs(sys.argv[1])[0], fork_at=9)")
    assert not warnings_in("".join(Job(project, reference.log_dir.parents[5], linked=True).end()))
    assert outcome(project.only_run()) == outcome(reference)


def test_retention_sync_and_housekeeping_treat_the_parts_as_one_checkpoint(project):
    project.write(
        "config.yaml", "SEND_LOG_FILE: true\nREMOTE_SETTING: {file_transfer_protocol: local, remote_data_root: far}"
    )
    training(project, "train(keep=1, config='config.yaml')")
    assert not warnings_in("".join(Job(project).end()))
    run, (copy,) = project.only_run(), rla.runs("far")
    suffixes = ["pkl", "rank0.pkl", "rank1.pkl", "rank1.rla.state", "rla.json", "rla.state"]
    assert sorted(files_under(run.checkpoint_dir)) == [f"checkpoint-29.{suffix}" for suffix in suffixes]
    assert files_under(copy.checkpoint_dir) == files_under(run.checkpoint_dir)
    assert files_under(copy.log_dir / "ranks") == files_under(run.log_dir / "ranks")
    for command in (["ls"], ["du"], ["rm", "--task", "task", "--yes"]):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0 and "task" in result.output, result.output
    assert not [name for name in files_under(project.root) if not name.startswith(".rla-")]


def test_each_rank_has_its_own_media_which_follow_a_resume(project):
    training(
        project,
        """
        def at(step, run):
            if step == int(sys.argv[1]):
                run.log_image("view", [[RANK, 255]])
            if step == 5:
                logger.log_image("view", [[RANK, 255]])
            assert step < 25 or sys.argv[1] != "24"
        train(at=at)
        """,
    )
    Job(project, 24, linked=True).end(1, 1)
    results = project.only_run().results_dir
    assert (results / "ranks/1/24-view.png").read_bytes() != (results / "24-view.png").read_bytes()
    assert not warnings_in("".join(Job(project, 26, linked=True).end()))
    assert sorted(files_under(results)) == ["26-view.png", "5-view.png", "ranks/1/26-view.png", "ranks/1/5-view.png"]


def test_ranks_resume_a_run_in_another_root(project):
    training(project, "train('elsewhere', 20, resume=rla.runs()[0]) if sys.argv[1:] else train(total=10)")
    Job(project).end()
    Job(project, "again").end()
    assert project.only_run().load_checkpoint(rank=1)[0] == 19


def test_a_job_is_one_trial_of_a_sweep_and_the_next_launch_resumes_it(project, reference):
    training(project, "train('elsewhere', resume=None, at=lambda step, run: 1 / (step != 15 or run.resumed_from or 0))")
    project.write(
        "launch.py",
        """
        import os, socket, subprocess, sys
        ranks = []
        for rank, link in enumerate(socket.socketpair()):
            own = {"RANK": rank, "WORLD_SIZE": 2, "MASTER_PORT": os.getpid(), "LINK": link.fileno()}
            env = os.environ | {"RLA_RANKS_WAIT": "60"} | {name: str(value) for name, value in own.items()}
            ranks.append(subprocess.Popen([sys.executable, "train.py"], env=env, pass_fds=[link.fileno()]))
            link.close()
        sys.exit(max([rank.wait() for rank in ranks]))
        """,
    )
    command = ["rla", "sweep", "--name", "s", "--seeds", 1, "--", sys.executable, "launch.py"]
    project.run(*command, program="-m", status=1)
    project.run(*command, program="-m")
    run = project.only_run()
    assert (run.sweep, manifest(run)["ranks"], manifest(run)["attempt"]) == ("s", 2, 2)
    assert outcome(run) == outcome(reference)


SINGLETON = """
tester.configure("task", {"LOG_USED": ["csv"]}, data_root="runs")
tester.set_hyper_param(lr=1)
tester.log_files_gen(resume="auto")
tester.new_saver(2)
random.seed(RANK)
first, state = (-1, {"weight": 0.0}) if tester.resumed_from is None else tester.load_checkpoint()
for step in range(first + 1, 9):
    tester.time_step_holder.set_time(step)
    state["weight"] += all_reduce(draw := random.random())
    logger.record_tabular("draw", draw)
    logger.dump_mean()
    if step % 3 == 2 and (RANK == 0 or "alone" not in sys.argv):
        tester.save_checkpoint(state)
    assert step < 7 or "fail" not in sys.argv
"""


def test_the_singleton_resumes_each_ranks_generators(project):
    training(project, SINGLETON)
    Job(project, linked=True).end()
    Job(project, "fail", linked=True).end(1, 1)
    assert not warnings_in("".join(Job(project, linked=True).end()))
    whole, resumed = rla.runs(project.root)
    assert resumed.load_checkpoint() == whole.load_checkpoint() and manifest(resumed)["attempt"] == 2
    assert list(resumed.metrics()["draw"]) == list(whole.metrics()["draw"])
    assert 2 * whole.metrics()["draw"].sum() == pytest.approx(whole.load_checkpoint()[1]["weight"])


def test_saving_on_rank_zero_alone_warns_and_does_not_hang(project):
    training(project, SINGLETON)
    (warning,) = warnings_in("".join(Job(project, "alone", linked=True).end()))
    assert "rank 1 did not save checkpoint-2" in warning and project.only_run().checkpoints() == [5, 8]


def test_rank_zero_says_whom_it_waits_for(project):
    training(
        project,
        """
        from rla.distributed import joining
        timeouts = joining.read_timeouts()
        joining.read_timeouts = lambda: timeouts._replace(likely=0.1)
        with rla.start("task", ranks="together") as run:
            run.step = 1
            while RANK and "is waiting for rank 1 to save checkpoint-1" not in (run.log_dir / "warn.txt").read_text():
                time.sleep(0.01)
            run.checkpoint(wait=True)
        """,
    )
    Job(project).end()
    assert project.only_run().checkpoints() == [1]


def test_saving_on_rank_zero_alone_raises_if_it_would_lose_tracked_objects(project):
    training(project, "train(at=lambda step, run: step == 3 and RANK == 0 and run.checkpoint())")
    assert "checkpoint-3 was not saved, because rank 1 did not save it" in Job(project).end(1, 1)[0]


def test_ranks_pass_through_a_finished_run_together(project):
    training(project, "train(resume='always', at=lambda step, run: step == 14 and run.end_loop())")
    Job(project, linked=True).end()
    stored = files_under(project.root)
    assert project.only_run().checkpoints() == [9, 14]
    assert Job(project, linked=True).end() == ["", ""]
    assert files_under(project.root) == stored
