"""The table of runs and a run's page, while runs go on, stop, resume and go away."""

import json
import re
import shlex
from datetime import datetime

import numpy
import pytest
from PIL import Image
from playwright.sync_api import expect

import rla
from rla import logger, profiler
from rla.stored.reading.media import list_media
from rla.viewer import run_parts
from rla.viewer.site import run_id
from tests.analysis.building import cli, logged
from tests.support import QUIET
from tests.viewer.asking import Viewer
from tests.viewer.browsing import expect_lines, open_tab

SELECT = """(holder, text) => {
  const walker = document.createTreeWalker(holder, NodeFilter.SHOW_TEXT);
  while (walker.nextNode() && !walker.currentNode.data.includes(text));
  const start = walker.currentNode.data.indexOf(text);
  getSelection().setBaseAndExtent(walker.currentNode, start, walker.currentNode, start + text.length);
}"""
SHADE = """(shade) => {
  const [image, context] = [document.querySelector(".picture img"), new OffscreenCanvas(1, 1).getContext("2d")];
  if (image?.complete && image.naturalWidth) context.drawImage(image, 0, 0);
  return context.getImageData(0, 0, 1, 1).data[0] === shade;
}"""


def page_of(url, run, tab="overview"):
    return f"{url}#page=run&run=task/{run.record_date}&tab={tab}"


def selected(page):
    return page.evaluate("getSelection().toString()")


def test_ticks_and_the_filter_outlast_a_runs_page_the_charts_and_a_reload(page, url):
    runs = [logged({0: size, 1: size}, size=size) for size in range(4)]
    page.goto(f"{url}#page=runs&where=size>0")
    boxes = {size: page.get_by_label(f"Tick {run_id(run)}") for size, run in enumerate(runs)}

    def expect_the_same_view():
        expect(page.get_by_label("Filter", exact=True)).to_have_value("size>0")
        expect(page.locator(".runs-bar")).to_contain_text("3 runs, 2 ticked")
        assert [boxes[size].is_checked() for size in (1, 2, 3)] == [True, False, True]

    boxes[1].check(), boxes[2].check(), boxes[3].check(), boxes[2].uncheck()
    for go_back in (page.go_back, lambda: open_tab(page, "Runs")):
        page.get_by_role("link", name=runs[2].record_date).click()
        expect(page.locator("h1")).to_contain_text(runs[2].record_date)
        go_back()
        expect_the_same_view()
        page.get_by_role("button", name="Chart these").click()
        expect_lines(page, "y", [[1, 1], [3, 3]])
        go_back()
        expect_the_same_view()
    page.reload()
    expect_the_same_view()
    page.get_by_label("Filter", exact=True).fill("size>1")
    page.keyboard.press("Enter")
    expect(page.locator(".runs-bar")).to_contain_text("2 runs, 1 ticked, 1 ticked outside this list")
    page.get_by_role("button", name="Clear ticks").click()
    expect(boxes[3]).not_to_be_checked()
    assert "pick=" not in page.url


def test_a_selection_survives_while_a_live_run_changes_the_tables(page, url):
    logged({0: 50}, word="other")
    with rla.start("task", {"word": "chosen"}, config=QUIET) as run:
        run.log({"y": 11}, 0)
        page.goto(f"{url}#page=runs&sort=-y")
        expect(page.locator("td[data-key=y]")).to_have_text(["50", "11"])
        page.locator("tbody").evaluate(SELECT, "chosen")
        run.log({"y": 99, "a/new/return": 1}, 1)
        expect(page.locator("td[data-key=y]")).to_have_text(["99", "50"])
        assert selected(page) == "chosen"

        page.get_by_role("link", name=run.record_date).click()
        row = page.get_by_role("row").filter(has=page.get_by_role("rowheader", name="y", exact=True))
        row.evaluate(SELECT, "99")
        run.log({"y": 77, "b": 1}, 2)
        expect(row.locator("td")).to_have_text(["99", "2", "11", "99", "3"])
        assert selected(page) == "99"
        page.locator("h1").evaluate(SELECT, run.record_date)
        expect(row.locator("td").first).to_have_text("77")
        run.log({"y": 1}, 3)
        expect(page.locator(".run-heading")).to_contain_text("step 3")
        assert selected(page) == run.record_date

        with profiler.region("update"):
            pass
    open_tab(page, "Timing")
    page.get_by_role("rowheader", name="update").evaluate(SELECT, "update")
    timing = json.loads((run.log_dir / "timing.json").read_text())
    (run.log_dir / "timing.new").write_text(json.dumps(timing | {"seconds": 7200}))
    (run.log_dir / "timing.new").replace(run.log_dir / "timing.json")
    expect(page.locator(".flame .whole")).to_have_text("whole run 2 h")
    assert selected(page) == "update"


