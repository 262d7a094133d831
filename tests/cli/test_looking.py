import contextlib
import json
import os
import pty
import re
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import pandas as pd
import pytest

import rla
from tests.analysis.building import OldRun, cli, logged
from tests.support import edit_manifest, files_under, strict_json, wait_for_line, wait_until


@pytest.fixture
def runs():
    finals = {(0.1, 0): 3.0, (0.1, 1): 5.0, (0.2, 0): 1.0, (0.2, 1): float("nan")}
    return [logged({0: 0.0, 9: y}, lr=lr, seed=seed, env="Ant", name=f"lr{lr}") for (lr, seed), y in finals.items()]


def rows(result):
    return [line.split() for line in result.stdout.splitlines()]


def test_ls_shows_what_differs_and_sorts(runs):
    header, *lines = rows(cli("ls", "--sort", "y", "--reverse"))
    assert header == ["record_date", "task", "status", "step", "lr", "seed", "name", "y"]
    assert [line[-1] for line in lines] == ["5", "3", "1", "nan"]
    assert [line[0] for line in rows(cli("ls", "--where", "seed == 0", "-r", "-n", 1))[1:]] == [runs[2].record_date]
    listed = strict_json(cli("ls", "--json").stdout)
    assert listed[3]["params"]["lr"] == 0.2 and listed[3]["summary"]["y"]["last"] == "NaN"
    assert json.loads(cli("ls", "--date", "1999", "--json").stdout) == []


def test_a_run_is_named_by_any_part_of_its_date_or_by_a_folder(runs):
    for name in (runs[1].record_date, runs[1].record_date[-9:], runs[1].log_dir, f"{runs[1].checkpoint_dir}/"):
        assert json.loads(cli("show", name, "--json").stdout)["record_date"] == runs[1].record_date
    assert runs[3].record_date in cli("show").stdout


def test_mistakes_get_a_message_and_no_traceback(runs):
    for arguments, advice in [
        (["ls", "--root", "nowhere"], "does not exist"),
        (["ls", "--sort", "sed"], "Did you mean 'seed'"),
        (["show", runs[0].record_date[:4]], "fits 4 runs"),
        (["show", "zzz"], "No selected run"),
        (["plot", "y", "--where", "lr > 5"], "matches"),
        (["plot", "y", "-o", runs[0].log_dir / "run.json" / "a.png"], "Cannot write"),
        (["export", "-o", "a.xlsx"], ".csv or .parquet"),
        (["tag", "two words", "latest"], "without spaces"),
        (["restore"], "is empty"),
    ]:
        assert advice in cli(*arguments, status=1).stderr


def test_show_has_the_traceback_and_checkpoints_and_obeys_no_escape():
    with pytest.raises(ValueError), rla.start("task", {"note\x1b[2J": "[red]a\x1b]0;b\x07"}) as run:
        run.log({"\x1b[31m": 1.0}, step=4), run.checkpoint()
        rla.logger.info("\x1b[5m")
        raise ValueError("it \x1b[1mbroke")
    shown = cli("show").stdout
    assert re.search(r"status +failed", shown) and re.search(r"checkpoint +4", shown)
    assert r"ValueError: it \x1b[1mbroke" in shown and r"[red]a\x1b]0;b\x07" in shown
    assert r"\x1b[5m" in cli("tail", "--log").stdout and r"\x1b[31m" in cli("tail", "--metrics").stdout


def test_tail(runs, project):
    (runs[3].log_dir / "log.txt").write_text("".join(f"line {n}\n" for n in range(30_000)))
    assert cli("tail", "--log", "-n", 2).stdout == "line 29998\nline 29999\n"
    assert cli("tail", "--log", "-n", 29_999).stdout.startswith("line 1\n")
    assert rows(cli("tail", runs[0].record_date, "--metrics", "-n", 1)) == [["time-step", "y"], ["9", "3"]]
    with rla.start("task"):
        rla.logger.info("before")
        follower = project.spawn("rla", "tail", "-f", program="-m")
        wait_until(lambda: "before" in follower.stdout.readline())
        rla.logger.info("after")
    assert "after" in follower.stdout.read() and follower.wait() == 0


def test_diff(project):
    for lr in (0.1, 0.2):
        project.script(f"with rla.start('task', dict(lr={lr}, same=1)) as run:\n    run.log(dict(y={lr * 10}))\n").run()
    first, second = rla.runs("runs")
    edit_manifest(first, packages={"gym": "0.21"}), edit_manifest(second, packages={"gym": "0.26"})
    found = json.loads(cli("diff", first.record_date, second.record_date, "--json").stdout)
    assert found["params"] == {"lr": {"first": 0.1, "second": 0.2}} and list(found["source"]) == ["train.py"]
    assert found["results"] == {"last(y)": {"first": 1, "second": 2}}
    text = cli("diff", first.record_date).stdout
    assert re.search(r"gym +0.21 +0.26", text) and "+    run.log(dict(y=2.0))" in text
    assert cli("diff", "latest", "latest").stdout.count("the same") == 4


