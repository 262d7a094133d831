"""The Sweep page, on one search and one grid that really ran."""

import json
import shutil
import sys

import pytest
from playwright.sync_api import expect

import rla
from rla.store.manifest import without
from rla.sweep.distributions import Choice, Range
from rla.viewer import sweeps
from rla.viewer.site import run_id
from rla.viewer.sweep_axes import axis_of
from tests.analysis.building import cli, logged
from tests.support import PASSWORD, Project, edit_manifest, files_under, wait_until
from tests.viewer.asking import Viewer, stored_in
from tests.viewer.browsing import open_tab, saved

pytestmark = pytest.mark.slow

MARKUP = "<b>&lt;</b>"
KEY = "sk-4f9a1c7e2b8d6e3a"
SCRIPT = """
options = dict(zip(sys.argv[1::2], sys.argv[2::2]))
lr, seed = float(options["--lr"]), int(options.get("--seed", 0))
with rla.start("task", config={"LOG_USED": [], "SYSTEM_METRICS": False}) as run:
    run.log({"return": float("nan") if lr == 1 else 1000 * lr + seed % 7, "loss": -lr})
    if lr == 10:
        sys.exit(f"\\x1b[31mdiverged with {options['--act']}\\x1b[0m")
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """`search` is launched last. Of `grid`'s trials, the third ends on NaN and the fourth fails."""
    project = Project(tmp_path_factory.mktemp("swept")).script(SCRIPT)
    project.write("rla_config.yaml", f"REMOTE_SETTING:\n  password: {PASSWORD}\n")

    def launch(*options, status=0):
        command = [sys.executable, "train.py", "--api-key", KEY]
        project.run("rla", "sweep", "--jobs", 2, *options, "--", *command, program="-m", status=status)

    cells = ["lr=0.01,act=relu", "lr=0.1", "lr=1,act=relu", f"lr=10,act={MARKUP}"]
    launch("--name", "grid", *(f"--trial={cell}" for cell in cells), status=1)
    space = ["--random", "lr=loguniform(1e-4,1e-2)", "--grid", "act=tanh,relu"]
    launch("--name", "search", *space, "--maximize", "return", "--budget", 3, "--test-seeds", 2)
    return project.root


@pytest.fixture
def folder(project, swept):
    """Of the sweeps, in a copy of their root."""
    return shutil.copytree(swept, project.root, symlinks=True) / "sweeps"


def best():
    return json.loads(cli("sweep", "best", "search", "--json").stdout)


def grid_trials(folder):
    return [folder / "grid/trials" / trial["id"] for trial in Viewer().ask("sweep", sweep="grid")["trials"]]


def test_a_grid_is_scored_by_the_last_value_of_a_chosen_metric(folder):
    viewer = Viewer()
    answer = viewer.ask("sweep", sweep="grid")
    assert answer["sweeps"] == ["search", "grid"] and answer["counts"] == [["finished", 3], ["failed", 1]]
    assert (answer["metric"], answer["metrics"], answer["search"]) == ("return", ["return", "loss"], None)
    assert [(trial["score"], trial.get("cause")) for trial in answer["trials"]] == [
        (10, None),
        (100, None),
        (None, "the last value of return is nan"),
        (None, "exit status 1"),
    ]
    assert answer["failures"][1]["last_lines"] == [f"diverged with {MARKUP}"]
    assert [(each["scale"], each["labels"], each["of_trials"]) for each in answer["parameters"]] == [
        ("log", ["0.01", "0.1", "1", "10"], [0, 1, 2, 3]),
        ("category", ["relu", "(left out)", MARKUP], [0, 1, 0, 2]),
    ]
    assert viewer.ask("sweep", sweep="grid", known=answer["version"])["is_known"]
    other = viewer.ask("sweep", sweep="grid", metric="loss", known=answer["version"])
    assert [trial["score"] for trial in other["trials"]] == [-0.01, -0.1, -1, None]

    runs = {run_id(run): run for run in rla.runs("runs")}
    edit_manifest(runs[answer["trials"][0]["run"]], summary={})
    assert Viewer().ask("sweep", sweep="grid")["notes"] == [
        "Finished trials without a last number for return, which are not drawn: 1."
    ]
    shutil.rmtree(grid_trials(folder)[0])
    wait_until(lambda: ["queued", 1] in viewer.ask("sweep", sweep="grid")["counts"])


def test_a_search_has_the_commands_result_and_looking_changes_nothing(folder):
    before = files_under(folder)
    answer = Viewer().ask("sweep")
    assert files_under(folder) == before
    search, reported = answer["search"], best()
    assert (answer["name"], search["phase"], search["spent"], search["budget"]) == ("search", "finished", 3, 3)
    for name in ("score", "low", "high", "test_seeds"):
        assert search["winner"][name] == reported[name]
    assert [trial["kind"] == "test" for trial in answer["trials"]] == [False] * 3 + [True] * 2
    assert [trial["score"] for trial in answer["trials"][3:]] == search["winner"]["test_scores"]
    assert all(trial["is_of_winner"] for trial in answer["trials"][3:])
    assert [(each["name"], each["scale"]) for each in answer["parameters"]] == [("lr", "log"), ("act", "category")]


