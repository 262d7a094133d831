"""The web server, on loopback: who may ask, and what is sent."""

from __future__ import annotations

import errno
import hmac
import io
import logging
import os
import re
import secrets
import socket
import threading

from flask import Blueprint, Flask, Response, abort, request, send_file, send_from_directory
from waitress.server import create_server

from rla.errors import ConfigError, RlaError
from rla.stored.legacy.passwords import masked_text
from rla.stored.reading.media import DOWNLOAD_TYPES, media_type
from rla.viewer import export, page, saving, wire
from rla.viewer.api import ENDPOINTS, ask, unreadable
from rla.viewer.run_parts import media_file
from rla.viewer.site import Site
from rla.viewer.view import View

HOST = "127.0.0.1"
DEFAULT_PORT = 7520
_PORTS_TO_TRY = 50
# A browser opens six connections to a host.
_THREADS = 6

# With any port, since an SSH forward may use another. A page that points its own name at loopback sends that name.
_LOOPBACK = re.compile(r"(?i)(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?")
_PAGE_POLICY = page.content_policy("'self'", "'self'") + "; frame-ancestors 'none'"
# A stored SVG that is opened by itself gets an origin of its own, and runs nothing.
_FILE_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src 'self'"
_HEADERS = {
    "Content-Security-Policy": _PAGE_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Server:
    def __init__(self, site: Site, port: int | None) -> None:
        """Without a port, takes the first that is free from the default on."""
        self._site = site
        self._token = secrets.token_urlsafe(24)
        self._socket = _listen(port)
        self.port: int = self._socket.getsockname()[1]

    def url(self, view: View) -> str:
        return f"http://{HOST}:{self.port}/{self._token}/{'#' if view.pairs else ''}{view.query}"

    def serve(self, first: View) -> None:
        """Until Ctrl-C."""
        # Requests that wait their turn are nothing to warn of.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        threading.Thread(target=_prepare, args=(self._site, first), name="rla-view-preparing", daemon=True).start()
        app = create_app(self._site, self._token)
        create_server(app, sockets=[self._socket], threads=_THREADS, max_request_body_size=1 << 10).run()


def _prepare(site: Site, first: View) -> None:
    """Works out the first chart while the browser is still loading the page."""
    first = first.with_panels()
    if metrics := first.searched(ask(site, "overview", first).get("metrics", ())):
        ask(site, "curves", first.having(metric=metrics[0]))


def _listen(port: int | None) -> socket.socket:
    for candidate in [*range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TO_TRY), 0] if port is None else [port]:
        try:
            return socket.create_server((HOST, candidate))
        except OSError as error:
            reason = os.strerror(error.errno or errno.EADDRINUSE)
    raise ConfigError(f"Cannot listen on port {candidate} ({reason}). Choose another with --port, or leave it out.")


def create_app(site: Site, token: str) -> Flask:
    """Everything lies below `/<token>/`. A cookie would also go to other users' servers on this host."""
    app = Flask(__name__, static_folder=None)
    app.register_blueprint(_routes(site), url_prefix=f"/{token}")

    @app.before_request
    def admit() -> Response | None:
        if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):
            return _text("Open this page as localhost or 127.0.0.1. From another machine, use ssh -L.", 403)
        if not hmac.compare_digest(request.path[1:].partition("/")[0].encode(), token.encode()):
            return _text("Open the whole address that rla view printed. It changes with every start.", 403)
        return None

    @app.after_request
    def protect(response: Response) -> Response:
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    app.register_error_handler(RlaError, lambda error: _text(masked_text(str(error)), 404))
    app.register_error_handler(OSError, lambda error: _text(unreadable(error), 404))
    return app


def _routes(site: Site) -> Blueprint:
    routes = Blueprint("page", __name__)

    @routes.get("/")
    def index() -> str:
        return page.served_page()

    @routes.get("/plotly.min.js")
    def chart_library() -> Response:
        response = send_file(page.chart_library(), "text/javascript")
        # Its address holds the token, so it never goes stale. A browser keeps it compiled, too.
        response.headers["Cache-Control"] = "private, max-age=604800, immutable"
        return response

    @routes.get("/static/<path:name>")
    def static(name: str) -> Response:
        # Windows may have .js registered as plain text, which no browser runs as a module.
        return send_from_directory(page.STATIC, name, mimetype="text/javascript" if name.endswith(".js") else None)

    @routes.get("/api/<name>")
    def answer(name: str) -> Response:
        if name not in ENDPOINTS:
            abort(404)
        return Response(wire.encode(ask(site, name, _view())), mimetype="application/json")

    @routes.get("/media")
    def media() -> Response:
        file = media_file(site, _view())
        kind, name = media_type(file), f"media{file.suffix}"
        response = send_file(file, kind, as_attachment=kind in DOWNLOAD_TYPES, download_name=name, etag=False)
        response.headers["Content-Security-Policy"] = _FILE_POLICY
        return response

    @routes.get("/report.html")
    def report() -> Response:
        headers = {"Content-Disposition": "attachment; filename=report.html", "Content-Security-Policy": _FILE_POLICY}
        return Response(export.report(site, _view()), headers=headers)

    @routes.get("/chart")
    def chart() -> Response:
        return _attachment(saving.chart(site, _view()))

    @routes.get("/score-figure")
    def score_figure() -> Response:
        return _attachment(saving.score_figure(site, _view()))

    return routes


def _attachment(file: saving.File) -> Response:
    response = send_file(io.BytesIO(file.content), file.type, as_attachment=True, download_name=file.name)
    response.headers["Content-Security-Policy"] = _FILE_POLICY
    return response


def _view() -> View:
    return View.parse(request.query_string.decode("utf-8", "replace"))


def _text(message: str, status: int) -> Response:
    return Response(f"{message}\n".encode("utf-8", "backslashreplace"), status, mimetype="text/plain")
