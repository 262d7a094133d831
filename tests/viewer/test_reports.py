"""A report opens on what was on screen when it was exported."""

import json
import re
from urllib.parse import urlencode

import numpy
import pytest
from playwright.sync_api import expect

import rla
from rla import logger, profiler
from rla.viewer import export, report_answers, run_parts, wire
from rla.viewer.shortening import shortened
from rla.viewer.site import run_id
from tests.analysis.building import logged
from tests.support import QUIET, edit_manifest
from tests.viewer.asking import Viewer, stored_in
from tests.viewer.browsing import open_tab, saved
from tests.viewer.sweeps import log_sweep
from tests.viewer.test_comparing import RESUMABLE

# All but the controls that need a server, and the diffs of source. Numbers have the digits of a tooltip.
SCREEN = """() => {
  const all = (selector) =>
    [...document.querySelectorAll(`main :is(${selector})`)].filter((node) => node.checkVisibility());
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const served = ".tools, .scores .bar button, .runs-bar > :not(.muted), .notes .button, .change > :not(h3, table)";
  const adding = "[aria-label='Add a column'], [aria-label='Group by']";
  const texts = [];
  while (walker.nextNode()) {
    const { data, parentElement: holder } = walker.currentNode;
    if (holder.checkVisibility() && !holder.closest(`${served}, code`) && data.trim()) texts.push(data);
  }
  const short = ({ y, fill }) => y.map((value) => value?.toPrecision(fill ? 3 : 4));
  const plotted = ({ data, layout }) => data && [
    data.map((trace) => [trace.x, short(trace), trace.line.color, trace.fillcolor].join()),
    [layout.xaxis, layout.yaxis].map((axis) => [axis.type, axis.autorange ? "all" : axis.range.join()]),
  ];
  return JSON.stringify({
    texts,
    plots: all(".canvas").map(plotted),
    controls: all(`input, select:not(${adding})`).map((box) => [box.value, box.checked]),
    pressed: all("[aria-pressed], [aria-current]").map((node) => node.ariaPressed ?? node.textContent),
    colours: all(".swatch").map((swatch) => swatch.style.borderTopColor),
    pictures: all("img").map((image) => [image.alt, image.naturalWidth]),
    theme: document.documentElement.dataset.theme,
  });
}"""
HOVERED = """async (versions) => {
  const { showTooltip } = await import("./static/js/tooltip.js");
  // Or the browser would lay it out again for each of its thousands of texts.
  document.querySelector(".tooltip").style.display = "none";
  const xs = [...new Set(versions[0].flatMap((line) => line.x))];
  const read = (lines, x) => {
    showTooltip(lines.map((line) => ({ ...line, index: 0 })), "x", x, null, { left: 0, area: {} });
    return document.querySelector(".tooltip").textContent;
  };
  const choices = (all) => [all.slice(4, 12), all.slice(-12), [all[4], all[16]], ...all.map((line) => [line])];
  return versions.map((lines) => choices(lines).flatMap((shown) => xs.map((x) => read(shown, x))));
}"""


def screen(page):
    """Once it has stopped changing."""
    expect(page.locator(".card.loading")).to_have_count(0)
    before = None
    while before != (before := page.evaluate(SCREEN)):
        page.wait_for_timeout(250)
    return json.loads(before)


def open_export(page, ready):
    """Leaves the page on the report, which must show what the page did. `ready` is on screen last in both."""
    page.locator(ready).first.wait_for(state="attached")
    live = screen(page)
    report = saved(page, page.get_by_role("link", name="Export"))
    page.emulate_media(color_scheme="light")
    page.goto(report.as_uri())
    page.locator(ready).first.wait_for(state="attached")
    for part, shown in screen(page).items():
        assert shown == live[part]
    return stored_in(report.read_text(encoding="utf-8"))


def zoom_in(page, within):
    page.locator(f"{within} .js-line").first.wait_for(state="attached")
    page.locator(f"{within} .plot").first.press("+")


def address(url, **view):
    return f"{url}#{urlencode(view, doseq=True)}"


