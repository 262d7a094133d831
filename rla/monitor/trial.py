"""`save_progress`: a run's latest values in `trial.yaml`, and on request at the top of the script."""

from __future__ import annotations

import codecs
import os
import re
import shutil
import weakref
from pathlib import Path
from typing import Any

from rla.errors import UsageError
from rla.run import current
from rla.run.lifecycle import OpenRun
from rla.snapshot.git import Repository
from rla.store.atomic import replacing, write_atomically
from rla.store.manifest import FORMAT_VERSION, now
from rla.store.paths import PathLike, absolute
from rla.text import notices
from rla.text.redaction import redact

TRIAL_FILE = "trial.yaml"
#: Starts every line that rla writes into a script, and no other line is ever touched.
MARK = b"# rla| "
MAX_COMMENT_VALUES = 50

_STAYS_ON_TOP = re.compile(rb"#!|[ \t\f]*#.*?coding[:=]")

#: The script of each run that opted in when it started.
scripts: weakref.WeakKeyDictionary[OpenRun, Path] = weakref.WeakKeyDictionary()


def save_progress(script: PathLike | None = None) -> None:
    """Writes the latest value of each metric to `trial.yaml`, and as a comment into `script` if one is given."""
    import yaml

    if (run := current.run) is None:
        raise UsageError("There is no run to save the progress of. Call rla.start() or Experiment.start() first.")
    if not run.status.is_open or not run.folder.is_recording or run.resume.is_finished:
        return
    latest = {redact(key): summary["last"] for key, summary in run.folder.flush().items()}
    trial = {
        "format_version": FORMAT_VERSION,
        "task": redact(run.request.task),
        "record_date": run.paths.record_date,
        "saved": now(),
        "step": run.position.clock.time,
        "progress": latest,
    }
    target = run.folder.journal.path.with_name(TRIAL_FILE)
    try:
        write_atomically(target, yaml.safe_dump(trial, sort_keys=False, allow_unicode=True, encoding="utf-8"))
        if path := scripts.get(run) if script is None else absolute(script):
            _annotate(target := Path(os.path.realpath(path)), trial)
    except OSError as error:
        run.folder.text.warn_once(target, f"save_progress cannot write {target} ({error.strerror}).")


def check_committed(script: Path) -> None:
    """Raises if tracked files have uncommitted changes. The comment that `save_progress` writes is not one."""
    script = Path(os.path.realpath(script))
    repository = Repository.around(script.parent, notices.warn)
    state, diff = repository.state([]) if repository else ({}, b"")
    if repository is None or state["dirty"] is None:
        notices.warn(f"check_repo_dirty finds no git commit to compare {script.name} with. The run goes on.")
    elif state["dirty"] and (repository.state([script])[0]["dirty"] or _changes_code(diff)):
        raise UsageError(
            f"The repository {repository.top} has uncommitted changes. Commit them, or pass check_repo_dirty=False."
        )


def _changes_code(diff: bytes) -> bool:
    lines = diff.partition(b"\n@@")[2].replace(codecs.BOM_UTF8, b"").splitlines()
    before, after = (
        [line[1:] for line in lines if line[:1] in (sign, b" ") and not line.startswith(MARK, 1)]
        for sign in (b"-", b"+")
    )
    return not lines or before != after


def _annotate(script: Path, trial: dict[str, Any]) -> None:
    source = script.read_bytes()
    if b"\0" in source or not os.access(script, os.W_OK):
        raise OSError(0, "it is read-only, or not Python source")
    bom = codecs.BOM_UTF8 if source.startswith(codecs.BOM_UTF8) else b""
    lines = [line for line in source[len(bom) :].splitlines(keepends=True) if not line.startswith(MARK)]
    newline = ending[0] if (ending := re.search(rb"\r\n|\r|\n", source)) else b"\n"
    at = max((index + 1 for index, line in enumerate(lines[:2]) if _STAYS_ON_TOP.match(line)), default=0)
    # No text of the user's in the first two lines, where "coding:" would name the file's encoding.
    comment = [f"run: {trial['record_date']}", f"step: {trial['step']}"]
    comment += [f"{key}: {value}"[:200] for key, value in list(trial["progress"].items())[:MAX_COMMENT_VALUES]]
    top = b"".join(line.rstrip(b"\r\n") + newline for line in lines[:at])
    with replacing(script, durable=True) as file:
        file.write(bom + top + b"".join(MARK + text.encode("unicode_escape") + newline for text in comment))
        file.writelines(lines[at:])
        shutil.copymode(script, file.name)
