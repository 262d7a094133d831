"""What a comparison finds, in the viewer's answer, in `rla diff` and on the page."""

import json
import math
import re

import pytest
from playwright.sync_api import expect

import rla
from rla.analysis.differences import spelt_apart
from rla.viewer.comparison import MAX_COMPARED
from rla.viewer.site import run_id
from tests.analysis.building import OldRun, cli, logged
from tests.support import PASSWORD, edit_manifest
from tests.viewer.asking import Viewer
from tests.viewer.browsing import open_tab

DRAWN = """(lines) => {
  const traces = document.querySelector(".overlay .canvas").data?.filter((trace) => trace.uid.endsWith("full"));
  return JSON.stringify(traces?.map((trace) => trace.y)) === JSON.stringify(lines);
}"""
RESUMABLE = """
    options = dict(resume="auto", may_change=["width"]) if sys.argv[3:] else {{}}
    with rla.start("task", {{"width": int(sys.argv[2])}}, **options) as run:
        run.track(state={{}})
        for step in run.steps(4, checkpoint_every=2):
            assert step < int(sys.argv[1])
            run.log({{"y": step}})  # {word}
"""


def compared(first, *others):
    return Viewer().ask("diff", run=first, other=list(map(run_id, others)))


def printed(first, second, *options):
    return cli("diff", first.record_date, second.record_date, *options).stdout


def panel(page, title):
    return page.locator(".panel", has=page.get_by_role("heading", name=title, exact=True))


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([1234567.2, 1234567.3], ["1234567.2", "1234567.3"]),
        ([0.1 + 0.2, 0.3], ["0.30000000000000004", "0.3"]),
        ([1, 1.0000001, 1.0], ["1", "1.0000001", "1"]),
        ([1 / 3, 2 / 3, math.nan], ["0.333333", "0.666667", "nan"]),
        ([1, "1", '"1"', "one"], ["1", '"1"', '""1""', "one"]),
        (["0.21", "0.26", "0.26 "], ["0.21", "0.26", '"0.26 "']),
        ([True, "True", None, "None"], ["True", '"True"', "None", '"None"']),
        ([[1], "[1]", "", "a ", "(absent)", "1e-3"], ["[1]", '"[1]"', '""', '"a "', '"(absent)"', '"1e-3"']),
    ],
)
def test_values_that_differ_are_spelt_differently(values, texts):
    assert spelt_apart(values, rounds=True) == texts


def test_the_command_shows_small_differences_and_types():
    first = logged({0: {"y": 1234567.2, "said": "a" * 50 + "x" + "a" * 50}}, size=1, flag=True)
    second = logged({0: {"y": 1234567.3, "said": "a" * 50 + "y" + "a" * 50}}, size="1", flag="True")
    text = printed(first, second)
    for row in ('size +1 +"1"', 'flag +True +"True"', r"last\(y\) +1234567.2 +1234567.3", "axa.*aya"):
        assert re.search(row, text)
    answer = compared(first, second)
    assert answer["params"][0] == ["size", 1, "1"] and ["last(y)", 1234567.2, 1234567.3] in answer["results"]
    assert {"runs", "params", "results", "packages", "source"} < set(answer)


def test_curves_are_compared_row_by_row_though_their_summaries_are_equal():
    def run_of(ys, steps=(0, 10, 20, 30)):
        return logged([(step, {"y": y, "same": 7}) for step, y in zip(steps, ys, strict=False)])

    first, twin, swapped = run_of([0, 1, 2, 3]), run_of([-0.0, 1.0, 2, 3]), run_of([0, 2, 1, 3])
    shifted, short, diverged = run_of([0, 1, 2, 3], (0, 10, 25, 30)), run_of([0, 1]), run_of([0, math.nan, 2, 3])
    text = printed(first, swapped)
    assert "Results: the same" not in text and "1 of 2 metrics" in text and re.search("y +differs from step 10", text)
    assert "every logged number of 2 metrics" in printed(first, twin)
    assert re.search("y +equal until the second run ends", printed(first, short))
    for other, step in ((shifted, 20), (diverged, 10)):
        assert json.loads(printed(first, other, "--json"))["curves"]["y"] == {"step": step, "ended": None}
    old = OldRun("time-step,y\n0,0\n10,1\n15,\n20,2\n30,3\n").stored
    assert compared(first, twin, swapped, shifted, short, diverged, old)["curves"] == [
        {"metric": "same", "variants": [0, 0, 0, 1, 2, 0, None]},
        {"metric": "y", "variants": [0, 0, 1, 2, 3, 4, 0]},
    ]


