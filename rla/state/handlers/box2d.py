"""gymnasium's Box2D environments: LunarLander, BipedalWalker, CarRacing and their subclasses.

A Box2D world cannot be copied. So the episode is recorded from its reset, and a resume plays it again and compares
the world with a hash of the saved one.
"""

from __future__ import annotations

import copy
import ctypes
import functools
import pickle
import struct
import sys
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import xxhash

from rla.runtime.extras import loaded
from rla.state.handlers import box2d_tree, generators
from rla.state.handlers.replays import MAX_CALLS, is_plain, report_mismatch, report_too_long, scalar_types
from rla.state.registry import Handler, register

_CLASSES = ("LunarLander", "BipedalWalker", "CarRacing")
_RECORDER = "_rla_recorder"
#: What a replay builds, and what belongs to the process.
_NOT_SAVED = frozenset(
    (
        *(_RECORDER, "step", "reset", "render", "screen", "surf", "clock"),
        *("world", "drawlist", "legs", "moon", "lander", "particles", "sky_polys"),
        *("hull", "joints", "lidar", "terrain", "terrain_x", "terrain_y", "terrain_poly", "cloud_poly"),
        *("car", "road", "road_poly", "track", "contactListener_keepref", "fd_polygon", "fd_edge", "fd_tile"),
    )
)
_NOT_SETTINGS = _NOT_SAVED | {"_ezpickle_args", "_ezpickle_kwargs", "_np_random", "metadata", "state"}
#: In place of an action.
_RENDER = "render"


class _Reset(NamedTuple):
    """All that an episode's first state follows from."""

    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    #: The attributes that are plain data, such as the power of the wind.
    settings: dict[str, Any]
    generator: Any
    free_order: tuple[int, bytes] | None


class _Found(NamedTuple):
    """An episode that was under way when the environment was first met."""

    world_hash: int
    seed: int | None


class _Recorder:
    """Takes the place of an environment's `step`, `reset` and `render`. Its pickle and its copies leave them out."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.start: _Reset | _Found = _Found(_world_hash(env), vars(env).get("_np_random_seed"))
        #: By turns the generator and the action of a step: wrappers draw from the environment's generator too.
        self.log: deque[Any] = deque(maxlen=2 * (MAX_CALLS + 1))
        self.is_rehearsed = False
        self.plain_step, self.plain_reset, self.plain_render = env.step, env.reset, env.render
        self._generator: Any = None
        self._reader = _reader(None)
        vars(env).update({_RECORDER: self, "step": self._recording_step(), "reset": self.reset, "render": self.render})

    def _recording_step(self) -> Callable[[Any], Any]:
        """A closure that makes no container, since a microsecond is 2% of a step of LunarLander."""
        np = loaded("numpy")
        env, plain_step, record, array = self.env, self.plain_step, self.log.append, np.ndarray
        generator, reader, scalars = None, _reader(None), scalar_types()

        def step(action: Any) -> Any:
            nonlocal generator, reader
            if env._np_random is not generator:
                self._generator = generator = env._np_random
                self._reader = reader = _reader(generator)
            record(reader.raw)
            if type(action) is array:
                record(action.copy())
            elif type(action) in scalars:
                record(action)
            else:
                record(copy.deepcopy(action))
            return plain_step(action)

        return step

    def reset(self, *arguments: Any, **kwargs: Any) -> Any:
        """gymnasium's checker looks for the name `kwargs`."""
        env = self.env
        reader = self._reader if env._np_random is self._generator else _reader(env._np_random)
        is_flat = not arguments and scalar_types().issuperset(map(type, kwargs.values()))
        given = (arguments, kwargs) if is_flat else copy.deepcopy((arguments, kwargs))
        start = _Reset(given, _settings(env), reader.raw, _empty_world(env))
        result = self.plain_reset(*arguments, **kwargs)
        self.start = start
        self.log.clear()  # without the step that a reset takes
        return result

    def render(self) -> Any:
        """Drawing is what removes LunarLander's exhaust from the world. In a window, each step draws by itself."""
        frame = self.plain_render()
        if self.env.render_mode == "rgb_array" and _draws_into_world(self.env):
            self.log.extend((None, _RENDER))
        return frame


