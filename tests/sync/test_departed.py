"""`pull` respects `rm`, `mv` and `archive`."""

import shlex

import pytest

import rla
from tests.run.training import train
from tests.support import files_under

COMMANDS = {"removed": ["rm"], "moved to the task other": ["mv", "--to", "other"], "archived": ["archive"]}


def dates_of_task(root="runs"):
    return [run.record_date for run in rla.runs(root) if run.task == "task"]


@pytest.mark.parametrize("how", COMMANDS)
def test_a_run_that_has_left_is_left_out_until_its_date_names_it(remote, project, how):
    gone, kept = train().record_date, train().record_date
    remote.rla("push"), remote.rla(*COMMANDS[how], gone, "--yes"), remote.rla("trash", "--empty", "--yes")
    for options in ([], ["--task", "task"], ["--date", gone[:7]], ["--date", gone, "--dry-run"], []):
        output = remote.rla("pull", *options)
        assert dates_of_task() == [kept]
    assert f"{gone}: left out, because it was {how} here" in output and "1 run left out" in output

    assert ("second copy" in remote.rla("pull", "--date", gone)) == (how != "removed")
    assert dates_of_task() == [gone, kept]
    project.write(rla.runs(remote.root)[0].results_dir / "later.txt", "x")
    assert "left out" not in remote.rla("pull")
    assert list(files_under("runs/results").values()) == [b"x"]


def test_a_restored_run_is_pulled_again(remote, project):
    train(), remote.rla("push"), remote.rla("rm", "latest", "--yes"), remote.rla("restore")
    project.write(rla.runs(remote.root)[0].results_dir / "later.txt", "x")
    remote.rla("pull")
    assert list(files_under("runs/results").values()) == [b"x"]


@pytest.mark.parametrize("remote", ["local", "pyftpdlib"], indirect=True)
def test_a_push_after_a_move_says_that_the_remote_has_the_run_twice_and_deletes_nothing(remote):
    date = train().record_date
    remote.rla("push"), remote.rla("mv", date, "--to", "other", "--yes")
    before = files_under(remote.root)
    output = remote.rla("push")
    assert "former task, task" in output
    assert files_under(remote.root).items() > before.items()
    assert "twice" not in remote.rla("pull") and [run.task for run in rla.runs("runs")] == ["other"]
    assert "twice" in remote.rla("pull", "--root", "copy")
    remote.rla(*shlex.split(output.partition("run this there: rla ")[2].splitlines()[0]), "--yes")
    assert "former task" not in remote.rla("push")


def test_a_half_moved_run_is_neither_pushed_nor_pulled(remote, project):
    date = train(stop_at=7).record_date
    remote.rla("push"), train()
    project.script("""
        from rla.cli import main

        def rename(source, target, rename=os.rename):
            rename(source, target)
            if "/log/" in str(source):
                os._exit(9)

        os.rename = rename
        main(["mv", "latest", "--to", "other", "--yes"])
    """).run(status=9)
    before = files_under("runs"), files_under(remote.root)
    assert "stopped half-way" in remote.rla("pull", "--date", date, status=1)
    remote.rla("push", status=1)
    assert (files_under("runs"), files_under(remote.root)) == before
