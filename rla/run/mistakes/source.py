"""What a script's source shows about its loops, and about the code around them.

Whatever might let the script skip turns by itself counts in its favour: a right script must get no warning.
"""

from __future__ import annotations

import ast
import functools
import linecache
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from types import FrameType
from typing import Any, NamedTuple

from rla.runtime import frames, process

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
#: Their frames may lie between the script's call and its loop.
FRAMEWORKS = ("rla", "tqdm", "rich", "stable_baselines3", "sb3_contrib", "lightning", "pytorch_lightning", "keras")
_HARMLESS_CALLS = {
    *("format", "join", "time", "tqdm", "len", "range", "next", "sum", "min", "max", "round", "item"),
    *("int", "float", "str", "dict", "list", "mkdir", "set_env", "compile", "parameters"),
    *("mean", "std", "abs", "get", "copy", "sorted", "zip", "enumerate", "tuple", "read", "keys", "values", "items"),
}
_MAKERS = ("make", "build", "create")
#: What is done with these on the way is undone when training goes on.
_UNDONE = {"run", "runs", "rla", "logger", "tester", "exp_manager"}
_MATH = {"math", "np", "numpy", "jnp"}
#: The adapters keep these from overwriting a file, where they are a framework's.
_GUARDED_SAVES = {"save", "save_checkpoint", "save_replay_buffer", "save_weights"}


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
    """Whether the innermost loop around the calls catches their exceptions, and goes on only until they succeed."""
    ends_on_success = False
    for call in reversed(calls):
        module = parse(call.file)
        if module is None:
            continue
        # Not the loop over the steps itself.
        around = loops_around(module, call.line)
        loops = [loop for loop in around if not (isinstance(loop, ast.For) and spans(loop.iter, call.line))]
        scope = loops[-1] if loops else function_around(module, call.line)
        if ends_on_success and loops:  # as in `while not attempt():`
            return isinstance(scope, ast.While) and spans(scope.test, call.line)
        ends_on_success |= any(_may_end(scope, node) for node in _after_success(scope, call.line))
        if loops:
            return ends_on_success
    return False


def is_in_handler(calls: list[Call], earlier: list[Call]) -> bool:
    """Whether they are made from an `except` of the `try` around the earlier ones."""
    for call, tried in zip(calls, earlier, strict=False):
        if call != tried:
            module = parse(call.file) if call.file == tried.file else None
            blocks = [node for node in ast.walk(module) if isinstance(node, ast.Try)] if module else []
            handlers = [handler for block in blocks if spans(block, tried.line) for handler in block.handlers]
            return any(spans(handler, call.line) for handler in handlers)
    return False


def _after_success(scope: ast.AST, line: int) -> Iterator[ast.stmt]:
    """The statements that are sure to follow the line unless it raises, if something in the scope catches that."""
    for node in own_statements(scope, into_loops=False):
        if isinstance(node, ast.Try) and node.handlers and spans(node, line):
            yield from (*node.body, *node.orelse)
            if all(isinstance(handler.body[-1], ast.Continue) for handler in node.handlers):
                yield from getattr(scope, "body", ())
        elif isinstance(node, ast.With) and spans(node, line) and "suppress" in ast.unparse(node.items[0]):
            yield from node.body


def _may_end(loop: ast.AST, statement: ast.stmt) -> bool:
    """By a jump, or as `done = True` ends `while not done`."""
    if not (isinstance(loop, ast.While) and isinstance(statement, ast.Assign)):
        return isinstance(statement, ast.Break | ast.Return)
    tested = {ast.unparse(node) for node in ast.walk(loop.test) if isinstance(node, ast.Name | ast.Attribute)}
    return isinstance(statement.value, ast.Constant) and ast.unparse(statement.targets[0]) in tested