def _draws_into_world(env: Any) -> bool:
    return "particles" in vars(env)


class _SlowReader(NamedTuple):
    bits: Any

    @property
    def raw(self) -> Any:
        return self.bits and self.bits.state


def _reader(generator: Any) -> Any:
    """Its `raw` is the generator's state. Asking numpy takes 3% of a step, so the usual kind is read directly."""
    np = loaded("numpy")
    bits: Any = getattr(generator, "bit_generator", None)
    if type(bits) is np.random.PCG64:
        address = bits.ctypes.state_address
        start = address + ctypes.sizeof(ctypes.c_void_p)
        end = ctypes.c_size_t.from_address(address).value + 32
        if id(bits) < start < end <= id(bits) + sys.getsizeof(bits):
            memory = (ctypes.c_char * (end - start)).from_address(start)
            if _pcg64_state(memory.raw) == bits.state:
                return memory
    return _SlowReader(bits)


def _pcg64_state(memory: bytes) -> dict[str, Any]:
    has_half, half = struct.unpack_from("iI", memory)
    counter, increment = (int.from_bytes(part, "little") for part in (memory[-32:-16], memory[-16:]))
    words = {"state": counter, "inc": increment}
    return {"bit_generator": "PCG64", "state": words, "has_uint32": has_half, "uinteger": half}


def _put_generator(env: Any, recorded: Any) -> None:
    """Into a generator of the replay's own."""
    np = loaded("numpy")
    if recorded is None:
        return
    state = _pcg64_state(recorded) if isinstance(recorded, bytes) else recorded
    kind = getattr(np.random, state["bit_generator"])
    if env._np_random is None or type(env._np_random.bit_generator) is not kind:
        env._np_random = np.random.Generator(kind())
    env._np_random.bit_generator.state = state


def _settings(env: Any) -> dict[str, Any]:
    settings = {}
    for name, value in vars(env).items():
        if name in _NOT_SETTINGS:
            continue
        if type(value) in scalar_types():
            settings[name] = value
        elif is_plain(value):
            settings[name] = copy.deepcopy(value)
    return settings


def _empty_world(env: Any) -> tuple[int, bytes] | None:
    """Takes the first thing that a reset does off its hands, to see the world in between."""
    if type(env).__module__ == "gymnasium.envs.box2d.lunar_lander":  # it makes a new world at each reset
        return None
    env._destroy()
    return box2d_tree.free_order(env.world)


def _world_hash(env: Any) -> int:
    np = loaded("numpy")
    moving = [body for body in env.world.bodies if body.type]
    motions = [(*body.position, body.angle, *body.linearVelocity, body.angularVelocity) for body in moving]
    outline = box2d_tree.outline(env.world)
    return xxhash.xxh3_64_intdigest(np.array(motions).tobytes() + outline)


def _holds_box2d(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | set):
        return any(map(_holds_box2d, value))
    return any(cls.__module__.startswith("Box2D") for cls in type(value).__mro__)


def _leave_out(env: Any) -> frozenset[str]:
    """A subclass may add bodies of its own."""
    return _NOT_SAVED | {name for name, value in vars(env).items() if name not in _NOT_SAVED and _holds_box2d(value)}


def record_new_environments() -> None:
    """From here on, each is recorded from its reset. A loop may make one, say to evaluate, between two checkpoints."""
    if package := loaded("gymnasium.envs.box2d"):
        for name in _CLASSES:
            _record_from_reset(getattr(package, name))


@functools.cache
def _record_from_reset(cls: Any) -> None:
    plain_reset = cls.reset

    @functools.wraps(plain_reset)
    def reset(env: Any, *arguments: Any, **options: Any) -> Any:
        # The `reset` of a subclass has begun by now, too early for the recorder.
        if type(env) is cls and "reset" not in vars(env):
            return _Recorder(env).reset(*arguments, **options)
        return plain_reset(env, *arguments, **options)

    cls.reset = reset


