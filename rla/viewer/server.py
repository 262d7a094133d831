"""Listens on loopback."""

from __future__ import annotations

import errno
import logging
import os
import secrets
import socket
import threading

from waitress.server import create_server

from rla.errors import ConfigError
from rla.viewer.app import create_app
from rla.viewer.questions import ask
from rla.viewer.site import Site
from rla.viewer.view import View

HOST = "127.0.0.1"
DEFAULT_PORT = 7520
_PORTS_TO_TRY = 50
# A browser opens six connections to a host.
_THREADS = 6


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
        # Questions that wait their turn are nothing to warn of.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        threading.Thread(target=_prepare, args=(self._site, first), name="rla-view-preparing", daemon=True).start()
        app = create_app(self._site, self._token)
        create_server(app, sockets=[self._socket], threads=_THREADS, max_request_body_size=1 << 10).run()


def _prepare(site: Site, first: View) -> None:
    """Works out the first chart while the browser is still loading the page."""
    if metrics := first.searched(ask(site, "overview", first).get("metrics", ())):
        ask(site, "curves", first.having(metric=metrics[0]))


def _listen(port: int | None) -> socket.socket:
    for candidate in [*range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TO_TRY), 0] if port is None else [port]:
        try:
            return socket.create_server((HOST, candidate))
        except OSError as error:
            reason = os.strerror(error.errno or errno.EADDRINUSE)
    raise ConfigError(f"Cannot listen on port {candidate} ({reason}). Choose another with --port, or leave it out.")
