"""A concrete graph, and the marks that findings put on it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from tfdebug_ext.model.provenance import Provenance
from tfdebug_ext.model.reachable import reachable
from tfdebug_ext.model.source import Frame, Source

Shape = tuple[int | None, ...] | None
"""None is an unknown rank, or an unknown dimension."""


LOOP_OPS = ("While", "StatelessWhile")


class NodeRef(NamedTuple):
    graph: int
    name: str


class Port(NamedTuple):
    """One output of a node in the same graph."""

    node: str
    slot: int


class TensorType(NamedTuple):
    dtype: str
    shape: Shape


class Body(NamedTuple):
    """A graph that a node runs."""

    role: Literal["call", "loop", "condition", "branch"]
    label: str
    graph: Graph
    compiled: bool


class Node(NamedTuple):
    name: str
    op: str
    inputs: tuple[Port, ...]
    outputs: tuple[TensorType, ...]
    stateful: bool = False
    bodies: tuple[Body, ...] = ()

    @property
    def is_loop(self) -> bool:
        return self.op in LOOP_OPS


NodeTest = Callable[[Node], bool]


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes come in the order they were made, so each follows its inputs."""

    key: int
    name: str
    nodes: tuple[Node, ...] = field(repr=False)
    inputs: tuple[str, ...]
    outputs: tuple[Port, ...]
    captured: frozenset[str] = frozenset()
    """The inputs that no caller passes: variables and tensors from outside."""

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def refs(self) -> tuple[NodeRef, ...]:
        """One for each of its own nodes. Many rules go through them all."""
        return tuple([tuple.__new__(NodeRef, (self.key, node.name)) for node in self.nodes])

    @cached_property
    def parts(self) -> dict[int, Graph]:
        """This graph and every graph that it runs, by key."""
        found = {self.key: self}
        for node in self.nodes:
            for body in node.bodies:
                found.update(body.graph.parts)
        return found

    @cached_property
    def ops(self) -> frozenset[str]:
        """The types of all its ops, and of those that they run."""
        return frozenset([node.op for part in self.parts.values() for node in part.nodes])

    @property
    def size(self) -> int:
        return sum(len(part.nodes) for part in self.parts.values())

    def walk(self) -> Iterator[tuple[NodeRef, Node]]:
        for part in self.parts.values():
            yield from zip(part.refs, part.nodes, strict=True)

    def node(self, ref: NodeRef) -> Node:
        return self.parts[ref.graph].by_name[ref.name]

    def producer(self, ref: NodeRef, index: int) -> NodeRef:
        """The node that gives one of a node's inputs."""
        return NodeRef(ref.graph, self.node(ref).inputs[index].node)

    def input_type(self, ref: NodeRef, index: int) -> TensorType:
        return self.node(self.producer(ref, index)).outputs[self.node(ref).inputs[index].slot]

    def ancestors(self, names: Iterable[str], stop: NodeTest | None = None) -> list[Node]:
        """The backward slice: these nodes and all that they are computed from, nearest first.

        A node for which `stop` holds is in the slice, but is not looked through.
        """

        def inputs(name: str) -> Iterable[str]:
            node = self.by_name[name]
            return () if stop and stop(node) else (port.node for port in node.inputs)

        return [self.by_name[name] for name in reachable(names, inputs)]

    def descendants(self, names: Iterable[str], stop: NodeTest | None = None) -> list[Node]:
        """The forward slice: these nodes and all that is computed from them, in the graph's order.

        A node for which `stop` holds is in the slice, but is not looked through.
        """
        sources, carrying, found = set(names), set(), []
        for node in self.nodes:
            if node.name in sources or any(port.node in carrying for port in node.inputs):
                found.append(node)
                if stop is None or not stop(node):
                    carrying.add(node.name)
        return found


MarkKind = Literal["unsupported", "leak", "variant", "fallback", "fault"]
NO_NODE = NodeRef(0, "")
"""In a mark that is on a line, and on no op."""


@dataclass(frozen=True)
class Mark:
    kind: MarkKind
    node: NodeRef
    caption: str = ""
    harmless: bool = False
    spreads: Literal["value", "gradient"] | None = None
    """Which of the op's two is not finite, and so spoils what is computed from it."""
    finding: int | None = None
    """Its index in the report. This and `frame` are filled in when the report is put together."""
    frame: Frame | None = None
    """The line that the finding names, where the mark is about that line."""


@dataclass(frozen=True)
class Drawing:
    """A graph worth showing."""

    title: str
    graph: Graph
    marks: tuple[Mark, ...] = ()
    provenance: Provenance = field(default_factory=Provenance, compare=False, repr=False)
    findings: tuple[int, ...] = ()
    """The indexes of those that it is shown for."""
    cell: Source | None = field(default=None, repr=False)
    """The checked one. A line of any other is printed with its cell."""
    is_finished: bool = True
    """False where its results are not known, so that any op may matter."""
    is_story: bool = False
    """Its nodes are the stages of a finding, and read from left to right."""
    seconds: Mapping[NodeRef, float] = field(default_factory=dict, compare=False, repr=False)
    """Under `--profile`, each op's running time."""
