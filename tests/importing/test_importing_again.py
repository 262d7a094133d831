"""An import adds nothing twice, and its runs are like any others."""

import json
import os
import shutil
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest

import rla
from rla.errors import ConfigError
from tests.analysis.building import cli
from tests.importing.sources import START, by_name, curves, restart, scalar, write_events, write_losses
from tests.support import csv_rows, files_under


def steps(run, key="loss"):
    return [step for step, _ in curves(run)[key]]


def test_a_source_that_grows_restarts_and_moves_stays_one_run(project):
    write_losses("logs/a", range(3))
    cli("import", "logs", "--set", "seed=1")
    run, stored = project.only_run(), files_under("runs")
    assert run.record_date == f"{datetime.fromtimestamp(START):%Y/%m/%d/%H-%M-%S-%f}"
    assert not any(os.fsencode(project.folder.parent) in data for data in stored.values())
    shutil.copytree("logs", "backup")
    assert "0 updated, 1 unchanged" in cli("import", "logs", "backup", "logs/a").stdout
    assert files_under("runs") == stored

    cli("tag", "mine", run.record_date)
    cli("repair", "--task", "imported", "--yes")
    cli("mv", run.record_date, "--to", "kept", "--yes")
    write_losses("logs/a", range(6))
    Path("logs/a").rename("logs/b")
    result = cli("import", "logs")
    assert "1 updated" in result.stdout and "stay in kept" in result.stdout
    assert steps(project.only_run()) == list(range(6)) and len(csv_rows(project.only_run())) == 6

    for number, step in ((1, 4), (2, 2)):
        record = (project.only_run().log_dir / "metrics.jsonl").read_bytes()
        write_events("logs/b", [restart(step), scalar("loss", step, 9), scalar("other", step, 1)], number)
        cli("import", "logs")
        assert (project.only_run().log_dir / "metrics.jsonl").read_bytes().startswith(record)
    assert "only a part" in cli("import", "backup").stderr
    run = project.only_run()
    assert curves(run) == {"loss": [(0, 0), (1, 0.5), (2, 9)], "other": [(2, 1)]}
    assert (run.name, run.tags, run.params, run.step) == ("a", ["mine"], {"seed": 1}, 2)

    project.write("logs/b/config.json", '{"lr": 0.1}')
    assert "1 updated" in cli("import", "logs").stdout and project.only_run().params == {"lr": 0.1, "seed": 1}
    cli("archive", run.record_date, "--yes")
    assert "Imported 0 runs" in cli("import", "logs").stdout


def test_a_table_that_gains_rows_and_columns_stays_one_run(project):
    start = "steps,a\n1,0\n2,0\n3,0\n4,0.2"
    for text in (start, f"{start}5\n", "steps,a,b\n1,0,\n2,0,\n3,0,\n4,0.25,\n5,1,7\n"):
        project.write("logs/progress.csv", text)
        cli("import", "logs")
    assert curves(project.only_run()) == {"a": [(1, 0), (2, 0), (3, 0), (4, 0.25), (5, 1)], "b": [(5, 7)]}
    project.write("logs/progress.csv", "steps;a;b\r\n1;0;\r\n2;0;\r\n3;0;\r\n4;0,25;\r\n5;1,0;7\r\n")
    assert "1 unchanged" in cli("import", "logs").stdout


def test_runs_that_begin_alike_stay_apart(project):
    for name, values in {"a": [1, 2, 3], "b": [1, 2, 4], "c": [1, 5]}.items():
        write_events(f"logs/events-{name}", [scalar("loss", step, y) for step, y in enumerate(values)])
        project.write(f"logs/table-{name}/progress.csv", "step,y\n" + "\n".join(f"{y},{y}" for y in values))
    for seed in range(2):
        project.write(f"seeds/{seed}/progress.csv", "step,solved\n1,0\n")
    for counts in ("Imported {} runs", "0 updated, {} unchanged"):
        assert counts.format(6) in cli("import", "logs").stdout
        assert counts.format(2) in cli("import", "seeds", "--name", "{seed}").stdout
    assert len({run.record_date for run in by_name().values()}) == 8


