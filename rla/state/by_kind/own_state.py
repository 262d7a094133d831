"""Objects that give their own state, through `state_dict` or a registered handler."""

from __future__ import annotations

import collections
import copy
import pickle
from collections.abc import Generator
from typing import Any

from rla.errors import ConfigError
from rla.state import code, graph, kinds, registry
from rla.state.capture import Capture, saves
from rla.state.descent import Steps
from rla.state.matching import RESTORE_REMEDY
from rla.state.problems import reporting_to
from rla.state.restore import MISSING, Detached, Restore, restores
from rla.state.snapshot import Entry, ObjectShell


@saves(kinds.STATE_DICT)
def save_state_dict(capture: Capture, obj: Any) -> Steps:
    state = {} if capture.is_rehearsal else obj.state_dict()
    shell, contents = yield from _save_state(capture, obj, kinds.STATE_DICT, state)
    attributes = kinds.attributes(obj)
    with capture.quietly():
        if id(obj) in capture.nodes:
            # A wrapper's state dict seldom covers the wrappers below it, nor a scheduler's its optimizer.
            contents["held"] = yield from capture.items(list(filter(_is_always_state, attributes.values())))
            if code.is_users(type(obj)):
                yield from _save_what_it_may_leave_out(capture, obj, contents)
        else:
            contents["attributes"] = yield from capture.values(attributes)
    return shell


def _save_what_it_may_leave_out(capture: Capture, obj: Any, contents: dict[str, Any]) -> Steps:
    """An agent's state dict is often just its weights. Only an object tracked by name has a say in what is large."""
    attributes = kinds.attributes(obj)
    left_out = capture.unchanged_names(obj, attributes)
    if capture.node_of(obj) not in capture.graph.incidental:
        left_out += [name for name, value in attributes.items() if not kinds.is_constant(value)]
    left_out += [name for name, value in attributes.items() if capture.node_of(value) in capture.unchanged]
    contents["unchanged"] = left_out
    contents["others"] = yield from capture.values({k: v for k, v in attributes.items() if k not in left_out})


def _is_always_state(obj: Any) -> bool:
    handler = registry.handler_for(type(obj))
    return kinds.is_environment(obj) or kinds.kind_of(obj) is kinds.OPTIMIZER or bool(handler and handler.is_generator)


@saves(kinds.HANDLED)
def save_handled(capture: Capture, obj: Any) -> Steps:
    handler = registry.handler_for(type(obj))
    is_named = id(obj) in capture.nodes
    assert handler is not None
    if is_named and capture.graph.nodes[capture.nodes[id(obj)]].kind is not kinds.HANDLED:
        raise ConfigError(f"rla.register_state was called for {type(obj).__name__} too late. Call it before tracking.")
    with capture.for_handler(obj):
        if handler.watch and not is_named:
            handler.watch(obj)
        state = handler.save(obj) if handler.save and not capture.is_rehearsal else None
    if handler.show and id(obj) not in capture.roots:
        capture.memo[id(obj)] = shell = handler.show(obj)
        capture.stand_ins += type(shell) is not type(obj)
        contents = capture.contents_of(shell, obj, kinds.HANDLED)
        contents["state"] = yield state
    elif handler.leave_out:
        shell = capture.open(obj, ObjectShell(), is_faithful=False)
        contents = capture.contents_of(shell, obj, kinds.HANDLED)
        contents["state"] = yield state
    else:
        shell, contents = yield from _save_state(capture, obj, kinds.HANDLED, state)
    if handler.leave_out:
        contents["attributes"] = yield from capture.values(graph.attributes(obj, kinds.HANDLED))
        if isinstance(shell, ObjectShell):
            vars(shell).update(contents["attributes"])
    if not is_named and handler.load and not handler.make:
        yield from _note_how_to_make(capture, obj, contents)
    return shell