def test_a_live_runs_new_rows_are_compared():
    first, viewer = logged({0: 1, 1: 2}), Viewer()
    with rla.start("task") as run:
        run.log({"y": 1}, 0)
        second = rla.runs("runs")[-1]
        assert viewer.ask("diff", run=first, other=second)["curves"][0]["ended"] == 1
        run.log({"y": 5}, 1)
        assert viewer.ask("diff", run=first, other=second)["curves"][0]["ended"] is None


def test_what_changed_at_a_resume_is_shown_though_the_runs_end_alike(project, page, url):
    project.script(RESUMABLE.format(word="old")).run(3, 8, "resume", status=1)
    project.script(RESUMABLE.format(word="new")).run(9, 16, "resume")
    project.run(9, 16)
    resumed, straight = rla.runs("runs")
    found = json.loads(printed(resumed, straight, "--json"))
    (change,) = found["at_resumes"]
    assert found["source"] == found["params"] == {} and (change["run"], change["step"]) == ("first", 1)
    assert change["params"] == {"width": {"before": 8, "after": 16}} and list(change["source"]) == ["train.py"]
    text = printed(straight, resumed)
    assert "The second run changed when it was resumed after step 1" in text and re.search(r"\n-.*# old\n", text)

    page.goto(f"{url}#page=diff&run={run_id(resumed)}&other={run_id(straight)}")
    changed = panel(page, "Changed at a resume")
    expect(changed.locator("h3")).to_have_text("In run 1 after step 1")
    expect(changed.locator("tbody :is(th, td)")).to_have_text(["width", "8", "16"])
    expect(changed.locator(".removed, .added")).to_contain_text(["# old", "# new"])
    expect(panel(page, "Source")).to_contain_text("but changed at a resume")
    expect(panel(page, "Curves")).to_contain_text("Every logged number of 1 metric was compared")
    page.locator(".title .run-label a").first.click()
    open_tab(page, "Source")
    expect(page.locator(".files")).to_contain_text("The source changed at a resume")
    expect(page.locator(".code")).to_contain_text("# new")


def test_an_earlier_attempts_secrets_stay_masked():
    first, second = logged({0: 1}, lr=1), logged({0: 1}, lr=1)
    earlier = {"attempt": 1, "params": {"lr": 1, "password": PASSWORD}, "packages": {"gym": "0.21"}}
    edit_manifest(first, attempt=2, earlier_attempts=[earlier], packages={"gym": "0.26"})
    (change,) = compared(first, second)["at_resumes"]
    assert change["packages"] == [["gym", "0.21", "0.26"]] and change["params"][0][0] == "password"
    assert PASSWORD not in str(change) + printed(first, second) + printed(first, second, "--json")


def test_too_few_or_too_many_runs_get_advice():
    run = logged({0: 1})
    for others in ([], [f"task/{number}" for number in range(MAX_COMPARED)]):
        assert f"takes 2 to {MAX_COMPARED} runs" in Viewer().ask("diff", run=run, other=others)["error"]


