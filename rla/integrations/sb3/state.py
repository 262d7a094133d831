"""Everything that decides how `learn` goes on: the model, its buffers, its environments and the other callbacks.

The state engine saves and restores them. A model has a tracker of its own, since it is restored later than the run's
objects are, and again at each call of `learn` that a resume passes through.
"""

from __future__ import annotations

import contextlib
import copy
import io
import operator
import pickle
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy
import torch
from stable_baselines3.common.callbacks import CallbackList
from stable_baselines3.common.vec_env import DummyVecEnv

from rla.checkpoints import pickles
from rla.integrations.sb3 import buffers
from rla.integrations.sb3.parts import Part, find_callbacks, set_aside
from rla.integrations.sb3.settings import argument_names
from rla.integrations.training import Training
from rla.state import kinds
from rla.state.matching import restoring
from rla.state.problems import Problem
from rla.state.snapshot import Snapshot
from rla.state.tracker import Restorer, Tracker

_OF_THIS_CALL = ("start_time", "_total_timesteps", "_num_timesteps_at_start")
_SCHEDULES = ("lr_schedule", "exploration_schedule")
_ARGUMENTS_WITH_STATE = ("policy", "env", "action_noise")
#: With its arrays, each rollout starts by resetting these.
_OF_ONE_ROLLOUT = ("pos", "full", "generator_ready")
_PENDING = ("name_to_value", "name_to_count", "name_to_excluded")
_LARGE_BYTES = 1 << 16


