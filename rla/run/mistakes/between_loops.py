"""Finds code between two loops that a resume should not run again, since it skips the first of them.

It goes by the source, and passes over what only computes, prints, logs or prepares the next loop.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Collection, Iterator
from typing import NamedTuple

from rla.run.mistakes import source
from rla.run.mistakes.source import Call

_HARMLESS_CALLS = {
    *("print", "format", "join", "time", "tqdm", "len", "range", "next", "sum", "min", "max", "round", "item"),
    *("int", "float", "str", "dict", "list", "mkdir", "set_env", "compile", "parameters"),
}
_MAKERS = ("make", "build", "create")
#: What is done with these on the way is undone when training goes on.
_UNDONE = {"run", "rla", "logger", "tester", "exp_manager", "random"}
#: The adapters keep these from overwriting a file, where they are a framework's.
_GUARDED_SAVES = {"save", "save_checkpoint", "save_replay_buffer", "save_weights"}


class _Statement(NamedTuple):
    file: str
    node: ast.stmt
    #: The variable whose `learn` or `fit` is the loop. Its adapter restores it anew at each call.
    trainer: str | None


def first_effect(skipped: list[Call], following: list[Call], guarded: Collection[Call]) -> Call | None:
    """The two are the calls under way at each loop. `guarded` are those from which an adapter saw a save."""
    for statement in _statements_between(skipped, following):
        is_guarded = any(call.file == statement.file and source.spans(statement.node, call.line) for call in guarded)
        if any(_may_have_effect(node, statement.trainer, is_guarded) for node in ast.walk(statement.node)):
            return Call(statement.file, statement.node.lineno)
    return None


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
    module = source.parse(call.file)
    if module is None:
        return []
    statements = list(source.own_statements(source.function_around(module, call.line)))
    start, end = _statement_at(statements, after), _statement_at(statements, before)
    first = (start.end_lineno or 0) if start else 0
    last = end.lineno if end else math.inf
    if first < last:
        between = [node for node in statements if first < node.lineno < last]
    else:
        around = source.loops_around(module, call.line)
        loops = [loop for loop in around if loop is not start and source.spans(loop, int(last))]
        if not loops:
            return None
        between = [node for node in source.own_statements(loops[-1]) if not last <= node.lineno <= first]
    own_call = getattr(start or end, "value", None)
    trainer = _variable_of(own_call) if isinstance(own_call, ast.Call) else None
    return [_Statement(call.file, node, trainer) for node in between if not hasattr(node, "body")]


def _statement_at(statements: list[ast.stmt], line: int | None) -> ast.stmt | None:
    return next((node for node in reversed(statements) if line and source.spans(node, line)), None)


def _may_have_effect(node: ast.AST, trainer: str | None, is_guarded: bool) -> bool:
    if isinstance(node, ast.Attribute | ast.Subscript):
        return not isinstance(node.ctx, ast.Load) and _variable_of(node) != trainer
    if not isinstance(node, ast.Call):
        return False
    name = source.name_of(node) or ""
    if name in _GUARDED_SAVES:
        return not (is_guarded or _variable_of(node) == trainer)
    if name == "append":
        return not all(map(_is_new_object, node.args))
    receiver = ast.unparse(node.func).split(".")[-2:-1]
    return not (_is_new_object(node) or name in _HARMLESS_CALLS or _UNDONE.intersection(receiver))


def _is_new_object(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return not any(isinstance(part, ast.Name) for part in ast.walk(node))
    name = source.name_of(node) or ""
    return name.startswith(_MAKERS) or (name[:1].isupper() and not name.endswith("Writer"))


def _variable_of(node: ast.AST) -> str:
    """`model`, for `model.policy.save(path)` or `model.rates[0]`."""
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")
