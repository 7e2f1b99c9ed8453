"""Lets XLA size what `for t in tf.range(length)` saves for its gradient.

AutoGraph bounds such a loop by `distance // step + (distance % step != 0)`. XLA needs an upper
bound on that number at compile time, and cannot find one through a division of a dynamic size.
For a step of one the expression is just `distance`, so the graph is rewritten to say so.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf


def simplified(graph_def: tf.compat.v1.GraphDef) -> tf.compat.v1.GraphDef | None:
    """A copy of the graph with plain loop bounds, or None if it needs no change."""
    copy = tf.compat.v1.GraphDef()
    copy.CopyFrom(graph_def)
    changed = False
    for body in _bodies(copy):
        if not any(node.op == "EmptyTensorList" for node in body):
            continue
        nodes = {node.name: node for node in body}
        for node in body:
            if operands := _distance_and_zero(node, nodes):
                node.input[:2], changed = operands, True
    return copy if changed else None


def call_rewritten(function: Any, graph_def: tf.compat.v1.GraphDef) -> Any:
    """Inline `graph_def` in place of a call to `function`, a concrete function of no arguments."""
    # The runtime already knows the original functions by these names.
    suffix = f"_in{function.name.decode()}"
    for each in graph_def.library.function:
        each.signature.name += suffix
    for body in _bodies(graph_def):
        for attr in (attr for node in body for attr in node.attr.values()):
            for callee in [attr.func] if attr.HasField("func") else attr.list.func:
                callee.name += suffix
    with tf.init_scope():  # Only an eager import registers functions with the runtime.
        library = tf.compat.v1.GraphDef(library=graph_def.library, versions=graph_def.versions)
        tf.graph_util.import_graph_def(library)
    for variable in function.trainable_variables:
        variable.read_value()  # An outer tape has to see the variables that the call uses.

    results = tf.nest.flatten(function.structured_outputs, expand_composites=True)
    names = [result.name for result in results if tf.is_tensor(result)]
    captures = zip(function.inputs, function.captured_inputs, strict=True)
    inputs = {inner.name: tf.identity(outer) for inner, outer in captures}
    imported = tf.graph_util.import_graph_def(graph_def, inputs, return_elements=names)
    by_name = dict(zip(names, imported or (), strict=True))
    results = [by_name[result.name] if tf.is_tensor(result) else result for result in results]
    return tf.nest.pack_sequence_as(function.structured_outputs, results, expand_composites=True)


def _bodies(graph_def: tf.compat.v1.GraphDef) -> Iterator[Any]:
    yield graph_def.node
    yield from (function.node_def for function in graph_def.library.function)


def _distance_and_zero(node: Any, nodes: Mapping[str, Any]) -> list[str] | None:
    """The inputs of `distance + 0`, if `node` is `distance // 1 + cast(distance % 1 != 0)`."""

    def operand(of: Any, position: int, op: str) -> Any:
        found = of and nodes.get(of.input[position].partition(":")[0])
        return found if found and found.op == op else None

    def is_scalar(constant: Any, number: int) -> bool:
        return bool(constant) and tf.make_ndarray(constant.attr["value"].tensor).tolist() == number

    if node.op != "AddV2":
        return None
    quotient = operand(node, 0, "FloorDiv")
    inexact = operand(operand(node, 1, "Cast"), 0, "NotEqual")
    remainder = operand(inexact, 0, "FloorMod")
    if not (quotient and remainder and tf.as_dtype(node.attr["T"].type).is_integer):
        return None
    by_one = all(is_scalar(operand(each, 1, "Const"), 1) for each in (quotient, remainder))
    if by_one and is_scalar(operand(inexact, 1, "Const"), 0):
        return [quotient.input[0], inexact.input[1]]
    return None
