"""A real `rla view`, and its page in Chromium."""

import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

# Without the first five, Chromium itself calls its maker's hosts.
FLAGS = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    *("--no-first-run", "--disable-gpu"),
]
PATIENCE_MILLISECONDS = 120_000
_DRAWN = """(metric) => {
  const card = [...document.querySelectorAll(".card:not(.loading)")].find((card) => card.dataset.metric === metric);
  const traces = card && [...card.querySelectorAll(".canvas")].flatMap((canvas) => canvas.data ?? []);
  return traces?.filter((trace) => trace.uid.endsWith("full")).map((trace) => trace.y);
}"""

expect.set_options(timeout=PATIENCE_MILLISECONDS)


def serve(project, *options):
    """The process, and the address that it prints."""
    command = [sys.executable, "-m", "rla", "view", "--port", "0", *options]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8")
    project.processes.append(process)
    url = process.stdout.readline().strip()
    assert url, process.stderr.read()
    return process, url


def expect_lines(page, metric, lines):
    """Waits until the chart library has been given these y values, panel after panel."""
    page.wait_for_function(
        f"([metric, lines]) => JSON.stringify(({_DRAWN})(metric)) === JSON.stringify(lines)", arg=[metric, lines]
    )


def open_tab(page, name):
    page.locator("nav.tabs").get_by_role("link", name=name, exact=True).last.click()


def filter_by(page, where):
    page.get_by_label("Filter", exact=True).clear()
    page.keyboard.type(where)
    page.keyboard.press("Enter")


def saved(page, control):
    """The file that a click on the control downloads."""
    with page.expect_download() as download:
        control.click()
    download.value.save_as(file := Path("downloads", download.value.suggested_filename).absolute())
    return file


def copied(page):
    page.get_by_text("Copy as command").first.click()
    expect(page.locator("#toast")).to_contain_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")
