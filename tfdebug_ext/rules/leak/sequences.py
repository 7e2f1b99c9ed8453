"""Finds where a sequence begins: the place to draw its dropout mask."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import (
    DEFINITIONS,
    Syntax,
    dotted,
    find,
    names_in,
    parameters,
    stores,
    syntax_of,
)
from tfdebug_ext.model.probe import Probe, Spelling
from tfdebug_ext.model.source import Frame, Stack

_GRAPH_LOOPS = ("while_loop", "while_loop_v2", "scan", "scan_v2", "map_fn", "map_fn_v2", "foldl_v2")


@dataclass(frozen=True)
class Start:
    """Code that goes above `anchor` runs once for each sequence."""

    syntax: Syntax
    anchor: ast.stmt
    frame: Frame
    is_loop: bool


def time_loop(stack: Stack, probe: Probe) -> Start | None:
    """The innermost loop that steps the same cell. A loop over stacked layers is not one."""
    for frame in reversed(stack):
        syntax = syntax_of(frame.source)
        if (statement := syntax.statement_at(frame.line)) is None:
            continue
        calls = syntax.calls_at(frame.line)
        callees = {name for call in calls for name in names_in(call.func)}
        if any(
            names.is_call_of(syntax, call, probe, "tensorflow", *_GRAPH_LOOPS) for call in calls
        ):
            return Start(syntax, statement, frame, is_loop=True)
        loops: list[ast.AST] = [*syntax.enclosing(statement)]
        if not isinstance(statement, ast.For | ast.While):
            loops = [*find(statement, ast.comprehension), *loops]
        elif frame is not stack[-1]:
            continue  # AutoGraph's frame for the loop itself, already judged from its body.
        for loop in loops:
            if isinstance(loop, ast.For | ast.comprehension) and names_in(loop.target) & callees:
                continue
            if isinstance(loop, ast.For | ast.While):
                return Start(syntax, loop, frame, is_loop=True)
            if isinstance(loop, ast.comprehension):
                return Start(syntax, statement, frame, is_loop=True)
    return None


def starts(stack: Stack, probe: Probe) -> list[Start]:
    """Best first. With no loop over time, a sequence is one call of a function on the stack."""
    if loop := time_loop(stack, probe):
        return [loop]
    found = []
    for frame in stack:
        syntax = syntax_of(frame.source)
        statement = syntax.statement_at(frame.line)
        if (
            statement
            and frame.function != "<lambda>"
            and (function := syntax.function_of(statement))
        ):
            found.append(Start(syntax, rewrite.first_statement(function), frame, is_loop=False))
    return found


def callees(start: Start) -> list[str]:
    return [name for call in start.syntax.calls_at(start.frame.line) if (name := dotted(call.func))]


def spell(start: Start, options: Iterable[Spelling], probe: Probe) -> str | None:
    """The best expression that is valid above the anchor: one that the code there already uses."""
    owner = start.syntax.class_of(start.anchor)
    valid = [
        option.text
        for option in options
        if (not option.classes or (owner is not None and owner.name in option.classes))
        and is_bound(start, _root(option.text), probe)
    ]
    used = names_in(start.syntax.scope_of(start.anchor))
    return min(valid, key=lambda text: _root(text) not in used, default=None)


def _root(expression: str) -> str:
    return expression.partition(".")[0].partition("[")[0]


def is_bound(start: Start, name: str, probe: Probe) -> bool:
    scopes = [
        node for node in start.syntax.ancestors(start.anchor) if isinstance(node, DEFINITIONS)
    ]
    for scope in scopes:
        if name in parameters(scope):
            return True
        if assigned := stores(scope, name):
            return scope is not scopes[0] or assigned[0].lineno < start.anchor.lineno
    return probe.resolve(name) is not None
