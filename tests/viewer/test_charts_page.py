"""The charts in Chromium. Loading the page is slow, so each test is a whole visit."""

import itertools
import re
import shlex
import shutil

import pandas
from playwright.sync_api import expect

import rla
from tests.analysis.building import cli, logged
from tests.support import QUIET
from tests.viewer.browsing import copied, expect_lines, filter_by, open_tab, saved, serve
from tests.viewer.sweeps import ENVIRONMENTS, log_sweep

BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#009e73"
_COLOURS = """() => document.querySelector(".canvas").data
  .filter((trace) => trace.uid.endsWith("full")).map((trace) => trace.line.color)"""


def times(*levels):
    return [[level, 2 * level, 3 * level] for level in levels]


def hover(page, metric, x):
    plot = page.locator(f"[data-metric={metric}] .plot")
    plot.scroll_into_view_if_needed()
    low, high = plot.locator(".canvas").evaluate("(canvas) => canvas.layout.xaxis.range")
    area = plot.locator(".nsewdrag").bounding_box()
    page.mouse.move(area["x"] + area["width"] * (x - low) / (high - low), area["y"] + 40)


def test_each_environment_has_a_panel_on_the_page_in_a_saved_chart_and_in_a_report(page, url):
    log_sweep(seeds=2)
    page.goto(url)
    expect_lines(page, "y", times(101, 111, 201, 211, 301, 311))
    expect(page.locator(".facet h4")).to_have_text(list(ENVIRONMENTS))
    expect(page.locator(".legend li")).to_have_text(["algo=ppoonlyn=2", "algo=saconlyn=2"])
    expect(page.locator(".explanation")).to_contain_text("run_name")
    expect(page.locator(".notes")).to_be_empty()

    page.get_by_label("Panel by").select_option("")
    expect(page.locator(".legend li")).to_have_count(6)
    page.get_by_label("Remove env").click()
    expect_lines(page, "y", times(201, 211))
    expect(page.locator(".notes")).to_contain_text("Runs of different environments are averaged")
    page.get_by_role("button", name="Use the default grouping").click()

    logged({1: 0, 2: 0}, algo="ppo", env="Ant-v4", seed=0, run_name="Ant-v4__ppo__0__1767999999")
    expect(page.locator(".notes")).to_contain_text("1 run repeats the settings and seed of another")
    page.get_by_label("Latest run of each seed").check()
    expect(page.locator(".notes")).to_have_text("1 older run with the settings and seed of a newer one left out.")
    page.get_by_label("Common range").check()
    expect_lines(page, "y", [[51, 102], *times(111, 201, 211, 301, 311)])
    page.get_by_label("Bins").fill("1")
    page.keyboard.press("Enter")
    expect_lines(page, "y", [[76.5], [222], [402], [422], [602], [622]])
    page.get_by_label("Bins").clear()
    page.keyboard.press("Enter")

    page.get_by_role("button", name="algo=ppo").click()
    expect_lines(page, "y", times(111, 211, 311))
    table = pandas.read_csv(saved(page, page.get_by_label("Save as CSV")))
    assert table["center"].tolist() == [value for line in times(111, 211, 311) for value in line]
    page.get_by_role("button", name="Dark").click()
    figure = saved(page, page.get_by_label("Save as SVG"))
    assert figure.name == "y.svg" and ORANGE in figure.read_text() and BLUE not in figure.read_text()

    page.goto(saved(page, page.get_by_role("link", name="Export")).as_uri())
    expect_lines(page, "y", times(111, 211, 311))
    expect(page.locator(".notes")).to_contain_text("1 older run")
    page.get_by_role("button", name="Each run").click()
    page.get_by_role("link", name="open").first.click()
    open_tab(page, "Charts")
    expect_lines(page, "y", times(102))


