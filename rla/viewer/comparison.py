"""The answer for the page that compares runs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from rla.analysis.differences import ABSENT, Comparison, Table, compare, row_of
from rla.errors import ConfigError
from rla.stored.run import StoredRun
from rla.viewer.site import Site, heading
from rla.viewer.view import View
from rla.viewer.wire import Answer, cell, logged_cell

MAX_COMPARED = 50


def diff(site: Site, view: View) -> Answer:
    """A row of a table is a name and a value per run. `shown` has the same rows as texts that can be told apart.

    `source` is from the first run to the second, and `versions` covers all.
    """
    runs = [site.run(name) for name in _names(view)]
    found = compare(runs, site.guard.holds)
    everyone = range(len(runs))
    results = {name: _masked(runs, values) for name, values in found.results.items()}
    tables = {"params": found.params, "results": results, "packages": found.packages}
    answer: Answer = {part: _values(table, everyone) for part, table in tables.items()}
    if len(found.with_packages) < 2:
        answer["packages"] = None
    return answer | {
        "runs": list(map(heading, runs)),
        "source": found.source_of_pair,
        "shown": {part: _texts(table, everyone, rounds=part == "results") for part, table in tables.items()},
        "with_packages": found.with_packages,
        "curves_compared": len(found.curves),
        "curves": _curves(found),
        "versions": [version._asdict() for version in found.versions],
        "at_resumes": [
            change._asdict() | {"params": _texts(change.params, (0, 1)), "packages": _texts(change.packages, (0, 1))}
            for change in found.at_resumes
        ],
    }


def without_source(answer: Answer) -> Answer:
    """Each file's diff becomes a number, which says no more than which diffs are equal."""
    numbers: dict[str, int] = {}

    def numbered(diffs: dict[str, str]) -> dict[str, int]:
        return {name: numbers.setdefault(text, len(numbers)) for name, text in diffs.items()}

    return answer | {
        "source": None,
        "versions": [version | {"changes": numbered(version["changes"])} for version in answer["versions"]],
        "at_resumes": [change | {"source": numbered(change["source"])} for change in answer["at_resumes"]],
    }


def _names(view: View) -> list[str]:
    names = [view.get("run"), *(view.all("other") or ())]
    if not 2 <= len(names) <= MAX_COMPARED:
        raise ConfigError(
            f"A comparison takes 2 to {MAX_COMPARED} runs, and this one has {len(names)}. "
            "Tick that many in the list of runs. For more, use its columns or the charts."
        )
    return names


def _masked(runs: Sequence[StoredRun], values: dict[int, Any]) -> dict[int, Any]:
    return {
        place: logged_cell(runs[place], value) if isinstance(value, str) else value for place, value in values.items()
    }


def _values(table: Table, places: Collection[int]) -> list[list[Any]]:
    return [[name, *(cell(values.get(place, ABSENT)) for place in places)] for name, values in table.items()]


def _texts(table: Table, places: Collection[int], rounds: bool = False) -> list[list[Any]]:
    return [[name, *map(cell, row_of(values, places, rounds))] for name, values in table.items()]


def _curves(found: Comparison) -> list[Answer]:
    curves = []
    for metric in found.differing_curves:
        parting = found.divergences.get(metric)
        curves.append({"metric": metric, "variants": found.curves[metric], **(parting._asdict() if parting else {})})
    return curves
