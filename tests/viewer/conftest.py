import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support import require
from tests.viewer.browsing import FLAGS, PATIENCE_MILLISECONDS


# Not for the session: Playwright keeps an event loop running, which other tests must not inherit.
@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def page(browser):
    """Fails the test on a console error or a dialog, and refuses a request to any host but loopback."""
    with browser.new_context(viewport={"width": 1366, "height": 768}) as context:
        context.set_default_timeout(PATIENCE_MILLISECONDS)
        context.grant_permissions(["clipboard-read", "clipboard-write"])
        page = context.new_page()
        page.problems = problems = []
        page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("dialog", lambda dialog: (problems.append("a dialog"), dialog.dismiss()))
        context.route(
            re.compile(r"^(?!http://127\.0\.0\.1:|file:|data:)"),
            lambda route: (problems.append(route.request.url), route.abort()),
        )
        yield page
    assert problems == []
