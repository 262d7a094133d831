"""`stored.resumes`: what rla knew that it could not restore."""

import contextlib
import json
import pickle
import shutil

import pytest

import rla
from rla.text import redaction
from tests.analysis.building import OldRun, cli
from tests.ranks.jobs import Job, training
from tests.run.training import Stop
from tests.support import PASSWORD, QUIET, REPOSITORY, edit_manifest, warnings_in


def attempt(stop_at=None, on_restore=(), at=None, **options):
    """Trains for 9 steps, with checkpoints at 2, 5 and 8. `at` has the problems that are found, by step."""
    with contextlib.suppress(Stop), rla.start("task", config=QUIET, **{"resume": "auto"} | options) as run:
        run.track(state={})
        for text in on_restore:
            run._open.resume.record_problem(text)
        for step in run.steps(9, checkpoint_every=3):
            if step in (at or {}):
                run._open.resume.record_problem(at[step])
            if step == stop_at:
                raise Stop
    return rla.runs("runs")[-1]


def shown(*arguments):
    return json.loads(cli("show", "--json", *arguments).stdout)


def test_problems_outlive_a_kill_and_are_read_without_a_pickle(project, monkeypatch):
    project.script("""
        with rla.start("task", resume="auto") as run:
            run.track(state={})
            run._open.resume.record_problem(sys.argv[1])
            for step in run.steps(9):
                if step == int(sys.argv[2]):
                    run.checkpoint(wait=True)
                    signal.raise_signal(signal.SIGKILL)
    """)
    project.run("not saved", 2, status=-9)
    assert project.only_run().resumes == []
    assert "A resume will not be exact\n  - not saved\n" in cli("show").stdout
    project.run("not restored \x1b[2J", 5, status=-9)
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    assert project.only_run().resumes == [{"step": 2, "problems": ["not saved", "not restored \x1b[2J"]}]
    expected = "Resumes\n  after step 2: 2 known problems\n    - not saved\n    - not restored \\x1b[2J\n"
    assert expected in cli("show").stdout


def test_a_resume_has_the_problems_of_its_own_checkpoint_and_its_own_restoring(capsys):
    attempt(1, at={0: "of an attempt that saved nothing"})
    attempt(4, at={0: "always", 1: "always", 3: "after the checkpoint"})
    attempt(3, ["first restore"])
    run = attempt(7, ["always", "second restore"], at={3: "always", 4: "new"})
    assert [line.removeprefix("rla: warning: ") for line in warnings_in(capsys.readouterr().err)] == [
        *("of an attempt that saved nothing", "always", "after the checkpoint", "first restore"),
        *("always", "second restore", "new"),
    ]
    assert shown()["problems"] == ["always", "new"]
    attempt()
    assert run.resumes == shown()["resumes"]
    assert run.resumes == [
        {"step": 2, "problems": ["always", "first restore"]},
        {"step": 2, "problems": ["always", "second restore"]},
        {"step": 5, "problems": ["always", "new"]},
    ]


def test_an_exact_resume_has_no_problems():
    assert attempt(4).resumes == [] and not {"Resumes", "exact"} & set(cli("show").stdout.split())
    assert attempt().resumes == [{"step": 2, "problems": []}]
    assert "after step 2: 0 known problems" in cli("show").stdout


def test_a_fork_has_the_problems_of_its_parents_checkpoint():
    parent = attempt(at={4: "late"})
    assert attempt(fork=parent, fork_at=2).resumes == [{"step": 2, "problems": []}]
    assert attempt(fork=parent, fork_at=5).resumes == [{"step": 5, "problems": ["late"]}]


def test_the_singleton_records_the_checkpoint_that_it_goes_on_from(tester, project):
    tester.new_saver(None)
    for step in (3, 6):
        tester.time_step_holder.set_time(step)
        tester.save_checkpoint({})
    tester.log_files_gen(resume=tester.record_date)
    tester.load_checkpoint(3)
    assert project.only_run().resumes == [{"step": 3, "problems": []}]


def test_a_generator_that_cannot_be_restored_is_a_problem(monkeypatch):
    attempt(4)
    monkeypatch.setattr("random.setstate", lambda state: 1 / 0)
    ((problem,),) = [resume["problems"] for resume in attempt().resumes]
    assert "random state of random cannot be restored" in problem


def test_passwords_are_masked_and_damaged_lines_skipped():
    redaction.keep_secret(PASSWORD)
    file = attempt(4, at={0: f"'{PASSWORD}' \udcff is lost"}).log_dir / "resumes.jsonl"
    with file.open("ab") as lines:
        lines.write(b'[1]\n{"attempt": "x"}\n\xff\n{"attempt": 1, "on_sa')
    ((problem,),) = [resume["problems"] for resume in attempt().resumes]
    assert problem.endswith("is lost") and PASSWORD not in problem + file.read_text(errors="replace")


def test_a_file_behind_a_link_is_not_read(tmp_path):
    attempt(4)
    run = attempt()
    (run.log_dir / "resumes.jsonl").rename(tmp_path / "elsewhere")
    (run.log_dir / "resumes.jsonl").symlink_to(tmp_path / "elsewhere")
    assert run.resumes == []


@pytest.mark.parametrize("value", ["x", None, [1]])
def test_an_edited_manifest_does_not_hide_the_resumes(value):
    attempt(4)
    edit_manifest(run := attempt(), log_bytes_before_resumes=value)
    assert run.resumes == [{"step": 2, "problems": []}]


def test_each_ranks_problems_are_kept(project):
    training(
        project,
        """
        def at(step, run):
            run._open.resume.record_problem("on all")
            run._open.resume.record_problem(f"on {RANK}")
            if step == 15 and sys.argv[1:]:
                raise KeyboardInterrupt
        try:
            train(at=at)
        except KeyboardInterrupt:
            pass
        """,
    )
    Job(project, "stop", linked=True).end()
    expected = ["on all", "on 0", "rank 1: on 1"]
    assert shown()["problems"] == expected
    Job(project, linked=True).end()
    assert project.only_run().resumes == [{"step": 9, "problems": expected}]


def test_runs_of_format_1_give_what_their_text_log_says(project):
    shutil.copytree(REPOSITORY / "tests/format_1", project.folder, dirs_exist_ok=True)
    resumed, killed, trial = rla.runs("root", "walk")
    assert (resumed.resumes, killed.resumes, trial.resumes) == ([{"step": 5, "problems": []}], [], [])
    lost = "'env' holds a HopperEnv, whose pickle leaves out the simulation's state."
    with (killed.log_dir / "log.txt").open("a") as log:
        log.write(f"rla: warning: the source changed.\nrla: warning: {lost}\n")
    assert shown("--root", "root", killed.record_date)["problems"] == [lost]
    project.run("--seed", 1)
    assert killed.resumes == [{"step": 5, "problems": [lost]}]
    with rla.start("walk", root="root", resume=resumed):
        assert resumed.resumes == [{"step": 5, "problems": []}, {"step": 11, "problems": []}]


def test_a_run_of_rlassistant_has_none():
    assert OldRun("time-step,a\n0,1\n").stored.resumes == []
