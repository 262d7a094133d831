"""MuJoCo, as gymnasium and dm_control use it.

All of `MjData` is saved, not just positions and velocities: Ant and Humanoid read what the previous step derived.
The model is saved too, since tasks randomise masses, targets and terrain in it.
"""

from __future__ import annotations

import copy
from typing import Any

from rla.runtime.extras import loaded
from rla.state.registry import HANDLE, Handler, register

_SIZES = ("nq", "nv", "nu", "nbody", "ngeom", "nbuffer")
#: Enough of a saved model to find it inside a pickle.
_HEADER_BYTES = 256


def _model_file(model: Any) -> Any:
    np = loaded("numpy")
    file = np.empty(loaded("mujoco").mj_sizeModel(model), np.uint8)
    loaded("mujoco").mj_saveModel(model, None, file)
    return file


def _sizes(model: Any) -> dict[str, Any]:
    return {"mujoco": loaded("mujoco").__version__} | {name: getattr(model, name) for name in _SIZES}


def _check_sizes(saved: dict[str, Any], model: Any) -> None:
    for name, value in _sizes(model).items():
        if saved[name] != value:
            raise ValueError(f"it was saved with {name} {saved[name]}, and now has {value}")


def _save_model(model: Any) -> dict[str, Any]:
    return {"sizes": _sizes(model), "file": _model_file(model)}


def _make_model(state: dict[str, Any]) -> Any:
    return loaded("mujoco").MjModel.from_binary_path("saved.mjb", {"saved.mjb": state["file"].tobytes()})


def _load_model(model: Any, state: dict[str, Any]) -> None:
    np = loaded("numpy")
    _check_sizes(state["sizes"], model)
    if not np.array_equal(_model_file(model), state["file"]):
        _copy_fields(_make_model(state), model)


def _copy_fields(source: Any, target: Any) -> None:
    """The bindings have no `mj_copyModel`."""
    np = loaded("numpy")
    for name, field in vars(type(source)).items():
        if name.startswith("_") or not isinstance(field, property):
            continue
        value = getattr(source, name)
        if isinstance(value, np.ndarray):
            if value.flags.writeable:
                getattr(target, name)[...] = value
        elif not isinstance(value, int | float | bytes | str | None):
            _copy_fields(value, getattr(target, name))
        elif field.fset:
            setattr(target, name, value)


def _save_data(data: Any) -> dict[str, Any]:
    """Its pickle holds the model again, whose textures can be a hundred times the rest. That part is cut out."""
    pickled = data.__getstate__()
    file = _model_file(data.model)
    start = pickled.find(file[:_HEADER_BYTES].tobytes())
    pieces = [pickled] if start < 0 else [pickled[:start], pickled[start + len(file) :]]
    return {"model": data.model, "sizes": _sizes(data.model), "around_model": pieces}


def _load_data(data: Any, state: dict[str, Any]) -> None:
    _check_sizes(state["sizes"], data.model)
    saved = loaded("mujoco").MjData.__new__(loaded("mujoco").MjData)
    saved.__setstate__(_model_file(data.model).tobytes().join(state["around_model"]))
    loaded("mujoco").mj_copyData(data, data.model, saved)


def _arrays(struct: Any) -> list[tuple[str, Any]]:
    """Named, so that a view of one that an episode takes is a view again after a resume."""
    np = loaded("numpy")
    names = [name for name, field in vars(type(struct)).items() if isinstance(field, property)]
    found = [(name, getattr(struct, name)) for name in names]
    numbers = [(name, value) for name, value in found if isinstance(value, np.ndarray) and value.dtype == np.float64]
    # Those of contacts and constraints move at every step, and are wrapped anew each time.
    return [(name, value) for name, value in numbers if value.size and getattr(struct, name) is value]


def _save_physics(physics: Any) -> dict[str, Any]:
    """One that was closed has no data."""
    return {"class": type(physics), "data": vars(physics).get("_data")}


def _make_physics(state: dict[str, Any]) -> Any:
    physics = state["class"].__new__(state["class"])
    vars(physics).update(_contexts=None, _warnings_cause_exception=True)
    return physics


def _load_physics(physics: Any, state: dict[str, Any]) -> None:
    """A task may have compiled another model since the set-up. The lookups by name must then be built again."""
    data = state["data"]
    if data is None or vars(physics).get("_data") is data:
        return
    before = copy.copy(data.ptr)
    physics._reload_from_data(data)  # also runs the forward dynamics
    loaded("mujoco").mj_copyData(data.ptr, data.model.ptr, before)


register("mujoco.MjModel", Handler(_save_model, _load_model, make=_make_model, members=_arrays))
register(
    "mujoco.MjData",
    Handler(
        _save_data,
        _load_data,
        make=lambda state: loaded("mujoco").MjData(state["model"]),
        members=lambda data: [("model", data.model), *_arrays(data)],
    ),
)

# Their pickles would make a second model.
for _name in ("MjModel", "MjData"):
    register(f"dm_control.mujoco.wrapper.core.{_name}", Handler(leave_out=lambda wrapper: ()))

_PHYSICS_CACHES = ("_contexts", "_contexts_lock", "_named", "_warnings", "_bindings")
register(
    "dm_control.mujoco.engine.Physics",
    Handler(_save_physics, _load_physics, leave_out=lambda physics: _PHYSICS_CACHES, make=_make_physics),
)

# What `data.body("torso")` and its like return. They point into the model and the data, which are refilled in place.
_IN_DATA = ("Actuator", "Body", "Camera", "Geom", "Joint", "Light", "Sensor", "Site", "Tendon")
_IN_MODEL = (*_IN_DATA, "Equality", "Exclude", "Hfield", "Keyframe", "Material", "Mesh", "Numeric", "Pair", "Skin")
for _name in (
    *(f"mujoco._structs._MjData{part}Views" for part in _IN_DATA),
    *(f"mujoco._structs._MjModel{part}Views" for part in (*_IN_MODEL, "Texture", "Tuple")),
    "dm_control.mujoco.index.FieldIndexer",
    # Renderers.
    "gymnasium.envs.mujoco.mujoco_rendering.MujocoRenderer",
    "gymnasium.envs.mujoco.mujoco_rendering.BaseRender",
    "mujoco.Renderer",
    "mujoco.GLContext",
    "mujoco.MjrContext",
    "mujoco.MjvScene",
    "mujoco.viewer.Handle",
    "dm_control.mujoco.engine.Camera",
):
    register(_name, HANDLE)
