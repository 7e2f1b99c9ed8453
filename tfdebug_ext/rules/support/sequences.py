"""Finds where a sequence begins: the place to draw its dropout mask."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tfdebug_ext.analysis import dataflow, flow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.probe import Spelling
from tfdebug_ext.model.source import Frame, Stack
from tfdebug_ext.refactor.refusal import Refusal

_GRAPH_LOOPS = ("tf.while_loop", "tf.scan", "tf.map_fn", "tf.foldl")


class Start(NamedTuple):
    """Code that goes above `anchor` runs once for each sequence."""

    anchor: ast.stmt
    frame: Frame
    is_loop: bool


def time_loop(program: Program, stack: Stack) -> Start | None:
    """Returns the innermost loop that steps the same cell. One over stacked layers does not."""
    for frame in reversed(stack):
        statement, made = syntax.statement_at(frame), syntax.calls_at(frame)
        if statement is None or (isinstance(statement, syntax.Loop) and frame is not stack[-1]):
            continue  # AutoGraph's frame for a loop itself has been judged from its body.
        if any(symbols.called(program, call, *_GRAPH_LOOPS) for call in made):
            return Start(statement, frame, is_loop=True)
        callees = {name.id for call in made for name in syntax.find(call.func, ast.Name)}
        for loop in (
            *syntax.find(syntax.header(statement), ast.comprehension),
            *flow.loops_around(statement),
        ):
            if callees.isdisjoint(
                name.id for name in syntax.find(getattr(loop, "target", ()), ast.Name)
            ):
                return Start(syntax.statement_of(loop), frame, is_loop=True)
    return None


def spelled(
    program: Program,
    stack: Stack,
    options: Iterable[Spelling],
    is_it: Callable[[str], bool] | None = None,
) -> tuple[Start, str]:
    """Returns where a sequence begins, and an expression for its cell that is valid there.

    With no loop over time, a sequence is one call of a function on the stack. `is_it` tells whether
    a name on the innermost line meant the cell.
    """
    functions = (
        (f, syntax.function_of(s))
        for f in stack
        if f.function != "<lambda>" and (s := syntax.statement_at(f))
    )
    starts = [Start(syntax.body_of(function)[0], f, False) for f, function in functions if function]
    options, loop = list(options), time_loop(program, stack)
    for start in [loop] if loop else starts:
        owner, bound = (
            syntax.class_of(start.anchor),
            scopes.bound_names(start.anchor) if start.is_loop else set(),
        )
        called = (syntax.dotted(call.func) for call in syntax.calls_at(start.frame))
        texts = [
            n
            for n in called
            if n and is_it and start.frame is stack[-1] and is_it(n) and _root(n) not in bound
        ]
        texts += [o.text for o in options if not o.classes or (owner and owner.name in o.classes)]
        valid = [text for text in texts if dataflow.is_bound(program, _root(text), start.anchor)]
        used = {name.id for name in syntax.find(scopes.running_scope(start.anchor), ast.Name)}
        if valid:
            return start, min(valid, key=lambda text: _root(text) not in used)
    raise Refusal("the cell has no name where the sequence begins")


def _root(expression: str) -> str:
    return re.split(r"[.[]", expression)[0]
