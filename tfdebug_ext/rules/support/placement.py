"""Where the user's own `tf.device` sends code on a machine that has a GPU."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Literal

from tfdebug_ext.analysis import dataflow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.graph import Graph, NodeRef
from tfdebug_ext.model.probe import Probe, VariableUse
from tfdebug_ext.model.source import Stack
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.rules.support.compilations import compiled_graphs
from tfdebug_ext.rules.support.goals import program_of

_HOST_WORK = ("Iterator", "Optional", "Dataset", "Print", "Summary", "PyFunc", "Lookup", "Table")


def is_host_work(op: str) -> bool:
    """Is this the kind of op that nobody expects on a GPU?"""
    return any(word in op for word in _HOST_WORK)


def uses_a_variable(ref: NodeRef, graph: Graph) -> bool:
    node = graph.node(ref)
    dtypes = (graph.input_type(ref, index).dtype for index in range(len(node.inputs)))
    return "resource" in dtypes and not is_host_work(node.op)


def pinned_to(program: Program, stack: Stack) -> Literal["cpu", "gpu"] | None:
    """By the innermost `tf.device`. Here all went to the CPU, so this goes by the source."""
    for statement in filter(None, map(syntax.statement_at, reversed(stack))):
        if found := symbols.block_of(program, statement, "tf.device"):
            parts = dataflow.feeding(program, found[1].context_expr)
            parts += [dataflow.expression_for(program, name) for name in scopes.free_reads(parts)]
            words = " ".join(str(node.value).lower() for node in syntax.find(parts, ast.Constant))
            return "gpu" if "gpu" in words else "cpu" if "cpu" in words else None
    return None


def bound_for_a_gpu(trace: Trace, probe: Probe) -> list[Function]:
    if not trace.target_facts.has_gpu:
        return []
    return [f for f in trace.samples if pinned_to(program_of(trace, probe), f.called_from) != "cpu"]


def uncompiled_ops(function: Function, probe: Probe) -> Iterator[tuple[NodeRef, Graph]]:
    graph = probe.graph(function.key)
    compiled = {key for part in compiled_graphs(function, graph) for key in part.parts}
    return ((ref, graph) for ref, _ in graph.walk() if ref.graph not in compiled)


def is_left_behind(variable: VariableUse, trace: Trace) -> bool:
    """Would it be on the device that `--device` names, had it been made there?"""
    if trace.device is None or variable.device in (None, trace.device):
        return False
    return variable.fits_gpu or not trace.device.startswith("GPU")
