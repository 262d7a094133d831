"""The type of each field of `run.json`. Any may be absent, and unknown ones are let through."""

from __future__ import annotations

import contextlib
from typing import Annotated, Any, Literal, TypedDict

import msgspec

_Count = Annotated[int, msgspec.Meta(ge=1)]


class _Origin(TypedDict):
    record_date: str
    step: int | None


class ParentEntry(_Origin, total=False):
    task: str
    params_changed: dict[str, Any]


class BatchEntry(TypedDict):
    #: The folder of the task under which the batch last trained, and its day and name there.
    task: str
    place: str
    #: The run's place among the batch's `size` members.
    index: int
    size: int


class _Masking(TypedDict, total=False):
    as_written: list[int]
    checksum: str


class SourceEntry(TypedDict, total=False):
    snapshot: str | None
    script: str | None
    masked: list[str]
    masking: dict[str, _Masking]


class ProcessEntry(TypedDict, total=False):
    machine: str
    pid: int
    started: str | None


class ImportEntry(TypedDict, total=False):
    #: The name of the folder that was first imported.
    folder: str
    #: The parameters that `--name` and `--set` last gave.
    from_name: dict[str, Any]
    set: dict[str, Any]


class _Attempt(TypedDict, total=False):
    attempt: int | None
    status: str | None
    #: Only if the next attempt had others.
    params: Any


class SmallFields(TypedDict, total=False):
    """Those that are quick to decode, even for thousands of runs."""

    format_version: int
    rla: str
    task: str
    record_date: str
    params: dict[str, Any]
    params_at_start: dict[str, Any]
    param_attributes: dict[str, Any]
    identity: dict[str, Any]
    pruned: bool
    #: Whether the current history has one. Runs of earlier versions do not say.
    has_checkpoint: bool
    parent: ParentEntry | None
    batch: BatchEntry
    imported: ImportEntry
    sweep: dict[str, Any] | None
    rerun_of: dict[str, Any] | None
    #: It ran under `rla run`, or a sweep's `--capture`.
    captured: bool
    #: The parameters that only its trial gave it. A rerun or a resume must give them again.
    trial_params: list[str]
    #: What `wandb.finish` said while the run stayed open. It counts if the process then dies without a word.
    declared_status: Literal["finished", "failed"]
    #: What `wandb.init` was given: `id`, `entity`, `group` and `job_type`. `assigned` lists the summary's own keys.
    wandb: dict[str, Any]
    status: str
    traceback: str | None
    start: str
    end: str | None
    heartbeat: str
    attempt: _Count
    attempt_start: str
    host: str
    process: ProcessEntry | None
    ranks: _Count
    command: list[str] | None
    python: str | None
    git: dict[str, Any] | None
    source: SourceEntry | None
    launch: dict[str, Any] | None
    step: int | None
    summary: dict[str, dict[str, Any]] | None
    #: How many bytes of `log.txt` come from attempts that did not write `resumes.jsonl`. Absent if all do.
    log_bytes_before_resumes: int


class Manifest(SmallFields, total=False):
    packages: dict[str, Any] | None
    earlier_attempts: list[_Attempt]


def wrong_fields(manifest: dict[str, Any]) -> dict[str, str]:
    """By name, what is wrong."""
    with contextlib.suppress(msgspec.ValidationError, UnicodeEncodeError):
        msgspec.convert(manifest, Manifest)
        return {}
    wrong = {}
    for name in manifest.keys() & Manifest.__annotations__.keys():
        try:
            msgspec.convert({name: manifest[name]}, Manifest)
        except msgspec.ValidationError as error:
            wrong[name] = str(error).replace("`$.", "`")
        except UnicodeEncodeError:
            wrong[name] = f"A key that is not text - at `{name}`"
    return wrong
