"""What `jax.jit(f).lower(x).compile()` gives. It cannot be saved, and does not keep `f`."""

from __future__ import annotations

import gc
import types
from typing import Any

from rla.runtime.extras import loaded
from rla.state import code, kinds

CLASS = "jax._src.stages.Compiled"
NOT_SAVED = "is a Compiled, which cannot be saved, so a resume goes on with what the set-up puts there"
REMEDY = "Compile it before it is tracked and do not replace it, or call the jitted function without lower and compile."


def is_compiled(obj: Any) -> bool:
    return kinds.is_instance(obj, CLASS)


def all_in_process() -> list[Any]:
    jax = loaded("jax")
    return list(filter(is_compiled, gc.get_referrers(jax.stages.Compiled))) if jax else []


def parts(compiled: Any) -> dict[str, Any]:
    """The Refs that it changes and the functions that it calls on the host. JAX has no public way to either."""
    executable = getattr(compiled, "_executable", None)
    refs = getattr(getattr(executable, "_mut", None), "in_mut", ())
    callbacks = getattr(getattr(executable, "_unloaded_executable", None), "host_callbacks", ())
    found = {f"<ref {number}>": ref for number, ref in enumerate(refs)}
    return found | {f"<callback {number}>": given for number, given in enumerate(_given_functions(callbacks))}


def holders_of_state(compiled: Any) -> list[Any]:
    """Its parts, with the object in the place of a method, and without the functions of modules."""
    owners = [part.__self__ if type(part) is types.MethodType else part for part in parts(compiled).values()]
    return [owner for owner in owners if not code.is_importable(owner)]


def _given_functions(callbacks: Any) -> list[Any]:
    """JAX puts several closures around what `io_callback` or `pure_callback` was given."""
    found, queue = [], list(callbacks)
    seen = set(map(id, queue))
    for obj in queue:
        if kinds.is_instance(obj, "jax._src.callback._FlatCallback"):
            found.append(obj.callback_func)
        elif type(obj) is types.FunctionType and str(obj.__globals__.get("__name__")).startswith("jax."):
            held = [value for cell in obj.__closure__ or () for value in code.cell_contents(cell).values()]
            queue += [value for value in held if id(value) not in seen]
            seen.update(map(id, held))
    return found