@pytest.mark.parametrize(
    ("values", "dimension", "scale", "labels"),
    [
        ("64 128 256", None, "linear", "64 128 256"),
        ("0.001 0.4 0.7 0.9", None, "linear", "0.001 0.4 0.7 0.9"),
        ("1e-4 3e-4 1e-3", None, "log", "1e-4 3e-4 1e-3"),
        ("0 1e-4 1e-2", None, "linear", "0 1e-4 1e-2"),
        ("10 9", None, "category", "9 10"),
        ("1 2 inf 1e999", None, "category", "1 2 inf 1e999"),
        ("2 3", Range("loguniform", 1, 4), "log", "2 3"),
        ("1 10 100", Range("int", 1, 100), "linear", "1 10 100"),
        ("100 1 10", Choice(["1", "10", "100"]), "category", "1 10 100"),
        ("a c b", Choice(["c", "b", "a"]), "category", "c b a"),
    ],
)
def test_an_axis_follows_the_distribution_or_else_the_values(values, dimension, scale, labels):
    axis = axis_of("x", values.split(), dimension)
    assert (axis["scale"], axis["labels"]) == (scale, labels.split())
    assert [axis["labels"][place] for place in axis["of_trials"]] == values.split()


def test_secrets_are_masked_and_no_link_leads_out_of_the_root(folder, tmp_path):
    (output,) = (file for file in folder.glob("grid/trials/*/1/output.log") if b"diverged" in file.read_bytes())
    output.write_text(f"{'.' * 495}{PASSWORD}\nsigning in with {PASSWORD}\n")
    (listing,) = folder.glob("grid/launches/*.trials")
    listing.write_text(listing.read_text().replace('"relu"', f'"ftp://me:{KEY}@host"'))
    shown = json.dumps([Viewer().ask("sweep", sweep=name) for name in ("grid", "search")])
    assert "signing in with" in shown and "ftp://me:" in shown and "--api-key" in shown
    assert PASSWORD[:5] not in shown and KEY not in shown

    for link in (output, output.parent.parent, listing, folder / "grid", folder):
        link.symlink_to(link.rename(tmp_path / "outside"))
        shown = json.dumps(Viewer().ask("sweep", sweep="grid"))
        assert "leads out of the data root" in shown and "signing in" not in shown
        link.unlink()
        (tmp_path / "outside").rename(link)
    assert "There is no sweep" in Viewer().ask("sweep", sweep="../sweeps/grid")["error"]


def test_damage_is_told_and_leaves_the_other_sweeps_and_trials_in_view(folder):
    files = [*folder.glob("search/launches/*.*"), next(folder.glob("search/searches/*/1/step.json"))]
    for file in (file for file in files if file.suffix in (".json", ".settings")):
        sound = file.read_text()
        wrong_types = {key: value if key == "format_version" else [[]] for key, value in json.loads(sound).items()}
        for damaged in (sound[:20], json.dumps(wrong_types)):
            file.write_text(damaged)
            answer = Viewer().ask("sweep")
            assert answer["sweeps"] == ["search", "grid"] and answer["error"], file
        file.write_text(sound)

    record = grid_trials(folder)[0] / "1/attempt.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"end": 5}))
    answer = Viewer().ask("sweep", sweep="grid")
    assert answer["counts"] == [["finished", 2], ["failed", 1], ["unreadable", 1]]
    assert "is damaged" in answer["trials"][0]["cause"]


def test_trials_that_fail_alike_stand_together(folder, monkeypatch):
    *others, failed = grid_trials(folder)
    for trial in others[1:]:
        shutil.copytree(failed / "1", trial / "2")
    record = others[0] / "1/attempt.json"
    killed = {"status": "interrupted", "reason": "killed by SIGKILL"}
    record.write_text(json.dumps(json.loads(record.read_text()) | killed))
    monkeypatch.setattr(sweeps, "MAX_CAUSES", 1)
    monkeypatch.setattr(sweeps, "MAX_TRIALS_OF_CAUSE", 2)
    answer = Viewer().ask("sweep", sweep="grid")
    (failure,) = answer["failures"]
    assert (answer["failure_count"], failure["count"]) == (4, 3)
    assert failure["trials"] == [[1, "lr=0.1"], [2, "lr=1 act=relu"]]


