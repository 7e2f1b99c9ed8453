"""Gives each op of a graph a box inside its section's, and follows each tensor between them."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tfdebug_ext.model.graph import Drawing, Graph, Mark, Node, NodeRef, TensorType
from tfdebug_ext.model.provenance import Section
from tfdebug_ext.model.reachable import reachable
from tfdebug_ext.model.source import Frame
from tfdebug_ext.views.boxes import Box, Grouping, Kind, Link

_SOURCES = {"Const": "constant", "ReadVariableOp": "variable"}
"""These get a box only if another statement or layer reads them."""
_EMPTY = frozenset({"NoOp", "VarHandleOp", "FakeParam", "OptionalNone", "EmptyTensorList"})
_COPIES = frozenset({"Identity", "IdentityN"})
_WRAPPERS = frozenset({"TensorListPushBack", "OptionalFromValue"})
"""Loops and branches save values for their gradients with these."""
_WRITES = ("Assign", "ResourceApply", "ResourceSparseApply", "ResourceScatter", "ResourceStrided")
_KINDS: dict[str, Kind] = {
    "layer": "layer",
    "phase": "phase",
    "stage": "stage",
    "loop": "unrolled",  # Until a graph loop turns up in it.
}


@dataclass(eq=False, slots=True)
class Wire:
    """A tensor. It comes from a box, or from other wires through ops that are not drawn."""

    box: Box | None = None
    upstream: Sequence[Wire] = ()
    names: tuple[str, ...] = ()
    bypass: Wire | None = None
    """What a loop's result is if the loop makes no pass."""


@dataclass
class Wiring:
    root: Box
    links: list[Link] = field(default_factory=list)
    essential: set[Box] = field(default_factory=set)
    """The results, and the ops that have an effect or a mark."""
    sources: dict[Box, Box] = field(default_factory=dict)
    """Each constant and read of a variable, with the box in which it goes without saying."""


class _Place(NamedTuple):
    """Where an op's box goes. Neighbouring ops mostly share it."""

    group: Box
    """The box of its graph."""
    section: Section | None
    parent: Box
    frame: Frame | None


def wire(drawing: Drawing, grouping: Grouping) -> Wiring:
    return _Builder(drawing, grouping).build()


