"""Finds, in a graph, the TensorArrays that are written past their first size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tfdebug_ext.model.graph import Graph, Node, NodeRef, Port, Shape
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Function

_PASSES_ON = ("Identity", "TensorListSetItem", "TensorListScatterIntoExistingList")


@dataclass(frozen=True)
class GrowingArray:
    made: NodeRef
    write: NodeRef
    size: int
    element: Shape
    certain: bool
    """False where the size is fixed and the number of writes is not known."""


def growing_arrays(function: Function, graph: Graph, probe: Probe) -> Iterator[GrowingArray]:
    writes = [
        ref
        for ref, node in graph.walk()
        if node.op == "TensorListSetItem" and probe.attribute(ref, "resize_if_index_out_of_bounds")
    ]
    if not writes:
        return
    callers = {body.graph.key: ref for ref, node in graph.walk() for body in node.bodies}

    def value(ref: NodeRef, slot: int) -> int | None:
        port = graph.node(ref).inputs[slot]
        found = probe.values(function.key, NodeRef(ref.graph, port.node), port.slot)
        return max((number for number in found if isinstance(number, int)), default=None)

    def feeder(ref: NodeRef, slot: int) -> Node:
        return graph.node(NodeRef(ref.graph, graph.node(ref).inputs[slot].node))

    reported = set()
    for write in sorted(writes, key=lambda ref: ref.graph == graph.key):
        made, loops = _creation(write, graph, callers)
        if made is None or made in reported or (size := value(made, 1)) is None:
            continue
        if not loops:
            needed = None if (index := value(write, 1)) is None else index + 1
        else:
            needed = bound if (bound := value(loops[0], 1)) is not None and bound >= 0 else None
        appends = feeder(write, 1).op == "TensorListLength"
        certain = size == 0 or appends or (needed is not None and needed > size)
        if certain or (needed is None and feeder(made, 1).op == "Const"):
            reported.add(made)
            element = feeder(write, 2).outputs[graph.node(write).inputs[2].slot].shape
            yield GrowingArray(made, write, size, element, certain)


def _creation(
    write: NodeRef, graph: Graph, callers: dict[int, NodeRef]
) -> tuple[NodeRef | None, list[NodeRef]]:
    """Follow a list back to the op that reserved it. Also returns the loops that it enters."""
    part, port = graph.parts[write.graph], Port(write.name, 0)
    loops: list[NodeRef] = []
    while True:
        node = part.by_name[port.node]
        if node.op == "TensorListReserve":
            return NodeRef(part.key, node.name), loops
        if node.op in _PASSES_ON:
            port = node.inputs[0]
        elif "While" in node.op:
            port = node.inputs[port.slot]
        elif node.bodies and port.slot < len(node.bodies[0].graph.outputs):
            part = node.bodies[0].graph
            port = part.outputs[port.slot]
        elif node.name in part.inputs and part.key in callers:
            caller = callers[part.key]
            inputs = graph.node(caller).inputs
            loops += [caller] * ("While" in graph.node(caller).op)
            # A branch's first operand is its condition, which its body does not get.
            port = inputs[part.inputs.index(node.name) + len(inputs) - len(part.inputs)]
            part = graph.parts[caller.graph]
        else:
            return None, loops