class ModelState:
    """One for all calls of a model's `learn` in a run."""

    def __init__(self, model: Any, training: Training) -> None:
        self._model, self._run = model, training.run
        self._tracker = Tracker()
        self._setting_names = [name for name in argument_names(model) if name not in _ARGUMENTS_WITH_STATE]
        self._setting_names += _SCHEDULES
        self._parts = {"model": Part(model, _OF_THIS_CALL, self._setting_names)}
        #: The labels of the parts of the present call.
        self._current: list[str] = []
        #: The callbacks and environment that were new in it.
        self._brought: set[str] = set()
        #: Made after some training, which a resume skips. So the script may give them other numbers than it did.
        self._late: set[str] = set()
        self._buffer_label: str | None = None
        self._networks: dict[str, Any] = {}

    def begin_call(self, root_callback: Any, not_state: Mapping[int, Collection[str]], is_retry: bool) -> None:
        """Notes the parts and their settings. `not_state` has more attributes to leave alone, by a callback's id."""
        model = self._model
        self._drop_failed_call(is_retry, kept=[model.env, *find_callbacks(root_callback)])
        known = set(self._parts)
        self._current, self._buffer_label = [], None
        # The outermost list comes last, so that another one around it changes no label.
        found = find_callbacks(root_callback)
        lists = [one for one in found if isinstance(one, CallbackList)]
        for callback in [one for one in found if not isinstance(one, CallbackList)] + lists[::-1]:
            own = ["callbacks"] if isinstance(callback, CallbackList) else not_state.get(id(callback), ())
            if kinds.kind_of(callback) is not kinds.HANDLE:
                self._note(type(callback).__name__, callback, ["locals", "globals", *own])
        self._note("model.env", model.env, ())
        self._brought = self._parts.keys() - known
        if len(self._run.position.loop_totals) > 1:
            self._late |= self._brought
        replay, rollout = getattr(model, "replay_buffer", None), getattr(model, "rollout_buffer", None)
        if kinds.kind_of(replay) is kinds.OBJECT:
            self._buffer_label = self._note("model.replay_buffer", replay, buffers.names_of_transitions(replay))
        if kinds.kind_of(rollout) is kinds.OBJECT:
            self._note("model.rollout_buffer", rollout, [*buffers.names_of_step_arrays(rollout), *_OF_ONE_ROLLOUT])

    def track(self) -> None:
        """Once all callbacks have started. Names whatever this call has brought."""
        tracker = self._tracker
        with self._only_state():
            if tracker.is_empty:
                self._track_model()
            self._add({label: self._parts[label].get() for label in self._current if label not in tracker.objects})
        # A part of an earlier call keeps its name, and is saved for as long as the script holds it.
        for label, part in self._parts.items():
            tracker.objects[label] = part.get() if label in ("model", *self._current) else None

    def capture(self) -> dict[str, Any]:
        """Refers to the live rows of the replay buffer: the run makes the one copy."""
        model, normalize = self._model, self._model.get_vec_normalize_env()
        self._networks.update(_networks(model))
        with self._only_state():
            snapshot = self._tracker.capture()
        packed = pack(snapshot)
        is_hollow = snapshot.is_deep or snapshot.packs  # its shells are filled only by loading
        payload = unpack(packed).payload if is_hollow else snapshot.payload
        of_env = [problem for problem in snapshot.problems if _is_in_environment(problem)]
        self._run.resume.record_problems([problem for problem in snapshot.problems if problem not in of_env])
        prefix = f"the state of {_name_of(model.env)} cannot be saved, so a resume starts new episodes: "
        self._run.resume.record_problems(of_env, prefix)
        rows, size = {}, None
        if self._buffer_label:
            buffer = self._parts[self._buffer_label]
            rows, size = buffers.filled_rows(buffer.get(), buffer.not_state), buffer.get().buffer_size
        return {
            "num_timesteps": model.num_timesteps,
            "parameters": payload["parameters"],
            # For users, as `VecNormalize.save` writes it.
            "vec_normalize": pickle.dumps(normalize) if normalize else None,
            "replay_buffer": rows,
            "replay_buffer_of": (self._buffer_label, size),
            "objects": packed,
            "unchanged": {label: part.unchanged_settings() for label, part in self._parts.items()},
            "pending_logs": self._pending_logs(),
            "needs_new_episodes": bool(of_env),
        }

    def restore(self, saved: Mapping[str, Any], training: Training) -> None:
        label, size = saved["replay_buffer_of"]
        if label in self._current:
            buffer = self._parts[label].get()
            with restoring(label):
                buffers.check_size(buffer.buffer_size, size)
                buffers.put_rows(buffer, saved["replay_buffer"])
        # The objects get the saved tensors themselves, and a later call needs them as they were.
        snapshot = unpack(copy.deepcopy(saved["objects"]) if training.is_earlier else saved["objects"])
        restorer = Restorer(self._tracker, snapshot, "the checkpoint", self._run.paths.root)
        with self._only_state():
            # It passes over a callback that the checkpoint lacks.
            restorer.restore(self._tracker.objects)
            if not training.is_earlier:
                self._run.resume.record_problems(restorer.finish())
        for label, part in self._parts.items():
            if label not in self._late or self._run.resume.is_at_fork_point:
                part.reset_settings(saved["unchanged"].get(label, ()))
        for name, values in pickle.loads(saved["pending_logs"]).items():
            getattr(self._model.logger, name).clear()
            getattr(self._model.logger, name).update(values)
        if saved["needs_new_episodes"] and not training.is_earlier:
            buffers.start_new_episodes(self._model)

    def _drop_failed_call(self, is_retry: bool, kept: list[Any]) -> None:
        """A resume makes only the call that follows, so that call's parts must get these labels."""
        for label in self._brought:
            was_tracked = label in self._tracker.objects
            if (is_retry or not was_tracked) and not any(self._parts[label].get() is obj for obj in kept):
                del self._parts[label]
                self._tracker.objects.pop(label, None)

    def _note(self, name: str, obj: Any, not_state: Collection[str]) -> str:
        label = next((label for label, part in self._parts.items() if part.get() is obj), None)
        if label is None:
            count = sum(label.partition(" ")[0] == name for label in self._parts)
            label = f"{name} {count + 1}" if count else name
            self._parts[label] = Part(obj, not_state)
        self._current.append(label)
        return label

    def _track_model(self) -> None:
        model = self._model
        settings = {name: vars(model).get(name) for name in self._setting_names}
        with set_aside(model, settings):
            self._add({"model": model})
        # In a list, where it is no error that a fork has another kind of schedule.
        self._add({"settings": list(settings.values())})
        for name, index in self._tracker.graph.add(settings).items():
            self._tracker.graph.note_settings(index, settings[name])
        self._networks.update(_networks(model))
        self._add({"parameters": self._networks})

    def _add(self, objects: dict[str, Any]) -> None:
        # The script did not ask for them by name, so what cannot be saved costs a warning and not the training.
        self._tracker.graph.add(objects, is_incidental=True)
        self._tracker.add(objects)

    @contextlib.contextmanager
    def _only_state(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for part in self._parts.values():
                stack.enter_context(set_aside(part.get(), part.not_state))
            yield

    def _pending_logs(self) -> bytes:
        """What was recorded and not yet dumped. Pickled, since the engine takes a logger's images for handles."""
        logger = self._model.logger
        try:
            return pickle.dumps({name: dict(getattr(logger, name)) for name in _PENDING})
        except Exception as error:
            self._run.resume.record_problem(
                f"a value given to model.logger.record cannot be saved ({type(error).__name__}), so a resume loses "
                "the values that were not yet dumped. Record numbers, texts, arrays or the logger's own types."
            )
            return pickle.dumps({})


def _networks(model: Any) -> dict[str, Any]:
    """The modules and optimizers of `model.get_parameters()`. A checkpoint shows each as its state dict."""
    names, _ = model._get_torch_save_params()
    found = {name: operator.attrgetter(name)(model) for name in names}
    return {name: getattr(network, "_orig_mod", network) for name, network in found.items()}


def _is_in_environment(problem: Problem) -> bool:
    return f"{problem.path}.".startswith(("model.env.", "model._vec_normalize_env."))


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, 5)
        self.arrays: list[Any] = []
        self._positions: dict[int, int] = {}

    def persistent_id(self, obj: Any) -> int | None:
        is_large = type(obj) is numpy.ndarray and obj.nbytes >= _LARGE_BYTES and not obj.dtype.hasobject
        if not (is_large or type(obj) is torch.Tensor):
            return None
        if id(obj) not in self._positions:
            self._positions[id(obj)] = len(self.arrays)
            self.arrays.append(obj)
        return self._positions[id(obj)]


def pack(snapshot: Snapshot) -> dict[str, Any]:
    """A pickle, with tensors and large arrays beside it: the readable weights are the same ones, and stored once."""
    file = io.BytesIO()
    packer = _Packer(file)
    snapshot.dump(packer.dump)
    return {"pickle": file.getvalue(), "arrays": packer.arrays}


def unpack(packed: Mapping[str, Any]) -> Snapshot:
    class Unpacker(pickles.TO_RESTORE):  # type: ignore[misc,valid-type]
        def persistent_load(self, position: int) -> Any:
            return packed["arrays"][position]

    snapshot: Snapshot = Unpacker(io.BytesIO(packed["pickle"])).load()
    return snapshot


def _name_of(vec_env: Any) -> str:
    base = vec_env.unwrapped
    return type(base.envs[0].unwrapped if isinstance(base, DummyVecEnv) else base).__name__
