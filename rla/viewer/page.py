"""The page's own files and the chart library, and the HTML that loads them."""

from __future__ import annotations

import base64
import functools
import hashlib
import importlib.util
import re
from pathlib import Path
from string import Template

from rla.errors import MissingExtraError

STATIC = Path(__file__).parent / "static"
STYLE_SHEETS = ("base.css", "charts.css", "pages.css", "sweep.css")
ENTRY_MODULE = "main.js"

# The chart library adds an empty style element, and fills it through the CSS object model.
_EMPTY_STYLE = f"'sha256-{base64.b64encode(hashlib.sha256().digest()).decode()}'"


def chart_library() -> Path:
    """plotly.js as its makers ship it in their Python package, which itself is never imported."""
    spec = importlib.util.find_spec("plotly")
    file = Path(spec.origin if spec and spec.origin else "").parent / "package_data" / "plotly.min.js"
    if not file.is_file():
        raise MissingExtraError(f"{file} is missing. Run: pip install --force-reinstall plotly")
    return file


def modules() -> list[Path]:
    return sorted((STATIC / "js").glob("*.js"))


def content_policy(code: str, content: str) -> str:
    """Scripts and styles may come from `code`; images, videos and answers from `content`; nothing else at all."""
    return (
        f"default-src 'none'; script-src {code}; style-src {code} {_EMPTY_STYLE}; "
        f"img-src {content}; media-src {content}; connect-src {content}; base-uri 'none'; form-action 'none'"
    )


def render(head: str, tail: str = "") -> str:
    template = Template((STATIC / "index.html").read_text(encoding="utf-8"))
    return template.substitute(head=head, tail=tail, placeholders=_placeholders())


@functools.cache
def served_page() -> str:
    tags = [
        # First, since the first chart waits longest for it.
        '<script id="chart-library" async src="plotly.min.js"></script>',
        '<link rel="icon" href="static/icon.svg">',
        *(f'<link rel="stylesheet" href="static/{name}">' for name in STYLE_SHEETS),
        *(f'<link rel="modulepreload" href="static/js/{file.name}">' for file in modules()),
        f'<script type="module" src="static/js/{ENTRY_MODULE}"></script>',
    ]
    return render("\n".join(tags))


def _placeholders() -> str:
    """The library injects a style sheet for maps, which the policy would refuse, unless its id is taken."""
    ids = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', chart_library().read_bytes())
    return "".join(f'<template id="{name.decode()}"></template>' for name in dict.fromkeys(ids))