def test_a_chart_shows_no_more_than_was_logged(project, page):
    for algo, every in (("a", 20_480), ("b", 50_000)):
        logged({step: {"level": step / 100} for step in range(0, 210_000, every)}, algo=algo, seed=0)
    for seed, step in enumerate((10, 12, 15)):
        logged({step: {"once": step}}, task="once", seed=seed)
    for seed, rows in enumerate([{0: 1, 1: 1}, {0: 3, 1: 3}, {}]):
        logged(rows, task="lacking", seed=seed)
        logged({0: {"final": seed}}, task="final", seed=seed)
    logged({step: {"spike": 90 * (step == 1234)} for step in range(3000)}, task="spike", views=())
    page.goto(serve(project, "--task", "task")[1])
    expect(page.locator(".js-line")).to_have_count(2)
    hover(page, "level", 82_000)
    expect(page.locator(".tooltip > :first-child")).to_have_text("time-step 81,920")
    expect(page.locator(".tooltip .number")).to_have_text(["819.2", "819.2"])

    page.get_by_label("Task").select_option("once")
    expect_lines(page, "once", [[10, None, 12, None, 15]])
    expect(page.locator(".point")).to_have_count(3)
    assert all(point.bounding_box()["width"] > 3 for point in page.locator(".point").all())
    expect(page.locator(".legend .count")).to_have_text("n=1")

    page.get_by_label("Task").select_option("final")
    expect_lines(page, "final", [[1]])
    assert page.locator(".yerror").bounding_box()["height"] > 100

    page.get_by_label("Task").select_option("lacking")
    expect_lines(page, "y", [[2, 2]])
    expect(page.locator(".legend .count")).to_have_text("n=2")
    expect(page.locator(".legend .heading .name")).to_have_text("1 line, 2 runs, and 1 without data")

    page.get_by_label("Task").select_option("spike")
    expect(page.locator(".remark")).to_contain_text("Points are averages")
    heights = page.locator(".canvas").evaluate("(canvas) => canvas.data.map((trace) => Math.max(...trace.y))")
    assert heights == [90, 30]


def test_a_group_keeps_its_colour_and_stays_hidden_when_runs_start(project, page, url):
    for lr in (2, 3):
        logged({0: lr, 1: lr}, lr=lr, gamma=0.9)
    page.goto(url)
    expect_lines(page, "y", [[2, 2], [3, 3]])
    assert page.evaluate(_COLOURS) == [BLUE, ORANGE]
    page.get_by_role("button", name="lr=2").click()
    # The first sorts before the others, and the second adds a name to the default grouping.
    logged({0: 1, 1: 1}, lr=1, gamma=0.9)
    expect_lines(page, "y", [[1, 1], [3, 3]])
    assert page.evaluate(_COLOURS) == [GREEN, ORANGE]
    logged({0: 4, 1: 4}, lr=3, gamma=0.99)
    for _ in ("as it is", "loaded again"):
        expect_lines(page, "y", [[1, 1], [3, 3], [4, 4]])
        assert page.evaluate(_COLOURS)[:2] == [GREEN, ORANGE]
        page.reload()
    expect_lines(page, "y", [[1, 1], [3, 3], [4, 4]])
    filter_by(page, "gamma < 0.95")
    expect_lines(page, "y", [[1, 1], [3, 3]])
    assert page.evaluate(_COLOURS) == [GREEN, ORANGE]

    cli(*shlex.split(copied(page))[1:], "--output", "plot.svg")
    strokes = re.findall(f"stroke: ({BLUE}|{ORANGE}|{GREEN})", (project.root.parent / "plot.svg").read_text())
    assert list(dict.fromkeys(strokes)) == [GREEN, ORANGE]


