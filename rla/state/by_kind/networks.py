"""torch modules and optimizers. A checkpoint shows their state dicts."""

from __future__ import annotations

import collections
import contextlib
import copy
from typing import Any

from rla.runtime.extras import loaded
from rla.state import arrays, code, kinds, modules
from rla.state.capture import SUBMODULE, Capture, Submodule, saves
from rla.state.descent import Steps
from rla.state.restore import MISSING, Detached, Restore, restores
from rla.state.snapshot import Entry


@saves(kinds.MODULE)
def save_module(capture: Capture, obj: Any) -> Steps:
    shell = capture.modules.get(id(obj))
    capture.stand_ins += 1
    if shell is None:
        shell = yield from _save_parts(capture, obj, True, is_shown=True)
    else:
        capture.memo[id(obj)] = shell
        yield from _show_state_dict(capture, shell, obj)
    return shell


@saves(SUBMODULE)
def save_submodule(capture: Capture, inner: Submodule) -> Any:
    shell = capture.modules.get(id(inner.module))
    return _save_parts(capture, *inner) if shell is None else shell


def _save_parts(capture: Capture, obj: Any, with_tensors: bool, is_shown: bool = False) -> Steps:
    shell: dict[str, Any] = collections.OrderedDict()
    capture.modules[id(obj)] = shell
    capture.shells.append(shell)
    capture.kept.append(obj)
    if is_shown:
        capture.memo[id(obj)] = shell
    index = capture.node_of(obj)
    contents = capture.contents_of(shell, obj, kinds.MODULE)
    # Its `state_dict` may leave out a target network. Only one that is tracked by name has a say in that.
    is_taken_whole = index in capture.graph.incidental and code.is_users(type(obj)) and not modules.is_opaque(obj)
    has_own_way = modules.chooses_its_tensors(obj) and not is_taken_whole
    if is_shown or has_own_way:
        yield from _show_state_dict(capture, shell, obj)
    if has_own_way:
        contents["state"] = copy.copy(shell)
    elif modules.has_extra_state(obj) and not capture.is_rehearsal:
        contents["extra_state"] = yield obj.get_extra_state()
    with_tensors = (with_tensors and not has_own_way) or index is None
    contents["registers"] = registers = {}
    for name, register in modules.registered(obj).items():
        if name == "_modules":
            inner = {key: _as_submodule(child, with_tensors) for key, child in register.items()}
            registers[name] = yield from capture.values(inner)
        elif with_tensors:
            registers[name] = yield from capture.values(register)
    attributes = modules.attributes(obj, is_named=index is not None)
    contents["attributes"] = yield from capture.values(attributes)
    contents["unchanged"] = capture.unchanged_names(obj, attributes)
    _check_module(capture, obj, index)
    return shell


def _as_submodule(child: Any, with_tensors: bool) -> Any:
    return Submodule(child, with_tensors) if kinds.kind_of(child) is kinds.MODULE else child


def _check_module(capture: Capture, obj: Any, index: int | None) -> None:
    if modules.changes_order_of_sums(obj):
        what = "adds up the gradients of its ranks in another order in the first step after a resume"
        capture.report(obj, what, "For an exact resume give DistributedDataParallel find_unused_parameters=True.")
    if modules.draws_inside_cudnn(obj):
        what = "draws its dropout from a generator inside cuDNN, which starts anew on a resume"
        remedy = "Stack single layers with nn.Dropout between them, or set torch.backends.cudnn.enabled = False."
        capture.report(obj, what, remedy)
    if index is None and modules.is_opaque(obj):
        capture.report(obj, "is a module that training made, which a resume cannot", "Make it before it is tracked.")
    capture.check_hooks(obj)


def _show_state_dict(capture: Capture, shell: Any, obj: Any) -> Steps:
    state = {} if capture.is_rehearsal else obj.state_dict()
    for key, value in state.items():
        shell[key] = capture.tensors.copy(value) if arrays.is_tensor(value) else (yield value)
    if hasattr(state, "_metadata"):
        shell._metadata = copy.deepcopy(state._metadata)


