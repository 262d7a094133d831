"""Short pieces of work for `read_faults.py`. Each says what must hold however it was disturbed, and once it is done."""

import contextlib
import itertools
import json
import os
import random
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np

import rla
from rla.checkpoints.listing import scan
from rla.cli import main as rla_command
from rla.config import load_config
from rla.metrics.history import RECORD_FILE, current_rows
from rla.store import liveness
from rla.store.assignment import Assignment, RunLink
from rla.store.finder import list_runs
from rla.store.paths import RunPaths
from rla.sweep import launcher
from rla.sweep.attempts import Attempt
from rla.sweep.driver import Driver, note_process
from rla.sweep.execution import WORK, ExecutionContext, execute, source_folder
from rla.sweep.folder import Sweep, numbered
from rla.sweep.process import Order
from rla.sweep.settings import Settings
from rla.sweep.space import Trial
from rla.sweep.workspace import WorkspaceTemplate

#: Odd steps are saved, the first with the best score. Only the newest and the best are kept.
STEPS, BEST, KILLED_AT, SAVED_BEFORE_KILL = 8, 1, 6, 5
CONFIG = {"LOG_USED": ["csv", "tensorboard"], "SYSTEM_METRICS": False}


def undisturbed() -> list[float]:
    generator = random.Random(0)
    return [generator.random() for _ in range(STEPS)]


