import re
import shutil
import threading

import pytest
from playwright.sync_api import sync_playwright
from werkzeug.serving import WSGIRequestHandler, make_server

from rla.viewer.server import HOST, create_app
from rla.viewer.site import Site
from tests.support import require
from tests.viewer.asking import TOKEN
from tests.viewer.browsing import FLAGS, PATIENCE_MILLISECONDS


# Not for the session: Playwright keeps an event loop running, which other tests must not inherit.
@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


class QuietHandler(WSGIRequestHandler):
    def log_request(self, *arguments):
        """A live run would capture the line as its own output."""


@pytest.fixture
def url(project):
    """The address of the project's root, served by a thread. A real `rla view` takes a second or two to start."""
    server = make_server(HOST, 0, create_app(Site(project.root), TOKEN), threaded=True, request_handler=QuietHandler)
    # Closing then waits for the last answers, so that none is worked out during another test.
    server.daemon_threads = False
    thread = threading.Thread(target=server.serve_forever, args=(0.05,))
    thread.start()
    yield f"http://{HOST}:{server.port}/{TOKEN}/"
    server.shutdown()
    thread.join()


@pytest.fixture
def page(browser, url):
    """Fails the test on a console error or a dialog, and refuses a request to any host but loopback.

    It asks for `url` so that it is closed before that server is.
    """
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
