"""Objects whose state is their attributes, or what their pickle holds."""

from __future__ import annotations

from typing import Any

from rla.state import code, jax_arrays, kinds, natives, pytrees
from rla.state.capture import SAVE_REMEDY, Capture, can_be_copied, saves
from rla.state.descent import Steps
from rla.state.problems import Problem
from rla.state.restore import MISSING, Restore, or_none, restores
from rla.state.snapshot import Entry, ObjectShell


@saves(kinds.OBJECT)
def save_object(capture: Capture, obj: Any) -> Steps:
    shell = yield from _save_attributes(capture, obj)
    index = capture.node_of(obj)
    if index in capture.graph.constants and index in capture.graph.incidental:
        # Its paths may lead to a temporary folder of the start that saved it.
        capture.contents_of(shell, obj, kinds.OBJECT)["unchanged"] = capture.unchanged_names(obj, kinds.attributes(obj))
    return shell


def _save_attributes(capture: Capture, obj: Any) -> Steps:
    cls = type(obj)
    is_jax = pytrees.is_jax_object(obj)
    attributes = pytrees.saved_attributes(obj) if is_jax else kinds.attributes(obj)
    is_environment = kinds.is_environment(obj) or "_ezpickle_args" in attributes
    may_be_real = id(obj) not in capture.roots and not (is_environment or is_jax) and can_be_copied(cls)
    if may_be_real and not kinds.has_own(cls, *kinds.PICKLE_HOOKS):
        shell = capture.open(obj, cls.__new__(cls))  # type: ignore[call-overload]
        copies = yield from capture.values(attributes)
        for name, value in copies.items():
            kinds.set_attribute(shell, name, value)
        if id(obj) in capture.nodes:
            capture.contents_of(shell, obj, kinds.OBJECT)["attributes"] = copies
        return shell
    shell = capture.open(obj, {} if is_jax else ObjectShell())
    before = capture.stand_ins
    contents = capture.contents_of(shell, obj, kinds.OBJECT)
    dropped = {}
    if "_ezpickle_args" in attributes:
        _check_simulator(capture, obj, attributes)
    elif kinds.has_own(cls, "__getstate__") and (state := _pickled_state(obj)) is not None:
        kept = state if isinstance(state, dict) else {}
        dropped = {name: value for name, value in attributes.items() if kept.get(name) is not value}
        if kinds.has_own(cls, "__setstate__"):
            contents["state"] = yield state
    # What its pickle leaves out may be state all the same, or may be left out because it cannot be saved.
    with capture.quietly():
        yield from capture.values(dropped)
    contents["attributes"] = yield from capture.values(attributes)
    if is_jax:
        shell.update(pytrees.show(obj, attributes, contents["attributes"]))
    else:
        vars(shell).update(contents["attributes"])
    if may_be_real:
        yield from capture.disguise(shell, obj, before)
    else:
        capture.stand_ins += 1
    return shell


def _check_simulator(capture: Capture, obj: Any, attributes: dict[str, Any]) -> None:
    own = [value for name, value in attributes.items() if not name.startswith("_ezpickle")]
    if all(map(kinds.is_constant, own)) and not capture.is_quiet:
        what = f"holds a {type(obj).__name__}, whose pickle leaves out its state, as do its attributes"
        capture.problems.append(Problem(capture.name, what, "Tell rla how to save it, with rla.register_state."))


def _pickled_state(obj: Any) -> Any:
    """None if its `__getstate__` refuses, as those of objects that hold a lock often do."""
    try:
        return obj.__getstate__()
    except Exception:
        return None


@saves(kinds.NATIVE)
def save_native(capture: Capture, obj: Any) -> Steps:
    if pytrees.is_stateless(obj) and code.is_importable(obj):  # such as jax.nn.relu
        return capture.label_with_import(obj)
    try:
        parts = natives.reduce(obj)
    except Exception:
        return capture.cannot_save(obj)
    if parts is not None and pytrees.is_stateless(obj):  # its insides mean nothing to a reader
        label = capture.label(obj, kinds.NATIVE)
        capture.contents_of(label, obj, kinds.NATIVE)["parts"] = yield from capture.parts(parts)
        return label
    if parts is None:
        capture.memo[id(obj)] = obj
        capture.contents_of(obj, obj, kinds.NATIVE)
        return obj
    shell = capture.open(obj, ObjectShell())
    before, chunks_before = capture.stand_ins, capture.chunks_met
    copies = capture.contents_of(shell, obj, kinds.NATIVE)["parts"] = yield from capture.parts(parts)
    vars(shell).update(arguments=copies[1], state=copies[2])
    is_faithful = capture.stand_ins == before and not kinds.has_own(type(obj), "__del__")
    is_faithful &= not pytrees.is_jax_object(obj)
    if not (is_faithful and shell.disguise(copies, has_chunks=capture.chunks_met != chunks_before)):
        capture.stand_ins += 1
    return shell


@restores(kinds.OBJECT)
def restore_object(restore: Restore, entry: Entry, live: Any) -> Steps:
    obj = restore.memo[id(entry.shell)] = restore.new_object(entry) if live is MISSING else live
    if live is not MISSING:
        _follow_change_of_class(restore, obj, entry)
    shells = entry.contents["attributes"]
    values = yield from restore.values(shells)
    if "state" in entry.contents and hasattr(type(obj), "__setstate__"):
        before = kinds.attributes(obj)
        obj.__setstate__((yield entry.contents["state"]))
        # What it has made anew, such as a connection, stays. Named objects are put back, for their other holders.
        for name, value in kinds.attributes(obj).items():
            held = restore.entries.get(id(shells.get(name)))
            is_named = held is not None and held.node in restore.live and held.kind != kinds.HANDLE
            if value is not before.get(name, MISSING) and not is_named:
                values[name] = value
    restore.set_attributes(obj, entry, values)
    return obj


def _follow_change_of_class(restore: Restore, obj: Any, entry: Entry) -> None:
    if entry.cls != restore.matching.saved[entry.node].cls:  # type: ignore[index]
        object.__setattr__(obj, "__class__", code.find_class(entry.cls))


@restores(kinds.NATIVE)
def restore_native(restore: Restore, entry: Entry, live: Any) -> Steps:
    if "parts" not in entry.contents:
        restore.memo[id(entry.shell)] = entry.shell
        return entry.shell
    call, arguments, *rest = entry.contents["parts"]
    call, arguments = (yield call), (yield arguments)
    if id(entry.shell) in restore.memo:
        return restore.memo[id(entry.shell)]
    if live is not MISSING:
        restore.memo[id(entry.shell)] = live
        if natives.refill(live, (call, arguments, *(yield from restore.items(rest)))):
            return live
    if call is MISSING:
        restore.memo[id(entry.shell)] = MISSING
        return MISSING
    try:
        restore.memo[id(entry.shell)] = made = call(*arguments)
        natives.fill(made, (call, arguments, *map(or_none, (yield from restore.items(rest)))))
    except Exception as error:  # most likely for want of a part that could not be saved
        restore.report(f"held a {entry.cls[1]} that cannot be made again ({error})", SAVE_REMEDY)
        restore.memo[id(entry.shell)] = made = live
    if jax_arrays.is_array(made) and not jax_arrays.is_key(made):  # earlier releases stored JAX's own pickle
        restore.memo[id(entry.shell)] = made = jax_arrays.with_own_memory(made)
    return made