def test_copies_that_went_on_apart_are_two_runs_unless_a_file_is_in_doubt(project):
    for name, step in (("a", 5), ("b", 6)):
        write_losses(name, range(2))
        last = write_losses(name, [step], number=1)
    assert "a run of its own" in cli("import", "a", "b").stderr
    assert {name: steps(run) for name, run in by_name().items()} == {"a": [0, 1, 5], "b": [0, 1, 6]}
    last.write_bytes(b"damaged" * 9)
    write_losses("b", [7], number=2)
    assert "is left as it is" in cli("import", "b", status=1).stderr and len(by_name()) == 2


class Kill(BaseException):
    pass


@pytest.mark.parametrize("is_update", [False, True])
def test_a_kill_at_any_rename_is_made_good(monkeypatch, is_update):
    """Nothing is cleaned up after this kill, and renames are all that changes what a reader sees."""
    write_losses("old/a", range(4))
    write_losses("logs/a", range(4))
    write_events("logs/a", [restart(2), scalar("loss", 2, 9), scalar("text", 2, "long" * 999)], 1)
    real = {name: getattr(os, name) for name in ("rename", "replace")}

    def dying(name):
        def call(*arguments):
            if not (left := calls_left.pop()):
                raise Kill
            calls_left.append(left - 1)
            real[name](*arguments)

        return call

    for count in range(99):
        root, calls_left = f"root-{count}", [count]
        if is_update:
            cli("import", "old", "--root", root)
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "rmtree", lambda *_, **__: None)
            patch.setattr(Path, "unlink", lambda *_, **__: None)
            for name in real:
                patch.setattr(os, name, dying(name))
            try:
                cli("import", "logs", "--root", root)
                break
            except Kill:
                pass
        cli("import", "logs", "--root", root)
        (run,) = rla.runs(root)
        assert curves(run) == {"loss": [(0, 0), (1, 0.5), (2, 9)]} and len(list(run.log_dir.glob("attachments/*"))) == 1
        assert not [name for name in files_under(root) if "rla-import" in name or "rla-tmp" in name]
    assert 4 < count < 20


def test_a_record_that_a_power_cut_shortened_is_filled_again(project):
    write_losses("logs", range(4))
    cli("import", "logs")
    os.truncate(project.only_run().log_dir / "metrics.jsonl", 70)
    cli("import", "logs")
    assert steps(project.only_run()) == [0, 1, 2, 3]


def test_imports_at_once_do_not_double_and_load_no_framework(project):
    for number in range(30):
        write_losses(f"logs/{number}", range(50), START + number)
    project.script(
        """
        from rla.cli import main
        main(["import", "logs"], standalone_mode=False)
        assert not {"torch", "tensorflow"} & set(sys.modules)
        """
    )
    processes = [project.spawn() for _ in range(2)]
    assert sorted(process.communicate()[0].split()[1] for process in processes) == ["0", "30"]
    assert [process.returncode for process in processes] == [0, 0] and len(by_name()) == 30


def test_imported_runs_are_ordinary_but_never_resumed(project):
    # CleanRL writes into the folder that is also rla's default root.
    write_losses("runs/cleanrl", range(3))
    cli("import", "runs", "--task", "task", "--set", "lr=0.1")
    imported = project.only_run()
    for resume in ("auto", "always"):
        with rla.start("task", {"lr": 0.1}, resume=resume, may_change=["lr"]) as run:
            assert run.record_date != imported.record_date
            run.log({"loss": 1})
    with pytest.raises(ConfigError, match="it was imported"):
        rla.start("task", resume=imported.record_date)
    assert "was imported" in cli("resume", imported.record_date, status=1).stderr
    shutil.copytree(rla.runs("runs")[-1].log_dir, "runs/copied")
    result = cli("import", "runs")
    assert "Imported 0 runs" in result.stdout and "Passed over 3 runs" in result.stdout

    assert json.loads(cli("ls", "--json").stdout)[0]["status"] == "finished"
    assert "loss" in cli("show", imported.record_date).stdout
    cli("export", imported.record_date, "-o", "all.csv")
    assert len(Path("all.csv").read_text().splitlines()) == 4


