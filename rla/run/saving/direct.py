"""Checkpoints that the program saves and loads itself, as opposed to tracked ones."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rla.checkpoints import formats, loading
from rla.checkpoints.listing import STATE_SUFFIX
from rla.checkpoints.store import check_name
from rla.metrics.rows import STEP
from rla.run.core import RunCore
from rla.run.saving.resume_state import resumable


def save(
    core: RunCore,
    model_dict: Any,
    name: str,
    related: Mapping[Any, Any] | None = None,
    score: float | None = None,
) -> None:
    """On disk when it returns."""
    core.check_can_save("save_checkpoint")
    check_name(name)
    framework = core.request.config.framework
    write = _leave_to_rank_zero if core.rank else formats.writer_for(model_dict, framework, core.saver.sessions)
    core.saver.wait()
    core.resumption = None
    core.description.custom_data |= {**(related or {}), STEP: core.position.clock.time}
    custom_data = core.description.pack_custom_data()
    core.saver.prepare(name, write, score, custom_data, layout={})()
    core.description.write_archive(custom_data)


def _leave_to_rank_zero(prefix: Path) -> str:
    return ""


def load(core: RunCore, name: str, which: Any, into: Mapping[str, Any] | None) -> tuple[int, Any]:
    """In a resumed run, training goes on from the newest checkpoint once that is loaded, else from the last loaded."""
    core.saver.wait()
    read = functools.partial(formats.read, into=into, session_saver=core.saver.sessions)
    checkpoint, payload = loading.load(core.paths.checkpoint, name, which, read)
    resumption, newest = core.resumption, core.newest_checkpoint
    if (
        resumption
        and newest
        and core.is_open
        and core.position.clock.time <= resumption.state.next_step
        and checkpoint in resumable([newest, checkpoint])
        and checkpoint.stem + STATE_SUFFIX in checkpoint.files
    ):
        if checkpoint.stem != resumption.checkpoint.stem:
            core.folder.text.note(f"the run goes on from {checkpoint.stem}. Later rows are superseded.")
            resumption = core.go_back_to(checkpoint)
        resumption.settle()
        resumption.allow_step_again()
        core.position.clock.time = resumption.state.step
        if checkpoint.stem == newest.stem:
            core.resumption = None
    return checkpoint.step, payload
