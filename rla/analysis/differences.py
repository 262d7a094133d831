"""What sets runs apart: parameters, results, curves, packages, source, and what changed when one was resumed."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from rla.analysis.curve_differences import Divergence, curve_variants, divergences, numbered
from rla.analysis.selecting.groups import sort_key, spell
from rla.analysis.snapshots import Guard, Snapshot, contents_key, files_of, snapshot_folders, source_changes
from rla.store.manifest import Manifest
from rla.store.params import flatten, from_json, mask_stored
from rla.stored.legacy.passwords import masked_logged
from rla.stored.logs import known_passwords
from rla.stored.run import StoredRun, manifest_of, resume_history

ABSENT = "(absent)"
SIDES = ("first", "second")

_LEAST_DIGITS, _ALL_DIGITS = 6, 17
#: Text that would pass for a value of another type.
_LIKE_A_VALUE = re.compile(r"""[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?|-?inf|nan|True|False|None|[\[{].*""", re.DOTALL)

#: By name, the value of each run, by its place among those compared. A run that lacks the name has no entry.
Table = dict[str, dict[int, Any]]


class SourceVersion(NamedTuple):
    #: The places of the runs whose latest snapshot this is.
    runs: list[int]
    #: From the first version to this one, a unified diff per file.
    changes: dict[str, str]


class ResumeChange(NamedTuple):
    """In its tables, 0 is before the resume and 1 after."""

    run: int
    attempt: int
    #: The checkpoint's. None if that is not known, or the run started over.
    step: int | None
    params: Table
    packages: Table
    source: dict[str, str]


class Comparison(NamedTuple):
    """The tables hold only what differs. Packages and source are those of each run's latest start."""

    params: Table
    results: Table
    packages: Table
    #: The places of the runs that have a record of their packages.
    with_packages: list[int]
    #: By metric that was compared, a number per run, as `curve_variants` gives it.
    curves: dict[str, list[int | None]]
    #: Of two runs, where the curves that differ part.
    divergences: dict[str, Divergence]
    #: A run without a snapshot is in none of them.
    versions: list[SourceVersion]
    at_resumes: list[ResumeChange]

    @property
    def differing_curves(self) -> list[str]:
        return [metric for metric, variants in self.curves.items() if any(variants)]

    @property
    def source_of_pair(self) -> dict[str, str] | None:
        """From the first run to the second. None if either has no snapshot."""
        changes = {run: version.changes for version in self.versions for run in version.runs}
        return changes.get(1) if 0 in changes else None


def compare(runs: Sequence[StoredRun], may_read: Guard = lambda path: True) -> Comparison:
    passwords = set().union(*map(known_passwords, runs))
    manifests = list(map(manifest_of, runs))
    environments = {place: _environment(manifest) for place, manifest in enumerate(manifests) if manifest}
    snapshots = [_snapshots(run, may_read) for run in runs]
    if len(runs) == 2:
        parted = divergences(*runs)
        curves: dict[str, list[int | None]] = {metric: [0, int(bool(at))] for metric, at in parted.items()}
    else:
        parted, curves = {}, curve_variants(runs)
    return Comparison(
        params=_differing({place: flatten(run.params) for place, run in enumerate(runs)}),
        results=_differing({place: _results(run, passwords) for place, run in enumerate(runs)}),
        packages=_differing(environments),
        with_packages=list(environments),
        curves=curves,
        divergences={metric: at for metric, at in parted.items() if at},
        versions=_versions([each[max(each)] for each in snapshots], passwords),
        at_resumes=[
            change
            for place, run in enumerate(runs)
            for change in _at_resumes(place, run, manifests[place], snapshots[place], passwords)
        ],
    )


def differences(first: StoredRun, second: StoredRun) -> dict[str, Any]:
    """As `rla diff --json` prints it. `packages` and `source` are None where a run has no record of them."""
    found = compare([first, second])
    return {
        "params": _by_side(found.params, SIDES),
        "results": _by_side(found.results, SIDES),
        "packages": _by_side(found.packages, SIDES) if len(found.with_packages) == 2 else None,
        "source": found.source_of_pair,
        "curves": {
            metric: {"step": at.step, "ended": None if at.ended is None else SIDES[at.ended]}
            for metric, at in found.divergences.items()
        },
        "curves_compared": list(found.curves),
        "at_resumes": [
            change._asdict()
            | {"run": SIDES[change.run]}
            | {part: _by_side(getattr(change, part), ("before", "after")) for part in ("params", "packages")}
            for change in found.at_resumes
        ],
    }


def spelt_apart(values: Sequence[Any], rounds: bool = False) -> list[str]:
    """Texts that differ where the values do. If it `rounds`, floats keep as many digits as that takes."""
    if all(isinstance(value, str) for value in values):
        # Such as the versions of a package.
        return [literal(value) if _is_unclear(value) else spell(value) for value in values]
    if rounds:
        distinct = len(set(map(sort_key, values)))
        for digits in range(_LEAST_DIGITS, _ALL_DIGITS):
            texts = [f"{value:.{digits}g}" if type(value) is float else literal(value) for value in values]
            # As numbers, since 1e+06 is no different from another run's 1000000.
            pairs = zip(values, texts, strict=True)
            if len({sort_key(float(text) if type(value) is float else value) for value, text in pairs}) == distinct:
                return texts
    return list(map(literal, values))


def literal(value: Any) -> str:
    """Exact. Text is quoted if it could be taken for something else."""
    text = spell(value)
    is_misleading = isinstance(value, str) and (_is_unclear(text) or _LIKE_A_VALUE.fullmatch(text))
    return f'"{text}"' if is_misleading else text


def row_of(values: Mapping[Any, Any], sides: Collection[Any], rounds: bool = False) -> list[str]:
    """One entry of a table, as a text for each of `sides`."""
    texts = dict(zip(values, spelt_apart(list(values.values()), rounds), strict=True))
    return [texts.get(side, ABSENT) for side in sides]


def _is_unclear(text: str) -> bool:
    return text in ("", ABSENT) or text != text.strip() or text.startswith('"')


def _by_side(table: Table, sides: Sequence[str]) -> dict[str, dict[str, Any]]:
    return {name: {sides[place]: value for place, value in values.items()} for name, values in table.items()}


def _differing(by_run: Mapping[int, Mapping[str, Any]]) -> Table:
    table: Table = {}
    for place, values in by_run.items():
        for name, value in values.items():
            table.setdefault(name, {})[place] = value
    return {
        name: values
        for name, values in table.items()
        if len(values) < len(by_run) or len(set(map(sort_key, values.values()))) > 1
    }


def _results(run: StoredRun, passwords: Collection[str]) -> dict[str, Any]:
    lasts = {f"last({key})": masked_logged(key, facts.get("last"), passwords) for key, facts in run.summary.items()}
    return {"status": run.status, "step": run.step, **lasts}


def _environment(manifest: Manifest) -> dict[str, Any]:
    commit = (manifest.get("git") or {}).get("commit")
    return {"python": manifest.get("python"), "git commit": commit, **(manifest.get("packages") or {})}


def _snapshots(run: StoredRun, may_read: Guard) -> dict[int, Snapshot]:
    return {attempt: files_of(folder, may_read) for attempt, folder in snapshot_folders(run).items()}


def _versions(latest: Sequence[Snapshot], passwords: Collection[str]) -> list[SourceVersion]:
    sharing: dict[int, list[int]] = {}
    for place, number in enumerate(numbered(contents_key(snapshot) or None for snapshot in latest)):
        if number is not None:
            sharing.setdefault(number, []).append(place)
    return [
        SourceVersion(places, source_changes(latest[sharing[0][0]], latest[places[0]], passwords))
        for places in sharing.values()
    ]


def _at_resumes(
    place: int, run: StoredRun, manifest: Manifest, snapshots: Mapping[int, Snapshot], passwords: Collection[str]
) -> list[ResumeChange]:
    params, packages = _changed_at_resumes(manifest, "params"), _changed_at_resumes(manifest, "packages")
    # A run that was pulled without its code lacks a snapshot.
    present = [attempt for attempt, snapshot in snapshots.items() if snapshot]
    source = {
        after: source_changes(snapshots[before], snapshots[after], passwords, ("before", "after"))
        for before, after in itertools.pairwise(present)
    }
    attempts = sorted({attempt for changes in (params, packages, source) for attempt in changes if changes[attempt]})
    steps = _resumed_from(run, manifest) if attempts else {}
    return [
        ResumeChange(place, each, steps.get(each), params.get(each, {}), packages.get(each, {}), source.get(each, {}))
        for each in attempts
    ]


def _changed_at_resumes(manifest: Manifest, key: str) -> dict[int, Table]:
    """By attempt. An earlier attempt holds the key only if the next one had another value."""
    changes = {}
    after, attempt = manifest.get(key), manifest.get("attempt") or 0
    for earlier in reversed(manifest.get("earlier_attempts") or ()):
        before = earlier.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            sides = [flatten(from_json(mask_stored(side))) if key == "params" else side for side in (before, after)]
            changes[attempt] = _differing(dict(enumerate(sides)))
            after = before
        attempt = earlier.get("attempt") or attempt - 1
    return changes


def _resumed_from(run: StoredRun, manifest: Manifest) -> dict[int, int]:
    """By attempt, the step. A start from the beginning is no resume, and then they cannot be matched."""
    steps = [resume["step"] for resume in resume_history(run).resumes]
    return dict(enumerate(steps, 2)) if len(steps) + 1 == manifest.get("attempt") else {}
