"""A concrete graph, and the marks that findings put on it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

Shape = tuple[int | None, ...] | None
"""None is an unknown rank, or an unknown dimension."""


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
    device: str = ""
    """What a `tf.device` around it asked for."""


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
    def parts(self) -> dict[int, Graph]:
        """This graph and every graph that it runs, by key."""
        found = {self.key: self}
        for node in self.nodes:
            for body in node.bodies:
                found.update(body.graph.parts)
        return found

    @property
    def size(self) -> int:
        return sum(len(part.nodes) for part in self.parts.values())

    def walk(self) -> Iterator[tuple[NodeRef, Node]]:
        for part in self.parts.values():
            for node in part.nodes:
                yield NodeRef(part.key, node.name), node

    def node(self, ref: NodeRef) -> Node:
        return self.parts[ref.graph].by_name[ref.name]


MarkKind = Literal["unsupported", "leak", "variant", "fallback", "fault"]


@dataclass(frozen=True)
class Mark:
    kind: MarkKind
    node: NodeRef
    caption: str = ""
    harmless: bool = False


@dataclass(frozen=True)
class Drawing:
    """A graph worth showing."""

    title: str
    graph: Graph
    marks: tuple[Mark, ...] = ()
