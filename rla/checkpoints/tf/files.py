"""Gives TensorFlow paths it can use, whatever the data root is called."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rla.checkpoints.listing import Checkpoint
from rla.runtime import process
from rla.runtime.extras import require
from rla.state.handlers.tensorflow import PATTERN_CHARACTERS, plain_temporary_directory
from rla.store.atomic import write_atomically


@contextlib.contextmanager
def writable(prefix: Path) -> Iterator[str]:
    if not PATTERN_CHARACTERS & set(str(prefix)):
        yield str(prefix)
        return
    temporary = plain_temporary_directory()
    alias = temporary / "staging"
    try:
        try:
            alias.symlink_to(prefix.parent, target_is_directory=True)
        except OSError:  # Windows, without the right to make links
            alias.mkdir()
        yield str(alias / prefix.name)
        if not alias.is_symlink():
            shutil.copytree(alias, prefix.parent, dirs_exist_ok=True)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


def readable(checkpoint: Checkpoint) -> str:
    """A prefix that stays valid until exit: TensorFlow reads an optimizer's slots when they are created."""
    paths = [checkpoint.path(name) for name in checkpoint.files]
    if all(path.parent == checkpoint.folder for path in paths) and not PATTERN_CHARACTERS & set(str(checkpoint.folder)):
        return str(checkpoint.folder / checkpoint.stem)
    temporary = plain_temporary_directory()
    process.at_exit(shutil.rmtree, temporary, ignore_errors=True)
    for path in paths:
        try:
            (temporary / path.name).symlink_to(path)
        except OSError:
            shutil.copyfile(path, temporary / path.name)
    return str(temporary / checkpoint.stem)


def read_arrays(checkpoint: Checkpoint) -> dict[str, Any]:
    reader = require("tensorflow").train.load_checkpoint(readable(checkpoint))
    names = [name for name in reader.get_variable_to_shape_map() if name != "_CHECKPOINTABLE_OBJECT_GRAPH"]
    return {name.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE"): reader.get_tensor(name) for name in sorted(names)}


def point_to_latest(checkpoint: Checkpoint) -> None:
    """For `tf.train.latest_checkpoint`. The path is relative, so the root can move."""
    line = f"model_checkpoint_path: {json.dumps(checkpoint.stem, ensure_ascii=False)}\n"
    with contextlib.suppress(OSError):
        write_atomically(checkpoint.folder / "checkpoint", line.encode())
