"""Watches the run of a script under `rla check`: takes its pictures, forces its checkpoint and halts it."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from rla.checkpoints.listing import DEFAULT_NAME
from rla.config import Config
from rla.errors import UsageError
from rla.metrics.rows import STEP
from rla.run.lifecycle import OpenRun
from rla.run.opening.choice import locate
from rla.run.probing import orders as names
from rla.run.probing.orders import OWN_LOOP, Orders, Turn
from rla.run.probing.picture import SAVED, TRACKED, TRAINED, Picture, root_key
from rla.run.probing.scopes import Script, is_within_adapter
from rla.run.probing.walk import take_picture
from rla.run.probing.window import Window
from rla.run.request import RunRequest
from rla.store.manifest import FINISHED
from rla.stored.run import StoredRun

#: After this long without the kill, `rla check` itself must be gone.
_SECONDS_TO_WAIT = 20


def redirect(request: RunRequest, orders: Orders) -> RunRequest:
    """Whatever the script says, its runs go into the scratch root and are sent nowhere."""
    if request.resume and not request.resume_mode:
        raise UsageError(
            "rla check starts a run of its own, and the script asks to resume a stored one. "
            'Use resume="auto", with fork= to start from a stored checkpoint.'
        )
    # A parent is only read, so it may stay where it is.
    fork = None if request.fork is None else StoredRun(locate(request, request.fork, "fork"))
    config = Config(request.config.values | {"SEND_LOG_FILE": False}, request.config.path)
    return request._replace(root=Path(orders.root), config=config, fork=fork)


def _is_first_of_its_kind(turn: Turn, last: Turn | None) -> bool:
    """Checkpoints before a loop were only the set-up's."""
    return last is None or (last.loop == OWN_LOOP and turn.loop != OWN_LOOP)


