"""`progress.csv` and `monitor.csv`, and parameters from names."""

import os

import pytest

import rla
from tests.analysis.building import cli
from tests.importing.sources import START, by_name, curves, scalar, write_events

#: Each with a column that is a worse choice, if its tool writes one.
STEP_COLUMNS = {
    "time/total_timesteps": "time/iterations",
    "misc/total_timesteps": "misc/serial_timesteps",
    "total_timesteps": "nupdates",
    "TimestepsSoFar": "EpisodesSoFar",
    "total/steps": "total/epochs",
    "steps": "episodes",
    "TotalEnvSteps": "Evaluation/Iteration",
    "expl/num steps total": "epoch",
    "exploration/num steps total": "Epoch",
    "Number of env steps total": "Epoch",
    "epoch": "train/episode",
}
MONITOR = '#{"t_start": 1700000000.25, "env_id": "Ant-v4"}\nr,l,t\r\n1.5,10,0.5\r\n-2.25,20,1.75\r\n'


def test_the_column_of_steps_is_chosen_and_named(project):
    for number, (best, other) in enumerate(STEP_COLUMNS.items()):
        project.write(f"logs/{number}/progress.csv", f"{other},y,{best}\n1,{number},1000\n2,nan,2e3\n")
    result = cli("import", "logs")
    for number, best in enumerate(STEP_COLUMNS):
        assert f"the column {best!r} in 1 file" in result.stdout
        assert str(curves(by_name()[str(number)])["y"]) == f"[(1000, {number}), (2000, nan)]"


def test_files_that_spreadsheets_saved_import_like_clean_ones(project):
    clean = "time/total_timesteps,loss,note\n1000,0.5,é\n2000,1234.25,\n"
    saved = {
        "progress.csv": [
            clean.encode(),
            clean.replace("\n", "\r\n").encode("utf-8-sig"),
            clean.replace(",", "\t").encode("utf-16"),
            clean.replace(",", ";").replace(".", ",").encode("cp1252"),
            f"Results,,\n,,\n{clean.replace('time/total', 'Time/Total').replace('1234', '1 234')},,\n\n".encode(),
            clean.replace("2000", '"2,000"').rstrip().encode(),
        ],
        "Monitor.CSV": [
            MONITOR.encode(),
            MONITOR.replace("#", "# ").replace("r,l,t", "R, L, T").encode("utf-8-sig"),
            b'"#{""t_start"": 1700000000.25";" ""env_id"": ""Ant-v4""}";\nr;l;t\n1,5;10;0,5\n;;\n-2,25;20;1,75\n',
        ],
    }
    expected = {
        "progress.csv": {"loss": [(1000, 0.5), (2000, 1234.25)], "note": [(1000, "é")]},
        "Monitor.CSV": {"monitor/r": [(10, 1.5), (30, -2.25)], "monitor/l": [(10, 10), (30, 20)]},
    }
    for name, forms in saved.items():
        for number, data in enumerate(forms):
            root = f"root-{name}-{number}"
            assert not cli("import", project.write(f"logs/{number}/{name}", data), "--root", root).stderr
            (run,) = rla.runs(root)
            assert curves(run) == expected[name]
    assert run.params == {"env_id": "Ant-v4"} and list(run.metrics()["timestamp"]) == [START + 0.5, START + 2 - 0.25]

    project.write("unclear/progress.csv", "steps;loss\n1;1,234\n")
    assert "line 2: '1,234' could be" in cli("import", "unclear", status=1).stderr


def test_a_table_alone_is_dated_by_its_file_and_its_clock(project):
    path = project.write("logs/progress.csv", "expl/num steps total,time/total (s)\n10,30\n20,100\n")
    project.write("logs/variant.json", '{"trainer": {"lr": 0.1, "tau": 0.5}, "token": "abcdefgh12345678"}')
    os.utime(path, (START, START))
    cli("import", "logs", "--set", "trainer.lr=3e-4", "--set", "fast=true")
    assert list(project.only_run().metrics()["timestamp"]) == [START - 70, START]
    assert project.only_run().params == {"trainer": {"lr": 3e-4, "tau": 0.5}, "token": "********", "fast": True}


def test_a_value_in_both_events_and_table_is_stored_once(project):
    # After a restart, the table has only the second attempt, and a last row that the events lack.
    write_events("logs/sb3", [scalar("y", 1, 0.1), scalar("y", 2, 0.2), scalar("y", 3, 0.3)])
    write_events("logs/sb3", [scalar("y", 2, 0.25)], number=1)
    project.write("logs/sb3/progress.csv", "y,time/total_timesteps\n0.25,2\n0.5,4\n")
    # baselines numbers its events 1, 2, 3.
    numbered = [
        scalar(tag, n, n * size, START + 9) for n in (1, 2) for tag, size in (("total_timesteps", 80), ("y", 1))
    ]
    write_events("logs/baselines/tb", numbered)
    project.write("logs/baselines/progress.csv", "y,total_timesteps\n1,80\n2,160\n")
    cli("import", "logs")
    stored = [(step, round(value, 5)) for step, value in curves(by_name()["sb3"])["y"]]
    assert sorted(stored) == [(1, 0.1), (2, 0.2), (2, 0.25), (3, 0.3), (4, 0.5)]
    assert curves(by_name()["baselines"]) == {"y": [(80, 1), (160, 2)]}


@pytest.mark.parametrize(
    ("pattern", "params"),
    [
        ("{env}__{algo}__{seed}__*", {"env": "Ant-v4", "algo": "ppo_lstm", "seed": 3}),
        ("lr={lr}/*/*__{id}", {"lr": 3e-4, "id": "ppo_lstm__3__007"}),
        ("{commit}/*__3__{id}", {"commit": "123e456", "id": "007"}),
        ("{env}-{seed}-x", {}),
    ],
)
def test_a_pattern_reads_parameters_from_names(project, pattern, params):
    project.write("lr=3e-4/123e456/Ant-v4__ppo_lstm__3__007/progress.csv", "step,y\n1,2\n")
    result = cli("import", ".", "--name", pattern)
    assert project.only_run().params == params and ("does not fit" in result.stderr) == (not params)


def test_mistakes_get_a_message_and_leave_no_root(project):
    project.write("logs/progress.csv", "step,y\n1,2\n")
    project.write("empty/progress.csv", "")
    for arguments, advice in [
        (["logs", "--name", "{env"], "brace without its partner"),
        (["logs", "--name", "run_*"], "needs a parameter's name"),
        (["logs", "--name", "{a}{b}"], "where a value ends"),
        (["logs", "--name", "{a}_{a}"], "twice"),
        (["logs", "--set", "algo"], "KEY=VALUE"),
        (["logs", "--task", "../up"], "cannot be a task name"),
    ]:
        assert advice in cli("import", *arguments, status=1).stderr and not project.root.exists()
    assert "Found nothing to import" in cli("import", "empty", status=1).stderr
