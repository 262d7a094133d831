"""The page as people use it. Loading it is slow, so each test is a whole visit."""

import shlex
import signal
from pathlib import Path

import numpy
import pytest
from matplotlib.figure import Figure
from playwright.sync_api import expect

import rla
from rla import logger, profiler
from rla.stored.reading.notes import change_tags, rename, set_note
from tests.analysis.building import OldRun, cli, logged
from tests.support import edit_manifest
from tests.viewer.asking import stored_in
from tests.viewer.browsing import expect_lines, filter_by, open_tab, serve

MARKUP = "<img src=x onerror=alert(1)><b class=planted>\"'</script><!--"
# Legal as a file's name.
NAME = "<b class=planted><img src=x onerror=alert(2)>"


def log_grid():
    """y is 1, 2, 3 times `size + seed`."""
    return [
        logged({step: {"y": (size + seed) * step, "z": step} for step in (1, 2, 3)}, size=size, seed=seed)
        for size in (10, 20)
        for seed in (0, 2)
    ]


def test_charts_and_table_are_grouped_filtered_and_held_by_the_url(project, page):
    runs = log_grid()
    page.goto(serve(project)[1])
    expect_lines(page, "y", [[11, 22, 33], [21, 42, 63]])
    expect(page.locator(".legend .label")).to_have_text(["size=10", "size=20"])
    card = page.locator("[data-metric=y]")
    expect(card.locator(".js-fill")).to_have_count(2)

    page.get_by_label("Remove size").click()
    expect_lines(page, "y", [[16, 32, 48]])
    page.get_by_label("Group by").select_option("seed")
    expect_lines(page, "y", [[15, 30, 45], [17, 34, 51]])
    filter_by(page, "sise > 10")
    expect(page.locator(".error")).to_contain_text("Did you mean 'size'?")
    filter_by(page, "size > 99")
    expect(page.get_by_text("No run matches")).to_be_visible()
    filter_by(page, "max(y) > 40")
    expect_lines(page, "y", [[20, 40, 60], [22, 44, 66]])
    page.get_by_role("button", name="seed=0").click()
    page.get_by_label("Smoothing", exact=True).fill("3")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    page.keyboard.press("t")
    page.keyboard.press("m")
    page.keyboard.type("Y")
    expect(page.locator(".card")).to_have_count(1)
    card.get_by_role("button", name="log").click()

    page.mouse.move(0, 0)
    page.reload()
    expect_lines(page, "y", [[33, 44, 55]])
    expect(page.locator(".card")).to_have_count(1)
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    card.locator(".plot").press("ArrowRight")
    expect(page.locator(".tooltip")).to_have_text("time-step 2seed=244")
    area = card.locator(".nsewdrag").bounding_box()
    page.mouse.move(area["x"] + 100, area["y"] + 50)
    page.mouse.down()
    page.mouse.move(area["x"] + 300, area["y"] + 200, steps=3)
    page.mouse.up()
    expect_lines(page, "y", [[33, 44]])
    card.get_by_text("Copy as command").click()
    expect(page.locator("#toast")).to_contain_text("Copied")
    words = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    assert {"--logy", "--xlim", "--ylim", "--smooth", "(max(y) > 40) and (seed == 2)"} < set(words)
    assert cli(*words[1:]).stdout == "Wrote plot.png\n"
    page.go_back()
    expect_lines(page, "y", [[33, 44, 55]])

    filter_by(page, "")
    open_tab(page, "Runs")
    dates = [run.record_date for run in runs]
    expect(page.locator("tbody a")).to_have_text(dates[::-1])
    page.get_by_role("button", name="seed", exact=True).click()
    expect(page.locator("tbody a")).to_have_text([dates[index] for index in (0, 2, 1, 3)])
    page.get_by_label("Add a column").select_option("min(y)")
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(
        ["", dates[0], "finished", "3", "30", "3", "10", "10", "0"]
    )
    (runs[0].code_dir / "train.py").write_text("same\nold\n")
    (runs[2].code_dir / "train.py").write_text("same\nnew\n")
    for box in page.get_by_role("checkbox").all()[:2]:
        box.check()
    page.get_by_text("Compare two").click()
    expect(page.locator("tbody").first).to_have_text("size1020")
    expect(page.locator(".removed, .added")).to_have_text(["-old", "+new"])