def own_statements(node: ast.AST, into_loops: bool = True) -> Iterator[ast.stmt]:
    """In the order of the source, without those of inner functions and classes."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        is_apart = isinstance(child, (*_FUNCTIONS, ast.ClassDef, ast.expr))
        if not is_apart and (into_loops or not isinstance(child, _LOOPS)):
            yield from own_statements(child, into_loops)


def starts_anew(calls: list[Call], opened_at: list[Call]) -> bool | None:
    """Whether the outermost loop around `calls` always starts at the same value. None if there is no loop.

    A loop that is also around the start of the run, such as one over seeds, is not the run's.
    """
    for depth, call in enumerate(calls):
        opening = opened_at[depth] if depth < len(opened_at) and calls[:depth] == opened_at[:depth] else None
        if call == opening:
            continue
        module = parse(call.file)
        if module is None:
            return False  # without its source, this call may be within any loop
        for loop in loops_around(module, call.line):
            if not (opening and opening.file == call.file and spans(loop, opening.line)):
                if not isinstance(loop, ast.For):
                    return False
                return _has_fixed_range(loop, module) and not _may_skip_turns(loop, call.line)
    return None


def restarting_companion(frame: FrameType) -> str | None:
    """`zip` or `enumerate`, if the loop at which the frame stands takes other values that no resume moves."""
    module = parse(frame.f_code.co_filename)
    loops = loops_around(module, frame.f_lineno) if module else []
    if not loops or not isinstance(loop := loops[-1], ast.For):
        return None
    variables = frame.f_globals | dict(frame.f_locals)
    uses_count = not ast.unparse(loop.target).startswith("(_,")
    for call in ast.walk(loop.iter):
        if not isinstance(call, ast.Call):
            continue
        if name_of(call) == "enumerate" and len(call.args) + len(call.keywords) == 1 and uses_count:
            return "enumerate"
        if name_of(call) == "zip" and sum(_begins_anew(values, variables) for values in call.args) >= 2:
            return "zip"
    return None


def _begins_anew(values: ast.AST, variables: dict[str, Any]) -> bool:
    """True for the steps too. An iterator that has a name can be tracked, and a slice may skip what is done."""
    if isinstance(values, ast.Name):
        obj = variables.get(values.id)
        return not isinstance(obj, Iterator) or type(obj).__module__.startswith("rla.")
    return isinstance(values, ast.Call) and name_of(values) != "repeat"


def parse(file: str) -> ast.Module | None:
    return _parse_text("".join(linecache.getlines(file)))


@functools.lru_cache(8)
def _parse_text(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python gave them when it compiled the file
            return ast.parse(source) if source else None
    except (SyntaxError, ValueError, RecursionError):
        return None


def function_around(module: ast.Module, line: int) -> ast.AST:
    """The innermost, or the module itself."""
    return [module, *(node for node in ast.walk(module) if isinstance(node, _FUNCTIONS) and spans(node, line))][-1]


def loops_around(module: ast.Module, line: int) -> list[ast.AST]:
    """Within the function that the line belongs to, outermost first."""
    loops: list[ast.AST] = []
    for node in ast.walk(module):
        if isinstance(node, _FUNCTIONS) and spans(node, line):
            loops = []
        elif isinstance(node, _LOOPS) and spans(node, line):
            loops.append(node)
    return loops


def spans(node: ast.AST, line: int) -> bool:
    return bool(getattr(node, "lineno", 0) <= line <= getattr(node, "end_lineno", 0))


def _has_fixed_range(loop: ast.For, module: ast.Module) -> bool:
    values = loop.iter
    if isinstance(values, ast.Call) and name_of(values) == "tqdm" and values.args:
        values = values.args[0]
    if not (isinstance(values, ast.Call) and name_of(values) in ("range", "trange") and values.args):
        return False
    if len(values.args) > 1 and not isinstance(values.args[0], ast.Constant):
        return False
    stop = values.args[:2][-1]
    return not any(_may_be_a_remainder(part) for part in _parts_of(stop, module))


def name_of(call: ast.Call) -> str | None:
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
            if names_counter or spans(node, line):
                return True
    return False


class Script(NamedTuple):
    """What only running it has shown."""

    #: The calls from which an adapter saw a save.
    guarded: Collection[Call]
    #: It has read `run.step` or `run.resumed_from`, so any `if` may be a guard.
    knows_its_step: bool
    #: See `TrackedState`.
    keeps_changes_to: Callable[[str | None], bool]


class _Statement(NamedTuple):
    file: str
    node: ast.stmt
    #: The variable whose `learn` or `fit` is the loop. Its adapter restores it anew at each call.
    trainer: str | None


def first_effect(skipped: list[Call], following: list[Call], script: Script) -> Call | None:
    """Code between two loops that a resume should not run again. What only computes, prints or prepares is passed over.

    The first two are the calls under way at each loop.
    """
    statements = list(_statements_between(skipped, following))
    if script.knows_its_step and any(isinstance(statement.node, ast.If) for statement in statements):
        return None
    for statement in statements:
        if any(_may_have_effect(node, statement, script) for node in _parts_that_run(statement.node)):
            return Call(statement.file, statement.node.lineno)
    return None


def _parts_that_run(node: ast.AST) -> Iterator[ast.AST]:
    """Of a block, only the files that it opens: its statements are looked at by themselves."""
    if isinstance(node, ast.With):
        calls = [item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call)]
        yield from (call for call in calls if name_of(call) == "open")
    elif isinstance(node, ast.IfExp) or not hasattr(node, "body"):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _parts_that_run(child)


def _statements_between(skipped: list[Call], following: list[Call]) -> Iterator[_Statement]:
    """Outwards from both loops, up to the function in which the script gets from one to the other."""
    pairs = enumerate(zip(skipped, following, strict=False))
    first_difference = next((depth for depth, (one, other) in pairs if one != other), len(skipped))
    for depth in reversed(range(max(len(skipped), len(following)))):
        left = skipped[depth] if depth < len(skipped) else None
        reached = following[depth] if depth < len(following) else None
        if left and reached and depth <= first_difference and left.file == reached.file:
            found = _in_function(left, left.line, reached.line)
            if found is not None:
                yield from found
                return
        if left:
            yield from _in_function(left, left.line, None) or ()
        if reached:
            yield from _in_function(reached, None, reached.line) or ()


def _in_function(call: Call, after: int | None, before: int | None) -> list[_Statement] | None:
    """Between the statements at two lines, or the function's ends. None if no way leads from one to the other."""
    module = parse(call.file)
    if module is None:
        return []
    statements = list(own_statements(function_around(module, call.line)))
    start, end = _statement_at(statements, after), _statement_at(statements, before)
    first = (start.end_lineno or 0) if start else 0
    last = end.lineno if end else math.inf
    if first < last:
        between = [node for node in statements if first < node.lineno < last]
    else:
        around = loops_around(module, call.line)
        loops = [loop for loop in around if loop is not start and spans(loop, int(last))]
        if not loops:
            return None
        between = [node for node in own_statements(loops[-1]) if not last <= node.lineno <= first]
    own_call = getattr(start or end, "value", None)
    trainer = _variable_of(own_call) if isinstance(own_call, ast.Call) else None
    return [_Statement(call.file, node, trainer) for node in between]