def test_only_a_report_from_this_page_holds_a_sweep_and_then_only_its_runs(folder):
    other = logged({0: 1})
    assert stored_in(Viewer().get("report.html", run=other, page="run", sweep="grid").text)["sweep"] is None
    stored = stored_in(Viewer().get("report.html", page="sweep", sweep="grid", where="y > 0").text)
    assert set(stored["runs"]) == {trial["run"] for trial in stored["sweep"]["trials"]}
    assert stored["sweep"]["sweeps"] == ["grid"]


def spot(chart, key):
    """Where the point is that the key leads to, among the window's pixels."""
    chart.locator(".plot").press(key)
    ring = chart.locator(".spot").bounding_box()
    return ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2


def test_a_search_is_followed_to_its_winner_and_a_grid_is_read_and_exported(folder, page, url, tmp_path):
    reported = best()
    last_step = max(folder.glob("search/searches/*/[0-9]*"), key=lambda step: int(step.name))
    held = last_step.rename(tmp_path / "step")
    page.goto(f"{url}#page=runs")
    open_tab(page, "Sweep")
    expect(page.locator(".winner h2")).to_have_text("Leader so faruntested")
    expect(page.locator(".counts")).to_have_text("3 finishedof 3 trials so far")
    held.rename(last_step)
    expect(page.locator(".winner h2")).to_have_text("Winner")
    expect(page.locator(".phases [aria-current]")).to_have_text("finished")
    score, low, high = (f"{reported[name]:.4g}" for name in ("score", "low", "high"))
    expect(page.locator(".verdict")).to_have_text(f"{score} return on 2 test seeds, 95% interval {low} to {high}")
    expect(page.locator(".command")).to_contain_text(f"--lr {reported['params']['lr']}")
    expect(page.locator(".card h3")).to_have_text(["Best score so far", "return against lr", "return against act"])
    expect(page.locator(".key")).to_contain_text("The winner on a test seed")

    page.get_by_label("Sweep", exact=True).select_option("grid")
    expect(page.locator("[data-chart=act] .xtick")).to_have_text(["relu", "(left out)", MARKUP])
    expect(page.locator(".failure summary").last).to_have_text(f"1 trial: exit status 1diverged with {MARKUP}")
    chart, tooltip = page.locator("[data-chart=lr]"), page.locator(".tooltip")
    expect(chart.locator(".xtick").last).to_have_text("10")
    first, second, third = (spot(chart, "ArrowRight") for _ in range(3))
    expect(tooltip).to_contain_text("the last value of return is nan")
    assert second[0] - first[0] == pytest.approx(third[0] - second[0], abs=0.1) and second[1] < first[1] < third[1]
    tick = chart.locator(".ytick", has_text="100").bounding_box()
    assert second[1] == pytest.approx(tick["y"] + tick["height"] / 2, abs=2)

    page.mouse.move(second[0] - 40, second[1] - 5)
    page.mouse.down()
    page.mouse.move(second[0] + 40, second[1] + 80, steps=2)
    page.mouse.up()
    expect(chart.locator(".ytick", has_text="20")).to_have_count(0)
    page.mouse.click(*spot(chart, "ArrowRight"))
    expect(page.locator("tr", has_text="command")).to_contain_text("--lr 0.1")
    page.go_back()

    page.get_by_label("Metric").select_option("loss")
    page.get_by_label("Search trials").fill("act=relu FINISHED")
    scores = page.locator(".trials tbody td:nth-child(4)")
    expect(scores).to_have_text(["-0.01", "-1"])
    page.goto(saved(page, page.get_by_role("link", name="Export")).as_uri())
    expect(scores).to_have_text(["-0.01", "-1"])
    expect(page.locator("[data-chart=act] .xtick").last).to_have_text(MARKUP)
    page.locator(".trials tbody a").last.click()
    expect(page.locator("tr", has_text="command")).to_contain_text("--lr 1 ")

    page.goto(f"{url}#page=sweep&sweep=gird")
    expect(page.locator(".error")).to_contain_text("Did you mean 'grid'?")

    # As if an extension had chosen a winner that needs no test runs.
    step = json.loads((last_step / "step.json").read_text())
    tried = [json.loads(file.read_text())["trials"][0]["params"] for file in last_step.parent.glob("[12]/step.json")]
    other = next(without(params, ["seed"]) for params in tried if params["lr"] != step["winner"]["lr"])
    held.mkdir()
    (held / "step.json").write_text(json.dumps(step | {"trials": [], "winner": other}))
    (settings,) = folder.glob("search/launches/*.settings")
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"test_seeds": 0}))
    held.rename(last_step.with_name(str(int(last_step.name) + 1)))
    page.goto(f"{url}#page=sweep&sweep=search")
    expect(page.locator(".key")).to_contain_text("an earlier winner's test")
    expect(page.locator(".key")).not_to_contain_text("on a test seed")
    expect(page.locator("tr", has_text="Test seeds")).to_have_text("Test seedsNone")

    folder.rename(tmp_path / "gone")
    expect(page.get_by_text("No sweeps yet")).to_be_visible()