def test_a_run_is_followed_from_before_its_start_to_its_failure(project, page):
    project.root.mkdir()
    server, url = serve(project)
    page.goto(url)
    expect(page.get_by_text("No runs yet")).to_be_visible()
    with pytest.raises(ZeroDivisionError), rla.start("live", {"lr": 0.5}, config={"LOG_USED": ["log"]}) as run:
        run.log({"y": 1}, 0), run.log({"y": 2}, 1)
        expect_lines(page, "y", [[1, 2]])
        expect(page.locator("header")).to_contain_text("1 running")
        run.log({"y": 5, "late": 7}, 2)
        expect_lines(page, "y", [[1, 2, 5]])
        expect_lines(page, "late", [[7]])

        page.get_by_role("link", name="open").click()
        open_tab(page, "Log")
        logger.info("a new line")
        expect(page.get_by_role("log")).to_contain_text("a new line")
        for step, width in ((9, 8), (10, 16)):
            run.log_image("eval/frame", numpy.zeros((8, width), "uint8"), step)
        run.log_figure("figure.svg", Figure(), 3)
        run.log_video("rollout", numpy.zeros((3, 32, 48, 3), "uint8"), 4)
        with profiler.region("update"), profiler.region("backward"):
            run.track(state={"a": 1})
            run.checkpoint(wait=True)
        _ = 1 / 0

    open_tab(page, "Media")
    expect(page.locator("figcaption")).to_have_text(["eval/framestep 10", "figurestep 3", "rolloutstep 4"])
    expect(page.locator("img").first).to_have_js_property("naturalWidth", 16)
    expect(page.locator("video")).to_have_js_property("videoWidth", 48)
    page.get_by_label("Step of eval/frame").press("ArrowLeft")
    expect(page.locator("img").first).to_have_js_property("naturalWidth", 8)
    open_tab(page, "Overview")
    expect(page.locator(".traceback")).to_contain_text("ZeroDivisionError")
    expect(page.locator(".run-heading .status")).to_have_text("failed")
    expect(page.get_by_role("rowheader", name="checkpoint")).to_be_visible()
    open_tab(page, "Timing")
    expect(page.locator(".flame button").first).to_contain_text("whole run")
    expect(page.get_by_role("rowheader")).to_contain_text(["update", "backward"])
    open_tab(page, "System")
    expect(page.locator(".card", has_text="memory/process").locator(".trace")).to_be_attached()
    edit_manifest(run, ranks=2)
    project.write(run.log_dir / "ranks/1/log.txt", "the other rank")
    open_tab(page, "Log")
    page.get_by_label("Rank").select_option("1")
    expect(page.get_by_role("log")).to_have_text("the other rank")
    assert page.problems == []

    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0 and "Traceback" not in server.stderr.read()
    expect(page.locator("#banner")).to_contain_text("start it again")
    page.close()
    page.problems[:] = [problem for problem in page.problems if "net::ERR_" not in problem]