def _save_state(capture: Capture, obj: Any, kind: str, state: Any) -> Generator[Any, Any, tuple[Any, dict[str, Any]]]:
    """The state is shown in the object's place if it is a dict."""
    is_shown = type(state) in (dict, collections.OrderedDict)
    shell = capture.open(obj, type(state)() if is_shown else ObjectShell(), is_faithful=False)
    contents = capture.contents_of(shell, obj, kind)
    contents["state"] = copied = yield copy.copy(state) if is_shown else state
    if is_shown:
        shell.update(copied)
        kinds.own_dict(shell).update(kinds.own_dict(copied))
    else:
        shell.state = copied
    return shell, contents


def _note_how_to_make(capture: Capture, obj: Any, contents: dict[str, Any]) -> Steps:
    """`load` expects an object that has been built."""
    attributes = kinds.attributes(obj)
    if "_ezpickle_args" in attributes:
        contents["arguments"] = yield (attributes["_ezpickle_args"], attributes["_ezpickle_kwargs"])
    elif kinds.is_pure_python(type(obj)) and not kinds.has_own(type(obj), *kinds.PICKLE_HOOKS):
        with capture.quietly():
            contents["first_attributes"] = yield from capture.values(attributes)
    elif not capture.is_rehearsal:
        try:
            contents["pickled"] = pickle.dumps(obj, 4)
        except Exception:
            what = f"is a {type(obj).__name__} that training made, which a resume cannot make again"
            capture.report(obj, what, "Make it before it is tracked.")


@restores(kinds.STATE_DICT)
def restore_state_dict(restore: Restore, entry: Entry, live: Any) -> Steps:
    obj = restore.memo[id(entry.shell)] = restore.new_object(entry) if live is MISSING else live
    if live is MISSING and "attributes" not in entry.contents:
        restore.memo[id(entry.shell)] = MISSING
        restore.report(f"held a {entry.cls[1]} that the set-up no longer makes", RESTORE_REMEDY)
        return MISSING
    yield from restore.restore_attributes(obj, entry)
    yield from restore.load(obj, obj.load_state_dict, entry.contents["state"])
    yield from restore.items(entry.contents.get("held", ()))
    if "others" in entry.contents:
        restore.set_attributes(obj, entry, (yield from restore.values(entry.contents["others"])))
    return obj


@restores(kinds.HANDLED)
def restore_handled(restore: Restore, entry: Entry, live: Any) -> Steps:
    contents = entry.contents
    cls = restore.class_of(entry) if live is MISSING else type(live)
    handler = registry.handler_for(cls)
    if handler is None:
        raise LookupError(f"it was saved by a handler for {entry.cls[1]}, so call rla.register_state first")
    obj = restore.memo[id(entry.shell)] = (yield from _make(restore, entry, cls, handler)) if live is MISSING else live
    if obj is MISSING:
        return MISSING
    if handler.load and handler.members:
        state = yield contents["state"]
        with reporting_to(restore.report):
            handler.load(obj, state)
    elif load := handler.load:
        yield from restore.load(obj, lambda state: load(obj, state), contents["state"])
    yield from restore.restore_attributes(obj, entry)
    return obj


def _make(restore: Restore, entry: Entry, cls: type, handler: registry.Handler) -> Steps:
    contents = entry.contents
    if handler.make:
        state = yield Detached(contents["state"], {})
        with reporting_to(restore.report):
            made = handler.make(state)
        if made is None:
            return MISSING
    elif "arguments" in contents:
        arguments, keywords = yield contents["arguments"]
        made = cls(*arguments, **keywords)
    elif "pickled" in contents:
        made = pickle.loads(contents["pickled"])
    elif "first_attributes" in contents or (handler.leave_out and not handler.load):
        restore.memo[id(entry.shell)] = made = restore.new_object(entry)
        restore.set_attributes(made, entry, (yield from restore.values(contents.get("first_attributes", {}))))
    else:
        if handler.load:
            restore.report(f"held a {cls.__name__}, which cannot be made again", "Make it before it is tracked.")
        return MISSING
    if handler.watch:
        with reporting_to(restore.report):
            handler.watch(made)
    return made
