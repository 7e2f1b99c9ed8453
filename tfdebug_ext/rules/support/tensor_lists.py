"""The TensorArrays that a graph writes past their first size."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, Node, NodeRef, Port, Shape
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame, Stack
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.refactor import array_size
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.common import call_named, input_values
from tfdebug_ext.rules.support.goals import program_of

_PASSES_ON = ("Identity", "TensorListSetItem", "TensorListScatterIntoExistingList")


@dataclass(frozen=True)
class GrowingArray:
    made: NodeRef
    write: NodeRef
    size: int
    element: Shape
    certain: bool
    """False where a write may go past the size, and the run does not show that one did."""


def _resizing_writes(graph: Graph, probe: Probe) -> list[NodeRef]:
    """Returns those in loops and calls first."""
    writes = (
        ref
        for ref, node in graph.walk()
        if node.op == "TensorListSetItem" and probe.attribute(ref, "resize_if_index_out_of_bounds")
    )
    return sorted(writes, key=lambda ref: ref.graph == graph.key)


def _callers(graph: Graph) -> dict[int, NodeRef]:
    return {body.graph.key: ref for ref, node in graph.walk() for body in node.bodies}


def resizable(graph: Graph, probe: Probe) -> dict[NodeRef, NodeRef]:
    """Returns a write to each array with `dynamic_size=True`, by the op that made the array."""
    callers, found = _callers(graph), dict[NodeRef, NodeRef]()
    for write in _resizing_writes(graph, probe):
        if made := _creation(write, graph, callers)[0]:
            found.setdefault(made, write)
    return found


def growing_arrays(function: Function, graph: Graph, probe: Probe) -> Iterator[GrowingArray]:
    if not (writes := _resizing_writes(graph, probe)):
        return
    callers = _callers(graph)

    def values(ref: NodeRef, slot: int) -> list[int]:
        return [n for n in input_values(function, ref, slot, probe) if isinstance(n, int)]

    def feeder(ref: NodeRef, slot: int) -> Node:
        return graph.node(graph.producer(ref, slot))

    found: dict[NodeRef, GrowingArray] = {}
    for write in writes:
        made, loops = _creation(write, graph, callers)
        if made is None or not (sizes := values(made, 1)):
            continue
        size = max(sizes)
        appends = feeder(write, 1).op == "TensorListLength"
        overruns = size == 0 or appends or probe.index_reaches(function.key, write, 1, size)
        # Where the run cannot tell, a loop's bound or an index is a reason for doubt, and no proof.
        needed = values(loops[0], 1) if loops else [index + 1 for index in values(write, 1)]
        is_open = max(needed, default=-1) < 0 and feeder(made, 1).op == "Const"
        if overruns is None:
            is_suspect = is_open or max(needed, default=0) > size
        else:
            is_suspect = is_open and function.calls > len(sizes)  # Not all calls were replayed.
        known = found.get(made)
        if (overruns and not (known and known.certain)) or (is_suspect and not known):
            element = graph.input_type(write, 2).shape
            found[made] = GrowingArray(made, write, size, element, bool(overruns))
    yield from found.values()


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
        elif node.is_loop:
            port = node.inputs[port.slot]
        elif node.bodies and port.slot < len(node.bodies[0].graph.outputs):
            part = node.bodies[0].graph
            port = part.outputs[port.slot]
        elif node.name in part.inputs and part.key in callers:
            caller = callers[part.key]
            inputs = graph.node(caller).inputs
            if graph.node(caller).is_loop:
                loops.append(caller)
            # A branch's first operand is its condition, which its body does not get.
            port = inputs[part.inputs.index(node.name) + len(inputs) - len(part.inputs)]
            part = graph.parts[caller.graph]
        else:
            return None, loops


def sized(made: Frame, writing: Stack, element: Shape, trace: Trace, probe: Probe) -> Fix:
    """The goal of a size for the array that is made on a line, and written under `writing`."""
    patch = Patch(program_of(trace, probe))
    creation = call_named(made, probe, "TensorArray")
    if creation is None or not writing:
        raise Refusal("a library makes or writes the array")
    size, written = array_size.fix_size(patch, creation, writing, element)
    if written is None:
        effect = "The same results as without XLA: the loop fills every place."
        return patch.fix(f"Give the array its size, `{size}`", effect, exact=True)
    return patch.fix(
        f"Give the array room for `{size}`, and trim it to what was written",
        "The same values as without XLA. The trimmed length is known only at run time, so inside "
        f"the compiled function index it from the front, with `{written} - 1` for the last entry: "
        "XLA counts a negative index from the end of the untrimmed array.",
    )
