"""One benchmark's report. docs/format.md describes it."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from rla.benchmark.chrono import MultiStageChrono, Stage
from rla.benchmark.files import add_report
from rla.metrics.text_log import INFO
from rla.run import current
from rla.snapshot.environment import main_script
from rla.store import params
from rla.store.liveness import host_name
from rla.store.manifest import FORMAT_VERSION, now
from rla.store.paths import absolute, legal_name
from rla.timing.machine import gpu_name

#: They say where a benchmark ran or reported, not what it did.
NOT_WORKLOAD = frozenset({"report", "jr_id", "job_id", "vcd", "device", "device_id", "gpu_id", "local_rank"})


def make_report(
    chrono: MultiStageChrono,
    args: Any = None,
    version: str | None = None,
    batch_loss: Iterable[Any] = (),
    epoch_loss: Iterable[Any] = (),
    metrics: Mapping[str, Any] | None = None,
    remote_logger: Any = None,
) -> dict[str, Any]:
    """Prints the report, adds it to `<report>_<jr_id>.json` if there is a report path, and returns it."""
    arguments, script = params.to_json(params.as_dict(args)), main_script()
    stages = params.to_json({name: stage.to_dict() for name, stage in chrono.stages.items()})
    own = {
        "format_version": FORMAT_VERSION,
        "name": chrono.name or (script.name if script else "benchmark"),
        "version": version_of(script) if version is None and script else version,
        "unique_id": _unique_id(arguments),
        "date": now(),
        "hostname": host_name(),
        "gpu": _gpu(arguments),
        "batch_loss": list(batch_loss),
        "epoch_loss": list(epoch_loss),
        "metrics": metrics or {},
        "train_item": _throughput(chrono.stages.get("train"), arguments),
    }
    report = params.to_json({key: value for key, value in own.items() if key != "train_item" or value})
    report |= {f"stage_{name}" if name in own else name: stage for name, stage in stages.items()}
    report |= {f"arg_{key}" if key in own or key in report else key: value for key, value in arguments.items()}
    text = current.recorder.text
    text.message(INFO, json.dumps(report, indent=2))
    if base := params.as_dict(args).get("report") or os.environ.get("REPORT_PATH"):
        path = absolute(f"{base}_{legal_name(str(arguments.get('jr_id') or 0))}.json")
        try:
            add_report(path, report, text.warn)
        except OSError as error:
            text.warn(f"cannot write the report {path} ({error.strerror or error}). Choose a writable report path.")
    results = {f"{name}/avg": stage["avg"] for name, stage in stages.items() if stage["count"]}
    results |= {"train_item/avg": report["train_item"]["avg"]} if "train_item" in report else {}
    log_metrics({f"benchmark/{key}": value for key, value in results.items()}, remote_logger)
    return report


def version_of(script: Path) -> str | None:
    try:
        return hashlib.sha256(script.read_bytes()).hexdigest()
    except OSError:
        return None


def log_metrics(values: dict[str, Any], remote_logger: Any) -> None:
    if current.run and values:
        current.run.position.number_next_row()
    current.recorder.write(values)
    for name, value in values.items():
        call_remote(remote_logger, "log_metric", name, value)


def call_remote(remote_logger: Any, method: str, *arguments: Any) -> None:
    try:
        if remote_logger is not None:
            getattr(remote_logger, method)(*arguments)
    except Exception as error:
        current.recorder.text.warn_once(
            ("remote logger", method), f"the remote logger's {method} raised {error!r}. The benchmark goes on."
        )


def _unique_id(arguments: dict[str, Any]) -> str:
    workload = {key: value for key, value in arguments.items() if key not in NOT_WORKLOAD}
    return hashlib.sha256(params.canonical(workload).encode()).hexdigest()


def _throughput(train: Stage | None, arguments: dict[str, Any]) -> dict[str, Any] | None:
    if train is None:
        return None
    sizes = [1 if arguments.get(key) is None else arguments[key] for key in ("batch_size", "number")]
    if not all(isinstance(size, int | float) for size in sizes):
        current.recorder.text.warn(f"the report has no train_item: batch_size and number are {sizes}, not numbers.")
        return None
    if train.min <= 0:
        current.recorder.text.warn(
            "the report has no train_item: 'train' has no time past its warm-up. Lower skip_obs."
        )
        return None
    mean, least, most = (sizes[0] * sizes[1] / seconds for seconds in (train.avg, train.max, train.min))
    return {"avg": mean, "min": least, "max": most, "range": most - least, "unit": "items/sec"}


def _gpu(arguments: dict[str, Any]) -> str | None:
    if arguments.get("cuda") is False:
        return None
    try:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            return str(torch.cuda.get_device_name())
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
        return gpu_name(int(first)) if first.isdecimal() else None
    except Exception as error:
        current.recorder.text.warn(f"the report lacks the GPU's name ({error!r}).")
        return None
