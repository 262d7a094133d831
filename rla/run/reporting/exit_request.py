"""Finds the SystemExit that is ending the process. Python shows it to no hook, and drops it before exit handlers run.

But the interpreter does read its `code`, with no Python frame running. So that attribute is wrapped, with the same
behaviour. Before Python 3.12, `sys.exit` makes no exception object unless something catches it, so it is wrapped too.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
from typing import Any, NoReturn

#: Set once the interpreter has begun to act on it.
final: SystemExit | None = None
#: Kept so that an exit which the script catches is not mistaken for some unknown exception.
latest: SystemExit | None = None

_real_exit = sys.exit


@functools.cache
def watch() -> None:
    slot = vars(SystemExit)["code"]

    def read(request: SystemExit) -> Any:
        global final
        if sys._getframe().f_back is None:
            final = request
        return slot.__get__(request)

    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        forget_cached_lookups = ctypes.pythonapi.PyType_Modified
        (attributes,) = gc.get_referents(vars(SystemExit))
        attributes["code"] = property(read, slot.__set__, slot.__delete__, slot.__doc__)
        forget_cached_lookups(ctypes.py_object(SystemExit))


def _exit(status: Any = None, /) -> NoReturn:
    """sys.exit."""
    global latest
    try:
        _real_exit(status)
    except SystemExit as request:
        latest = request
        raise
    raise SystemExit(status)


# At import: `sys.exit(main())` looks the function up before `main` starts a run.
sys.exit = _exit