def test_an_update_travels_with_sync_and_the_copy_knows_its_source(project):
    folder = os.fsdecode(b"logs/caf\xe9 [1]_7")
    Path("remote").mkdir()
    project.write("rla_config.yaml", f"REMOTE_SETTING:\n  remote_data_root: {project.folder / 'remote'}\n")
    write_losses(folder, range(4))
    for number in (1, 2, 3):
        cli("import", "logs", "--name", "{place}_{seed}")
        for arguments in (["push"], ["pull", "--root", "laptop"]):
            assert "warning" not in cli(*arguments).stderr
        (copy,) = rla.runs("laptop")
        assert curves(copy) == curves(project.only_run()) and copy.params["seed"] == 7
        assert "1 unchanged" in cli("import", "logs", "--root", "laptop").stdout
        write_events(folder, [restart(3), scalar("loss", 3, number)], number)
    assert curves(copy)["loss"][3:] == [(3, 2)]


def test_runs_get_names_that_are_legal_and_tell_them_apart(project):
    folders = ["e1/x/dqn", "e2/x/dqn", "e2/ppo", "e2/ ", "e2/a\nb\xa0c\u200b", "e2/" + "\x01" * 200]
    for number, folder in enumerate(folders):
        write_losses(f"logs/{folder}", range(2), START + number)
    cli("import", "logs")
    write_losses("later/ppo", range(2), START + 10)
    cli("import", "later")
    assert set(by_name()) == {"e1/x/dqn", "e2/x/dqn", "ppo", "later/ppo", "e2/", "a b c\\u200b", "\\x01" * 75}


def test_a_copy_that_was_trained_on_with_other_parameters_is_another_run(project):
    write_losses("logs/base", range(2))
    Path("logs/base/config.json").write_text('{"lr": 1}')
    cli("import", "logs")
    shutil.copytree("logs/base", "logs/tuned")
    write_losses("logs/tuned", range(2, 4), number=1)
    Path("logs/tuned/config.json").write_text('{"lr": 2}')
    for arguments in (["logs/tuned"], ["logs"], ["logs/tuned", "logs/base", "--root", "fresh"]):
        assert not cli("import", *arguments).stderr
    for root in ("runs", "fresh"):
        found = {name: (run.params["lr"], steps(run)) for name, run in by_name(root).items()}
        assert found == {"base": (1, [0, 1]), "tuned": (2, [0, 1, 2, 3])}

    Path("logs/tuned").rename("logs/renamed")
    write_losses("logs/renamed", [4], number=2)
    assert "continues the logs that were imported from 'tuned'" in cli("import", "logs").stdout


def test_events_that_a_run_has_recorded_make_no_second_run(project):
    project.script(
        """
        from tensorboardX import SummaryWriter
        with SummaryWriter("runs/ppo") as writer:
            for step in range(3):
                writer.add_scalar("loss", step / 2, step)
                writer.add_scalars("both", {"a": 1}, step)
        """
    )
    subprocess.run([sys.executable, "-m", "rla", "run", "--", sys.executable, "train.py"], check=True, timeout=120)
    assert "Passed over 1 folder whose events" in cli("import", "runs").stdout
    recorded = project.only_run()

    write_losses("runs/neighbour", range(3), time.time())
    write_losses("runs/ppo", [7])
    assert f"{recorded.record_date} has recorded a part of runs/ppo" in cli("import", "runs").stderr
    assert set(by_name()) == {None, "neighbour", "ppo"}
    assert not cli("import", "runs").stderr
