"""What sets two runs apart: parameters, packages, results and source."""

from __future__ import annotations

import difflib
import filecmp
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from rla.analysis.selecting.groups import sort_key
from rla.snapshot.credentials import is_credentials_file
from rla.snapshot.take import RESUMED_PREFIX
from rla.store.params import flatten
from rla.stored.legacy.passwords import masked_logged, masked_text
from rla.stored.logs import known_passwords
from rla.stored.run import StoredRun, manifest_of, shared_or_own_paths
from rla.stored.text_files import read_text

MAX_DIFF_BYTES = 1 << 20

#: By name, the first run's value and the second's. A side that lacks the name has no key.
Changes = dict[str, dict[str, Any]]


def differences(
    first: StoredRun, second: StoredRun, files_of: Callable[[StoredRun], dict[str, Path]] | None = None
) -> dict[str, Any]:
    """`packages` and `source` are None where a run has no record of them. `source` has a unified diff per file."""
    packages = [_environment(run) for run in (first, second)]
    sources = [(files_of or source_files)(run) for run in (first, second)]
    passwords = known_passwords(first) | known_passwords(second)
    return {
        "params": _changes(flatten(first.params), flatten(second.params)),
        "results": _changes(_results(first, passwords), _results(second, passwords)),
        "packages": _changes(*packages) if all(packages) else None,
        "source": _source_changes(sources[0], sources[1], passwords) if all(sources) else None,
    }


def source_files(run: StoredRun) -> dict[str, Path]:
    """The latest snapshot, by relative path. Links are passed over: they could lead anywhere."""
    snapshot = str((manifest_of(run).get("source") or {}).get("snapshot", "."))
    code = shared_or_own_paths(run).code
    folder = code / Path(snapshot).name if snapshot.startswith(RESUMED_PREFIX) else code
    files = {
        path.relative_to(folder).as_posix(): path
        for path in folder.rglob("*")
        if path.is_file() and not path.is_symlink()
    }
    return {
        name: path for name, path in files.items() if not name.startswith(RESUMED_PREFIX) and "__pycache__/" not in name
    }


def _changes(first: Mapping[str, Any], second: Mapping[str, Any]) -> Changes:
    return {
        key: {side: values[key] for side, values in (("first", first), ("second", second)) if key in values}
        for key in {**first, **second}
        if key not in first or key not in second or sort_key(first[key]) != sort_key(second[key])
    }


def _results(run: StoredRun, passwords: Collection[str]) -> dict[str, Any]:
    lasts = {f"last({key})": masked_logged(key, facts.get("last"), passwords) for key, facts in run.summary.items()}
    return {"status": run.status, "step": run.step, **lasts}


def _environment(run: StoredRun) -> dict[str, Any]:
    if not (manifest := manifest_of(run)):
        return {}
    commit = (manifest.get("git") or {}).get("commit")
    return {"python": manifest.get("python"), "git commit": commit, **(manifest.get("packages") or {})}


def _source_changes(first: dict[str, Path], second: dict[str, Path], passwords: Collection[str]) -> dict[str, str]:
    changes = {}
    for name in sorted(first | second):
        one, other = first.get(name), second.get(name)
        if one and other and filecmp.cmp(one, other, shallow=False):
            continue
        before, after = source_lines(one, passwords), source_lines(other, passwords)
        if before is None or after is None:
            changes[name] = f"{name} differs, and is binary or over {MAX_DIFF_BYTES >> 20} MB"
            continue
        names = (f"first/{name}" if one else "/dev/null", f"second/{name}" if other else "/dev/null")
        diff = "\n".join(difflib.unified_diff(before, after, *names, lineterm=""))
        changes[name] = diff or f"{name} differs only in line endings, encoding, a password or being there"
    return changes


def source_lines(path: Path | None, passwords: Collection[str]) -> list[str] | None:
    """Without passwords. None for a file that is binary or too large."""
    if path is None:
        return []
    if path.stat().st_size > MAX_DIFF_BYTES:
        return None
    text = read_text(path, MAX_DIFF_BYTES)
    if "\0" in text:
        return None
    if is_credentials_file(Path(*path.parts[-2:])):
        return ["(not shown: such a file holds secrets)"]
    return masked_text(text, passwords, path.name).splitlines()
