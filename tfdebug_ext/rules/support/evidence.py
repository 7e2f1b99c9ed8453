"""Holds what a function's text may do against what its graph shows that it did."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import dataflow, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Definition
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import CallPath, Lines, TracedCode
from tfdebug_ext.model.source import Frame


def ops_of(lines: Lines, first: syntax.Placed, last: syntax.Placed | None = None) -> list[NodeRef]:
    """Returns the ops that one trace made from one node down to another."""
    source, numbers = (
        syntax.source_of(first),
        range(first.lineno, syntax.last_line(last or first) + 1),
    )
    return [node for number in numbers for node in lines.get((source, number), ())]


def ran(site: CallPath, lines: Lines) -> bool:
    """Did one trace run a line? Where that cannot be told, as in a branch of pure Python, no."""
    if not site.stack:
        return True
    if (statement := syntax.statement_at(frame := site.stack[-1])) is None:
        return False
    function = syntax.function_of(statement)
    inner: ast.AST = statement
    if function is None or frame.function == "<lambda>":
        return bool(ops_of(lines, statement)) or _was_called(site, lines)
    for outer in syntax.enclosing(statement):
        block = syntax.siblings(inner) if isinstance(inner, ast.stmt) else []
        if isinstance(outer, ast.If) and isinstance(inner, ast.If) and outer.orelse == [inner]:
            if ops_of(lines, outer.body[0], outer.body[-1]):
                return False
        elif isinstance(outer, ast.If | ast.ExceptHandler):
            return bool(ops_of(lines, block[0], block[-1]))
        inner = outer
    if ops_of(lines, statement, function):
        return True
    if any(exit_.lineno < statement.lineno for exit_ in syntax.find(function, ast.Return)):
        return False
    return bool(ops_of(lines, function)) or (
        function.name == frame.function and _was_called(site, lines)
    )


def _was_called(site: CallPath, lines: Lines) -> bool:
    called = site.called or site.stack[-1].function == "call"
    return called and ran(CallPath(site.stack[:-1], called=True), lines)


def reaches_graph(program: Program, statement: ast.stmt, lines: Lines) -> bool:
    """Does what a statement computes go into an op, a test around ops, or the result?"""

    def only_prints(block: ast.If) -> bool:
        inner = (getattr(s, "value", None) for s in syntax.find(block, ast.stmt) if s is not block)
        return all(symbols.called(program, value, "print") for value in inner)

    return syntax.function_of(statement) is None or any(
        isinstance(later, ast.Return)
        or ops_of(lines, later)
        or (isinstance(later, ast.If) and not only_prints(later))
        for later in dataflow.forward_slice(program, statement)
        if not isinstance(later, Definition)
    )


def is_lifted(program: Program, node: ast.AST) -> bool:
    """Under `tf.init_scope`, code is meant to run only while tracing."""
    return symbols.block_of(program, node, "tf.init_scope") is not None


def code_of(body: TracedCode | None) -> list[syntax.Function]:
    """Returns the user's functions that a trace can reach."""
    found = (syntax.function_at(Frame(*line)) for line in (body.definitions if body else ()))
    return sorted(filter(None, found), key=syntax.span)


def body_of(function: int | None, probe: Probe) -> TracedCode | None:
    return next((body for body in probe.python.bodies() if body.function == function), None)
