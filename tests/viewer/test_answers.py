import sys
from pathlib import Path

import numpy
import pytest
from PIL import Image

import rla
from rla.metrics.media.files import EXTENSIONS
from rla.stored.reading.media import MEDIA_TYPES
from rla.viewer import export, site
from tests.analysis.building import OldRun, cli, logged
from tests.ranks.jobs import Job
from tests.support import QUIET, edit_manifest
from tests.viewer.asking import RUN_QUESTIONS, Viewer, stored_in


def test_the_table_keeps_values_exact_and_runs_that_cannot_be_read_are_explained():
    logged({0: float("nan")}, size=2**60 + 1, same=1, name="\udcff")
    logged({5: 1.5}, size=[1, 2], same=1)
    (logged().log_dir / "run.json").write_text("{")
    viewer = Viewer()
    table = viewer.ask("table")
    assert [column["name"] for column in table["columns"]] == ["size", "name", "y"]
    assert [(row["step"], row["cells"][::2]) for row in table["rows"]] == [
        (0, [str(2**60 + 1), "nan"]),
        (5, ["[1, 2]", 1.5]),
    ]
    (problem,) = viewer.ask("root")["problems"]
    assert "run.json" in problem


def test_a_run_that_passes_the_step_with_each_row_has_progress():
    with rla.start("task", config=QUIET):
        rla.logger.logkv("y", 1), rla.logger.dump(700)
    assert Viewer().ask("table")["rows"][0]["step"] == 700


@pytest.mark.parametrize(
    ("view", "advice"),
    [
        ({"smooth": "much"}, "needs a number"),
        ({"smooth": "nan"}, "such as 0.9"),
        ({"xlim": "3,1"}, "the lower first"),
        ({"stat": "meen"}, "'mean'"),
        ({"by": "lrr"}, "'lr'"),
        ({"where": "(" * 500}, "filter"),
    ],
)
def test_a_mistyped_url_gets_advice(view, advice):
    logged({0: 1}, lr=1)
    assert advice in Viewer().ask("curves", metric="y", **view)["error"]


def test_a_damaged_file_spoils_only_its_own_part():
    first, run = logged({0: 1}), logged({0: 1})
    for name in ("timing.json", "system.jsonl", "notes.json", "log.txt"):
        (run.log_dir / name).write_bytes(b'\xff[{"time-step":0}\n{"time-step":0,"timestamp":"x","a":1}\n')
    edit_manifest(run, git=[1], command=5, source="x", packages=3, parent=[2], start=1)
    viewer = Viewer()
    viewer.everything(first, run)
    assert "timing.json" in viewer.ask("timing", run=run)["error"]
    assert viewer.ask("curves", metric="y")["lines"][0]["runs"] == 2


def test_of_too_many_lines_the_newest_are_drawn(monkeypatch):
    monkeypatch.setattr(site, "MAX_LINES", 2)
    for lr in (2, 3, 1):
        logged({0: 1}, lr=lr)
    overview = Viewer().ask("overview")
    assert [line["label"] for line in overview["lines"]] == ["lr=1", "lr=3"] and overview["group_count"] == 3


def test_media_is_listed_by_key_and_step_and_sent_in_ranges():
    assert {f".{extension}" for extension in EXTENSIONS} == set(MEDIA_TYPES)
    with rla.start("task", config=QUIET) as run:
        for step in (10, -1, 9):
            run.log_image("eval/3-d", numpy.zeros((4, 4), "uint8"), step)
    Image.new("L", (4, 4)).save(run.results_dir / "own.TIF")
    viewer, stored = Viewer(), rla.runs("runs")[0]
    keys = viewer.ask("media", run=stored)["keys"]
    assert {key["key"]: [(file["step"], file["is_download"]) for file in key["files"]] for key in keys} == {
        "eval/3-d": [(-1, False), (9, False), (10, False)],
        "own": [(None, True)],
    }
    url = viewer.get("media", run=stored, name=keys[0]["files"][0]["name"]).request.url
    assert viewer.client.get(url, headers={"Range": "bytes=1-3"}, buffered=True).data == b"PNG"


