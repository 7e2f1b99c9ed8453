"""Estimates the arithmetic of a graph's ops from their shapes."""

from __future__ import annotations

import functools
import math

from tfdebug_ext.model.graph import Graph, Node, Shape

UNKNOWN_SIZE = 16
"""Stands for a size, or a number of passes, that only a call would tell."""
_FREE = frozenset(
    {"Const", "Placeholder", "Identity", "IdentityN", "NoOp", "ReadVariableOp", "Shape", "Reshape"}
)


def of(node: Node, graph: Graph) -> float:
    """Returns roughly how many numbers a node of the graph computes, with the graphs it runs."""
    if node.bodies:
        inner = sum(of(n, body.graph) for body in node.bodies for n in body.graph.nodes)
        return inner * (UNKNOWN_SIZE if node.is_loop else 1)
    if node.op in _FREE:
        return 0
    given = [graph.by_name[port.node].outputs[port.slot].shape for port in node.inputs]
    made = max((_size(output.shape) for output in node.outputs), default=1)
    if node.op.startswith("Conv") and given[1:]:
        return made * _size((given[1] or ())[:-1])
    if ("MatMul" in node.op or node.op == "Einsum") and given[1:]:
        # For [a, b] by [b, c], this is a * b * c, however the operands are turned.
        return math.sqrt(_size(given[0]) * _size(given[1]) * made)
    return made if "Gather" in node.op or "Slice" in node.op else max([made, *map(_size, given)])


@functools.lru_cache(maxsize=1024)
def _size(shape: Shape) -> int:
    sizes = (None,) if shape is None else shape
    return math.prod(UNKNOWN_SIZE if size is None else size for size in sizes)