def test_charts_keep_their_zoom_hidden_lines_colours_and_notes(page, url):
    noise = numpy.random.default_rng(0)
    for algo, seed in (("a", 0), ("b", 0), ("b", 1), ("c", 0)):
        losses = numpy.where(numpy.arange(2400) % 800 == 700 + seed, numpy.nan, noise.random(2400))
        logged(enumerate({"loss": loss, "other": 1} for loss in losses), views=(), algo=algo, seed=seed)
    page.emulate_media(color_scheme="dark")
    page.goto(address(url, search="loss", logx=1, logy="loss", smooth=0.5, xlim="100,1500"))
    expect(page.locator(".legend .line")).to_have_count(3)
    # The others keep the second and third colour, which a fresh page would not give them.
    page.evaluate("location.hash += `&where=algo != 'a'`")
    expect(page.locator(".legend .line")).to_have_count(2)
    page.locator(".legend .line").last.click()
    expect(page.locator(".caveat")).to_contain_text("6 NaN")
    open_export(page, ".js-line")
    page.get_by_role("button", name="Show all").click()
    expect(page.locator(".caveat")).to_contain_text("9 NaN or \u221e in 3 runs, from step 700")
    page.get_by_role("button", name="Reset zoom").click()
    page.wait_for_function("() => document.querySelector('.canvas').data.at(-1).x.at(-1) > 2390")
    page.get_by_role("link", name="open").click()
    open_tab(page, "Charts")
    expect(page.locator(".caveat")).to_contain_text("3 NaN or \u221e in 1 run")


def test_scores_and_the_table_keep_their_settings_and_ticks(page, url):
    log_sweep(seeds=2)
    logged({1: 5}, algo="dqn", env="Ant-v4", seed=0)
    page.goto(address(url, page="scores", reduce="max", search="nothing"))
    page.locator(".legend .line", has_text="dqn").click()
    expect(page.locator(".notes")).to_contain_text("1 hidden group")
    zoom_in(page, "[data-figure=profile]")
    open_export(page, ".js-line")

    page.goto(address(url, page="runs", sort="+y", column="max(y)", latest=1))
    for place in (1, 4):
        page.get_by_role("checkbox").nth(place).check()
    open_export(page, "input:checked")
    expect(page.locator(".runs-bar")).to_contain_text("13 runs, 2 ticked")


def test_a_failed_runs_tabs_open_as_they_were(project, page, url):
    with pytest.raises(ValueError, match="diverged"), rla.start("task", config={"LOG_USED": ["log"]}) as run:
        for step in range(3):
            with profiler.region("update"), profiler.region("backward"):
                run.log({"loss": numpy.nan, "y": step}, step)
            run.log_image("frame", numpy.zeros((4, 4 + step), "uint8"), step)
        logger.info("\n".join(f"line {number}" for number in range(1500)))
        raise ValueError("diverged")
    (failed,) = rla.runs("runs")
    logged({0: 1}, name="unwanted")
    edit_manifest(failed, ranks=2)
    samples = [{"time-step": 0, "timestamp": 1e9 + 30 * n, "busy": n} for n in range(5)]
    project.write(failed.log_dir / "ranks/1" / run_parts.SYSTEM_FILE, "".join(f"{json.dumps(s)}\n" for s in samples))

    def visit(**view):
        page.goto(address(url, page="run", run=run_id(failed), where="name == 'unwanted'", **view))

    visit()
    assert "unwanted" not in str(open_export(page, ".traceback") | {"runs": None})
    visit(tab="charts", xlim="0.5,2", smooth=0.5)
    open_export(page, ".js-line")
    expect(page.locator(".caveat").first).to_contain_text("3 NaN")
    visit(tab="media")
    page.get_by_label("Step of frame").fill("1")
    open_export(page, "img")
    visit(tab="log", find="line 12")
    open_export(page, "mark")
    visit(tab="system", rank=1)
    zoom_in(page, ".card")
    open_export(page, ".js-line")
    visit(tab="timing")
    page.locator(".flame button").last.click()
    open_export(page, ".flame")
    open_tab(page, "Source")
    expect(page.locator(".empty")).to_contain_text("Source is left out")


