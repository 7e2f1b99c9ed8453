"""Tells whether a traced branch can become a `tf.where`, which runs every arm."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tfdebug_ext.runtime.graphs.graphs import Graphs
from tfdebug_ext.runtime.objects import names
from tfdebug_ext.runtime.objects.keras_types import is_variable
from tfdebug_ext.runtime.record.recording import BranchRecord

_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_FINITE = """
Placeholder Const Identity ReadVariableOp StopGradient OptionalFromValue OptionalNone FakeParam
If StatelessIf Case StatelessCase PartitionedCall StatefulPartitionedCall NoOp AddV2 Add AddN
Sub Mul Neg Abs Sign Square SquaredDifference Sin Cos Tanh Sigmoid Relu Relu6 LeakyRelu Elu
Softplus Softmax Maximum Minimum Sum Mean Max Min MatMul BatchMatMulV2 Einsum BiasAdd Cast
Reshape Shape Size Rank Range Fill ZerosLike OnesLike Transpose ExpandDims Squeeze ConcatV2 Pack
Unpack Split Tile Pad BroadcastTo StridedSlice SelectV2 Less LessEqual Greater GreaterEqual
Equal NotEqual LogicalAnd LogicalOr LogicalNot
"""
"""Their values and derivatives are finite wherever their inputs are."""
_MAY_RAISE = ("Gather", "Scatter", "Segment", "Cholesky", "Inverse", "Solve", "Check", "While")
_ALSO_RAISE = ("FloorDiv", "FloorMod", "Slice", "TensorList", "Sparse", "Eig", "Svd", "Range")


def op_of(record: BranchRecord) -> Any:
    """Under two tapes, TensorFlow wraps the branch in a call with the same inputs."""
    made = record.ops.graph.get_operations()[record.ops.start : record.ops.end]
    return next((op for op in made if op.type in _BRANCHES or op.type.endswith("Call")), None)


def _arms(op: Any, graphs: Graphs) -> list[Any]:
    bodies = graphs.plain(graphs.add(op.graph)).by_name[op.name].bodies
    return [graphs.live[body.graph.key] for body in bodies]


def _inside(op: Any, graphs: Graphs) -> Iterator[Any]:
    for arm in _arms(op, graphs):
        for inner in arm.get_operations():
            yield inner
            yield from _inside(inner, graphs)


def _is_harmless(op: Any) -> bool:
    if op.type.endswith(("If", "Case", "Call")) or op.type == "ReadVariableOp":
        return True
    if op.type in ("StridedSlice", "Range"):
        fixed = op.inputs[op.type == "StridedSlice" :]
        return all(tf.get_static_value(tensor) is not None for tensor in fixed)
    return not op._is_stateful and not any(word in op.type for word in _MAY_RAISE + _ALSO_RAISE)


def is_selectable(op: Any, test: Any, graphs: Graphs) -> bool:
    choice = next((o for o in (op, *_inside(op, graphs)) if o.type in _BRANCHES), op)
    results = zip(*(arm.outputs for arm in _arms(choice, graphs)), strict=False)
    same = all(len({str(t.shape) for t in alike if t.dtype != tf.variant}) < 2 for alike in results)
    # TensorFlow squeezes a condition of one element, where `tf.where` would broadcast it.
    plain = tf.is_tensor(test) and test.shape.rank == 0
    plain = plain and ("Case" in choice.type or test.dtype == tf.bool)
    return plain and same and all(map(_is_harmless, _inside(op, graphs)))


def _aliases(tensor: Any) -> Iterator[int]:
    """A tensor, and what it stands for in the graphs around its own."""
    yield id(tensor)
    if tf.is_symbolic_tensor(tensor):
        for external, internal in getattr(tensor.graph, "captures", ()):
            if internal is tensor:
                yield from _aliases(external)


def guards(record: BranchRecord, wanted: Sequence[str], graphs: Graphs) -> tuple[str, ...] | None:
    op = op_of(record)
    if {inner.type for inner in _inside(op, graphs)} <= set(_FINITE.split()):
        return ()
    held: dict[int, list[str]] = {}
    for name in wanted:
        value = names.look_up(name, record.scope)
        if is_variable(value):
            value = value.handle
        held.setdefault(id(value), []).append(name)
    found: list[str] = []
    for tensor in op.inputs:
        if tensor.dtype.is_floating or tensor.dtype.is_complex or tensor.dtype == tf.resource:
            if not (known := [name for key in _aliases(tensor) for name in held.get(key, ())]):
                return None
            found += known
    return tuple(dict.fromkeys(found))
