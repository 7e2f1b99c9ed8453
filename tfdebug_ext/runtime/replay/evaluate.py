"""Computes one tensor of a traced graph from a recorded call, with no side effect."""

from __future__ import annotations

from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record as tape_record

from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.record.recording import Root
from tfdebug_ext.runtime.replay.interpreter import execute_op

MAX_OPS = 400
_READS = ("ReadVariableOp", "ResourceGather")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


class Unknown(Exception):
    """The value depends on a random draw, an iterator, a loop's progress or too much work."""


class Evaluator:
    def __init__(self, root: Root, inputs: list[Any], graphs: Graphs) -> None:
        self._root = root
        self._inputs = inputs
        self._graphs = graphs
        self._results: dict[int, list[Any]] = {}
        self._steps = 0

    def value(self, tensor: Any) -> Any:
        """An eager tensor, or None."""
        try:
            with tape_record.stop_recording():
                return self._tensor(tensor)
        except (Unknown, RecursionError, tf.errors.OpError):
            return None

    def _tensor(self, tensor: Any) -> Any:
        if not tf.is_symbolic_tensor(tensor):
            return tensor
        if id(tensor.op) not in self._results:
            self._steps += 1
            if self._steps > MAX_OPS:
                raise Unknown
            self._results[id(tensor.op)] = self._run(tensor.op)
        return self._results[id(tensor.op)][tensor.value_index]

    def _run(self, op: Any) -> list[Any]:
        if op.type == "Placeholder":
            return [self._tensor(self._feed(op.outputs[0]))]
        if op.type == "Shape" and op.inputs[0].shape.is_fully_defined():
            return [tf.constant(op.inputs[0].shape.as_list(), op.outputs[0].dtype)]
        if op._is_stateful and op.type not in _READS:
            raise Unknown
        if (results := execute_op(op, [self._tensor(tensor) for tensor in op.inputs])) is None:
            raise Unknown
        return results

    def _feed(self, placeholder: Any) -> Any:
        graph = placeholder.graph
        for external, internal in graph.captures:
            if internal is placeholder:
                return external
        index = next((i for i, t in enumerate(graph.inputs) if t is placeholder), None)
        caller = self._graphs.callers.get(id(graph))
        if graph is self._root.graph:
            given = self._inputs
        else:
            given = caller.inputs if caller is not None and caller.type in _CALLS else []
        if index is None or index >= len(given):
            raise Unknown
        return given[index]