def test_the_view_survives_a_slip_and_a_change_of_task_and_says_what_applies(page, url):
    for lr in (1, 2):
        logged({step: {"y": lr, "frames": step * 4} for step in (1000, 2000, 3000)}, task="long", lr=lr)
        logged({0: lr * 10, 1: lr * 10}, task="short", size=lr)
    page.goto(f"{url}#task=long&by=lr&x=frames&xlim=4000,8000&search=y&where=lr+>+1")
    expect_lines(page, "y", [[2, 2]])
    box, hint, refusal = (
        page.get_by_label("Filter", exact=True),
        page.locator(".filter .hint"),
        page.locator(".refusal"),
    )
    box.fill("lrr > 0")
    box.blur()
    expect(hint).to_have_text("Not applied: press Enter")
    box.press("Enter")
    expect(refusal).to_contain_text("Did you mean 'lr'?")
    expect(refusal).to_contain_text("The runs are still those of lr > 1")
    expect(page.locator(".js-line")).to_be_attached()
    expect_lines(page, "y", [[2, 2]])
    page.get_by_role("button", name="Discard it").click()
    expect(box).to_have_value("lr > 1")
    expect(hint).to_be_hidden()

    page.get_by_label("Task").select_option("short")
    expect_lines(page, "y", [[10, 10], [20, 20]])
    expect(page.locator(".notes")).to_contain_text("These runs have no lr and no frames")
    expect(refusal).to_contain_text("No filter is in use")
    expect(box).to_have_value("lr > 1")
    page.get_by_label("Task").select_option("long")
    expect_lines(page, "y", [[2, 2, 2]])
    expect(page.get_by_label("X axis", exact=True)).to_have_value("frames")
    expect(refusal).to_be_hidden()

    page.goto(f"{url}#task=short&search=y&smooth=3&where=sise")
    page.get_by_role("link", name="Remove the filter").click()
    expect_lines(page, "y", [[10, 10], [20, 20]])
    expect(page.get_by_label("Smoothing", exact=True)).to_have_value("3")


def test_ticked_runs_are_charted_within_the_filter_and_a_failed_export_says_why(project, page):
    runs = [logged({0: seed, 1: seed}, seed=seed) for seed in range(4)]
    server, url = serve(project)
    page.goto(f"{url}#page=runs&where=seed+>+0")
    for index in (0, 2):
        page.locator("tbody").get_by_role("checkbox").nth(index).check()
    page.get_by_text("Chart these").click()
    expect_lines(page, "y", [[1, 1], [3, 3]])
    expect(page.get_by_label("Filter", exact=True)).to_have_value("seed > 0")
    expect(page.locator(".notes")).to_contain_text("Only 2 ticked runs are shown.")
    page.get_by_role("link", name="Show all runs").click()
    expect_lines(page, "y", [[2, 2]])
    open_tab(page, "Runs")
    expect(page.locator("tbody :checked")).to_have_count(2)

    page.keyboard.press("c")
    for run in runs[1:]:
        shutil.rmtree(run.log_dir)
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.get_by_role("link", name="Export").click()
    expect(page.locator("#toast")).to_contain_text(re.compile("Could not save the report.*Check the root, task"))
    server.terminate()
    assert server.wait(60) == 0
    page.get_by_role("link", name="Export").click()
    expect(page.locator("#toast")).to_contain_text(re.compile("Could not save the report.*start it again"))
    page.close()
    page.problems[:] = [problem for problem in page.problems if "Failed to load resource" not in problem]


def test_a_poll_leaves_all_text_alone_that_has_not_changed(page, url):
    logged({0: 1, 1: float("nan"), 2: 1}, seed=0)
    with rla.start("task", {"seed": 0}, config=QUIET) as run:
        run.log({"y": 1}, 0), run.log({"y": 1}, 2)
        page.goto(url)
        expect_lines(page, "y", [[1, 1]])
        expect(page.locator(".caveat")).to_contain_text("NaN")
        expect(page.locator(".notes")).to_contain_text("repeats")
        page.locator(".caveat").select_text()
        page.evaluate("""() => {
          window.changed = [];
          const note = ({ target }) => target.closest?.(".plot, svg") || changed.push(target.textContent);
          const watched = { subtree: true, childList: true };
          new MutationObserver((records) => records.forEach(note)).observe(document.body, watched);
        }""")
        run.log({"y": 5}, 3)
        expect_lines(page, "y", [[1, 1, None]])
        assert page.evaluate("changed") == []
        assert "NaN" in page.evaluate("String(getSelection())")


