"""Gives a new run another's checkpoint and history. The parent is only read."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rla.checkpoints import loading
from rla.checkpoints.listing import DEFAULT_NAME, Checkpoint, resumable, scan
from rla.checkpoints.store import copy_checkpoint
from rla.errors import CheckpointNotFoundError
from rla.metrics import attachments, history
from rla.metrics.rows import decode
from rla.run.resume import ResumeState, read_state
from rla.store import params, reader
from rla.store.atomic import copy_file, make_folder, sync_file
from rla.store.manifest import read_manifest
from rla.store.paths import RunPaths
from rla.text import activity

if TYPE_CHECKING:
    from rla.store.manifest_fields import ParentEntry


class Parent(NamedTuple):
    paths: RunPaths
    checkpoint: Checkpoint
    state: ResumeState

    def describe(self, fork_params: dict[str, Any]) -> ParentEntry:
        manifest = read_manifest(self.paths.log)
        own = params.flatten(manifest["params"])
        return {
            "task": self.paths.task_name(manifest.get("task")),
            "record_date": self.paths.record_date,
            "step": self.checkpoint.step,
            "params_changed": {key: own.get(key) for key in params.differences(manifest["params"], fork_params)},
        }


def find_checkpoint(paths: RunPaths, which: str | int) -> Parent:
    candidates = resumable(scan(paths.checkpoint))
    name = candidates[-1].name if candidates else DEFAULT_NAME
    return Parent(paths, *loading.load(paths.checkpoint, name, which, read_state))


def copy_from_parent(parent: Parent, log_dir: Path, checkpoint_dir: Path) -> None:
    """Afterwards the new run looks like one killed just after that checkpoint, and resumes the same way."""
    checkpoint_dir.mkdir(parents=True)
    siblings = [c for c in scan(parent.paths.checkpoint) if c.step == parent.checkpoint.step and not c.problem]
    try:
        for checkpoint in [parent.checkpoint, *(c for c in siblings if c.name != parent.checkpoint.name)]:
            copy_checkpoint(checkpoint, checkpoint_dir)
    except FileNotFoundError:
        raise CheckpointNotFoundError(
            f"The parent pruned {parent.checkpoint.stem} while it was being copied. Fork again."
        ) from None
    copy_record(parent, log_dir)


def copy_record(parent: Parent, log_dir: Path) -> None:
    """Line for line, so that the checkpoint's place in the record stays true."""
    source, state = parent.paths.log / history.RECORD_FILE, parent.state
    size = state.bookmark.size if state.bookmark else reader.retried(source, source.stat).st_size
    with activity.showing("copying the parent's rows", size):
        last_line, _ = state.rest_of_step(itertools.islice(history.lines(source), state.record_line, None))
        with (log_dir / history.RECORD_FILE).open("wb") as record:
            for line in itertools.islice(history.lines(source, on_read=activity.advance), last_line):
                record.write(line)
                if b'"event_file"' in line and (row := decode(line)):
                    _copy_attachment(parent.paths.log, log_dir, row.meta)
        sync_file(log_dir / history.RECORD_FILE)


def _copy_attachment(source_dir: Path, log_dir: Path, meta: dict[str, Any] | None) -> None:
    if (file := attachments.file_of(source_dir, meta)) and reader.exists(file):
        target = log_dir / file.relative_to(source_dir)
        make_folder(target.parent)
        copy_file(file, target)