def test_a_long_log_says_that_it_is_cut_and_grows_around_a_selection(project, page, url):
    def write(start, stop):
        logger.info("\n".join(f"line {number}." for number in range(start, stop)))

    with rla.start("task", config={"LOG_USED": ["log"]}) as run:
        write(0, 1500)
        page.goto(page_of(url, run, "log"))
        shown = page.get_by_role("log")
        expect(page.locator(".cut")).to_contain_text(
            "Only the last 1,000 lines are shown. A search reads the whole file"
        )
        assert project.root.absolute() / page.locator(".cut code").inner_text() == run.log_dir.absolute() / "log.txt"
        shown.evaluate(SELECT, "line 500.")
        write(1500, 1600)
        expect(shown).to_contain_text("line 1599.")
        assert selected(page) == "line 500."
        assert shown.inner_text().split("\n")[:1100] == [f"line {number}." for number in range(500, 1600)]
        write(1600, 4000)
        expect(page.get_by_text("Paused while you read")).to_be_visible()
        assert selected(page) == "line 500."
        page.get_by_role("button", name="Go to the end").click()
        expect(shown).to_contain_text("line 3999.")
        assert shown.inner_text().strip().split("\n") == [f"line {number}." for number in range(3000, 4000)]


def test_a_log_is_called_cut_only_if_it_is():
    run, viewer = logged({0: 1}), Viewer()
    for text, count, is_cut in (("a\n" * 1000, 1000, False), ("a\n" * 1001, 1000, True), ("a" * (2 << 20), 0, True)):
        (run.log_dir / "log.txt").write_text(text)
        answer = viewer.ask("log", run=run)
        assert (len(answer["lines"]), "whole_file" in answer) == (count, is_cut)


def test_a_video_plays_on_while_more_are_logged_and_images_of_its_key_are_apart(page, url):
    frames = numpy.zeros((60, 32, 32, 3), "uint8")
    with rla.start("task", config=QUIET) as run:
        run.log_video("rollout", frames, 1)
        page.goto(page_of(url, run, "media"))
        video = page.locator("video").element_handle()
        video.evaluate("video => video.play()")
        run.log_video("rollout", frames, 2)
        for step in (1, 2):
            run.log_image("rollout", frames[0], step)
        Image.new("L", (4, 4)).save(run.results_dir / "2026-12-26-summary.png")
        expect(page.locator("figcaption")).to_have_text(
            ["2026-12-26-summary", "rollout.mp4step 1", "rollout.pngstep 2"]
        )
        assert video.evaluate("video => video.isConnected && !video.paused")
        page.get_by_label("Step of rollout.mp4").press("ArrowRight")
        expect(page.locator("figcaption").nth(1)).to_have_text("rollout.mp4step 2")


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        (["2026-12-26-a.png", "2026-12-27-a.png"], {"2026-12-26-a": [None], "2026-12-27-a": [None]}),
        (["20261226-a.png", "26-12-2026.png"], {"20261226-a": [None], "26-12-2026": [None]}),
        (["2026-12-26_10-30.png", "2026-a.png"], {"2026-12-26_10-30": [None], "a": [2026]}),
        (["20000000-a.png", "20261226-a.png", "20480000-b.png"], {"a": [20000000, 20261226], "b": [20480000]}),
        (["1000-12-26-a.png", "2026-12-26-a.png"], {"12-26-a": [1000, 2026]}),
        (["e/1-a.png", "e/1-a.gif", "e/2-a.PNG", "1-a.png"], {"a": [1], "e/a.gif": [1], "e/a.png": [1, 2]}),
    ],
)
def test_a_date_is_no_step_and_each_type_of_file_has_its_own_steps(project, tmp_path, names, steps):
    for name in names:
        project.write(tmp_path / "media" / name, "")
    assert {key: [file.step for file in files] for key, files in list_media(tmp_path / "media").items()} == steps


