"""Keeps the workers of torch's DataLoaders alive through a stop signal, since the step under way still needs them.

Schedulers, torchrun and Ctrl-C signal every process. torch raises in the trainer as soon as a worker dies.
"""

from __future__ import annotations

import functools
import os
import signal
import threading
import weakref
from collections.abc import Callable
from typing import Any

from rla.runtime.extras import loaded
from rla.runtime.process import STOP_SIGNALS, handle

# As long as torch itself waits for a worker.
_SECONDS_TO_EXIT = 5.0


def protect() -> None:
    """Applies to the workers that are started from now on."""
    iterator_class = getattr(loaded("torch.utils.data.dataloader"), "_MultiProcessingDataLoaderIter", None)
    if iterator_class and os.name == "posix":
        _wrap(iterator_class)


@functools.cache
def _wrap(iterator_class: Any) -> None:
    start_workers = iterator_class.__init__

    @functools.wraps(start_workers)
    def start_protected_workers(iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
        # No earlier hook will do: torch sets its own handler for SIGTERM in each worker.
        users_function = loader.worker_init_fn
        loader.worker_init_fn = functools.partial(_prepare_worker, users_function)
        try:
            start_workers(iterator, loader, *args, **kwargs)
        finally:
            loader.worker_init_fn = users_function
        for worker in iterator._workers:
            # Weak, or its pipes would stay open until the next garbage collection.
            worker._popen.terminate = functools.partial(_terminate, weakref.proxy(worker._popen))

    iterator_class.__init__ = start_protected_workers


def _terminate(worker: Any) -> None:
    """In place of the SIGTERM with which torch and multiprocessing end a worker. torch would report a plain kill."""
    worker._send_signal(signal.SIGVTALRM)
    if worker.wait(_SECONDS_TO_EXIT) is None:
        worker.kill()


# What follows runs in a worker.


def _prepare_worker(users_function: Callable[[int], object] | None, worker_id: int) -> None:
    import multiprocessing

    owner = multiprocessing.parent_process()
    assert owner is not None
    # Not SIG_IGN, which the programs that a dataset starts would inherit.
    handle(STOP_SIGNALS, lambda *_: None)
    handle([signal.SIGVTALRM], lambda *_: os._exit(0))
    threading.Thread(target=_exit_after, args=(owner,), name="rla-owner", daemon=True).start()
    # torch's own watch is on the parent. A fork server dies of the signal, so then it must not count. Otherwise it is
    # needed: `owner.join` also waits for whatever the owner has forked since.
    if os.getppid() != owner.pid:
        loaded("torch.utils.data._utils.worker").ManagerWatchdog.is_alive = lambda self: True
    if users_function is not None:
        users_function(worker_id)


def _exit_after(owner: Any) -> None:
    owner.join()
    os._exit(0)
