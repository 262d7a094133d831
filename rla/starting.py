"""`rla.start`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from rla.checkpoints.retention import DEFAULT_KEEP, Retention, given_rules
from rla.config import ConfigSource, load_config
from rla.metrics.clock import TimeStepHolder
from rla.run import current
from rla.run.core import RunCore
from rla.run.entry import enter_run
from rla.run.handle import Run
from rla.run.origins.contents import undeclared_attributes
from rla.run.request import RunReference, RunRequest, as_keys
from rla.snapshot.selection import SourceOptions
from rla.store.params import as_dict
from rla.store.paths import DEFAULT_ROOT, PathLike, absolute


def start(
    task: str,
    params: Any = None,
    *,
    root: PathLike | None = None,
    config: ConfigSource = None,
    name_by: str | Iterable[str] = (),
    resume: RunReference | None = None,
    keep: int | None = DEFAULT_KEEP,
    best: str | None = None,
    keep_every: int | None = None,
    fork: RunReference | None = None,
    fork_at: str | int = "latest",
    ranks: str | None = None,
    may_change: str | Iterable[str] = (),
) -> Run:
    """Starts a run under `root` ("runs" by default) and makes it the one that `logger` writes to.

    Args:
        params: A dict, namespace or dataclass.
        config: The private YAML's path, or a dict of the same shape.
        name_by: The parameters that appear in the directory name.
        resume: A record date, or "auto": this script's newest unfinished run with equal parameters, else a new one.
        keep: How many of the latest checkpoints stay. None or 0 keeps all.
        best: Whether the checkpoint with the "max" (by default) or the "min" score stays too.
        keep_every: Every so many-th checkpoint stays for good.
        fork: A record date of this task, or any stored run, to branch from.
        fork_at: The parent's checkpoint: "latest", "best" or a step.
        ranks: Under torchrun or srun, whether the ranks share the run: "together", "separate", or by default
            "auto", which shares it among those that give the same task and parameters.
        may_change: Parameters that "auto" does not compare. A finished run goes on if one of them has changed.
    """
    rules = given_rules("keep", keep, best, keep_every)
    request = RunRequest(
        task=task,
        params=as_dict(params),
        root=absolute(DEFAULT_ROOT if root is None else root),
        config=load_config(config),
        name_by=as_keys(name_by),
        source=SourceOptions(),
        resume=resume,
        fork=fork,
        fork_at=fork_at,
        may_change=tuple(as_keys(may_change)),
        unstored=undeclared_attributes(params),
    )
    return Run(open_core(request, rules, ranks))


def open_core(request: RunRequest, rules: dict[str, Any], ranks: str | None = None) -> RunCore:
    core = enter_run(request, TimeStepHolder(), ranks=ranks)
    core.set_retention(rules, Retention(int(DEFAULT_KEEP)))
    if core.resumption:
        core.position.clock.time = core.resumption.state.next_step
    current.follow(core)
    return core