class _Builder:
    def __init__(self, drawing: Drawing, grouping: Grouping) -> None:
        self._drawing, self._provenance, self._grouping = drawing, drawing.provenance, grouping
        self._made = Wiring(Box("call", drawing.title, frame=drawing.provenance.start))
        self._marks: dict[NodeRef, tuple[Mark, ...]] = {}
        for mark in drawing.marks:
            self._marks[mark.node] = (*self._marks.get(mark.node, ()), mark)
        self._groups: dict[Hashable, Box] = {}
        self._reads: list[tuple[Wire, Box, TensorType]] = []
        self._writers: dict[Wire, tuple[Wire, ...]] = {}
        """By a variable's handle, the ops that last wrote to it."""
        self._named: dict[str, tuple[Wire, TensorType]] = {}
        """The latest tensor of each name, in the function's own graph."""
        self._order = itertools.count(1)

    def build(self) -> Wiring:
        graph, made = self._drawing.graph, self._made
        results = self._expand(graph, made.root, ())
        if results:
            end = Box("output", "result" if len(results) == 1 else f"{len(results)} results")
            end.frame = self._provenance.end
            made.essential.add(self._leaf(end, made.root))
            for port, result in zip(graph.outputs, results, strict=True):
                self._reads.append((result, end, graph.by_name[port.node].outputs[port.slot]))
        if stop := self._provenance.stop:
            end = Box("output", "raises an error", frame=stop.frame)
            made.essential.add(self._leaf(end, self._place(made.root, stop, "")))
            named = (known for name, known in self._named.items() if name in stop.reads)
            self._reads += ((each, end, tensor) for each, tensor in named)
        links: list[Link] = []
        for start, target, tensor in self._reads:
            if start.box and not (start.upstream or start.bypass):  # Nearly all are this simple.
                links.append(tuple.__new__(Link, (start.box, target, tensor, start.names, False)))
            else:
                links += self._links(start, target, tensor)
        shared = {k.source for k in links if k.source in made.sources and self._leaves_home(k)}
        made.links = [k for k in links if k.source in shared or k.source not in made.sources]
        return made

    def _leaves_home(self, link: Link) -> bool:
        """Does it take a constant or a variable to another statement, other than a gradient?"""
        home, target = self._made.sources[link.source], link.target
        if home is target.parent:
            return False
        return not any(outer is home or outer.is_gradient for outer in target.upward())

    def _links(self, start: Wire, target: Box, tensor: TensorType) -> Iterator[Link]:
        pending, seen = [(start, start.names, False)], {start}
        for each, names, is_bypass in pending:
            if each.box:
                yield Link(each.box, target, tensor, names, is_bypass)
            for other in (*each.upstream, each.bypass):
                if other and other not in seen:
                    seen.add(other)
                    pending.append((other, names + other.names, is_bypass or other is each.bypass))

    # Where an op's box goes

    def _place(self, group: Box, section: Section | None, name: str) -> Box:
        if self._grouping == "scope" and not (section and section.kind == "stage"):
            # The sums that a tape makes have no scope, and would lead out of its own and back.
            is_sum = section and section.forward and name.startswith("AddN")
            return self._scope(group, "gradient_tape" if is_sum else name.rpartition("/")[0])
        if section is None:
            return group
        if (group, section) not in self._groups:
            kind = _KINDS.get(section.kind, "statement")
            box = Box(kind, section.title, section.detail, section.frame, section)
            self._groups[group, section] = self._place(group, section.parent, "").add(box)
        return self._groups[group, section]

    def _scope(self, group: Box, path: str) -> Box:
        if not path:
            return group
        if (group, path) not in self._groups:
            outer, _, title = path.rpartition("/")
            self._groups[group, path] = self._scope(group, outer).add(Box("scope", title))
        return self._groups[group, path]

    def _leaf(self, box: Box, parent: Box) -> Box:
        box.order = next(self._order)
        return parent.add(box)

    # Ops

    def _expand(self, graph: Graph, group: Box, given: Sequence[Wire]) -> list[Wire]:
        wires: dict[str, list[Wire]] = {}
        passed = dict(zip(graph.inputs, given, strict=False))
        sections = self._provenance.sections.get(graph.key, {})
        names = self._provenance.names.get(graph.key, {})
        with_names = {tensor.rpartition(":")[0] for tensor in names}
        place = _Place(group, None, group, None)
        for ref, node in zip(graph.refs, graph.nodes, strict=True):
            # A loop gains inputs when it is differentiated, from ops that were made after it.
            inputs = [wires[p.node][p.slot] if p.node in wires else Wire() for p in node.inputs]
            if node.name in passed:
                inputs = [passed[node.name]]
            section = sections.get(node.name)
            if section is not place.section or self._grouping == "scope":
                frames = (each.frame for each in section.upward()) if section else ()
                parent = self._place(group, section, node.name)
                place = _Place(group, section, parent, next(filter(None, frames), None))
            made = self._node(ref, node, graph, place, inputs)
            if len(made) < len(node.outputs) or node.name in with_names:
                made = made + [Wire() for _ in node.outputs[len(made) :]]
            wires[node.name] = made
            for slot, tensor in enumerate(node.outputs if node.name in with_names else ()):
                if (own := names.get(f"{node.name}:{slot}")) and tensor.dtype != "resource":
                    made[slot] = Wire(upstream=[made[slot]], names=own)
                    if group is self._made.root:
                        self._named.update(dict.fromkeys(own, (made[slot], tensor)))
        return [wires[port.node][port.slot] for port in graph.outputs]

    def _node(
        self, ref: NodeRef, node: Node, graph: Graph, place: _Place, inputs: list[Wire]
    ) -> list[Wire]:
        marks, parent = self._marks.get(ref, ()), place.parent
        if not marks and (through := _passed_through(node, graph, inputs)) is not None:
            parent.hidden.append(ref)
            return through
        box = Box("op", node.op, "", place.frame, None, ref, marks)
        box.gives = node.outputs[0] if node.outputs else None
        if marks:
            box.frame = next((mark.frame for mark in marks if mark.frame), box.frame)
        types = [graph.by_name[port.node].outputs[port.slot] for port in node.inputs]
        if marks or (node.stateful and not node.bodies and node.op not in _SOURCES):
            self._made.essential.add(box)
        if node.bodies:
            return self._bodies(node, parent.add(box), inputs, types)
        if node.op == "Placeholder":
            types, title = list(node.outputs), self._provenance.arguments.get(node.name)
            if inputs or node.name in graph.captured or any(m.kind == "leak" for m in marks):
                box.title = "tensor from outside"
            else:
                box.kind, box.title = "input", title or node.name
        elif node.op in _SOURCES:
            box.title = _SOURCES[node.op]
            if not marks and not (inputs and self._writers.get(inputs[0])):
                self._made.sources[box] = place.group if self._grouping == "scope" else parent
        self._leaf(box, parent)
        self._read(node, box, inputs, types)
        return [Wire(box) for _ in node.outputs]

    def _read(self, node: Node, box: Box, inputs: list[Wire], types: list[TensorType]) -> None:
        for each, tensor in zip(inputs, types, strict=False):
            self._reads.append((each, box, tensor))
            if tensor.dtype == "resource":
                writers = () if node.op == "AssignVariableOp" else self._writers.get(each, ())
                self._reads += ((writer, box, tensor) for writer in writers)
                if node.op.startswith(_WRITES):
                    self._writers[each] = (Wire(box),)

    # Ops that run graphs

    def _bodies(
        self, node: Node, frame: Box, inputs: list[Wire], types: list[TensorType]
    ) -> list[Wire]:
        body = node.bodies[-1]
        if body.role == "call":
            frame.kind, frame.title = "call", body.label
            frame.detail = "compiled" if body.compiled else ""
            return self._expand(body.graph, frame, inputs)
        frame.kind = "loop" if body.role == "loop" else "branch"
        frame.title = frame.kind
        test = frame.add(Box("test", "condition"))
        decision = Box("op", node.op.removeprefix("Stateless"))
        frame.node, decision.node = None, frame.node
        if body.role == "loop":
            return self._loop(node, frame, test, decision, inputs)
        self._reads.append((inputs[0], self._leaf(decision, test), types[0]))
        before, arms, written = self._writers, [], []
        for each in node.bodies:
            self._writers = dict(before)
            arms.append(self._expand(each.graph, frame.add(Box("arm", each.label)), inputs[1:]))
            written.append(self._writers)
        self._writers = {
            handle: tuple(dict.fromkeys(w for arm in written for w in arm.get(handle, ())))
            for handle in itertools.chain(*written)
        }
        return [
            self._chosen(list(dict.fromkeys(results)), decision, tensor)
            for *results, tensor in zip(*arms, node.outputs, strict=False)
        ]

    def _loop(
        self, node: Node, frame: Box, test: Box, decision: Box, inputs: list[Wire]
    ) -> list[Wire]:
        """Each variable that a pass changes goes through a box beside the condition."""
        *conditions, body = node.bodies
        carried = list(zip(inputs, node.outputs, strict=False))
        entering = [first if kind.dtype == "resource" else Wire() for first, kind in carried]
        heads = [self._leaf(Box("op", "loop variable"), test) for _ in carried]
        for condition in conditions:
            verdicts = self._expand(condition.graph, test, entering)
            self._reads += ((verdict, decision, TensorType("bool", ())) for verdict in verdicts)
        self._leaf(decision, test)
        results = self._expand(body.graph, frame, entering)
        leaving = []
        for (first, tensor), before, after, head in zip(
            carried, entering, results, heads, strict=False
        ):
            is_saved = tensor.dtype == "variant" and not (first.box or first.upstream)
            if tensor.dtype == "resource" or _unnamed(after) is before or is_saved:
                test.children.remove(head)
                before.upstream = before.upstream if before is first else [first]
                leaving.append(after if is_saved else first)
            else:
                before.box, head.gives = head, tensor
                self._reads += ((first, head, tensor), (after, head, tensor))
                leaving.append(Wire(upstream=[after], bypass=before))
        return leaving

    def _chosen(self, results: list[Wire], decision: Box, tensor: TensorType) -> Wire:
        """Returns a result of a branch. Where the arms only pick it, the deciding op gives it."""
        found = reachable(results, lambda each: each.upstream)
        sources = {each.box for each in found if each.box}
        if len(sources) < 2 or any(source.order > decision.order for source in sources):
            return results[0] if len(results) == 1 else Wire(upstream=results)
        self._reads += ((result, decision, tensor) for result in results)
        return Wire(decision)


def _unnamed(each: Wire) -> Wire:
    while each.names:
        each = each.upstream[0]
    return each


def _passed_through(node: Node, graph: Graph, inputs: list[Wire]) -> list[Wire] | None:
    """Returns the outputs of an op that is not worth a box, and None for any other."""
    if node.op == "Placeholder":
        is_given = node.name not in graph.captured and node.outputs[0].dtype != "resource"
        return None if is_given and not inputs else inputs
    if node.op in _COPIES:
        return inputs
    if node.op in _WRAPPERS:
        return [Wire(upstream=inputs)]
    return [] if node.op in _EMPTY else None
