"""What a script's source shows about its loops, and about the code around them.

Whatever might let the script skip turns by itself counts in its favour: a right script must get no warning.
"""

from __future__ import annotations

import ast
import linecache
import math
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any, NamedTuple

from rla.runtime import frames, process

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


FRAMEWORKS = ("rla", "tqdm", "rich", "stable_baselines3", "sb3_contrib", "lightning", "pytorch_lightning", "keras")
_GUARDED_SAVES = {"save", "save_checkpoint", "save_replay_buffer", "save_weights"}
#: What is done with these on the way is undone when training goes on.
_RESTORED = {"run", "rla", "logger", "tester", "exp_manager", "random"}
#: They only compute or print, or prepare the next loop.
_HARMLESS_CALLS = {
    *("print", "len", "range", "int", "float", "str", "dict", "list", "min", "max", "round", "format", "join", "time"),
    *("tqdm", "makedirs", "mkdir", "make", "make_vec_env", "set_env", "compile", "parameters", "item"),
}


class Call(NamedTuple):
    file: str
    line: int


def callers(without: Collection[str] = ("rla",)) -> list[Call]:
    """The calls under way outside these packages, outermost first."""
    outside = [frame for frame in frames.stack() if frames.package_of(frame) not in without]
    return [Call(frame.f_code.co_filename, frame.f_lineno or 0) for frame in reversed(outside)]


def has_left(loop: list[Call], now: list[Call]) -> bool:
    """Whether the script cannot still be within a loop that it made there: it is back, or in another cell."""
    is_other_cell = process.is_interactive() and not {call.file for call in loop} <= {call.file for call in now}
    return loop == now or is_other_cell


def is_retried(calls: list[Call]) -> bool:
    """Whether a `try` around one of the calls is in a loop that goes on only until it succeeds."""
    for call in calls:
        module = _parse(call.file)
        for loop in _loops_around(module, call.line) if module else ():
            tries = [node for node in ast.walk(loop) if isinstance(node, ast.Try) and _spans(node, call.line)]
            exits = any(isinstance(node, ast.Break | ast.Return) for node in _own_statements(loop, into_loops=False))
            if tries and (exits or isinstance(loop, ast.While)):
                return True
    return False


def effect_between(before: list[Call], after: list[Call], guarded: Collection[Call]) -> Call | None:
    """A statement on the way from one loop to the next that may write a file or change an object."""
    for file, statement, trainer in _statements_between(before, after):
        is_guarded = any(call.file == file and _spans(statement, call.line) for call in guarded)
        if any(_may_have_effect(node, trainer, is_guarded) for node in ast.walk(statement)):
            return Call(file, statement.lineno)
    return None


def _statements_between(before: list[Call], after: list[Call]) -> Iterator[tuple[str, ast.stmt, set[str]]]:
    """Each with its file, and the objects whose methods the loop's own statement calls."""
    differing = (depth for depth, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1])
    parting = next(differing, len(before))
    for depth in reversed(range(max(len(before), len(after)))):
        left, reached = (calls[depth] if depth < len(calls) else None for calls in (before, after))
        is_one_function = depth <= parting and left and reached and left.file == reached.file
        if is_one_function and left and reached:
            found = _within_function(left, reached)
            yield from found or ()
            if found is not None:
                return
        if left:
            yield from _within_function(left, None) or ()
        if reached:
            yield from _within_function(None, reached) or ()


def _within_function(left: Call | None, reached: Call | None) -> list[tuple[str, ast.stmt, set[str]]] | None:
    """From its beginning without `left`, to its end without `reached`. None if no way leads from one to the other."""
    call = left or reached
    module = _parse(call.file) if call else None
    if call is None or module is None:
        return []
    scope = [module, *(node for node in ast.walk(module) if isinstance(node, _FUNCTIONS) and _spans(node, call.line))][
        -1
    ]
    statements = list(_own_statements(scope))
    start, end = (_statement_at(statements, one.line) if one else None for one in (left, reached))
    first = (start.end_lineno or 0) if start else 0
    last = end.lineno if end else math.inf
    if first < last:
        between = [one for one in statements if first < one.lineno < last]
    else:
        loops = [loop for loop in _loops_around(module, call.line) if loop is not start and _spans(loop, int(last))]
        if not loops:
            return None
        between = [one for one in _own_statements(loops[-1]) if not last <= one.lineno <= first]
    own = start or end
    trainer = (
        {_receiver(node) for node in ast.walk(own) if isinstance(node, ast.Call)}
        if isinstance(own, ast.Expr)
        else set()
    )
    return [(call.file, one, trainer) for one in between if not hasattr(one, "body")]


def _statement_at(statements: list[ast.stmt], line: int) -> ast.stmt | None:
    return next((statement for statement in reversed(statements) if _spans(statement, line)), None)