def test_markup_stays_text_on_the_page_and_in_its_export_which_needs_no_server(project, page, tmp_path):
    OldRun("time-step,y\n1,5\n2,6\n", task=NAME)
    for value in (MARKUP, "plain"):
        with pytest.raises(ValueError), rla.start("task", {MARKUP: value}, config={"LOG_USED": ["log"]}) as run:
            run.log({MARKUP: 1, "text": MARKUP}, 0), run.log({MARKUP: 3}, 1)
            logger.info(MARKUP)
            with profiler.region(MARKUP):
                run.log_image("frame", numpy.zeros((8, 8), "uint8")).rename(run.results_dir / f"{NAME}.png")
            raise ValueError(MARKUP)
        (run.code_dir / f"{NAME}.py").write_text(MARKUP + value)
        set_note(run.log_dir, MARKUP), change_tags(run.log_dir, ["<b/class=planted>"])
        rename(run.log_dir, f"{value} {MARKUP}")
    change_tags(run.log_dir, ["it's\\"])
    names = page.locator("tbody .run-name")

    def shows(place, text=MARKUP):
        expect(page.locator(place).first).to_contain_text(text)
        assert not page.locator(".planted").count()

    def visit():
        expect_lines(page, MARKUP, [[1, 3], [1, 3]])
        expect_lines(page, "y", [[5, 6]])
        shows(".legend"), shows(".card h3"), shows("header", NAME)
        page.locator(".plot").first.press("ArrowLeft")
        shows(".tooltip")
        open_tab(page, "Runs")
        shows("thead"), shows("tbody")
        page.get_by_label("Search runs").fill("PLAIN b/class")
        expect(names).to_have_text([f"plain {MARKUP}"])
        page.get_by_label("Search runs").clear()
        expect(names).to_have_count(3)
        page.locator("tbody a").first.click()
        shows(".traceback"), shows(".note"), shows(".pairs"), shows(".numbers"), shows(".run-heading h1")
        for tab, text in (("Log", MARKUP), ("Timing", MARKUP), ("Charts", MARKUP), ("Media", NAME)):
            open_tab(page, tab)
            expect(page.locator(".run-heading [aria-current]")).to_have_text(tab)
            shows(".tab", text)
        expect(page.locator("img")).to_have_js_property("naturalWidth", 8)

    server, url = serve(project)
    page.goto(url)
    visit()
    open_tab(page, "Source")
    shows(".files", NAME), shows(".code")
    open_tab(page, "Runs")
    for index in (0, 1):
        page.get_by_role("checkbox").nth(index).check()
    page.get_by_text("Compare two").click()
    shows(".sides"), shows(".diff")
    open_tab(page, "Runs")
    filter_by(page, "'<img' in name")
    expect(names).to_have_count(2)
    page.get_by_role("link", name="it's").click()
    expect(names).to_have_text([f"plain {MARKUP}"])
    filter_by(page, "`<b class=planted>` > 1")
    shows(".error", "<b class=planted>")

    page.get_by_role("link", name="Reset the view").click()
    expect_lines(page, "y", [[5, 6]])
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    download.value.save_as(report := tmp_path / "report.html")
    page.goto("about:blank")
    server.terminate()
    assert server.wait(60) == 0
    Path("runs").rename("gone")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(report.as_uri())
    visit()
    page.keyboard.press("c")
    page.get_by_role("button", name="Each run").click()
    page.locator(".legend .line").nth(1).click()
    expect_lines(page, MARKUP, [[1, 3]])
    assert [url for url in requested if not url.startswith("data:")] == [report.as_uri()]


def test_a_chart_says_what_it_cannot_show_and_a_runs_export_holds_no_other(page, url, tmp_path):
    runs = [logged({0: -1, 1: numpy.nan, 2: numpy.inf, 3: -2}, seed=n, log_dir=name) for n, name in enumerate("ab")]
    page.goto(f"{url}#logy=y")
    expect(page.locator(".caveat")).to_have_text(
        "4 NaN or \u221e in 2 runs, from step 1; a log axis hides values \u2264 0"
    )
    expect(page.locator(".legend .line")).to_have_count(1)
    page.goto(f"{url}#page=run&run=task/{runs[0].record_date}")
    expect(page.locator("h1")).to_contain_text(runs[0].record_date)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    download.value.save_as(report := tmp_path / "report.html")
    assert list(stored_in(report.read_text(encoding="utf-8"))["runs"]) == [f"task/{runs[0].record_date}"]


def test_the_whole_output_is_searched_as_text(project, page, tmp_path):
    with rla.start("task", config={"LOG_USED": []}) as run:
        print(f"first {MARKUP} a.*b\n" + "".join(f"line {n} {'.' * 100}\n" for n in range(12_000)), end="")
        page.goto(f"{serve(project)[1].partition('#')[0]}#page=run&run=task/{run.record_date}&tab=output")
        shown, search, count = page.get_by_role("log"), page.get_by_label("Search the output"), page.locator(".found")
        expect(shown).to_contain_text("line 11999")
        search.press_sequentially("<IMG src")
        expect(shown).to_have_text(f"1: first {MARKUP} a.*b")
        expect(page.locator("mark")).to_have_text(["<img src"])
        search.fill("line 1")
        expect(count).to_have_text("3,111 lines, of which these are the last 1,000")
        search.fill(".*")
        expect(count).to_have_text("1 line")
        print("last .*")
        expect(shown).to_contain_text("12002: last .*")
        assert not page.locator(".planted").count()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()
    download.value.save_as(report := tmp_path / "report.html")
    page.goto(f"{report.as_uri()}#page=run&run=task/{run.record_date}&tab=output&find=LAST")
    expect(shown).to_have_text("last .*")
    expect(count).to_contain_text("1 line in the end of the file")
