"""A graph as nested boxes, without the plumbing that no user wrote."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tfdebug_ext.model.graph import Drawing, Graph, Mark, Node, NodeRef, TensorType
from tfdebug_ext.model.reachable import reachable

Kind = Literal["op", "input", "output", "scope", "call", "loop", "branch"]
_HIDDEN = frozenset({"Const", "NoOp", "ReadVariableOp", "VarHandleOp", "FakeParam"})
_TRANSPARENT = frozenset({"Identity", "IdentityN"})
MAX_OUTPUTS = 4


@dataclass(eq=False, slots=True)
class Box:
    kind: Kind
    title: str
    detail: str = ""
    mark: Mark | None = None
    children: list[Box] = field(default_factory=list)
    parent: Box | None = None
    essential: bool = False
    node: NodeRef | None = None
    """The op that the box stands for. A name scope has none."""

    def add(self, child: Box) -> Box:
        child.parent = self
        self.children.append(child)
        return child

    def walk(self) -> Iterator[Box]:
        pending = [self]
        while pending:
            yield (box := pending.pop())
            pending += reversed(box.children)

    @property
    def size(self) -> int:
        return sum(not box.children for box in self.walk())

    @property
    def depth(self) -> int:
        return sum(1 for _ in self.upward())

    def upward(self) -> Iterator[Box]:
        box: Box | None = self
        while box is not None:
            yield box
            box = box.parent


class Link(NamedTuple):
    source: Box
    target: Box
    tensor: TensorType
    carried: bool = False
    """From one pass of a loop to the next."""


@dataclass(eq=False, slots=True)
class _Wire:
    """A tensor: the boxes that it comes from, seen through ops that are not drawn."""

    sources: list[Box] = field(default_factory=list)
    varies: bool = False
    readers: list[list[Box]] = field(default_factory=list)
    """For each loop variable that this tensor is, the boxes that read it."""


class Outline:
    def __init__(self, drawing: Drawing) -> None:
        self.root = Box("call", drawing.title)
        self.links: list[Link] = []
        self._marks = {mark.node: mark for mark in drawing.marks}
        self._scopes: dict[tuple[int, str], Box] = {}
        graph = drawing.graph
        results = self._expand(graph, self.root, None)
        many = len(results) > MAX_OUTPUTS
        shared = (
            self.root.add(Box("output", f"{len(results)} results", essential=True))
            if many
            else None
        )
        for index, (port, wire) in enumerate(zip(graph.outputs, results, strict=True)):
            title = "result" if len(results) == 1 else f"result {index}"
            ref = NodeRef(graph.key, port.node)
            box = shared or self.root.add(Box("output", title, essential=True, node=ref))
            self._connect(wire, box, graph.by_name[port.node].outputs[port.slot])
        if graph.outputs:
            self._prune()
        else:
            self._show_where_it_stopped(graph)
        _tidy(self.root)

    def _show_where_it_stopped(self, graph: Graph) -> None:
        """The op that raised was never made, so a leaked tensor would be left with no edge."""
        read = {link.source for link in self.links}
        for box in list(self.root.walk()):
            if box.mark and box.mark.kind == "leak" and box not in read and box.parent:
                stop = box.parent.add(Box("output", "the op that raised"))
                self.links.append(Link(box, stop, graph.node(box.mark.node).outputs[0]))

    def _connect(self, wire: _Wire, box: Box, tensor: TensorType) -> None:
        self.links += [Link(source, box, tensor) for source in wire.sources]
        for readers in wire.readers:
            readers.append(box)

    def _scope(self, group: Box, name: str) -> Box:
        path, _, _ = name.rpartition("/")
        if not path:
            return group
        if (id(group), path) not in self._scopes:
            inner = Box("scope", path.rpartition("/")[2])
            self._scopes[id(group), path] = self._scope(group, path).add(inner)
        return self._scopes[id(group), path]

    def _expand(self, graph: Graph, group: Box, given: list[_Wire] | None) -> list[_Wire]:
        wires: dict[str, list[_Wire]] = {}
        passed = dict(zip(graph.inputs, given or (), strict=False))
        for node in graph.nodes:
            ref = NodeRef(graph.key, node.name)
            mark = self._marks.get(ref)
            # A loop gains inputs when it is differentiated, from ops that were made after it.
            inputs = [wires[p.node][p.slot] if p.node in wires else _Wire() for p in node.inputs]
            made = None if mark else self._undrawn(node, graph, inputs, passed)
            # pfor's own loops are plumbing inside, so one box serves.
            if made is None and node.bodies and (mark is None or mark.kind == "fault"):
                scope = self._scope(group, node.name)
                made = self._expand_bodies(node, scope, inputs)
                frame = scope.children[-1]
                frame.mark, frame.essential, frame.node = mark, mark is not None, ref
            if made is None:
                box = self._op(node, group, mark)
                box.node = ref
                for port, wire in zip(node.inputs, inputs, strict=True):
                    self._connect(wire, box, graph.by_name[port.node].outputs[port.slot])
                if node.name in passed:
                    self._connect(passed[node.name], box, node.outputs[0])
                made = [_Wire([box], varies=True) for _ in node.outputs]
            wires[node.name] = made + [_Wire() for _ in node.outputs[len(made) :]]
        return [wires[port.node][port.slot] for port in graph.outputs]

    @staticmethod
    def _undrawn(
        node: Node, graph: Graph, inputs: list[_Wire], passed: dict[str, _Wire]
    ) -> list[_Wire] | None:
        if node.name in passed:
            return [passed[node.name]]
        if node.op in _TRANSPARENT:
            return inputs
        if node.op == "TensorListPushBack":
            return inputs[1:]  # A loop saving a value for its gradient.
        if node.op in _HIDDEN or node.name in graph.captured:
            return [_Wire(varies=node.op != "Const") for _ in node.outputs]
        if node.op == "Placeholder":
            return [_Wire(varies=True)] if node.outputs[0].dtype == "resource" else None
        fixed = not (node.stateful or node.bodies or any(wire.varies for wire in inputs))
        return [] if fixed and node.inputs else None

    def _op(self, node: Node, group: Box, mark: Mark | None) -> Box:
        if node.op == "Placeholder" and not mark:
            return group.add(Box("input", node.name))
        if node.bodies:
            return self._scope(group, node.name).add(
                Box("op", node.bodies[-1].role, mark=mark, essential=True)
            )
        title = "captured tensor" if node.op in ("Placeholder", "Const") else node.op
        if node.op == "Placeholder" and mark and mark.kind != "leak":
            title = node.name
        box = Box("op", title, mark=mark, essential=node.stateful or mark is not None)
        return self._scope(group, node.name).add(box)

    def _expand_bodies(self, node: Node, scope: Box, inputs: list[_Wire]) -> list[_Wire]:
        name = node.name.rpartition("/")[2]
        body = node.bodies[-1]
        if body.role == "call":
            group = scope.add(Box("call", body.label, "compiled" if body.compiled else ""))
            return self._expand(body.graph, group, inputs)
        if body.role == "loop":
            return self._expand_loop(node, scope.add(Box("loop", name)), inputs)
        group = scope.add(Box("branch", name))
        test = group.add(Box("op", node.op.removeprefix("Stateless"), essential=True))
        self._connect(inputs[0], test, TensorType("bool" if "If" in node.op else "int32", ()))
        arms = [
            self._expand(b.graph, group.add(Box("branch", b.label)), inputs[1:])
            for b in node.bodies
        ]
        return [
            _Wire(list(dict.fromkeys(box for wire in wires for box in wire.sources)), varies=True)
            for wires in zip(*arms, strict=False)
        ]

    def _expand_loop(self, node: Node, group: Box, inputs: list[_Wire]) -> list[_Wire]:
        *conditions, body = node.bodies
        for condition in conditions:
            if any(ref.graph in condition.graph.parts for ref in self._marks):
                self._expand(condition.graph, group.add(Box("loop", "condition")), inputs)
        entering = [_Wire(w.sources, w.varies, [*w.readers, []]) for w in inputs]
        results = self._expand(body.graph, group, entering)
        for before, after, tensor in zip(entering, results, node.outputs, strict=False):
            if after is not before:
                self.links += [
                    Link(source, reader, tensor, carried=True)
                    for source in after.sources
                    for reader in before.readers[-1]
                ]
        return [_Wire(wire.sources, varies=True) for wire in results]

    def _prune(self) -> None:
        """Drop what no result depends on in the picture, such as a loop's own bookkeeping."""
        feeders = defaultdict(list)
        for link in self.links:
            feeders[link.target].append(link.source)
        needed = [box for box in self.root.walk() if box.essential or box.kind == "input"]
        live = set(reachable(needed, feeders.__getitem__))
        live &= self._connected(live)
        kept = live | {above for box in {b.parent for b in live} if box for above in box.upward()}
        for box in self.root.walk():
            box.children = [child for child in box.children if child in kept]
        self.links = [link for link in self.links if link.target in live]

    def _connected(self, live: set[Box]) -> set[Box]:
        """Without islands such as a step counter, which touch no argument, result or finding."""
        touching = defaultdict(list)
        for link in self.links:
            if link.target in live:
                touching[link.target].append(link.source)
                touching[link.source].append(link.target)
        ends = [box for box in live if box.mark or box.kind in ("input", "output")]
        linked = any(touching[box] for box in ends)
        return set(reachable(ends, touching.__getitem__)) if linked else live


def _tidy(box: Box) -> None:
    """A scope around a single thing adds a frame and no meaning."""
    for child in box.children:
        _tidy(child)
    children, box.children = box.children, []
    for child in children:
        if child.kind == "scope" and len(child.children) == 1:
            (only,) = child.children
            if only.kind == "op":
                frames = (outer.title for outer in box.upward() if outer.kind in ("loop", "branch"))
                is_repeat = child.title.lower() == only.title.lower() or child.title in frames
                only.detail = only.detail if is_repeat else child.title
            elif only.kind != "call":
                only.title = f"{child.title}/{only.title}"
            child = only
        if child.children or child.mark or child.kind in ("op", "input", "output"):
            box.add(child)
    scopes = [child for child in box.children if child.kind == "scope" and child.title == box.title]
    if box.kind != "scope" and len(box.children) == 1 and box.children[0].kind == "scope":
        scopes = box.children
    for scope in list(scopes):
        at = box.children.index(scope)
        box.children[at : at + 1] = scope.children
        for child in scope.children:
            child.parent = box