class CheckProbe:
    """The run's loops call `between_steps`. In a script without one, each of its own checkpoints is a turn."""

    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._role = orders.role
        self._script = Script()
        self._held: dict[str, Any] = {}
        self._read_variables: Callable[[], Mapping[str, Any]] = dict
        self._window = Window(orders.steps, self._picture)
        self._turn: Turn | None = None
        #: By the name of each picture, the turn at which it was taken.
        self._taken: dict[str, Turn | None] = {}
        self._saved_names: set[str] = set()
        self._saving = DEFAULT_NAME
        #: In a script that saves for itself: the next picture is due once the step is past this one.
        self._awaits_step_after: int | None = None
        self._rows_at_checkpoint = 0
        self._beat_at = 0.0
        self._is_watching = False

    def attach(self, run: OpenRun) -> None:
        """Only the first run of the command is checked. Its other ranks only join in the checkpoint."""
        self._run = run
        if run.rank:
            return
        try:
            self._orders.file("claimed").touch(exist_ok=False)
        except FileExistsError:
            return
        self._is_watching = True
        run.observers.on_row.add(self._on_row)
        run.observers.before_save.add(self._before_save)
        run.observers.before_end.add(self._before_end)
        run.observers.on_end.add(self._on_end)
        opened = {"log": str(run.paths.log), "task": run.request.task, "asks_for_resume": bool(run.request.resume)}
        self._orders.write(names.OPENED, opened)
        if self._is_own_resume and run.resume.resumed_from is not None:
            self._await_step_after(run.resume.resumed_from)

    # What the run tells it

    def note_tracked(self, objects: Mapping[str, Any]) -> None:
        if is_within_adapter():  # it tracks stand-ins, and names its model to `note_trained`
            return
        self._held |= {root_key(TRACKED, name): obj for name, obj in objects.items()}
        if self._is_own_resume and names.AT_NEXT not in self._taken:
            self._keep(names.AT_CHECKPOINT)

    def note_variables(self, read: Callable[[], Mapping[str, Any]]) -> None:
        """`read` gives their values, which the loop keeps binding anew."""
        self._read_variables = read
        self.note_tracked({})

    def note_trained(self, model: Any) -> None:
        """An adapter saves this model."""
        self._held[root_key(TRAINED, "model")] = model

    def note_saving(self, name: str, content: Any) -> None:
        """The script is about to save `content` itself."""
        self._saving = name
        self._saved_names.add(name)
        if self._is_resumable(name):
            self._held[root_key(SAVED, name)] = content

    def between_steps(self, done: int, save: Callable[[], object]) -> None:
        """A loop has `done` steps behind it and is about to make another. `save` saves a checkpoint."""
        if not self._run.status.is_open:
            return
        turn = Turn(len(self._run.position.loop_totals), done)
        if self._is_watching:
            self._reach(turn, save)
        elif self._run.rank and turn == (self._orders.kill_at if self._role == names.KILLED else self._orders.stop_at):
            save()

    def _on_row(self, row: dict[str, Any]) -> None:
        self._on_step(row[STEP])

    # Turns

    def _reach(self, turn: Turn, save: Callable[[], object]) -> None:
        last, self._turn = self._turn, turn
        if turn == last:
            return
        if time.monotonic() > self._beat_at:
            self._beat_at = time.monotonic() + 0.2
            self._orders.file(names.PROGRESS).touch()
        if self._role == names.FIRST:
            self._scout(turn, _is_first_of_its_kind(turn, last))
            return
        if self._role == names.SECOND and _is_first_of_its_kind(turn, last):
            self._keep(names.AT_START)
        kill_at, stop_at = self._orders.kill_at, self._orders.stop_at
        assert kill_at is not None
        if self._has_checkpoint or self._is_own_resume:
            self._keep_next()
        elif turn >= kill_at or (self._role == names.RESUMED and turn.loop != OWN_LOOP):
            self._at_checkpoint(turn, save)
        if stop_at and turn >= stop_at and self._role != names.KILLED:
            self._keep(names.AT_END)
            if self._run.group and turn.loop != OWN_LOOP:
                save()  # which logs the means that still wait for other ranks
                self._halt(has_all_rows=True)
            self._halt()

    def _scout(self, turn: Turn, is_first: bool) -> None:
        if is_first:
            self._window.begin(self._keep(names.AT_START))
        self._window.add(turn, self._rows)
        if self._window.is_complete:
            self._halt(**self._window.conclude(self._keep(names.AT_END), self._rows))

    def _at_checkpoint(self, turn: Turn, save: Callable[[], object]) -> None:
        if self._role == names.KILLED:
            save()
        self._keep(names.AT_CHECKPOINT)
        self._rows_at_checkpoint = self._rows
        if turn.loop == OWN_LOOP:
            self._await_step_after(turn.done)

    def _keep_next(self) -> None:
        """The killed start gets this far past its checkpoint, so that the resume has rows to supersede."""
        if names.AT_NEXT not in self._taken and not (self._is_own_resume and self._awaits_step_after is not None):
            self._keep(names.AT_NEXT)
        if self._role == names.KILLED:
            self._halt()

    def _before_save(self) -> None:
        position, name, self._saving = self._run.position, self._saving, DEFAULT_NAME
        if not self._run.status.is_open or not self._is_resumable(name):
            return
        if not position.loop_totals:
            self._reach(Turn(OWN_LOOP, position.checkpoint_step), save=lambda: None)
        elif self._role == names.KILLED and self._has_checkpoint:
            self._keep_next()

    def _await_step_after(self, step: int) -> None:
        """A script's own loop gives no sign that its set-up is over, but for setting the step or logging."""
        self._awaits_step_after = step
        clock = self._run.position.clock

        def set_time(time: Any) -> None:
            type(clock).set_time(clock, time)
            self._on_step(clock.time)

        vars(clock)["set_time"] = set_time

    def _on_step(self, step: int) -> None:
        if self._awaits_step_after is not None and step > self._awaits_step_after and self._run.status.is_open:
            self._awaits_step_after = None
            del vars(self._run.position.clock)["set_time"]
            self._keep(names.AT_NEXT)

    def _before_end(self, status: str) -> None:
        if status != FINISHED:
            return
        if self._role == names.KILLED:
            self._halt()
        self._end = self._keep(names.AT_END)

    def _on_end(self, status: str) -> None:
        """What follows the run, such as an upload or the next seed, is no part of the check."""
        if status == FINISHED:
            self._turn = None
            self._halt(**self._window.conclude(self._end, self._rows))

    def _halt(self, **findings: Any) -> NoReturn:
        """Stands still until `rla check` kills the command with all its processes."""
        run = self._run
        run.checkpointer.wait()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        stopped = {
            "turn": self._turn,
            "step": run.position.loop_step if run.position.is_in_loop else run.position.clock.time,
            "checkpoint": run.checkpointer.last_step,
            "pictures": self._taken,
            "rows_at_checkpoint": self._rows_at_checkpoint,
            "has_all_rows": run.status.has_ended or not run.group,
            "uses_jax": "jax" in sys.modules,
        }
        self._orders.write(names.STOPPED, stopped | findings)
        time.sleep(_SECONDS_TO_WAIT)
        os._exit(1)

    # Pictures

    def _picture(self) -> Picture:
        variables = {root_key(TRACKED, name): value for name, value in self._read_variables().items()}
        return take_picture(self._script, variables | self._held)

    def _keep(self, name: str) -> Picture:
        picture = self._picture()
        self._taken[name] = self._turn
        self._orders.write(name, picture)
        return picture

    def _is_resumable(self, name: str) -> bool:
        """As a resume chooses among the names of checkpoints."""
        return name == DEFAULT_NAME or not (DEFAULT_NAME in self._saved_names or "best" in name.lower())

    @property
    def _has_checkpoint(self) -> bool:
        return names.AT_CHECKPOINT in self._taken

    @property
    def _is_own_resume(self) -> bool:
        kill_at = self._orders.kill_at
        return self._is_watching and self._role == names.RESUMED and kill_at is not None and kill_at.loop == OWN_LOOP

    @property
    def _rows(self) -> int:
        return self._run.folder.recorder.rows_written
