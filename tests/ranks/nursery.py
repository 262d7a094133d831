"""Forks each rank from one process that has imported rla, which is most of what a short rank costs."""

import functools
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys


@functools.cache
def _server():
    """It ends when this process closes the socket."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        return ours, subprocess.Popen([sys.executable, __file__], stdin=theirs)


class Forked:
    """As much of a Popen of `train.py` as the tests use. `stdout` has both outputs."""

    def __init__(self, folder, arguments, env, link):
        (output, their_output), (news, their_news) = os.pipe(), os.pipe()
        order = {"folder": str(folder), "argv": ["train.py", *map(str, arguments)], "env": dict(os.environ) | env}
        socket.send_fds(_server()[0], [json.dumps(order).encode()], [their_output, their_news, *link])
        os.close(their_output), os.close(their_news)
        self.stdout = self.stderr = os.fdopen(output, encoding="utf-8")
        self._news = os.fdopen(news, "rb", buffering=0)
        self.pid, self.returncode = int(self._news.readline()), None

    def poll(self, seconds=0):
        if self.returncode is None and select.select([self._news], [], [], seconds)[0]:
            with self._news:
                self.returncode = int(self._news.readline())
        return self.returncode

    def wait(self):
        assert self.poll(120) is not None, "a rank hangs"
        return self.returncode

    def kill(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)

    def output(self):
        self.wait()
        with self.stdout:
            return self.stdout.read()


def _serve():
    """Returns only in a rank, which then runs its script and exits like any program."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    orders = socket.socket(fileno=0)
    while (received := socket.recv_fds(orders, 1 << 20, 3))[0]:
        order, (output, news, *link) = json.loads(received[0]), received[1]
        if os.fork():
            for descriptor in received[1]:
                os.close(descriptor)
            continue
        orders.close()
        os.open(os.devnull, os.O_RDONLY)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if pid := os.fork():
            for descriptor in (output, *link):
                os.close(descriptor)
            os.write(news, b"%d\n" % pid)
            os.write(news, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
        os.dup2(output, 1), os.dup2(output, 2), os.close(output), os.close(news)
        os.chdir(order["folder"])
        os.environ.clear()
        os.environ.update(order["env"] | ({"LINK": str(link[0])} if link else {}))
        sys.argv = order["argv"]
        return
    os._exit(0)


if __name__ == "__main__":
    import psutil  # noqa: F401

    import rla.distributed.joining  # noqa: F401

    _serve()
    runpy.run_path("train.py", run_name="__main__")