def _watch(env: Any) -> None:
    record_new_environments()
    if _RECORDER not in vars(env):
        _Recorder(env)


def _save(env: Any) -> dict[str, Any]:
    recorder = vars(env)[_RECORDER]
    state = {"constructor": (type(env), env._ezpickle_args, env._ezpickle_kwargs), "world_hash": _world_hash(env)}
    is_too_long = len(recorder.log) == recorder.log.maxlen
    if is_too_long:
        report_too_long("Wrap it in gymnasium.wrappers.TimeLimit.")
    state["is_found"] = isinstance(recorder.start, _Found)
    state["start"] = tuple(recorder.start)
    # Pickled here, so that the engine does not walk every action.
    state["log"] = pickle.dumps([] if is_too_long else list(recorder.log))
    if not (is_too_long or state["is_found"] or recorder.is_rehearsed):
        _rehearse(recorder, state)
    return state


def _rehearse(recorder: _Recorder, state: dict[str, Any]) -> None:
    """One replay on a spare environment, so that the script hears of a failure before it is killed."""
    recorder.is_rehearsed = bool(recorder.log)
    env = recorder.env
    # The constructor of a subclass may do anything, and a window would show.
    if not type(env).__module__.startswith("gymnasium.") or env.render_mode == "human":
        return
    spare = _make(state)
    _watch(spare)
    if not _replay(spare, state):
        recorder.is_rehearsed = False
        report_mismatch(was_found=False, generator="np_random")


def _make(state: dict[str, Any]) -> Any:
    cls, arguments, options = state["constructor"]
    return cls(*arguments, **options)


def _load(env: Any, state: dict[str, Any]) -> None:
    attributes = {name: value for name, value in vars(env).items() if name not in _leave_out(env)}
    saved = generators.capture_globals()
    try:
        matches = _replay(env, state)
    finally:
        # The engine refills these objects, before or after this.
        rebuilt = _leave_out(env)
        vars(env).update({name: value for name, value in attributes.items() if name not in rebuilt})
        generators.restore_globals(saved)
    if not matches:
        report_mismatch(state["is_found"], generator="np_random")


def _replay(env: Any, state: dict[str, Any]) -> bool:
    recorder = vars(env)[_RECORDER]
    env._np_random = None
    start: _Reset | _Found
    if state["is_found"]:
        start = _Found(*state["start"])
        _return_to(env, start)
    else:
        start = _Reset(*state["start"])
        _reset_as(env, start)

    log = pickle.loads(state["log"])
    vars(env).update(copy.deepcopy(_settings(env)))
    for generator, action in zip(log[::2], log[1::2], strict=True):
        if isinstance(action, str):
            if env.render_mode == "rgb_array":
                recorder.plain_render()
        else:
            _put_generator(env, generator)
            recorder.plain_step(copy.deepcopy(action))
    recorder.start = start
    recorder.log.clear()
    recorder.log.extend(log)
    return bool(_world_hash(env) == state["world_hash"])


def _return_to(env: Any, found: _Found) -> None:
    """The set-up has usually brought it there. If not, the episode may still be the first that its seed gives."""
    if _world_hash(env) != found.world_hash:
        _renew_world(env)
        if found.seed is not None:
            vars(env)[_RECORDER].plain_reset(seed=max(found.seed, 0))


def _reset_as(env: Any, start: _Reset) -> None:
    _renew_world(env)
    if start.free_order:
        box2d_tree.set_free_order(env.world, start.free_order)
    vars(env).update(copy.deepcopy({name: start.settings[name] for name in start.settings if name != "render_mode"}))
    _put_generator(env, start.generator)
    arguments, options = copy.deepcopy(start.arguments)
    vars(env)[_RECORDER].plain_reset(*arguments, **options)


def _renew_world(env: Any) -> None:
    env._destroy()
    if not env.world.bodyCount:  # else a subclass keeps bodies from one episode to the next
        env.world = type(env.world)(gravity=tuple(env.world.gravity))


for _name in _CLASSES:
    register(f"gymnasium.envs.box2d.{_name}", Handler(_save, _load, leave_out=_leave_out, watch=_watch, make=_make))