def test_the_runs_of_a_sweep_are_averaged(project):
    project.script("""
        with rla.start("task", {"lr": float(sys.argv[2]), "seed": int(sys.argv[4])}) as run:
            run.log({"y": int(sys.argv[4])})
    """)
    grid = ["--grid", "lr=0.1", "--grid", "seed=1,2", "--jobs", 2]
    project.run("rla", "sweep", "--name", "s", *grid, "--", sys.executable, "train.py", program="-m")
    viewer, run = Viewer(), rla.runs("runs")[0]
    assert "run.sweep" in viewer.ask("overview")["groupable"]
    assert viewer.ask("curves", metric="y", by="run.sweep")["lines"][0]["center"] == [1.5]
    assert ["sweep", "s"] in viewer.ask("about", run=run)["facts"]
    assert "rla.start" in viewer.ask("source", run=run, name=viewer.ask("sources", run=run)["script"])["lines"][4]


def test_each_rank_has_its_own_log_and_timing(project):
    project.script("""
        with rla.start("task", config={"LOG_USED": ["log"]}) as run:
            run.track(state={})
            for step in run.steps(1):
                with rla.profiler.region(f"work {run.rank}"):
                    logger.info("I am", run.rank)
                    run.log_mean({"y": run.rank})
    """)
    assert [process.wait() for process in Job(project).ranks.values()] == [0, 0]
    viewer, run = Viewer(), project.only_run()
    assert viewer.ask("about", run=run)["ranks"] == 2 and len(viewer.ask("about", run=run)["checkpoints"]) == 1
    assert viewer.ask("curves", metric="y")["lines"][0]["center"] == [0.5]
    for rank in (0, 1):
        assert f"I am {rank}" in viewer.ask("log", run=run, rank=rank)["lines"]
        assert [f"work {rank}"] in [block["place"] for block in viewer.ask("timing", run=run, rank=rank)["blocks"]]


def test_rlassistants_runs_open_even_without_rows():
    full = OldRun("time-step,y\n0,1\n1,\n2,3\n").pickled({"lr": 1})
    empty = OldRun("", date="2022/03/02/00-00-00-000000")
    viewer = Viewer()
    assert [line["center"] for line in viewer.ask("curves", metric="y")["lines"]] == [[1, 3]]
    for old in (full, empty):
        assert not [question for question in RUN_QUESTIONS if "error" in viewer.ask(question, run=old.stored)]


def test_an_export_holds_only_the_chosen_runs_and_metrics_and_the_newest_media(monkeypatch):
    logged({0: {"y": 1}}, name="unwanted")
    with rla.start("task", {"name": "wanted"}, config=QUIET) as run:
        run.log({"eval/y": 2, "loss": 3})
        files = [run.log_image("frame", numpy.zeros((4, 4), "uint8"), step) for step in (1, 2)]
    monkeypatch.setattr(export, "MAX_MEDIA_BYTES", files[0].stat().st_size)
    cli("view", "--export", "out/report.HTML", "--where", "name == 'wanted'", "--search", "EVAL")
    stored = stored_in(Path("out/report.HTML").read_text(encoding="utf-8"))
    assert [name for name, _ in stored["curves"]] == ["eval/y"]
    (parts,) = stored["runs"].values()
    assert ["url" in file for file in parts["media"]["keys"][0]["files"]] == [False, True]
    assert "unwanted" not in str(stored) and stored["root"]["path"] == "runs"


def test_the_command_names_the_remedy():
    assert "with --root" in cli("view", status=1).stderr
    logged({0: 1})
    assert "End the name with .html" in cli("view", "--export", "train.py", status=2).stderr
    assert "Check the root" in cli("view", "--export", "a.html", "--where", "y > 5", status=1).stderr
    assert not Path("a.html").exists()
    assert "filter" in cli("view", "--where", "lr <", status=1).stderr
