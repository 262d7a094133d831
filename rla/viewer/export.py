"""The page as one file that needs no server: its code, and the answers for one view."""

from __future__ import annotations

import base64
import functools
import gzip
import json
import secrets

from rla.viewer import page, wire
from rla.viewer.report_answers import CARRIED, answers
from rla.viewer.run_parts import media_file
from rla.viewer.site import Site
from rla.viewer.view import View
from rla.viewer.wire import Answer

MAX_MEDIA_BYTES = 15 << 20


def report(site: Site, view: View) -> bytes:
    stored = answers(site, view)
    _add_media(site, stored["runs"], view.all(f"{CARRIED}media") or [])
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
    tail = [
        f'<script type="text/plain" id="report">{_packed(wire.encode(stored))}</script>',
        f'<script type="text/plain" id="packed-library" nonce="{nonce}">{_packed_library()}</script>',
        f'<script type="module" nonce="{nonce}">import "rla/{page.ENTRY_MODULE}";</script>',
    ]
    return page.render("\n".join(head), "\n".join(tail)).encode()


def _packed(content: bytes) -> str:
    return base64.b64encode(gzip.compress(content, 4)).decode()


@functools.cache
def _packed_library() -> str:
    return _packed(page.chart_library().read_bytes())


def _add_media(site: Site, pages: dict[str, Answer], on_screen: list[str]) -> None:
    """The files on screen first, then every key's latest, then the ones before, for as long as they fit."""
    queue = [
        (-1 if file["name"] in on_screen else age, name, file)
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


def _import_map() -> str:
    """A module in a data URL has no folder, so its neighbours get names of their own."""
    imports = {
        f"rla/{file.name}": _data_url("text/javascript", file.read_bytes().replace(b' from "./', b' from "rla/'))
        for file in page.modules()
    }
    return json.dumps({"imports": imports})


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