def _statement_at(statements: list[ast.stmt], line: int | None) -> ast.stmt | None:
    return next((node for node in reversed(statements) if line and spans(node, line)), None)


def _may_have_effect(node: ast.AST, statement: _Statement, script: Script) -> bool:
    if isinstance(node, ast.Attribute | ast.Subscript):
        return not isinstance(node.ctx, ast.Load) and _variable_of(node) != statement.trainer
    if isinstance(node, ast.AugAssign):
        return script.keeps_changes_to(_variable_of(node.target))
    if not isinstance(node, ast.Call):
        return False
    name = name_of(node) or ""
    receiver = "".join(ast.unparse(node.func).split(".")[-2:-1])
    if name in _GUARDED_SAVES:
        is_guarded = any(call.file == statement.file and spans(statement.node, call.line) for call in script.guarded)
        return not (is_guarded or _variable_of(node) == statement.trainer)
    if name == "open":
        modes = [getattr(value, "value", None) for value in (*node.args, *(item.value for item in node.keywords))]
        return any(isinstance(mode, str) and re.fullmatch(r"[wax][bt+]*", mode) for mode in modes)
    if name == "print":
        return any(item.arg == "file" and _variable_of(item.value) != "sys" for item in node.keywords)
    if name == "append":
        return not all(map(_is_new_object, node.args))
    if name == "pop":
        return script.keeps_changes_to(_variable_of(node))
    if receiver == "random":  # the draw is undone, but a variable would keep another number than it first got
        return isinstance(statement.node, ast.Assign) and script.keeps_changes_to(None)
    if receiver in _MATH:
        return name.startswith(("save", "copyto", "put"))
    return not (_is_new_object(node) or name in _HARMLESS_CALLS or receiver in _UNDONE)


def _is_new_object(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return not any(isinstance(part, ast.Name) for part in ast.walk(node))
    name = name_of(node) or ""
    return name.startswith(_MAKERS) or (name[:1].isupper() and not name.endswith("Writer"))


def _variable_of(node: ast.AST) -> str:
    """`model`, for `model.policy.save(path)` or `model.rates[0]`."""
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")
