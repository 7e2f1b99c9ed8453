"""Finds where the way from a tape's target to its sources is broken."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.framework import ops

from tfdebug_ext.model.python import LostGradient
from tfdebug_ext.model.source import Stack
from tfdebug_ext.runtime.graphs.graphs import Graphs, ancestors
from tfdebug_ext.runtime.objects import keras_types
from tfdebug_ext.runtime.record.recording import GradientRecord, Root
from tfdebug_ext.runtime.record.watch_gradients import variable_id

_SHAPE_ONLY = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})
_FLAT = frozenset({"Round", "Rint", "Floor", "Ceil", "FloorDiv", "PyFunc", "PyFuncStateless"})


def explain(
    gradient: GradientRecord, root: Root, graphs: Graphs, stack: Stack
) -> LostGradient | None:
    lost = gradient.lost
    assert lost
    targets = [target for target in lost.targets if tf.is_symbolic_tensor(target)]
    # A variable that the step updates in some other way is not waiting for a gradient.
    updated = root.updated if root.concrete else set()
    sources = [source for source in lost.sources if variable_id(source) not in updated]
    if not targets or not sources or id(lost.tape) not in root.tapes:
        return None
    graph, spans = targets[0].graph, root.tapes[id(lost.tape)][1]
    between = _between(graph, sources, targets)
    if between:
        sources = [source for source in sources if _between(graph, [source], targets, between)]
    missed = [op for op in between if not any(s.holds(graph, graphs.position(op)) for s in spans)]
    late = [op for op in missed if graphs.position(op) >= spans[-1].start]
    flat = [op for op in between if _stops_gradients(op)]
    cause: Any = "unconnected"
    nodes: list[Any] = []
    if missed and spans[0].graph is graph:
        cause, nodes = ("after", late) if len(late) == len(missed) else ("before", missed)
    elif between and not all(_is_watched(source, lost.tape, root) for source in sources):
        cause, nodes = "unwatched", between[:1]
    elif flat:
        cause, nodes = "op", flat
    return LostGradient(
        root.key,
        stack,
        tuple(getattr(s, "path", None) or getattr(s, "name", "a tensor") for s in _named(sources)),
        len(gradient.sources),
        cause,
        tuple(map(graphs.ref, nodes)),
        applied=bool(gradient.sources & root.updated),
    )


def _named(sources: list[Any]) -> list[Any]:
    return [s if keras_types.is_variable(s) or tf.is_symbolic_tensor(s) else None for s in sources]


def _between(
    graph: Any, sources: list[Any], targets: list[Any], among: list[Any] | None = None
) -> list[Any]:
    """The ops that depend on a source and that a target depends on, in the order they were made."""
    outer = {h for source in sources for h in keras_types.handles(source) or {id(source)}}
    reached = outer | {id(inner) for outside, inner in graph.captures if id(outside) in outer}
    after = []
    for op in among or graph.get_operations():
        if op.type not in _SHAPE_ONLY and any(id(tensor) in reached for tensor in op.inputs):
            reached.update(map(id, op.outputs))
            after.append(op)
    carrying = set(after)
    needed = set(ancestors((target.op for target in targets), lambda op: op not in carrying))
    return [op for op in after if op in needed]


def _is_watched(source: Any, tape: Any, root: Root) -> bool:
    if keras_types.is_variable(source):
        return variable_id(source) in map(id, tape.watched_variables())
    return (id(tape), id(source)) in root.watched


def _stops_gradients(op: Any) -> bool:
    def carries(tensors: Any) -> bool:
        return any(
            t.dtype.is_floating or t.dtype.is_complex or t.dtype == tf.variant for t in tensors
        )

    try:
        undefined = ops.get_gradient_function(op) is None
    except LookupError:
        undefined = False
    return carries(op.inputs) and (op.type in _FLAT or undefined or not carries(op.outputs))
