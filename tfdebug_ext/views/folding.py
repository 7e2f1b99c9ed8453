"""Chooses which boxes of an outline are open, so that the picture stays readable."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from tfdebug_ext.views.outline import Box, Outline

MAX_BOXES = 150
COMFORTABLE_BOXES = 36
"""Scopes open by themselves up to this many boxes; findings open theirs up to `MAX_BOXES`."""
MAX_FOCUSED = 40
NEIGHBOURS = 4
ROOM = 10
"""How many boxes an open scope shows, apart from findings and their neighbours."""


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
    def is_folded(self) -> bool:
        return not self.children and bool(self.members[0].children or self.members[1:])

    @property
    def size(self) -> int:
        return sum(not shown.children for shown in self.walk())


class Folding(NamedTuple):
    opened: set[Box]
    focus: set[Box]
    """Boxes that are never merged with their neighbours."""

    def view(self, outline: Outline) -> Shown:
        return _view(outline.root, self.opened, self.focus)


def fold(outline: Outline) -> Folding:
    root = outline.root
    neighbours = defaultdict(list)
    for link in outline.links:
        neighbours[link.target].append(link.source)
        neighbours[link.source].append(link.target)
    opened, focus = {root}, {box for box in root.children if box.kind in ("input", "output")}
    if len(focus) > ROOM:
        focus = set()
    view = _view(root, opened, focus)
    # A harmless mark opens nothing: it colours the folded box that it lies in.
    marked = [box for box in root.walk() if box.mark and not box.mark.harmless]
    for box in marked[:MAX_FOCUSED]:
        near = list(dict.fromkeys(neighbours[box]))[:NEIGHBOURS]
        wider = (
            opened | (set(box.upward()) - {box}),
            focus.union(*(b.upward() for b in (box, *near))),
        )
        if (trial := _view(root, *wider)).size <= MAX_BOXES:
            view, (opened, focus) = trial, wider
    limit = COMFORTABLE_BOXES // 2 if marked else COMFORTABLE_BOXES
    tried: set[Box] = set()
    while len(tried) < MAX_BOXES:
        closed = [s.members[0] for s in view.walk() if len(s.members) == 1 and not s.children]
        candidates = [box for box in closed if box not in tried and _is_worth_opening(box, view)]
        if not candidates:
            break
        box = min(candidates, key=lambda b: (not b.mark, b.kind == "scope", b.depth, -b.size))
        tried.add(box)
        wider = (opened | {box}, focus | set(box.upward()))
        trial = _view(root, *wider)
        if trial.size <= limit or (box.mark and box.size <= ROOM * 2 and trial.size <= MAX_BOXES):
            view, (opened, focus) = trial, wider
    return Folding(opened, focus)


def _is_worth_opening(box: Box, view: Shown) -> bool:
    """A small scope is one thing that the user wrote, and a gradient mirrors the forward pass."""
    if not box.children or any(outer.title.startswith("gradient") for outer in box.upward()):
        return False
    has_parts = sum(bool(child.children) for child in box.children) > 1
    return box.kind != "scope" or (has_parts and box.size > ROOM) or view.size < 4


def _view(box: Box, opened: set[Box], focus: set[Box]) -> Shown:
    if box not in opened or not box.children:
        return Shown([box])
    room = ROOM if box.kind == "scope" else ROOM * 3 // 2
    runs = [[child] for child in box.children]
    # First the loose ops between named parts are folded, then the named parts themselves.
    for loose_only in (True, False):
        if (others := sum(run[0] not in focus for run in runs)) <= room:
            break
        longest = others if loose_only and len(opened) > 1 else math.ceil(others / room)
        runs = list(_merged(runs, focus, loose_only, longest))
    return Shown([box], [Shown(run) if run[1:] else _view(run[0], opened, focus) for run in runs])


def _merged(
    runs: list[list[Box]], focus: set[Box], loose_only: bool, longest: int
) -> Iterator[list[Box]]:
    def can_merge(run: list[Box]) -> bool:
        return run[0] not in focus and not (loose_only and run[0].children)

    for merges, group in groupby(runs, key=can_merge):
        members = list(group)
        step = math.ceil(len(members) / math.ceil(len(members) / longest)) if merges else 1
        for at in range(0, len(members), step):
            yield [box for run in members[at : at + step] for box in run]