def test_a_run_crashes_is_resumed_as_the_page_says_is_moved_and_is_removed(project, page, url):
    project.script("""
        is_first = not os.path.exists("started")
        open("started", "w").close()
        with rla.start("task") as run:
            run.track(state={})
            for step in run.steps(3):
                run.log_image("frame", [[100 if is_first else 200]])
                if step == 0:
                    run.checkpoint(wait=True)
                if step == 2 and is_first:
                    run.log_image("abandoned", [[100]])
                    signal.raise_signal(signal.SIGKILL)
    """).run(status=-9)
    run = project.only_run()
    page.goto(page_of(url, run, "media"))
    expect(page.locator("figcaption")).to_have_text(["abandonedstep 2", "framestep 2"])
    expect(page.locator(".ending")).to_contain_text(
        re.compile("it was killed.*last seen alive.*checkpoint is at step 0")
    )
    project.run(*shlex.split(page.locator(".ending code").inner_text()), program="-m")
    expect(page.locator(".run-heading .status")).to_have_text("finished")
    expect(page.locator(".ending")).to_have_count(0)
    expect(page.locator("figcaption")).to_have_text(["framestep 2"])
    page.wait_for_function(SHADE, arg=200)

    cli("mv", run.record_date, "--to", "other", "--yes")
    page.get_by_role("link", name="Open it there").click()
    expect(page.locator("h1")).to_contain_text("other")
    # A picture that is still on its way when its run goes would be an error in the console.
    page.wait_for_function(SHADE, arg=200)
    cli("rm", run.record_date, "--yes")
    expect(page.locator(".empty", has_text="This run is not here")).to_contain_text("rla restore ENTRY")
    assert "rm" in cli(*shlex.split(page.locator(".empty code").first.inner_text())[1:]).stdout
    cli("restore")
    page.wait_for_function(SHADE, arg=200)


def test_system_metrics_are_drawn_from_the_runs_start_with_their_peak_and_without_the_wait(page, url):
    run = logged({0: 1})
    start = datetime.fromisoformat(Viewer().ask("about", run=run)["start"]).timestamp()
    times = [10 + 30 * n + 36_000 * (n >= 3000) for n in range(5000)]
    samples = [{"time-step": 0, "timestamp": start + time, "busy": 99 if time == 36_010 else 5} for time in times]
    (run.log_dir / run_parts.SYSTEM_FILE).write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    (reading,) = Viewer().ask("system", run=run)["readings"]
    (after_wait,) = reading["breaks"]
    ends = [reading["x"][at] for at in (0, after_wait - 1, after_wait, -1)]
    assert ends == pytest.approx([times[0], times[2999], times[3000], times[-1]]) and len(reading["x"]) < 1010
    page.goto(page_of(url, run, "system"))
    expect(page.locator(".card footer span")).to_have_text(["hours since the start", "highest 99 at 10 h"])
    page.wait_for_function("() => document.querySelector('.canvas').data?.at(-1).y.includes(99)")


def test_the_table_tells_text_from_the_value_that_it_spells(page, url):
    for value in (True, "True", [1, 2], "[1, 2]", "plain"):
        logged({0: 1}, value=value)
    page.goto(f"{url}#page=runs&sort=%2Brun.record_date")
    expect(page.locator("td[data-key=value]")).to_have_text(["True", '"True"', "[1, 2]", '"[1, 2]"', "plain"])
