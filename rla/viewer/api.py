"""The endpoints of the page, by name."""

from __future__ import annotations

from collections.abc import Callable

from rla.errors import RlaError
from rla.stored.legacy.passwords import masked_text
from rla.viewer import charts, overview, run_parts, scores, sweeps
from rla.viewer.site import Site
from rla.viewer.view import View
from rla.viewer.wire import Answer

ENDPOINTS: dict[str, Callable[[Site, View], Answer]] = {
    answer.__name__: answer for module in (overview, charts, scores, run_parts, sweeps) for answer in module.ENDPOINTS
}


def ask(site: Site, name: str, view: View) -> Answer:
    """A mistyped filter or a damaged file is an answer too, which the page shows in place."""
    try:
        return ENDPOINTS[name](site, view)
    except RlaError as error:
        return {"error": masked_text(str(error))}
    except OSError as error:
        return {"error": unreadable(error)}


def unreadable(error: OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return "A file is gone. Its run may just have been moved or removed: see the list of runs."
    return f"A file cannot be read ({error.strerror}). Check its permissions."
