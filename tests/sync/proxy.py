"""A TCP proxy on loopback that counts bytes, adds delay, and stalls after a given amount."""

import contextlib
import math
import queue
import re
import socket
import threading
import time


class Proxy:
    """Follows plain FTP's passive data connections too."""

    def __init__(self, target_port, one_way_delay=0.0):
        self.bytes = 0
        self.stall_after = math.inf
        self.has_stalled = threading.Event()
        self._delay = one_way_delay
        self._sockets = []
        self._lock = threading.Lock()
        self.port = self._listen(target_port)
        self._listener = self._sockets.pop()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._sockets.append(self._listener)
        self.cut()

    def cut(self):
        """Drops every connection, and lets new ones through."""
        sockets, self._sockets = self._sockets, []
        for connection in sockets:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()
        self.stall_after = math.inf
        self.has_stalled.clear()

    def _listen(self, target_port):
        listener = socket.create_server(("127.0.0.1", 0))
        self._sockets.append(listener)

        def accept():
            while True:
                client = listener.accept()[0]
                self._sockets.append(client)
                try:
                    server = socket.create_connection(("127.0.0.1", target_port))
                except ConnectionError:
                    client.close()
                    continue
                self._sockets.append(server)
                for source, target in [(client, server), (server, client)]:
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    pending = queue.SimpleQueue()
                    _start(self._receive, source, pending)
                    _start(self._deliver, pending, target)

        _start(accept)
        return listener.getsockname()[1]

    def _receive(self, source, pending):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                while self.bytes >= self.stall_after and source.fileno() >= 0:
                    self.has_stalled.set()
                    time.sleep(0.01)
                with self._lock:
                    self.bytes += len(data)
                pending.put((time.monotonic() + self._delay, self._redirected(data)))
        pending.put((time.monotonic() + self._delay, b""))

    def _deliver(self, pending, target):
        while True:
            due, data = pending.get()
            time.sleep(max(due - time.monotonic(), 0))
            if not data:
                return target.shutdown(socket.SHUT_WR)
            target.sendall(data)

    def _redirected(self, data):
        if not (match := re.match(rb"227 .*?127,0,0,1,(\d+),(\d+)", data)):
            return data
        port = self._listen(int(match[1]) * 256 + int(match[2]))
        return data[: match.start(1)] + b"%d,%d" % divmod(port, 256) + data[match.end() :]


def _start(function, *arguments):
    def run():
        with contextlib.suppress(OSError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()
