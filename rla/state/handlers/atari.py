"""The Arcade Learning Environment.

ALE's own saved state lacks the sticky action, the screen and parts of the video chip. A reset sets all of those,
so what is saved is the state before the last reset and the calls since, which a resume makes again.

An `ALEInterface` takes neither attributes nor weak references, so its class is patched and logs are found by `id`.
"""

from __future__ import annotations

import dataclasses
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

import xxhash

from rla.runtime.extras import loaded
from rla.state.problems import report
from rla.state.registry import Handler, register

#: A log gets a new start after this many calls, and keeps two. gymnasium ends an episode at 108,000 frames.
MAX_CALLS = 110_000
#: What a restored state counts for, since it takes 15 kB of the log.
_CALLS_PER_STATE = 200
#: An action that is asked for this often has replaced the sticky one.
_REPEATS = 100
_ACTIONS = range(18)
_SETTINGS = {
    "Float": ("repeat_action_probability",),
    "Int": ("frame_skip", "max_num_frames_per_episode"),
    "Bool": ("color_averaging", "truncate_on_loss_of_life", "sound_obs"),
}
_REMEDY = "The resume is close but not exact. Track the environment before its first step."

#: The name of a method, then its arguments.
Call = tuple[Any, ...]


@dataclasses.dataclass
class _Log:
    """A state of the emulator, and the calls that lead from it to the present."""

    start: bytes
    calls: list[Call]
    used: int = 0
    #: The state at which `used` last reached the limit, and how many calls came before it.
    next_start: tuple[bytes, int] | None = None

    def add(self, ale: Any, call: Call, cost: int = 1) -> None:
        """After the call was made."""
        self.calls.append(call)
        self.used += cost
        if self.used >= MAX_CALLS:
            self.start, count = self.next_start or (self.start, 0)
            del self.calls[:count]
            self.next_start = (_emulator_state(ale), len(self.calls))
            self.used = 0


_logs: dict[int, _Log] = {}
#: ALE's own methods, by name.
_unpatched: dict[str, Callable[..., Any]] = {}
#: Emulators that are logged in case a checkpoint meets them. Held, since nothing else shows when one is dropped.
_newcomers: list[Any] = []


def _emulator_state(ale: Any) -> bytes:
    return bytes(ale.cloneState(include_rng=True).serialize())


def _has_game(ale: Any) -> bool:
    """Without one, most methods crash the process."""
    return bool(ale.getString("rom_file"))


def record_new_emulators() -> None:
    """From here on, each is logged from its start. A loop may make one, say to evaluate, between two checkpoints."""
    if loaded("ale_py") and not _unpatched:
        _patch(loaded("ale_py").ALEInterface)


def _admit(ale: Any) -> None:
    for index in reversed(range(len(_newcomers))):
        if sys.getrefcount(_newcomers[index]) == 2:  # the list's and the argument's
            _logs.pop(id(_newcomers.pop(index)), None)
    _newcomers.append(ale)


def _watch(ale: Any) -> None:
    record_new_emulators()
    if not _has_game(ale):
        _logs[id(ale)] = _Log(b"", [])
    elif id(ale) not in _logs:
        _logs[id(ale)] = _Log(_emulator_state(ale), [])


def _patch(cls: Any) -> None:
    names = ("act", "reset_game", "loadROM", "restoreState", "restoreSystemState", "setRAM", "setMode", "setDifficulty")
    _unpatched.update({name: getattr(cls, name) for name in names})
    plain_act = cls.act

    def act(ale: Any, action: Any, paddle_strength: float = 1.0) -> Any:
        reward = plain_act(ale, action, paddle_strength)
        log = _logs.get(id(ale))
        if log:
            log.add(ale, ("act", getattr(action, "_value_", action), paddle_strength))
        return reward

    def reset_game(ale: Any) -> None:
        if id(ale) in _logs:
            _logs[id(ale)] = _Log(_emulator_state(ale), [("reset_game",)])
        _unpatched["reset_game"](ale)

    def load_rom(ale: Any, rom: Any) -> None:
        if id(ale) in _logs and _logs[id(ale)].start and not _has_game(ale):
            del _logs[id(ale)]  # that of a dead emulator with the same `id`
        _unpatched["loadROM"](ale, rom)
        if id(ale) not in _logs:
            _admit(ale)
        _logs[id(ale)] = _Log(_emulator_state(ale), [])

    def restore_state(ale: Any, state: Any) -> None:
        _unpatched["restoreState"](ale, state)
        if id(ale) in _logs:
            _logs[id(ale)].add(ale, ("restoreState", state), _CALLS_PER_STATE)

    def logged(name: str) -> Callable[..., None]:
        def method(ale: Any, *arguments: Any) -> None:
            _unpatched[name](ale, *arguments)
            if id(ale) in _logs:
                _logs[id(ale)].add(ale, (name, *arguments))

        return method

    cls.act = act
    cls.reset_game = reset_game
    cls.loadROM = load_rom
    cls.restoreState = cls.restoreSystemState = restore_state
    for name in ("setRAM", "setMode", "setDifficulty"):
        setattr(cls, name, logged(name))