def train(root: Path, seed: int = 0, killed_at: int | None = None, **options: object) -> None:
    generator, table = random.Random(0), np.zeros((16, 8192))
    options = {"resume": "auto", "keep": 1, "incremental": True} | options
    with rla.start("task", {"seed": seed}, root=root, config=CONFIG, **options) as run:
        run.track(generator=generator, table=table)
        for step in run.steps(STEPS):
            # A row is a chunk. Checkpoints share the pack of a finished row, and pruning frees that of a half-done one.
            table[step // 4] += step + 1
            assert table[:, 0].sum() == sum(range(step + 2)), "the table was restored wrongly"
            run.log({"loss": generator.random()})
            if step == 0:
                run.log_image("view", np.zeros((2, 2, 3), np.uint8))
            if step == killed_at:
                os._exit(0)
            if step % 2:
                run.checkpoint(score=-step, wait=True)


def in_child(work: Callable[[], object]) -> str:
    """Empty if all went well. Otherwise the name of what ended the process, and on further lines the traceback."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        quiet = os.open(os.devnull, os.O_WRONLY)
        os.dup2(quiet, 1), os.dup2(quiet, 2)
        try:
            work()
        except BaseException as error:
            os.write(writing, f"{type(error).__name__}\n{traceback.format_exc()}".encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        ending = pipe.read()
    assert os.waitpid(child, 0)[1] == 0, "the process crashed"
    return ending


def calmly(work: Callable[[], object]) -> None:
    ending = in_child(work)
    assert not ending, ending


def command(*words: object) -> None:
    status = rla_command.main(list(map(str, words)), standalone_mode=False)
    if status:
        raise SystemExit(status)


def write_sync_config(remote: Path) -> Path:
    config = Path("../sync.yaml").resolve()
    config.write_text(json.dumps({"REMOTE_SETTING": {"remote_data_root": str(remote)}}))
    return config


def manifest(run: RunPaths) -> dict:
    return json.loads((run.log / "run.json").read_bytes())


def runs_of_seed(root: Path, seed: int = 0) -> list[RunPaths]:
    return [run for run in list_runs(root, "task") if manifest(run)["params"]["seed"] == seed]


def check_kept(run: RunPaths, saved: int) -> None:
    """The run has lost nothing of what it had when step `saved` was its newest checkpoint."""
    found = scan(run.checkpoint)
    whole = [checkpoint for checkpoint in found if not checkpoint.problem]
    for checkpoint in whole:
        checkpoint.verify()
    steps = [checkpoint.step for checkpoint in whole]
    newest = max(steps, default=-1)
    assert newest >= saved, f"the newest checkpoint is gone, leaving {steps}"
    assert BEST in steps or not steps, f"the best checkpoint is gone, leaving {steps}"
    assert not (run.checkpoint / "damaged").exists(), "a whole checkpoint was set aside"
    if steps:
        losses = [row.cells["loss"] for row in current_rows(run.log / RECORD_FILE) if "loss" in row.cells]
        assert losses == undisturbed()[: len(losses)], f"the rows are not an undisturbed run's: {losses}"
        assert len(losses) > newest, f"only {len(losses)} rows are left"
        # A picture that cannot be written costs a warning, and gets no row.
        if b"0-view.png" in (run.log / RECORD_FILE).read_bytes():
            assert (run.directory("results") / "0-view.png").exists(), "the picture is gone"


def check_finished(run: RunPaths) -> None:
    check_kept(run, STEPS - 1)
    assert manifest(run)["status"] == "finished"


class Scenario:
    def __init__(self, folder: Path) -> None:
        self.folder, self.root = folder, folder / "runs"

    def prepare(self) -> None:
        """Fills the folder. Each fault meets a copy of that."""

    def work(self) -> None:
        raise NotImplementedError

    def check(self) -> None:
        raise NotImplementedError

    def is_done(self) -> bool:
        """If not, the work is started again without faults."""
        raise NotImplementedError

    def check_done(self) -> None:
        raise NotImplementedError


class Start(Scenario):
    """A new run beside a finished one and a live one. It saves and prunes."""

    def prepare(self) -> None:
        calmly(lambda: train(self.root, seed=1))
        calmly(lambda: train(self.root, killed_at=2))
        (self.live,) = runs_of_seed(self.root)
        self.as_written = json.dumps(manifest(self.live) | {"process": liveness.this_process()})
        (self.live.log / "run.json").write_text(self.as_written)

    def work(self) -> None:
        train(self.root)

    def own_runs(self) -> list[RunPaths]:
        return [run for run in runs_of_seed(self.root) if run != self.live]

    def check(self) -> None:
        assert (self.live.log / "run.json").read_text() == self.as_written, "a live run was taken over"
        assert len(self.own_runs()) <= 1, "the run was started twice"
        for run in self.own_runs():
            check_kept(run, -1)

    def is_done(self) -> bool:
        return any(manifest(run)["status"] == "finished" for run in self.own_runs())

    def check_done(self) -> None:
        check_finished(*self.own_runs())


class Resume(Scenario):
    """A killed run goes on, saves and prunes. The kill left its newest checkpoint half moved."""

    def prepare(self) -> None:
        calmly(lambda: self.work(KILLED_AT))
        (self.run,) = runs_of_seed(self.root)
        stem = f"checkpoint-{SAVED_BEFORE_KILL}"
        (committed := self.run.checkpoint / f".committed-{stem}").mkdir()
        (self.run.checkpoint / f"{stem}.rla.json").rename(committed / f"{stem}.rla.json")

    def work(self, killed_at: int | None = None) -> None:
        train(self.root, killed_at=killed_at)

    def check(self) -> None:
        assert runs_of_seed(self.root) == [self.run], "the run was started twice"
        check_kept(self.run, SAVED_BEFORE_KILL)

    def is_done(self) -> bool:
        return manifest(self.run)["status"] == "finished"

    def check_done(self) -> None:
        check_finished(self.run)


class TrialResume(Resume):
    """The same, as the second attempt at a sweep's trial."""

    def prepare(self) -> None:
        self.trial = self.root / "sweeps/sweep/trials/trial"
        self.trial.mkdir(parents=True)
        super().prepare()

    def work(self, killed_at: int | None = None) -> None:
        trial = self.trial
        # Asks by creating, which no fault disturbs.
        for attempt in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                os.mkdir(trial / str(attempt))
                break
        labels = {"sweep": {"name": "sweep", "trial": "trial"}}
        assignment = Assignment(str(self.root), str(trial), attempt, str(trial), os.getcwd(), ["train"], labels)
        os.environ |= assignment.as_environment()
        train(self.root, killed_at=killed_at)


class Fork(Scenario):
    """A finished run is forked at its best checkpoint."""

    def prepare(self) -> None:
        calmly(lambda: train(self.root, seed=1))
        (self.parent,) = runs_of_seed(self.root, 1)

    def work(self) -> None:
        train(self.root, fork=self.parent.record_date, fork_at="best")

    def check(self) -> None:
        check_finished(self.parent)
        assert len(runs_of_seed(self.root)) <= 1, "the run was started twice"
        for run in runs_of_seed(self.root):
            check_kept(run, BEST)

    def is_done(self) -> bool:
        return any(manifest(run)["status"] == "finished" for run in runs_of_seed(self.root))

    def check_done(self) -> None:
        check_finished(*runs_of_seed(self.root))


class Push(Scenario):
    """The remote, a mounted folder, has an earlier state of the run. The push adds to it and prunes it."""

    verb = "push"

    def prepare(self) -> None:
        self.remote = self.folder / "remote"
        self.config = write_sync_config(self.remote)
        self.remote.mkdir()
        self.source, self.target = (self.root, self.remote) if self.verb == "push" else (self.remote, self.root)
        calmly(lambda: train(self.source, killed_at=KILLED_AT))
        calmly(self.work)
        calmly(lambda: train(self.source))

    def work(self) -> None:
        command(self.verb, "--config", self.config, "--root", self.root)

    def check(self) -> None:
        check_finished(*runs_of_seed(self.source))
        check_kept(*runs_of_seed(self.target), SAVED_BEFORE_KILL)

    def is_done(self) -> bool:
        return False

    def check_done(self) -> None:
        check_finished(*runs_of_seed(self.target))


class Pull(Push):
    """The other way round."""

    verb = "pull"


class _Driver(Driver):
    """Looks at each trial once or twice, where a back end would wait for one that is held."""

    looks = 0

    def may_begin(self) -> bool:
        self.looks += 1
        return self.looks <= 2

    def run(self, trial: Trial, attempt: Attempt):
        environment = {"PATH": os.defpath}
        context = ExecutionContext(lambda: Order.GO_ON, lambda pid: note_process(attempt, pid), environment, {})
        return execute(self.launch, WorkspaceTemplate(source_folder(self.launch)), trial, attempt.number, context)


class Launch(Scenario):
    """A sweep is launched again. Its trials are finished, held by a launcher, outlived by their run, and killed."""

    def prepare(self) -> None:
        self.starts = self.folder.with_name("starts")
        words = ["sh", "trial.sh", str(self.starts)]
        self.settings, self.sweep = Settings("sweep", words, str(self.root)), Sweep(self.root, "sweep")
        self.trials = [Trial(name, {}, [*words, name]) for name in ("finished", "held", "outlived", "killed")]
        Path("trial.sh").write_text('echo "$2" "$(cat notes.txt)" >> "$1"\n')
        Path("notes.txt").write_text("frozen")
        launcher.prepare(self.settings, load_config(), self.trials, new_source=False)
        Attempt.claim(self.sweep.trial_folder("finished"), 1, status="finished")
        Attempt.claim(self.sweep.trial_folder("held"), 1)
        for seed, name in enumerate(("killed", "outlived")):
            calmly(lambda name=name: Attempt.claim(self.sweep.trial_folder(name), 1))
            calmly(lambda seed=seed: train(self.root, seed, KILLED_AT))
            (run,) = runs_of_seed(self.root, seed)
            RunLink(*run[1:], place="", attempt=1).write(self.sweep.trial_folder(name))
        (run.log / "run.json").write_text(json.dumps(manifest(run) | {"process": liveness.this_process()}))
        top = self.sweep.trial_folder("killed") / WORK
        self.notes = top.joinpath(*Path.cwd().parts[-2:], "notes.txt")
        self.notes.parent.mkdir(parents=True)
        self.notes.write_text("own")

    def work(self) -> None:
        launch = launcher.prepare(self.settings, load_config(), self.trials, new_source=False)
        for job in launcher.due_jobs(launch, self.trials):
            _Driver(launch).drive(job)

    def started(self) -> list[str]:
        return self.starts.read_text().splitlines() if self.starts.exists() else []

    def check(self) -> None:
        assert set(self.started()) <= {"killed own"}, f"these were started: {self.started()}"
        assert numbered(self.sweep.sources) == [1], "the source was frozen again"
        assert self.notes.read_text() == "own", "what the trial wrote was replaced"
        check_kept(*runs_of_seed(self.root), SAVED_BEFORE_KILL)

    def is_done(self) -> bool:
        return bool(self.started())

    def check_done(self) -> None:
        assert self.started() == ["killed own"], f"these were started: {self.started()}"


SCENARIOS = {
    "start": Start,
    "resume": Resume,
    "trial": TrialResume,
    "fork": Fork,
    "sweep": Launch,
    "push": Push,
    "pull": Pull,
}
