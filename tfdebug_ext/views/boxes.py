"""The nested boxes of a picture, and the links between them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tfdebug_ext.model.graph import Mark, NodeRef, TensorType
from tfdebug_ext.model.provenance import Section
from tfdebug_ext.model.source import Frame

Grouping = Literal["statement", "scope"]
Kind = Literal[
    "op",
    "input",
    "output",
    "statement",
    "layer",
    "phase",
    "stage",
    "scope",  # A name scope, or layers whose names begin alike.
    "call",
    "loop",
    "unrolled",  # A loop that Python ran.
    "branch",
    "arm",
    "test",  # The condition of a loop or a branch.
    "repeat",  # Its children are alike.
]
LEAVES = ("op", "input", "output")


@dataclass(eq=False, slots=True)
class Box:
    kind: Kind
    title: str
    detail: str = ""
    frame: Frame | None = None
    """The line that is printed on it, and that it leads to."""
    section: Section | None = None
    node: NodeRef | None = None
    """The op that it stands for."""
    marks: tuple[Mark, ...] = ()
    count: int = 1
    """How many times its content is repeated."""
    order: int = 0
    """Of the ops that are drawn, when its own was made."""
    gives: TensorType | None = None
    children: list[Box] = field(default_factory=list)
    parent: Box | None = None
    hidden: list[NodeRef] = field(default_factory=list)
    """Ops in it that have no box: constants, reads of variables, copies, and unused ones."""
    ends_unused: bool = False
    """Its last op is one of the unused ones."""

    def add(self, child: Box) -> Box:
        child.parent = self
        self.children.append(child)
        return child

    def hold(self, children: Iterable[Box]) -> Box:
        """Makes these its only children, and returns itself."""
        self.children = list(children)
        for child in self.children:
            child.parent = self
        return self

    def walk(self) -> Iterator[Box]:
        pending = [self]
        while pending:
            yield (box := pending.pop())
            if box.children:
                pending += reversed(box.children)

    def upward(self) -> Iterator[Box]:
        box: Box | None = self
        while box is not None:
            yield box
            box = box.parent

    @property
    def size(self) -> int:
        return sum(box.kind in LEAVES for box in self.walk())

    @property
    def depth(self) -> int:
        return sum(1 for _ in self.upward())

    @property
    def is_loose(self) -> bool:
        """Is it an op or a group of ops, and no line, layer, loop or branch?"""
        box = self
        while box.kind in ("scope", "repeat") and box.children:
            box = box.children[0]
        return box.kind == "op"

    @property
    def is_gradient(self) -> bool:
        return bool(self.section and self.section.forward)

    @property
    def is_written(self) -> bool:
        """Does it stand for a statement of the user's, or for a phase of Keras's step?"""
        return bool(self.section and self.section.kind != "layer" and not self.section.forward)


class Link(NamedTuple):
    source: Box
    target: Box
    tensor: TensorType
    names: tuple[str, ...] = ()
    """All that the user's code called the tensor on its way."""
    is_bypass: bool = False
    """It holds only where a loop makes no pass."""

    @property
    def is_carried(self) -> bool:
        """Does it lead from one pass of a loop to the next?"""
        return self.source.order >= self.target.order