def test_plot_and_compare_group_by_what_differs_but_the_seed(runs):
    assert "Grouping by lr." in cli("plot", "y", "--band", "sem", "-o", "a.svg").stderr
    assert "lr=0.1 (n=2)" in Path("a.svg").read_text()
    text = cli("compare", "y", "--env", "env", "--normalize", "Ant", 0, 10, "-o", "b.pdf").stdout
    assert re.search(r"lr=0.1 +2 +0.400 \[0.300, 0.500\]", text) and re.search(r"lr=0.1 +lr=0.2 +1.00", text)
    assert Path("b.pdf").exists() and cli("compare", "y", "--format", "latex").stdout.startswith(r"\begin{tabular}")
    assert strict_json(cli("compare", "y", "--by", "", "--json").stdout)["aggregates"][1]["center"] == 2.25


@pytest.mark.parametrize(("name", "read"), [("a.csv", pd.read_csv), ("a.parquet", pd.read_parquet)])
def test_export(name, read):
    logged({0: {"y": 1.5, "text": "=1+1"}, 1: {"y": 2.5, "text": 7}}, size=[1, 2])
    OldRun("time-step,y,z\n5,3.5,1\n", "_host_&size=big")
    cli("export", "-o", name)
    frame = read(name)
    assert frame[["task", "size", "time-step", "y"]].values.tolist() == [
        ["old", "big", 5, 3.5],
        ["task", "[1, 2]", 0, 1.5],
        ["task", "[1, 2]", 1, 2.5],
    ]
    assert frame["text"][1] == ("'=1+1" if name == "a.csv" else "=1+1")
    cli("export", "-o", name, "-m", "z")
    assert list(read(name)) == ["task", "record_date", "size", "time-step", "z"] and len(read(name)) == 1
    cli("export", "-o", name, "--table")
    assert read(name)[["status", "y"]].values.tolist() == [["unknown", 3.5], ["finished", 2.5]]


def test_tensorboard_serves_just_the_selection(project):
    (
        logged({0: 1.0}, views=["tensorboard"], seed=0),
        logged({0: 2.0}, seed=1),
        logged({0: 9.0}, views=["tensorboard"], seed=9),
    )
    OldRun("time-step,y\n0,3\n", "_host_&seed=2")
    before = files_under("runs")
    options = {"program": "-m", "stderr": subprocess.STDOUT, "env": {"TMPDIR": str(project.folder)}}
    server = project.spawn("rla", "tensorboard", "--where", "seed < 9", "--port", 0, "--host", "127.0.0.1", **options)
    try:
        url = re.search(r"http://\S+/", wait_for_line(server, "TensorBoard "))[0]

        def get(path):
            return json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + path))

        wait_until(lambda: len(get("data/plugin/scalars/tags")) == 3)
        values = {
            name.split()[-1]: get(f"data/plugin/scalars/scalars?tag=y&run={urllib.parse.quote(name)}")[0][2]
            for name in get("data/runs")
        }
    finally:
        server.terminate()
    assert values == {"seed=0": 1, "seed=1": 2, "seed=2": 3} and server.wait() == 0
    assert files_under("runs") == before and not list(project.folder.glob("rla-tensorboard-*"))


def test_tags_and_notes_outlast_a_live_run():
    with rla.start("task"):
        cli("tag", "a,b", "latest"), cli("tag", "a", "--remove", "--task", "task")
        cli("note", "first", "latest"), cli("note", "second", "latest")
    (run,) = rla.runs("runs", where="'b' in tags")
    assert (run.tags, run.note) == (["b"], "first\nsecond") and "second" in cli("show").stdout
    cli("note", "", "latest", "--replace")
    assert run.note == "" and rows(cli("ls"))[1][-1] == "b"
    (run.log_dir / "notes.json").write_text("{")
    assert "Cannot read" in cli("tag", "c", "latest", status=1).stderr and "tags and note" in cli("ls").stderr


def test_du(runs):
    (runs[1].checkpoint_dir / "big").write_bytes(bytes(100_000))
    (runs[1].results_dir / "link").symlink_to(runs[1].checkpoint_dir)
    (task,) = json.loads(cli("du", "--json").stdout)
    assert (task["runs"], task["checkpoint"]) == (4, 100_000)
    assert task["total"] - task["results"] == sum(
        len(data) for name, data in files_under("runs").items() if not name.startswith("results")
    )
    assert rows(cli("du", "--each"))[1][0] == f"task/{runs[1].record_date}"


def test_a_long_command_shows_progress_on_a_terminal_and_loads_no_more_than_it_needs(runs, project):
    project.script("""
        assert not {"numpy", "pandas", "matplotlib", "rich", "msgspec"} & set(sys.modules)
        from rla.analysis import progress
        from rla.cli import main
        progress.DELAY_SECONDS = 0
        main(["du"], standalone_mode=False), main(["ls"], standalone_mode=False)
        assert not {"numpy", "pandas", "matplotlib"} & set(sys.modules)
    """)
    screen, terminal = pty.openpty()
    process = project.spawn(stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):
        while chunk := file.read(4096):
            shown += chunk
    assert process.wait() == 0, shown
    assert b"Measuring" in shown and "Measuring" not in process.stdout.read()
