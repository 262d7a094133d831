"""Tuples, lists, deques, dicts and sets, and their subclasses."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable
from typing import Any

from rla.state import code, kinds, pytrees, set_order
from rla.state.capture import Capture, saves
from rla.state.chunked import ChunkedArray
from rla.state.descent import Steps
from rla.state.restore import MISSING, Restore, restores
from rla.state.snapshot import DictShell, Entry, ObjectShell

_PLAIN = (list, dict, set, collections.deque, collections.OrderedDict, collections.Counter, collections.defaultdict)


@saves(kinds.TUPLE)
def save_tuple(capture: Capture, obj: Any) -> Steps:
    cls = type(obj)
    items = obj if cls is tuple else kinds.items_of(obj)
    if capture.secrets and cls is not frozenset:
        items = capture.without_secrets(items, getattr(cls, "_fields", ())[: len(items)])
    jax_arrays_before = capture.jax_arrays_met
    items = yield from capture.items(items)
    if id(obj) in capture.memo:  # it holds something that holds it
        return capture.memo[id(obj)]
    if hasattr(cls, "_fields") and (capture.jax_arrays_met != jax_arrays_before or pytrees.is_library_class(cls)):
        return (yield from _show_by_field(capture, obj, items))
    is_real = cls is tuple or (hasattr(cls, "_fields") and code.is_importable_class(cls) and not kinds.own_dict(obj))
    if is_real:
        shell = capture.open(obj, tuple.__new__(cls, items))
    elif cls is frozenset and all(map(kinds.is_constant, obj)):
        shell = capture.memo[id(obj)] = obj
        return shell
    else:
        shell = capture.open(obj, items, is_faithful=False)
    if not is_real or id(obj) in capture.nodes:
        capture.contents_of(shell, obj, kinds.TUPLE)["attributes"] = yield from capture.values(kinds.attributes(obj))
    return shell


def _show_by_field(capture: Capture, obj: Any, items: list[Any]) -> Steps:
    """A pytree, such as the state of an Optax optimizer, can be read without its class."""
    shell = capture.open(obj, dict(zip(obj._fields, items, strict=False)), is_faithful=False)
    contents = capture.contents_of(shell, obj, kinds.TUPLE)
    contents["items"] = items
    contents["attributes"] = yield from capture.values(kinds.attributes(obj))
    return shell


def _copy_keys(capture: Capture, keys: list[Any]) -> Steps:
    """The copies, and whether any reader can hash them."""
    before, chunks_before = capture.stand_ins, capture.chunks_met
    copies = yield from capture.items(keys)
    can_be_hashed = capture.chunks_met == chunks_before or all(map(_is_hashed_without_arrays, copies))
    capture.stand_ins += not can_be_hashed
    return copies, capture.stand_ins == before


def _is_hashed_without_arrays(shell: Any) -> bool:
    if kinds.is_constant(shell):
        return True
    is_real_object = kinds.kind_of(shell) is kinds.OBJECT and type(shell) not in (ObjectShell, ChunkedArray)
    return is_real_object and not kinds.has_own(type(shell), "__hash__")


@saves(kinds.LIST)
def save_list(capture: Capture, obj: Any) -> Steps:
    base = kinds.container_base(type(obj))
    if base in (list, collections.deque):
        shell = capture.open(obj, [] if base is list else base(maxlen=obj.maxlen), type(obj) is base)
        items = kinds.items_of(obj)
        if capture.secrets:
            items = capture.without_secrets(items)
        yield from capture.fill_sequence(shell, obj, items)
    else:
        shell = capture.memo[id(obj)] = bytearray(obj) if base is bytearray else base(obj.typecode, obj)
    yield from _note_container(capture, shell, obj, kinds.LIST)
    return shell


@saves(kinds.SET)
def save_set(capture: Capture, obj: Any) -> Steps:
    shell = capture.open(obj, set(), type(obj) is set)
    layout = set_order.read_layout(obj)
    items, are_faithful = yield from _copy_keys(capture, kinds.items_of(obj))
    shell.update(items if are_faithful else ())
    capture.contents_of(shell, obj, kinds.SET).update(items=items, layout=layout)
    yield from _note_ids(capture, shell, obj, kinds.SET, items)
    yield from _note_container(capture, shell, obj, kinds.SET)
    return shell


@saves(kinds.DICT)
def save_dict(capture: Capture, obj: Any) -> Steps:
    cls = type(obj)
    shell = capture.open(obj, cls() if cls in _PLAIN else DictShell())
    before_all = capture.stand_ins
    base = kinds.container_base(cls)
    keys, values = list(base.keys(obj)), list(base.values(obj))
    yield from _note_ids(capture, shell, obj, kinds.DICT, keys)
    if capture.secrets:
        values = capture.without_secrets(values, keys)
    keys, has_faithful_keys = yield from _copy_keys(capture, keys)
    values = yield from capture.items(values)
    if not has_faithful_keys:
        capture.contents_of(shell, obj, kinds.DICT)["items"] = list(zip(keys, values, strict=True))
        keys = [key if kinds.is_constant(key) else f"<key {index}>" for index, key in enumerate(keys)]
    kinds.container_base(type(shell)).update(shell, zip(keys, values, strict=True))
    if isinstance(obj, collections.defaultdict):
        factory = capture.contents_of(shell, obj, kinds.DICT)["factory"] = yield obj.default_factory
        if cls in _PLAIN and factory is obj.default_factory:
            shell.default_factory = factory
    yield from _note_container(capture, shell, obj, kinds.DICT)
    if cls not in _PLAIN:
        yield from capture.disguise(shell, obj, before_all)
    return shell


def _note_ids(capture: Capture, shell: Any, obj: Any, kind: str, keys: list[Any]) -> Steps:
    """As in `averages[id(parameter)]`. Another process has other ids."""
    if keys and type(keys[0]) is int:
        named = {key: capture.objects[capture.nodes[key]] for key in keys if type(key) is int and key in capture.nodes}
        if named:
            with capture.quietly():
                capture.contents_of(shell, obj, kind)["ids"] = yield from capture.values(named)


def _with_present_ids(restore: Restore, entry: Entry, keys: list[Any]) -> Steps:
    if "ids" not in entry.contents:
        return keys
    found = yield from restore.values(entry.contents["ids"])
    return [id(found[key]) if type(key) is int and key in found else key for key in keys]


def _note_container(capture: Capture, shell: Any, obj: Any, kind: str) -> Steps:
    if id(obj) in capture.nodes or type(shell) is not type(obj) or kinds.own_dict(obj):
        contents = capture.contents_of(shell, obj, kind)
        contents["attributes"] = yield from capture.values(kinds.attributes(obj))
        if kinds.own_dict(obj) is obj:
            contents["is_own_dict"] = True
        if type(shell) is collections.OrderedDict:
            vars(shell).update(contents["attributes"])


@restores(kinds.TUPLE)
def restore_tuple(restore: Restore, entry: Entry, live: Any) -> Steps:
    items = yield from restore.items(entry.contents.get("items", entry.shell))
    if id(entry.shell) in restore.memo:  # it holds something that holds it
        return restore.memo[id(entry.shell)]
    items = _keeping_handles(restore, live, items)
    if live is MISSING or list(map(id, kinds.items_of(live))) != list(map(id, items)):
        cls = restore.class_of(entry)
        live = kinds.container_base(cls).__new__(cls, items)
    restore.memo[id(entry.shell)] = live
    yield from restore.restore_attributes(live, entry)
    return live


@restores(kinds.LIST, kinds.DICT, kinds.SET)
def restore_container(restore: Restore, entry: Entry, live: Any) -> Steps:
    shell, contents = entry.shell, entry.contents
    obj = restore.memo[id(shell)] = _new_container(restore, entry) if live is MISSING else live
    if entry.kind == kinds.DICT:
        pairs = contents["items"] if "items" in contents else kinds.items_of(shell)
        keys = yield from restore.items([key for key, _ in pairs])
        keys = yield from _with_present_ids(restore, entry, keys)
        values = yield from restore.items([value for _, value in pairs])
        _note_if_handles_only(restore, obj, live, values)
        present = [] if live is MISSING else kinds.items_of(live)
        _fill_by_hash(restore, keys, lambda: _fill_dict(restore, obj, dict(present), keys, values))
    elif entry.kind == kinds.SET:
        items = yield from restore.items(contents.get("items", shell))
        items = yield from _with_present_ids(restore, entry, items)
        items = [item for item in items if item is not MISSING]
        _fill_by_hash(restore, items, lambda: set_order.refill(obj, items, contents.get("layout")))
    elif restore.is_packed(shell):
        kinds.replace_items(obj, (yield from restore.packed_items(shell, live)))
    elif isinstance(shell, list | collections.deque):
        items = yield from restore.items(shell)
        _note_if_handles_only(restore, obj, live, items)
        kinds.replace_items(obj, _keeping_handles(restore, live, items))
    else:
        kinds.replace_items(obj, shell)
    if "factory" in contents and (factory := (yield contents["factory"])) is not MISSING:
        obj.default_factory = factory
    yield from restore.restore_attributes(obj, entry)
    return obj


def _fill_dict(restore: Restore, obj: Any, present: dict[Any, Any], keys: list[Any], values: list[Any]) -> None:
    if present or any(value is MISSING for value in values):
        values = [restore.choose(present.get(key), value) for key, value in zip(keys, values, strict=True)]
    kinds.replace_items(obj, [pair for pair in zip(keys, values, strict=True) if pair[0] is not MISSING])


def _fill_by_hash(restore: Restore, keys: list[Any], fill: Callable[[], None]) -> None:
    """In a cycle, a key may still lack the attributes that its hash is made of."""
    if all(kinds.is_constant(key) or not _has_own_hash(key) for key in keys):
        fill()
        return
    with contextlib.suppress(AttributeError):
        fill()
    restore.refills.append(fill)


def _has_own_hash(key: Any) -> bool:
    return isinstance(key, tuple | frozenset) or kinds.has_own(type(key), "__hash__")


def _note_if_handles_only(restore: Restore, obj: Any, live: Any, items: list[Any]) -> None:
    if live is MISSING and items and all(item is MISSING for item in items):
        restore.handles_only.add(id(obj))


def _keeping_handles(restore: Restore, live: Any, items: list[Any]) -> list[Any]:
    if live is MISSING and not any(item is MISSING for item in items):
        return items
    present = [] if live is MISSING else kinds.items_of(live)
    present += [None] * (len(items) - len(present))
    return [restore.choose(old, new) for old, new in zip(present, items, strict=False)]


def _new_container(restore: Restore, entry: Entry) -> Any:
    cls = restore.class_of(entry)
    base = kinds.container_base(cls)
    made = base.__new__(cls, entry.shell.typecode) if hasattr(base, "typecode") else base.__new__(cls)
    if base is collections.deque:
        base.__init__(made, (), entry.shell.maxlen)
    if entry.contents.get("is_own_dict"):
        object.__setattr__(made, "__dict__", made)
    return made
