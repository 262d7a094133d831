"""The page as one file that needs no server: its code, and the answers for one view."""

from __future__ import annotations

import base64
import gzip
import json
import re
import secrets
from datetime import datetime

from rla.analysis.progress import with_progress
from rla.errors import RunNotFoundError
from rla.viewer import overview, page, wire
from rla.viewer.api import ask
from rla.viewer.run_parts import media_file
from rla.viewer.site import MAX_LINES, Site, run_id
from rla.viewer.view import View
from rla.viewer.wire import Answer

MAX_METRICS = 100
MAX_MEDIA_BYTES = 15 << 20

_RUN_PARTS = ("about", "log", "output", "system", "timing", "media")


def report(site: Site, view: View) -> bytes:
    data = base64.b64encode(gzip.compress(wire.encode(_answers(site, view)), 3)).decode()
    # Drawn after the content is fixed, so nothing in the content can carry it.
    nonce = secrets.token_urlsafe(18)
    policy = page.content_policy(f"'nonce-{nonce}'", "data:")
    style = "".join((page.STATIC / name).read_text(encoding="utf-8") for name in page.STYLE_SHEETS)
    head = [
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        f'<link rel="icon" href="{_data_url("image/svg+xml", (page.STATIC / "icon.svg").read_bytes())}">',
        f'<style nonce="{nonce}">{style}</style>',
        f'<script type="importmap" nonce="{nonce}">{_import_map()}</script>',
    ]
    library = re.sub(r"(?i)<(?=/script|!--)", r"\\x3C", page.chart_library().read_text(encoding="utf-8"))
    tail = [
        f'<script type="text/plain" id="report">{data}</script>',
        f'<script nonce="{nonce}">{library}</script>',
        f'<script type="module" nonce="{nonce}">import "rla/{page.ENTRY_MODULE}";</script>',
    ]
    return page.render("\n".join(head), "\n".join(tail)).encode()


def _answers(site: Site, view: View) -> Answer:
    # The file zooms and hides lines by itself.
    whole = view.having(run=None, other=None, xlim=None, hide=None).with_panels()
    whole.curve_options(2)
    grouping = site.grouping(whole)
    if not grouping.runs:
        raise RunNotFoundError(f"No run in {site.root} matches. Check the root, task, date and filter.")
    x = overview.x_axis(site, whole)
    metrics = view.searched(overview.chartable(grouping))
    modes = {"grouped": whole.having(each=None), "each": whole.having(each="1")}
    newest = [run_id(run) for run in grouping.runs[-MAX_LINES:]]
    pages = {name: {part: ask(site, part, View((("run", name),))) for part in _RUN_PARTS} for name in newest}
    return {
        "view": view.having(run=None, other=None, page="scores" if view.get("page") == "scores" else None).query,
        "written": datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        "root": overview.summary_of(site, grouping.runs) | {"path": site.root.name},
        "table": overview.table_of(grouping, whole),
        "overview": {
            mode: overview.overview(site, each) | {"metrics": metrics[:MAX_METRICS], "metric_count": len(metrics)}
            for mode, each in modes.items()
        },
        "scores": ask(site, "scores", whole.having(hide=view.all("hide"), metric=view.get("metric") or metrics[:1])),
        "curves": [
            [name, {mode: ask(site, "curves", each.having(metric=name, x=x)) for mode, each in modes.items()}]
            for name in with_progress(metrics[:MAX_METRICS], "Drawing charts")
        ],
        "runs": _with_media(site, pages),
    }


def _with_media(site: Site, pages: dict[str, Answer]) -> dict[str, Answer]:
    """Every key's latest file first, then the ones before, for as long as they fit."""
    queue = [
        (age, name, file)
        for name, parts in reversed(pages.items())
        for key in parts["media"].get("keys", ())
        for age, file in enumerate(reversed(key["files"]))
    ]
    room = MAX_MEDIA_BYTES
    for _, name, file in sorted(queue, key=lambda item: item[0]):
        try:
            path = media_file(site, View().having(run=name, name=file["name"]))
            if path.stat().st_size <= room:
                content = path.read_bytes()
                room -= len(content)
                file["url"] = _data_url(file["type"], content)
        except OSError:
            continue
    return pages


def _import_map() -> str:
    """A module in a data URL has no folder, so its neighbours get names of their own."""
    imports = {
        f"rla/{file.name}": _data_url("text/javascript", file.read_bytes().replace(b' from "./', b' from "rla/'))
        for file in page.modules()
    }
    return json.dumps({"imports": imports})


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
