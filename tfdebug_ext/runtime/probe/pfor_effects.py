"""Finds the stateful ops whose meaning pfor changes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from tfdebug_ext.runtime.graphs.graphs import Graphs, ancestors
from tfdebug_ext.runtime.record.recording import VectorizationRecord
from tfdebug_ext.runtime.replay.interpreter import WRITES

_DRAWS = ("StatelessRandom", "StatelessTruncated", "StatelessMultinomial", "StatelessShuffle")
_READS = ("ReadVariableOp", "ResourceGather")


def _ancestors(tensors: Iterable[Any], within: set[Any]) -> set[Any]:
    # A draw's shape says nothing of its seed, nor a shape of any value.
    found = ancestors((t.op for t in tensors), lambda op: op not in within or op.type == "Shape")
    return within.intersection(found)


def _read_by(ops: Iterable[Any]) -> set[int]:
    return {id(op.inputs[0]) for op in ops if op.type in _READS}


def _draws(ops: set[Any]) -> Iterator[tuple[Any, set[int]]]:
    """Stateless random ops whose seed is a variable that is stepped on here, with its handle."""
    written = {id(op.inputs[0]) for op in ops if op.type.startswith(WRITES)}
    for op in ops if written else ():
        if op.type.startswith(_DRAWS) and "GetKey" not in op.type and op.inputs:
            seeds = [t for t in op.inputs[1:] if t.dtype.is_integer]
            if state := _read_by(_ancestors(seeds, ops)) & written:
                yield op, state


def shared_draws(record: VectorizationRecord) -> Iterator[Any]:
    for converter in record.converters:
        for op, _ in sorted(_draws(set(converter._pfor_ops)), key=lambda draw: draw[0].name):
            converted = converter._conversion_map.get(op.outputs[0])
            if converted is not None and not converted.is_stacked:
                yield op


def updates(record: VectorizationRecord, graphs: Graphs) -> Iterator[Any]:
    """pfor leaves the traced write in the graph, where it runs once, for the first row."""
    if not record.converters:
        return
    converter = record.converters[0]
    ops = set(converter._pfor_ops)
    seeds = {handle for _, state in _draws(ops) for handle in state}
    written = {id(op.inputs[0]) for op in ops if op.type.startswith(WRITES)}
    for op in sorted(ops, key=graphs.position):
        if not op.type.startswith(WRITES):
            yield from _writes_inside(op, graphs)
        elif id(op.inputs[0]) not in seeds:
            sources = _ancestors(op.inputs[1:], ops)
            varies = converter._loop_var.op in sources or _read_by(sources) & written
            if varies or op.type != "AssignVariableOp":
                yield op


def _writes_inside(op: Any, graphs: Graphs) -> Iterator[Any]:
    if not op._is_stateful or not any(t.dtype == tf.resource for t in op.inputs):
        return
    if op.inputs[0].op.type == "VarIsInitializedOp":
        return  # A variable that is made on the first call.
    for body in graphs.plain(graphs.add(op.graph)).by_name[op.name].bodies:
        ops = graphs.live[body.graph.key].get_operations()
        seeds = {handle for _, state in _draws(set(ops)) for handle in state}
        for inner in ops:
            if not inner.type.startswith(WRITES):
                yield from _writes_inside(inner, graphs)
            elif id(inner.inputs[0]) not in seeds:
                yield inner