@saves(kinds.COMPILED)
def save_compiled(capture: Capture, obj: Any) -> Steps:
    shell = capture.open(obj, collections.OrderedDict(), is_faithful=False)
    capture.contents_of(shell, obj, kinds.COMPILED)["module"] = yield _as_submodule(obj._orig_mod, True)
    yield from _show_state_dict(capture, shell, obj)
    return shell


@saves(kinds.OPTIMIZER)
def save_optimizer(capture: Capture, obj: Any) -> Steps:
    shell = capture.open(obj, {}, is_faithful=False)
    attributes = modules.attributes(obj, is_named=id(obj) in capture.nodes)
    capture.contents_of(shell, obj, kinds.OPTIMIZER)["attributes"] = yield from capture.values(attributes)
    shown = attributes
    # That of a wrapper which skips `Optimizer.__init__` fails, and a resume does not need it.
    with contextlib.suppress(AttributeError):
        shown = {} if capture.is_rehearsal else obj.state_dict()
    shell.update((yield shown))
    return shell


@restores(kinds.MODULE)
def restore_module(restore: Restore, entry: Entry, live: Any) -> Steps:
    contents = entry.contents
    obj = restore.memo[id(entry.shell)] = restore.new_object(entry) if live is MISSING else live
    if live is MISSING and modules.is_opaque(obj):
        restore.memo[id(entry.shell)] = MISSING
        return MISSING
    if live is MISSING:
        loaded("torch").nn.Module.__init__(obj)
    else:
        modules.reshard(obj)
    for name, shells in contents["registers"].items():
        register = vars(obj)[name]
        values = yield from restore.values(shells)
        kinds.replace_items(
            register, [(key, restore.choose(register.get(key), value)) for key, value in values.items()]
        )
    values = yield from restore.values(contents["attributes"])
    restore.set_attributes(obj, entry, values)
    if live is not MISSING and entry.cls != restore.matching.saved[entry.node].cls:  # type: ignore[index]
        _follow_change_of_class(obj, entry)
    if "state" in contents and live is not MISSING:
        obj.load_state_dict((yield Detached(contents["state"], {})))
    if "extra_state" in contents:
        yield from restore.load(obj, obj.set_extra_state, contents["extra_state"])
    return obj


def _follow_change_of_class(module: Any, entry: Entry) -> None:
    """`register_parametrization` gives a module a class of its own, with a property for each tensor."""
    if hasattr(module, "_initialize_hook"):
        return  # a lazy layer changes its own at its next call
    parametrize = loaded("torch").nn.utils.parametrize
    if type(module).__name__.startswith("Parametrized"):
        module.__class__ = type(module).__bases__[0]
    if entry.cls[1].startswith("Parametrized"):
        parametrize._inject_new_class(module)
        for name in module.parametrizations:
            parametrize._inject_property(module, name)
    else:
        module.__class__ = code.find_class(entry.cls)


@restores(kinds.COMPILED)
def restore_compiled(restore: Restore, entry: Entry, live: Any) -> Steps:
    if live is not MISSING:
        restore.memo[id(entry.shell)] = live
    module = yield entry.contents["module"]
    return restore.memo.setdefault(id(entry.shell), module)


@restores(kinds.OPTIMIZER)
def restore_optimizer(restore: Restore, entry: Entry, live: Any) -> Steps:
    obj = restore.memo[id(entry.shell)] = restore.new_object(entry) if live is MISSING else live
    values = yield from restore.values(entry.contents["attributes"])
    restore.optimizers.append((obj, restore.set_attributes(obj, entry, values)))
    if live is MISSING:
        with contextlib.suppress(AttributeError):
            obj.__setstate__({})  # adds the hooks that it lacks
    return obj
