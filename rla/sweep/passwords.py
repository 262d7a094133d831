"""Keeps secrets out of a sweep's own files, and gets them to its trials."""

from __future__ import annotations

import contextlib
import io
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rla.config import load_config
from rla.errors import ConfigError
from rla.snapshot.credentials import is_credentials_file
from rla.snapshot.environment import learn_environment
from rla.store import reader
from rla.store.atomic import replacing
from rla.sweep.space import Trial
from rla.text.redaction import MASK, learn, redact_bytes, secrets_in_file
from rla.text.redaction.commands import mask_command, secrets_of

#: A JSON list of the commands' secret words. Slurm copies the launcher's environment to its jobs.
VARIABLE = "RLA_SWEEP_SECRETS"

_BLOCK_BYTES = 1 << 20


def learn_passwords(files: Iterable[Path]) -> None:
    """From now on this process masks what these private YAMLs and files of secrets hold."""
    for file in files:
        if is_credentials_file(Path(*file.parts[-2:])):
            with contextlib.suppress(OSError):
                learn(secrets_in_file(reader.read_bytes(file, _BLOCK_BYTES), file.name))
        # What is wrong with the file is for the script to report.
        with contextlib.suppress(ConfigError), contextlib.redirect_stderr(io.StringIO()):
            load_config(file)


def holds_secrets(masked_command: Sequence[str], trial: Trial) -> bool:
    """Quick, as a sweep may have 100,000 trials. `masked_command` is the one that they share."""
    return MASK in str(masked_command) or MASK in str(trial.params)


def as_stored(masked_command: Sequence[str], trial: Trial) -> Trial:
    return trial._replace(command=mask_command(trial.command)) if holds_secrets(masked_command, trial) else trial


@contextlib.contextmanager
def in_environment(masked_command: Sequence[str], trials: Sequence[Trial]) -> Iterator[list[Trial]]:
    """The trials with a numbered mask for each secret word, for jobs that are stored until they run."""
    numbers: dict[str, int] = {}

    def hidden(trial: Trial) -> Trial:
        words = [
            word if word == masked else f"\0{numbers.setdefault(word, len(numbers))}"  # no real word has a NUL
            for word, masked in zip(trial.command, as_stored(masked_command, trial).command, strict=True)
        ]
        return trial._replace(command=words)

    without_secrets = list(map(hidden, trials))
    if numbers:
        os.environ[VARIABLE] = json.dumps(list(numbers))
    try:
        yield without_secrets
    finally:
        os.environ.pop(VARIABLE, None)


def from_environment(trial: Trial) -> Trial:
    """Undoes `in_environment`, in the job."""
    words = json.loads(os.environ.pop(VARIABLE, "[]"))
    try:
        return trial._replace(command=[words[int(word[1:])] if word[:1] == "\0" else word for word in trial.command])
    except IndexError:
        raise ConfigError(
            f"The command's secrets travel in the variable {VARIABLE}, which this job did not get. "
            "Launch the sweep again with --option export=ALL."
        ) from None


def mask_file(file: Path, command: Sequence[str]) -> None:
    """For what `command` printed."""
    learn(secrets_of(command))
    learn_environment()
    with contextlib.suppress(OSError):
        if all(redact_bytes(block) == block for block in _blocks(file)):
            return
        with replacing(file) as masked:
            masked.writelines(map(redact_bytes, _blocks(file)))


def _blocks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            yield block + stream.readline(_BLOCK_BYTES)