def test_a_warning_comes_with_the_control_that_mends_it(page, url):
    log_sweep(seeds=2)
    log_sweep(seeds=1)
    warnings = page.locator(".notes .warning")
    for view, parting in (("panel=", "Panel by env"), ("page=scores&env=", "Take env for the environment")):
        page.goto(f"{url}#{view}&by=")
        for label in ("Keep only the newest", parting, "Use the default grouping"):
            control = warnings.get_by_role("link", name=label)
            expect(control).to_have_count(1)
            assert "`" not in "".join(warnings.all_inner_texts())
            control.click()
            expect(control).to_have_count(0)
        expect(warnings.filter(has_text="averaged")).to_have_count(0)


def test_what_is_close_missing_or_out_of_sight_is_told_apart_on_the_page_and_in_a_report(page, url):
    for algo, env, seed in itertools.product("ab", ENVIRONMENTS, range(2)):
        level = {"a": 1234.2, "b": 1234.3}[algo] if env == "Ant-v4" else -5
        values = {"y": level} | ({"alpha": 1} if algo == "b" else {})
        logged(dict.fromkeys((1000, 2000 if algo == "a" else 60_000), values), views=(), algo=algo, env=env, seed=seed)
    counts = page.locator(".legend .count")
    page.set_viewport_size({"width": 1000, "height": 768})
    page.goto(f"{url}#search=y&logx=1&ylim=1000,1500,y")
    expect(page.locator(".message")).to_contain_text(["", "outside the zoom in y", "outside the zoom in y"])
    assert "--ylim 1000.0 1500.0" in copied(page)
    boxes = [label.bounding_box() for label in page.locator(".facet").first.locator(".xtick text").all()]
    assert len(boxes) > 1 and all(one["x"] + one["width"] < other["x"] for one, other in itertools.pairwise(boxes))
    page.locator(".plot").first.press("ArrowLeft")
    expect(page.locator(".tooltip .number")).to_have_text(["1234.3", "1234.2"])
    page.get_by_role("button", name="Show all of y").first.click()
    expect(page.locator(".message")).to_have_text([""] * 3)

    page.goto(f"{url}#page=scores&where=env=='Ant-v4'")
    expect(page.locator("[data-figure=aggregates] tbody td:nth-child(4) b")).to_have_text(["1234.2", "1234.3"])
    page.get_by_label("Metric").select_option("alpha")
    expect(counts).to_have_text(["no data", "n=2"])
    page.locator(".legend .line").first.click()
    page.evaluate("location.hash = location.hash.replace(/page=scores&where=[^&]*/, 'panel=&search=y')")
    expect(page.locator(".legend .line[aria-pressed=false]")).to_have_count(3)
    page.locator(".legend .line").first.click()
    expect_lines(page, "y", [[level] * 2 for level in (1234.2, 1234.3, -5, -5)])

    page.goto(f"{url}#search=alpha&bins=1")
    expect(counts).to_have_text(["no data", "n=2"])
    expect(page.locator(".footnotes")).to_contain_text(re.compile("6 runs left out.*within 1 bin[.]"))
    page.goto(f"{url}#bins=5000")
    page.goto(saved(page, page.get_by_role("link", name="Export")).as_uri())
    page.evaluate("location.hash += '&search=y&xlim=5000,6000'")
    expect(counts).to_have_text(["no data", "n=2"])
    expect(page.locator(".footnotes")).to_contain_text(re.compile("3 lines with no data in.*within 1,000 bins"))