def _own_statements(node: ast.AST, into_loops: bool = True) -> Iterator[ast.stmt]:
    """In the order of the source, without those of inner functions and classes."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        is_apart = isinstance(child, (*_FUNCTIONS, ast.ClassDef, ast.expr)) or (
            isinstance(child, _LOOPS) and not into_loops
        )
        if not is_apart:
            yield from _own_statements(child, into_loops)


def _may_have_effect(node: ast.AST, trainer: set[str], is_guarded: bool) -> bool:
    if isinstance(node, ast.Attribute | ast.Subscript):
        return not isinstance(node.ctx, ast.Load)
    if not isinstance(node, ast.Call):
        return False
    name = _name_of(node) or ""
    if name in _GUARDED_SAVES:
        return not (is_guarded or _receiver(node) in trainer)
    if name == "append":
        return any(isinstance(part, ast.Name) for argument in node.args for part in ast.walk(argument))
    is_constructor = name[:1].isupper() and not name.endswith("Writer")
    return not (is_constructor or name in _HARMLESS_CALLS or _receiver(node).rpartition(".")[2] in _RESTORED)


def _receiver(call: ast.Call) -> str:
    return ast.unparse(call.func.value) if isinstance(call.func, ast.Attribute) else ast.unparse(call.func)


def starts_anew(calls: list[Call], opened_at: list[Call]) -> bool | None:
    """Whether the outermost loop around `calls` always starts at the same value. None if there is no loop.

    A loop that is also around the start of the run, such as one over seeds, is not the run's.
    """
    for depth, call in enumerate(calls):
        opening = opened_at[depth] if depth < len(opened_at) and calls[:depth] == opened_at[:depth] else None
        if call == opening:
            continue
        module = _parse(call.file)
        if module is None:
            return False  # without its source, this call may be within any loop
        for loop in _loops_around(module, call.line):
            if not (opening and opening.file == call.file and _spans(loop, opening.line)):
                if not isinstance(loop, ast.For):
                    return False
                return _has_fixed_range(loop, module) and not _may_skip_turns(loop, call.line)
    return None


def restarting_companion(frame: FrameType) -> str | None:
    """`zip` or `enumerate`, if the loop at which the frame stands takes other values that no resume moves."""
    module = _parse(frame.f_code.co_filename)
    loops = _loops_around(module, frame.f_lineno) if module else []
    if not loops or not isinstance(loop := loops[-1], ast.For):
        return None
    variables = frame.f_globals | dict(frame.f_locals)
    uses_count = not ast.unparse(loop.target).startswith("(_,")
    for call in ast.walk(loop.iter):
        if not isinstance(call, ast.Call):
            continue
        if _name_of(call) == "enumerate" and len(call.args) + len(call.keywords) == 1 and uses_count:
            return "enumerate"
        if _name_of(call) == "zip" and sum(_begins_anew(values, variables) for values in call.args) >= 2:
            return "zip"
    return None


def _begins_anew(values: ast.AST, variables: dict[str, Any]) -> bool:
    """True for the steps too. An iterator that has a name can be tracked, and a slice may skip what is done."""
    if isinstance(values, ast.Name):
        obj = variables.get(values.id)
        return not isinstance(obj, Iterator) or type(obj).__module__.startswith("rla.")
    return isinstance(values, ast.Call) and _name_of(values) != "repeat"


def _parse(file: str) -> ast.Module | None:
    source = "".join(linecache.getlines(file))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them when it compiled the file
            return ast.parse(source) if source else None
    except (SyntaxError, ValueError, RecursionError):
        return None


def _loops_around(module: ast.Module, line: int) -> list[ast.AST]:
    """Within the function that the line belongs to, outermost first."""
    loops: list[ast.AST] = []
    for node in ast.walk(module):
        if isinstance(node, _FUNCTIONS) and _spans(node, line):
            loops = []
        elif isinstance(node, _LOOPS) and _spans(node, line):
            loops.append(node)
    return loops


def _spans(node: ast.AST, line: int) -> bool:
    return bool(getattr(node, "lineno", 0) <= line <= getattr(node, "end_lineno", 0))


def _has_fixed_range(loop: ast.For, module: ast.Module) -> bool:
    values = loop.iter
    if isinstance(values, ast.Call) and _name_of(values) == "tqdm" and values.args:
        values = values.args[0]
    if not (isinstance(values, ast.Call) and _name_of(values) in ("range", "trange") and values.args):
        return False
    if len(values.args) > 1 and not isinstance(values.args[0], ast.Constant):
        return False
    stop = values.args[:2][-1]
    return not any(_may_be_a_remainder(part) for part in _parts_of(stop, module))


def _name_of(call: ast.Call) -> str | None:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", None)


def _parts_of(expression: ast.AST, module: ast.Module) -> Iterator[ast.AST]:
    """Its nodes, and those of whatever in the file gives a value to one of its terms, or to one of theirs."""
    sources: defaultdict[str, list[ast.AST]] = defaultdict(list)
    for node in ast.walk(module):
        if isinstance(node, ast.arg):
            sources[node.arg].append(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for part in getattr(target, "elts", [target]):
                    sources[ast.unparse(part)].append(node)
    yield from ast.walk(expression)
    terms = _terms_of(expression)
    while terms:
        for source in sources.pop(ast.unparse(terms.pop()), ()):
            yield from ast.walk(source)
            if value := getattr(source, "value", None):
                terms += _terms_of(value)


def _terms_of(expression: ast.AST) -> list[ast.AST]:
    if isinstance(expression, ast.BinOp):
        return _terms_of(expression.left) + _terms_of(expression.right)
    return [expression]


def _may_be_a_remainder(node: ast.AST) -> bool:
    """As in `range(total - done)`. A call or a function's argument could stand for that."""
    return isinstance(node, ast.Sub | ast.Call | ast.Starred | ast.arg)


def _may_skip_turns(loop: ast.For, line: int) -> bool:
    """By a jump, or by a test of the counter or around the call at `line`, such as `if i >= done:`."""
    counter = ast.unparse(loop.target)
    for node in ast.walk(loop):
        if isinstance(node, ast.Continue | ast.Break | ast.Return):
            return True
        if isinstance(node, ast.If):
            parts = list(ast.walk(node.test))
            names_counter = any(isinstance(part, ast.Name) and part.id == counter for part in parts)
            # Tests such as `i % 5 == 0` and `i == 3` single out turns, and cannot skip all that are done.
            kinds = set(map(type, parts))
            singles_out = kinds & {ast.Mod, ast.Eq} and not kinds & {ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.NotIn}
            if names_counter and singles_out:
                continue
            if names_counter or _spans(node, line):
                return True
    return False
