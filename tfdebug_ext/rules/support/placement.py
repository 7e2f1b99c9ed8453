"""Where the user's own `tf.device` sends code on a machine that has a GPU."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Literal

from tfdebug_ext.edits.syntax import constant, find, last_name, names_in, syntax_of
from tfdebug_ext.model.graph import Graph, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Stack
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.rules.support.compilations import compiled_graphs


def pinned_to(stack: Stack, trace: Trace) -> Literal["cpu", "gpu"] | None:
    """By the innermost `tf.device`. Here all went to the CPU, so this goes by the source."""
    for frame in reversed(stack):
        syntax = syntax_of(frame.source)
        statement = syntax.statement_at(frame.line)
        for block in syntax.enclosing(statement) if statement else ():
            for scope in (item.context_expr for item in getattr(block, "items", ())):
                if isinstance(scope, ast.Call) and last_name(scope.func) == "device":
                    words = _strings_behind(scope, trace)
                    return "gpu" if "gpu" in words else "cpu" if "cpu" in words else None
    return None


def _strings_behind(scope: ast.Call, trace: Trace) -> str:
    used = {name for given in scope.args for name in names_in(given)}
    assignments = (a for source in trace.sources for a in find(syntax_of(source).tree, ast.Assign))
    values = [scope, *(a.value for a in assignments if any(names_in(t) & used for t in a.targets))]
    return " ".join(str(constant(node)).lower() for value in values for node in ast.walk(value))


def bound_for_a_gpu(trace: Trace) -> list[Function]:
    if trace.target != "gpu":
        return []
    return [f for f in trace.samples if pinned_to(f.called_from, trace) != "cpu"]


def uncompiled_ops(function: Function, probe: Probe) -> Iterator[tuple[NodeRef, Graph]]:
    graph = probe.graph(function.key)
    compiled = {key for part in compiled_graphs(function, graph) for key in part.parts}
    return ((ref, graph) for ref, _ in graph.walk() if ref.graph not in compiled)
