"""Tells which statements and lambdas a stack of the user's lines stands for."""

from __future__ import annotations

import ast
import itertools
from dataclasses import replace

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.provenance import Passage
from tfdebug_ext.model.source import Frame, Stack

_LAMBDAS = {
    "condition": (0, "cond"),
    "loop": (1, "body"),
    "if true": (0, "true_fn"),
    "if false": (1, "false_fn"),
}
"""For each body of a loop or branch: its place among the call's lambdas, and its keyword."""


def along(frames: Stack, outer: Stack, role: str) -> tuple[Passage, ...]:
    """Returns the passages that were running inside one graph, with the Python loops around them.

    `outer` are the lines that led to the graph, and `role` is its label as a body.
    """
    caller = _statement_at(outer[-1]) if outer else None
    statements = list(map(_statement_at, frames))
    found: list[Passage] = []
    for index, (frame, statement) in enumerate(zip(frames, statements, strict=True)):
        previous = statements[index - 1] if index else caller
        following = next(iter(statements[index + 1 :]), None)
        if statement is None:
            found.append(Passage(frame, frame.source.line(frame.line).strip()))
        elif function := _running_lambda(frame, statement, previous, "" if index else role):
            found.append(_passage(function, frame))
        elif statement is previous and not index and (arm := _arm(statement, role)):
            found.append(_passage(arm, frame))
        elif statement is previous and not (index and _is_header(statement)):
            continue  # A comprehension, or a block that AutoGraph made a function of.
        elif isinstance(statement, syntax.Definition):
            continue
        elif not (following and _is_header(statement) and syntax.contains(statement, following)):
            found += (_passage(loop, frame) for loop in _python_loops(statement, caller))
            found.append(_passage(statement, frame))
    return tuple(passage for passage, _ in itertools.groupby(found))


def ends(definition: Frame) -> tuple[Frame, Frame]:
    """Returns the lines of a function's `def` and of its last `return`."""
    function = syntax.function_at(definition)
    if not isinstance(function, syntax.Definition):
        return definition, definition
    returns = (r for r in syntax.find(function, ast.Return) if syntax.function_of(r) is function)
    last = max((statement.lineno for statement in returns), default=function.lineno)
    return replace(definition, line=function.lineno), replace(definition, line=last)


_statement_at = syntax.cached(syntax.statement_at)


def _is_header(statement: ast.stmt) -> bool:
    return hasattr(statement, "body")


def _python_loops(statement: ast.stmt, caller: ast.stmt | None) -> list[syntax.Loop]:
    """Returns the loops around a statement that lie within its graph, outermost first."""
    around = itertools.takewhile(
        lambda node: not isinstance(node, syntax.Function), syntax.ancestors(statement)
    )
    return [
        loop
        for loop in around
        if isinstance(loop, syntax.Loop) and not (caller and syntax.contains(loop, caller))
    ][::-1]


def _running_lambda(
    frame: Frame, statement: ast.stmt, previous: ast.stmt | None, role: str
) -> ast.Lambda | None:
    """AutoGraph gives a lambda's frame the name and the first line of the statement around it."""
    is_named = isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Lambda)
    is_top = syntax.function_of(statement) is None
    if not (statement is previous or is_named or is_top or frame.function == "<lambda>"):
        return None
    if frame.function in ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"):
        return None
    found = syntax.find(syntax.header(statement), ast.Lambda)
    place, keyword = _LAMBDAS.get(role, (0, ""))
    for each in found:
        if isinstance(parent := syntax.parent(each), ast.keyword) and parent.arg == keyword:
            return each
    outermost = [f for f in found if not any(g is not f and syntax.contains(g, f) for g in found)]
    if keyword and len(outermost) == 2:
        return outermost[place]
    if role.startswith("case ") and int(role[5:]) < len(outermost):
        return outermost[int(role[5:])]
    on_line = [each for each in found if each.lineno <= frame.line <= syntax.last_line(each)]
    if len(found) == 1 and not (role == "condition" and statement is previous):
        return found[0]
    return on_line[0] if len(on_line) == 1 and not keyword else None


def _arm(statement: ast.stmt, role: str) -> ast.expr | None:
    """Returns the side of a conditional expression that AutoGraph made a branch of."""
    choices = syntax.find(syntax.header(statement), ast.IfExp)
    if len(choices) != 1 or _is_header(statement):
        return None
    return {"if true": choices[0].body, "if false": choices[0].orelse}.get(role)


def _passage(node: ast.stmt | ast.expr, frame: Frame) -> Passage:
    return _described(node)._replace(frame=replace(frame, line=node.lineno))


@syntax.cached
def _described(node: ast.stmt | ast.expr) -> Passage:
    own = [node] if isinstance(node, ast.expr) else syntax.header(node)
    chains = [chain for chain in syntax.walk(own) if isinstance(chain, ast.Name | ast.Attribute)]
    is_update = isinstance(node, ast.AugAssign)
    reads = (syntax.dotted(chain) for chain in chains if is_update or not syntax.is_store(chain))
    passage = Passage(syntax.frame_of(node), _text(node), reads=frozenset(filter(None, reads)))
    if isinstance(node, syntax.Assignment):
        return passage._replace(targets=tuple(map(ast.unparse, syntax.targets(node))))
    if isinstance(node, ast.For):
        names = tuple(name.id for name in syntax.find(node.target, ast.Name))
        return passage._replace(kind="loop", targets=names)
    if isinstance(node, ast.While | ast.If):
        return passage._replace(kind="loop" if isinstance(node, ast.While) else "branch")
    return passage


def _text(node: ast.stmt | ast.expr) -> str:
    if isinstance(node, ast.For):
        return f"for {_spelled(node.target)} in {_spelled(node.iter)}:"
    if isinstance(node, ast.While | ast.If):
        return f"{type(node).__name__.lower()} {_spelled(node.test)}:"
    if isinstance(node, ast.stmt) and _is_header(node):
        return syntax.source_of(node).line(node.lineno).strip()
    return _spelled(node)


def _spelled(node: ast.stmt | ast.expr) -> str:
    """Returns the user's own spelling, unless it has line breaks and perhaps comments."""
    return syntax.text(node) if node.lineno == syntax.last_line(node) else ast.unparse(node)
