"""Asks the web application what the page would, without a browser."""

import base64
import gzip
import json
import re
from pathlib import Path

from rla.viewer.server import create_app
from rla.viewer.site import Site, run_id

TOKEN = "the-token"
RUN_QUESTIONS = ("about", "log", "output", "system", "timing", "media", "sources", "overview")


class Viewer:
    def __init__(self, root="runs", date=None):
        self.site = Site(Path(root).absolute(), date)
        self.client = create_app(self.site, TOKEN).test_client()

    def get(self, path, **view):
        view = {name: run_id(value) if hasattr(value, "record_date") else value for name, value in view.items()}
        return self.client.get(f"/{TOKEN}/{path}", query_string=view, buffered=True)

    def ask(self, question, **view):
        response = self.get(f"api/{question}", **view)
        assert response.status_code == 200, response.text
        return response.json

    def everything(self, first, second):
        """All that can be learnt of the root and two of its runs, as one text."""
        answers = [self.ask(question) for question in ("root", "table", "overview")]
        answers += [self.ask("diff", run=first, other=second), stored_in(self.get("report.html").text)]
        for run in (first, second):
            answers += [self.ask(question, run=run) for question in RUN_QUESTIONS]
            answers += [
                self.ask("source", run=run, name=name) for name in self.ask("sources", run=run).get("names", ())
            ]
        return json.dumps(answers)


def stored_in(report):
    return json.loads(gzip.decompress(base64.b64decode(re.search(r'id="report">([^<]*)', report)[1])))
