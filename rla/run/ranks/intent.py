"""Whether two ranks mean the same run."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from rla.errors import DamagedError
from rla.run.ranks.exchange import Message
from rla.run.ranks.launch import TOGETHER, Launch, process_group
from rla.run.request import RunRequest
from rla.store import finder, params, reader
from rla.store.manifest import FINISHED, read_manifest

_RANK_KEYS = {"rank", "local_rank", "global_rank", "node_rank", "group_rank", "process_index", "local_process_index"}
_DEVICE_KEYS = {"device", "device_id", "gpu", "gpu_id"}


def describe(request: RunRequest, launch: Launch, mode: str) -> Message:
    origins = (request.resume, request.fork)
    return {
        "task": request.task,
        "params": _comparable(params.to_json(request.params), (launch.rank, launch.local_rank)),
        "origin": [str(getattr(origin, "record_date", origin or "auto")) for origin in origins],
        "insists": mode == TOGETHER,
        "has_group": process_group() == (launch.rank, launch.size),
    }


def is_same_run(one: Message, other: Message) -> bool:
    if one["insists"] or other["insists"]:
        return True
    # Ranks of one process group train one model, whatever seed each was given.
    is_one_group = one["has_group"] or other["has_group"]
    return one["task"] == other["task"] and (is_one_group or not differences(one, other))


def differences(one: Message, other: Message) -> list[str]:
    names = {"task": "the task", "origin": "the run to resume or fork"}
    keys = [key for key in one["params"] | other["params"] if one["params"].get(key) != other["params"].get(key)]
    return [name for field, name in names.items() if one[field] != other[field]] + keys


def would_resume_shared_run(request: RunRequest, intent: Message) -> bool:
    """Alone, a rank would go on as rank 0 of that run, and its next checkpoints would drop the others' state."""

    def fixed(values: Message) -> Message:
        return {key: value for key, value in values.items() if not request.is_free_to_change(key)}

    for paths in finder.list_runs(request.root, request.task) if request.resume else ():
        with contextlib.suppress(FileNotFoundError, DamagedError, reader.PrivateError):
            manifest = read_manifest(paths.log)
            stored = _comparable(manifest.get("params_at_start") or manifest["params"], (0,))
            is_open_to_auto = manifest["status"] != FINISHED and fixed(stored) == fixed(intent["params"])
            if manifest.get("ranks", 1) > 1 and (is_open_to_auto or paths.record_date == intent["origin"][0]):
                return True
    return False


def _comparable(values: Mapping[str, Any], own_numbers: tuple[int, ...]) -> dict[str, Any]:
    """Without what only says where a rank runs."""

    def says_where(key: str, value: object) -> bool:
        # A `rank` that is some other number is a hyper-parameter, such as LoRA's.
        name = key.rpartition(".")[2].lower()
        return name in _DEVICE_KEYS or (name in _RANK_KEYS and (name != "rank" or value in own_numbers))

    return {key: params.canonical(value) for key, value in params.flatten(values).items() if not says_where(key, value)}
