"""Small things that every rule needs: a place to point at, a severity, a list of fixes."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from tfdebug_ext.analysis import symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Severity
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame, Location, Stack
from tfdebug_ext.model.trace import Failure, Function, Origin, Trace

OPTIMIZER_STEPS = ("apply_gradients", "apply", "minimize")


def innermost(stack: Stack, trace: Trace, function: Function | None = None) -> Frame:
    """Returns the user's nearest line, however little is known."""
    if stack:
        return stack[-1]
    if function and (function.definition or function.called_from):
        return function.definition or function.called_from[-1]
    return Frame(trace.cell, 1)


def inside(stack: Stack, function: Function | None) -> Stack:
    """Returns the frames that ran within a trace. A replica's thread has no others."""
    if function and function.traced_here and stack[:1] == function.called_from[:1]:
        return stack[len(function.called_from) :]
    return stack


def call_named(frame: Frame, probe: Probe, name: str | None) -> ast.Call | None:
    """Returns the call on a line that went to the library function `name`, or the only call."""
    program, calls = Program([frame.source], probe.observed), syntax.calls_at(frame)
    for call in calls:
        found = symbols.symbol(program, call.func)
        if name in (found and found.name, syntax.last_name(call.func)):
            return call
    # Operators and indexing reach the library with no call of their own.
    by_operator = name is None or name.startswith("_") or name.endswith(("wrapper", "helper"))
    return calls[0] if len(calls) == 1 and not by_operator else None


def layer_call(frame: Frame, probe: Probe, key: int) -> ast.Call | None:
    """Returns the call on a line of the layer that a `LayerCall` or `MaskUse` is about."""
    calls = syntax.calls_at(frame)
    matching = [c for c in calls if (name := syntax.dotted(c.func)) and probe.refers_to(key, name)]
    if matching:
        return matching[0]
    indexed = [call for call in calls if isinstance(call.func, ast.Subscript)]
    return indexed[0] if len(indexed) == 1 else None


def point(frame: Frame, node: ast.expr | ast.stmt | None) -> Location:
    """Returns where the node is, or else the whole of the frame's line."""
    return syntax.location(node) if node else frame.location()


def written(origin: Origin, frame: Frame, probe: Probe) -> tuple[str | None, Location]:
    """Returns what the user wrote to get an op, and where."""
    call = call_named(frame, probe, origin.api)
    return (syntax.dotted(call.func) if call else None), point(frame, call)


def severity_of(failure: Failure | None) -> Severity:
    return "warning" if failure and not failure.fatal else "error"


def keys(failure: Failure | None) -> tuple[int, ...]:
    return (failure.key,) if failure else ()


def lines_of(statements: Iterable[ast.stmt]) -> set[int]:
    return {line for s in statements for line in range(s.lineno, syntax.last_line(s) + 1)}


def capital(words: str) -> str:
    return words[0].upper() + words[1:]


def input_values(function: Function, ref: NodeRef, index: int, probe: Probe) -> list[object]:
    """Returns one of an op's inputs on each recorded call, where it is known."""
    port = probe.graph(ref.graph).node(ref).inputs[index]
    return probe.values(function.key, NodeRef(ref.graph, port.node), port.slot)