def test_two_runs_that_nearly_agree_and_then_ten_are_compared(page, url):
    runs = [logged({0: 0, 1: 1234.2}, size=1), logged({0: 0, 1: 1234.3}, size="1"), logged({0: 5, 1: 1234.3}, size="1")]
    runs += [logged({0: seed, 1: seed}, size=2) for seed in range(7)]
    for place, run in enumerate(runs):
        edit_manifest(run, packages={"gym": "0.21" if place < 4 else "0.26"})
        if place < 9:
            (run.code_dir / "train.py").write_text("same\nnew\n" if place in (2, 5) else "same\nold\n")
    for file in runs[9].code_dir.iterdir():
        file.unlink()
    page.goto(f"{url}#page=runs&sort=%2Brun.record_date")
    expect(page.locator("td[data-key=y]")).to_have_text(["1234.2", "1234.3", "1234.3", *"0123456"])
    expect(page.locator("td[data-key=size]")).to_have_text(["1", '"1"', '"1"', *"2222222"])

    page.goto(f"{url}#page=diff&run={run_id(runs[0])}&other={run_id(runs[1])}")
    expect(panel(page, "Parameters").locator("td")).to_have_text(["1", '"1"'])
    expect(panel(page, "Results").locator("td")).to_have_text(["1234.2", "1234.3"])
    page.goto(f"{url}#page=diff&run={run_id(runs[1])}&other={run_id(runs[2])}")
    expect(panel(page, "Results")).to_contain_text("last value are equal, but the curves are not")
    expect(page.locator(".partings :is(th, td)")).to_have_text(["From step 0", "y"])

    open_tab(page, "Runs")
    page.get_by_role("button", name="Tick all").click()
    page.get_by_role("button", name="Compare 10").click()
    expect(panel(page, "Parameters").locator("td")).to_have_text(["1", '"1"', '"1"', *"2222222"])
    expect(panel(page, "Parameters").locator("tbody a")).to_have_text([run.record_date for run in runs])
    expect(panel(page, "Results").locator("td")).to_have_text(["1234.2", "1234.3", "1234.3", *"0123456"])
    expect(panel(page, "Results").locator("tbody a").last).to_have_text("size=2")
    expect(panel(page, "Packages").locator("th, td")).to_have_text(
        ["", "runs 1\u20134", "runs 5\u201310", "gym", "0.21", "0.26"]
    )
    expect(panel(page, "Source").locator("h3")).to_have_text("From runs 1, 2, 4, 5, 7\u20139 to runs 3, 6")
    expect(panel(page, "Source").locator(".removed, .added")).to_have_text(["-old", "+new"])
    expect(panel(page, "Source")).to_contain_text("Not recorded for run 10.")
    expect(page.locator(".partings th")).to_have_text("No two runs are equal")
    page.wait_for_function(DRAWN, arg=[list(run.metrics("y")["y"]) for run in runs])

    page.locator(".overlay .plot").press("+")
    expect(page.locator(".overlay")).to_contain_text("zoomed")

    cli("rm", runs[3].record_date, "--yes")
    expect(page.locator(".empty")).to_contain_text(f"{run_id(runs[3])} was removed")
    page.get_by_role("link", name="Compare the others").click()
    expect(page.locator("h1")).to_have_text("What differs between 9 runs")


def test_markup_stays_text_in_a_comparison_of_many(page, url):
    markup = "<b class=planted>"
    runs = [logged({0: {markup: number, "said": f"{markup}{number}"}}, **{markup: number}) for number in range(5)]
    cli("name", markup, runs[0].record_date)
    (runs[1].code_dir / f"{markup}.py").write_text(markup)
    (runs[0].code_dir / "train.py").touch()
    others = "".join(f"&other={run_id(run)}" for run in runs[1:])
    page.goto(f"{url}#page=diff&run={run_id(runs[0])}{others}")
    for title in ("Parameters", "Source", "Curves", "Results"):
        expect(panel(page, title)).to_contain_text(markup)
    assert not page.locator(".planted").count()
    page.goto(f"{url}#page=run&run={markup}")
    expect(page.locator(".empty")).to_contain_text(f"{markup} was removed")