def test_a_comparison_of_two_names_the_files_that_differ_and_holds_none_of_them(project, page, url):
    project.script(RESUMABLE.format(word="private-one")).run(3, 8, "resume", status=1)
    project.script(RESUMABLE.format(word="private-two")).run(9, 16, "resume")
    project.script(RESUMABLE.format(word="private-three")).run(9, 4)
    first, second = map(run_id, rla.runs("runs"))
    page.goto(address(url, page="diff", run=second, other=first))
    expect(page.locator(".added")).to_contain_text(["private-two", "private-two"])
    assert "private-" not in str(open_export(page, ".js-line"))
    expect(page.locator(".change p")).to_have_text(["train.py differs. Source is left out of reports."] * 2)


def test_a_comparison_of_many_keeps_its_metric_and_zoom(page, url):
    rows = numpy.random.default_rng(0).random(1500)
    runs = [logged(enumerate({"a": n, "b": y * n} for y in rows), views=(), lr=n) for n in range(6)]
    first, *others = map(run_id, runs[1:])
    page.goto(address(url, page="diff", run=first, other=others, curve="b", smooth=0.9, search="a"))
    zoom_in(page, ".overlay")
    expect(page.locator(".overlay")).to_contain_text("zoomed")
    assert set(open_export(page, ".js-line")["runs"]) == {first, *others}
    page.get_by_label("Metric").select_option("a")
    page.wait_for_function("() => document.querySelector('.canvas').data.at(-1).y.every((y) => y === 5)")
    open_tab(page, "Runs")
    open_tab(page, "Comparison")
    expect(page.locator("h1")).to_have_text("What differs between 5 runs")


def test_what_was_on_screen_is_not_what_a_limit_leaves_out(monkeypatch):
    with rla.start("task", config=QUIET) as run:
        run.log({"a": 1, "b": 2})
        files = [run.log_image("frame", numpy.zeros((4, 4), "uint8"), step) for step in (1, 2)]
    monkeypatch.setattr(report_answers, "MAX_METRICS", 1)
    monkeypatch.setattr(export, "MAX_MEDIA_BYTES", files[0].stat().st_size)
    shown = {"pin": "b", "screen.media": files[0].relative_to(rla.runs("runs")[0].results_dir).as_posix()}
    stored = stored_in(Viewer().get("report.html", **shown).text)
    (parts,) = stored["runs"].values()
    assert [name for name, _ in stored["curves"]] == ["b"]
    assert ["url" in file for file in parts["media"]["keys"][0]["files"]] == [True, False]
    assert "There is no run 'gone'" in Viewer().get("report.html", page="run", run="gone").text


def test_shortened_lines_read_the_same_wherever_one_hovers(page, url):
    noise = numpy.random.default_rng(0)
    kinds = [
        *(noise.normal(size=(3, 80)) * scale for scale in (1e-30, 1e-3, 1, 1e3, 1e9, 1e300)),
        1000 + noise.normal(size=(3, 80)) * 1e-6,
        # On the edge between two spellings, or a hair from it.
        noise.choice([0, 0.12345, 0.1235, 0.001, 999.95, 1234.5], (3, 80)) * noise.choice([1, 1 - 1e-9, 1 + 1e-9], 80),
    ]
    lines = []
    for center, low, high in kinds:
        line = {"x": numpy.sort(noise.choice(200, 80, replace=False)) * 1.0, "center": center}
        lines += [line | {"low": low, "high": high}, line | {"center": -center, "lowest": low, "highest": high}]
    lines[-1]["lowest"] = lines[-1]["lowest"].astype(numpy.float32)
    # These look equal to others at four digits.
    lines += [line | {"center": line["center"] * (1 + 1e-7)} for line in (lines[4], lines[8], lines[10])]
    lines += [lines[12] | {"center": lines[12]["center"] + noise.random(80) / 100}]
    full, short = wire.encode(lines), wire.encode(shortened(lines))
    assert len(short) < 0.8 * len(full)
    assert len(set(shortened(lines)[12]["center"])) > 70
    logged({0: 1})
    page.goto(url)
    before, after = page.evaluate(HOVERED, [json.loads(full), json.loads(short)])
    assert before == after and sum(bool(re.search(" to ", text)) for text in before) > 3000
