"""Names and tags in commands, filters and exports."""

import json
import os
import re

import pandas

import rla
from tests.analysis.building import OldRun, cli


def named(name, task="task", tags=(), params=None, row=None):
    with rla.start(task, params, name=name, tags=tags, config={"LOG_USED": [], "SYSTEM_METRICS": False}) as run:
        run.log(row or {"y": 1}, step=1)
    return run


def shown(*arguments):
    return json.loads(cli("show", "--json", *arguments).stdout)["record_date"]


def names(root="runs"):
    return [run.name for run in rla.runs(root)]


def test_commands_take_and_show_names_and_nothing_is_changed_on_a_guess():
    old = OldRun("time-step,y\n1,5\n")
    assert "name" not in cli("ls").stdout and "name" not in rla.runs().table()
    one, twin, other = named("ALE/Pong v5", tags=["a"]), named("twin"), named("twin", "second")
    assert [re.split("  +", line)[1] for line in cli("ls").stdout.splitlines()] == ["name", "-", *names()[1:]]
    assert "ALE/Pong v5" in cli("show", "ALE/Pong v5").stdout and "twin" in cli("diff", "ALE/Pong v5").stdout
    assert "Did you mean 'twin'?" in cli("show", "twim", status=1).stderr

    for command in (["show"], ["rm", "-y"], ["mv", "-y", "--to", "x"], ["name", "x"], ["tag", "x"], ["resume"]):
        error = cli(*command, "twin", status=1).stderr
        assert f"task/{twin.record_date}" in error and f"second/{other.record_date}" in error
    assert shown("twin", "--task", "second") == other.record_date

    cli("name", "x", "--task", "task", status=1, answer="n\n"), cli("name", "x", "ALE/Pong v5", "--dry-run")
    assert "one line" in cli("name", "a\nb", "latest", status=1).stderr
    assert names() == [None, "ALE/Pong v5", "twin", "twin"]
    assert "was called 'twin'" in cli("name", "", other.record_date).stdout
    cli("name", "cafe\u0301", old.date)
    assert shown("caf\xe9") == old.date
    assert names() == ["cafe\u0301", "ALE/Pong v5", "twin", None]

    (one.log_dir / "notes.json").write_text("{")
    assert "may be called 'twin' too" in cli("rm", "twin", "-y", status=1).stderr
    assert "may be called 'twin' too" in cli("show", "twin").stderr
    (one.log_dir / "notes.json").unlink()
    assert "twin" in cli("rm", "twin", "-y").stdout
    assert names() == ["cafe\u0301", None, None]


def test_a_reference_means_what_it_did_before_runs_had_names(monkeypatch, project):
    first, word, last = named(None, "pong"), named("word"), named("word-2")
    for reference, meant in (("latest", last), (first.record_date, first), (os.path.relpath(first.log_dir), first)):
        cli("name", reference, word.record_date)
        assert shown(reference) == meant.record_date

    cli("name", "pong", word.record_date)
    result = cli("show", "pong")
    assert first.record_date in result.stdout and word.record_date in result.stderr
    assert "whole record date" in cli("rm", "pong", "-y", status=1).stderr and len(names()) == 3

    # These were an error, or a run by accident.
    cli("name", "task", word.record_date)
    assert shown("task") == word.record_date
    monkeypatch.chdir(first.log_dir)
    assert shown("word-2", "--root", project.root) == last.record_date
    assert shown(".", "--root", project.root) == first.record_date


def test_filters_groups_and_exports_know_labels_and_a_name_does_not_split_seeds():
    for lr in (1, 2):
        for seed in (0, 1):
            named(f"=lr{lr}-{seed}", tags=[f"lr{lr}"], params={"lr": lr, "seed": seed})
    runs = rla.runs()
    assert [run.name for run in runs.where("'-1' in name and 'lr2' in tags")] == ["=lr2-1"]
    assert list(runs.curves("y", by="name", band=None)["name"]) == names()
    assert list(runs.curves("y", by="tags", band=None)["n"]) == [2, 2]
    assert "lr" in (compared := cli("compare", "y").output) and "=lr1" not in compared
    assert list(runs.table()["name"]) == names()
    cli("export", "-o", "rows.csv")
    rows = pandas.read_csv("rows.csv")
    assert list(rows["name"]) == [f"'{name}" for name in names()] and json.loads(rows["tags"][3]) == ["lr2"]


def test_a_parameter_or_metric_called_name_keeps_its_meaning(capsys):
    for value in ("ppo", "sac"):
        named(f"own-{value}", params={"name": value})
    named("own", "logs", row={"name": "logged"})
    capsys.readouterr()
    runs = rla.runs("runs", "task")
    assert [run.name for run in runs.where("name == 'ppo' or run.name == 'own-sac'")] == ["own-ppo", "own-sac"]
    assert list(runs.curves("y", by="name", band=None)["name"]) == ["ppo", "sac"]
    assert runs.table()[["name", "run.name"]].to_numpy().tolist() == [["ppo", "own-ppo"], ["sac", "own-sac"]]
    assert rla.runs("runs", "logs", where="name == 'logged'").table()["name"].tolist() == ["logged"]
    assert not capsys.readouterr().err
    assert not runs.where("name == 'own-ppo'") and "Write run.name" in capsys.readouterr().err
    assert cli("ls", "--task", "task").stdout.split()[:6] == [
        "record_date",
        "run.name",
        "task",
        "status",
        "step",
        "name",
    ]
    cli("export", "--task", "task", "-o", "rows.csv")
    assert pandas.read_csv("rows.csv")[["name", "run.name"]].to_numpy().tolist()[0] == ["ppo", "own-ppo"]


def test_labels_travel_with_a_run(project, tmp_path):
    named("kept", tags=["a"])
    (tmp_path / "remote").mkdir()
    config = project.write("private.yaml", f"REMOTE_SETTING: {{remote_data_root: '{tmp_path / 'remote'}'}}")
    for name in ("kept", "renamed"):
        cli("name", name, "latest")
        cli("push", "--config", config), cli("pull", "--config", config, "--root", "home")
        assert names("home") == [name]
    cli("mv", "renamed", "--to", "moved", "-y"), cli("archive", "renamed", "--copy", "-y")
    cli("rm", "renamed", "-y"), cli("restore")
    for root in ("runs", "runs/arc", "home"):
        assert [(run.name, run.tags) for run in rla.runs(root)] == [("renamed", ["a"])]