def _settings(ale: Any) -> dict[str, Any]:
    return {name: getattr(ale, f"get{kind}")(name) for kind, names in _SETTINGS.items() for name in names}


def _game(ale: Any) -> str:
    return str(os.path.basename(ale.getString("rom_file")).removesuffix(".bin"))


def _observation_hash(ale: Any) -> int:
    return xxhash.xxh3_64_intdigest(ale.getScreen().tobytes() + ale.getRAM().tobytes(), seed=ale.getFrameNumber())


def _save(ale: Any) -> dict[str, Any]:
    state = {"game": _game(ale), "settings": _settings(ale)}
    if not _has_game(ale):
        return state
    # Pickled here, so that the engine does not walk a hundred thousand tuples.
    log = pickle.dumps(vars(_logs[id(ale)]))
    return state | {"log": log, "end": _emulator_state(ale), "observation": _observation_hash(ale)}


def _make(state: dict[str, Any]) -> Any:
    ale = loaded("ale_py").ALEInterface()
    for kind, names in _SETTINGS.items():
        for name in names:
            getattr(ale, f"set{kind}")(name, state["settings"][name])
    return ale


def _load(ale: Any, state: dict[str, Any]) -> None:
    if not state["game"]:
        return
    if not _has_game(ale):
        _load_game(ale, state["game"])
    if _game(ale) != state["game"]:
        raise ValueError(f"it plays {_game(ale)}, but was saved playing {state['game']}")
    for name, value in _settings(ale).items():
        if state["settings"][name] != value:
            raise ValueError(f"it was saved with {name} {state['settings'][name]}, and now has {value}")

    log = _Log(**pickle.loads(state["log"]))
    if _replay_matches(ale, state, log.start, log.calls):
        _logs[id(ale)] = log
    else:
        _restore(ale, state["end"])
        _logs[id(ale)] = _Log(state["end"], [])
        report("is an Atari game whose replay did not end in the saved state", _REMEDY)


def _load_game(ale: Any, game: str) -> None:
    from ale_py import roms

    if game not in roms.get_all_rom_ids():
        raise ValueError(f"it was saved playing {game}, which ale-py does not ship: load that ROM in the set-up")
    ale.loadROM(roms.get_rom_path(game))


def _restore(ale: Any, emulator_state: bytes) -> None:
    _unpatched["restoreState"](ale, loaded("ale_py").ALEState(emulator_state))


def _replay_matches(ale: Any, state: dict[str, Any], start: bytes, calls: list[Call]) -> bool:
    has_drawn = any(call[0] in ("act", "reset_game") for call in calls)
    for is_guess in _starts(ale, start, calls):
        for name, *arguments in calls:
            _unpatched[name](ale, *arguments)
        is_same_state = _emulator_state(ale) == state["end"]
        if has_drawn:
            # The states of some cartridges differ in bytes that no game reads, so only a guess is held to them.
            matches = _observation_hash(ale) == state["observation"] and (is_same_state or not is_guess)
        else:
            # The screen is still the set-up's. gymnasium's wrappers read it only after a step or a reset.
            matches = is_same_state or start == state["end"]
        if matches:
            if is_guess and _may_still_stick(ale, calls):
                report("is an Atari game that was tracked in mid-episode, so its sticky action is unknown", _REMEDY)
            return True
    return False


def _starts(ale: Any, start: bytes, calls: list[Call]) -> Iterator[bool]:
    """Puts the emulator at `start`, once per sticky action that it may have had. Yields whether that is a guess."""
    if _emulator_state(ale) == start:  # the set-up has done again what it did before `track`
        yield False
    _unpatched["reset_game"](ale)  # in some games it takes frames, to select the mode
    has_played = loaded("ale_py").ALEState(start).getEpisodeFrameNumber() > ale.getEpisodeFrameNumber()
    is_guess = has_played and calls[:1] != [("reset_game",)] and ale.getFloat("repeat_action_probability") > 0
    for action in _ACTIONS if is_guess else _ACTIONS[:1]:
        _unpatched["reset_game"](ale)
        for _ in range(_REPEATS if is_guess else 0):
            _unpatched["act"](ale, action)
        _restore(ale, start)
        yield is_guess


def _may_still_stick(ale: Any, calls: list[Call]) -> bool:
    """A wrong guess goes unnoticed while the game ignores the joystick."""
    frames = sum(call[0] == "act" for call in calls)
    return bool(ale.getFloat("repeat_action_probability") ** frames > 1e-9)


register("ale_py.ALEInterface", Handler(_save, _load, watch=_watch, make=_make))
