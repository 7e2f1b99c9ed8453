"""Chooses which boxes of an outline are open, so that the picture stays readable."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from tfdebug_ext.views.outline import Box, Outline

MAX_BOXES = 150
COMFORTABLE_BOXES = 30
"""Scopes open by themselves up to this many boxes; findings open theirs up to `MAX_BOXES`."""
MAX_FOCUSED = 40
NEIGHBOURS = 6


@dataclass(eq=False)
class Shown:
    """A box of the picture. A closed one stands for all its `members` and what is in them."""

    members: list[Box]
    children: list[Shown] = field(default_factory=list)

    def walk(self) -> Iterator[Shown]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def size(self) -> int:
        return sum(not shown.children for shown in self.walk())


def fold(outline: Outline) -> Shown:
    root = outline.root
    neighbours = defaultdict(list)
    for link in outline.links:
        neighbours[link.target].append(link.source)
        neighbours[link.source].append(link.target)
    opened, focus = {root}, {box for box in root.children if box.kind in ("input", "output")}
    if len(focus) > NEIGHBOURS * 2:
        focus = set()
    view = _view(root, opened, focus)
    marked = sorted(
        (b for b in root.walk() if b.mark), key=lambda b: bool(b.mark and b.mark.harmless)
    )
    for box in marked[:MAX_FOCUSED]:
        near = list(dict.fromkeys(neighbours[box]))[:NEIGHBOURS]
        wider = (opened | set(box.upward()), focus.union(*(b.upward() for b in (box, *near))))
        if (trial := _view(root, *wider)).size <= MAX_BOXES:
            view, (opened, focus) = trial, wider
    tried: set[Box] = set()
    while len(tried) < MAX_BOXES:
        closed = [s.members[0] for s in view.walk() if len(s.members) == 1 and not s.children]
        if not (candidates := [box for box in closed if box.children and box not in tried]):
            break
        box = min(candidates, key=lambda b: (b.kind == "scope", len(list(b.upward())), -_weight(b)))
        tried.add(box)
        # A small scope is one thing that the user wrote, and reads best under its own name.
        if box.kind != "scope" or _weight(box) > 12 or view.size < 6:
            trial = _view(root, opened | {box}, focus | set(box.upward()))
            if view.size < trial.size <= COMFORTABLE_BOXES or len(box.children) == 1:
                view, opened, focus = trial, opened | {box}, focus | set(box.upward())
    return view


def _weight(box: Box) -> int:
    return sum(1 for _ in box.walk())


def _view(box: Box, opened: set[Box], focus: set[Box]) -> Shown:
    if box not in opened or not box.children:
        return Shown([box])
    room = max(4, 24 // len(list(box.upward())))
    others = sum(child not in focus for child in box.children)
    per_run = math.ceil(others / room) if others > room * 1.25 else 1
    children = []
    for focused, group in groupby(box.children, key=lambda child: child in focus):
        members = list(group)
        step = 1 if focused else per_run
        for run in (members[at : at + step] for at in range(0, len(members), step)):
            children.append(_view(run[0], opened, focus) if len(run) == 1 else Shown(run))
    return Shown([box], children)
