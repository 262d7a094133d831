"""The `rla push` and `rla pull` commands that messages suggest."""

from __future__ import annotations

import shlex

from rla.store.paths import PathLike, RunPaths


def command_for(verb: str, run: RunPaths, config_file: PathLike | None, *options: str) -> str:
    words = ["rla", verb]
    if config_file:
        words += ["--config", str(config_file)]
    words += ["--root", str(run.root), "--task", run.task_folder, "--date", run.record_date]
    return shlex.join([*words, *options])
