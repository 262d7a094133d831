from playwright.sync_api import expect

from tests.run.test_resumes import attempt
from tests.viewer.browsing import open_tab

MARKUP = "<img src=x onerror=alert(1)><b class=planted>'env'</b> holds an EnvPool"


def test_a_runs_page_shows_its_problems_as_text_before_and_after_a_resume(page, url):
    attempt(4, at={0: MARKUP})
    page.goto(url)
    open_tab(page, "Runs")
    page.locator("table.runs tbody a").first.click()
    known = page.locator(".panel", has_text="A resume will not be exact")
    expect(known.locator("li")).to_have_text([MARKUP])
    expect(page.locator(".resume")).to_have_count(0)

    attempt(7, ["'buffer' was not restored"])
    attempt()
    expect(page.locator(".resume p")).to_have_text(["After step 2: 2 known problems", "After step 5: 0 known problems"])
    expect(page.locator(".resume li")).to_have_text([MARKUP, "'buffer' was not restored"])
    expect(known).to_have_count(0)
    expect(page.locator(".planted, .panel img")).to_have_count(0)
