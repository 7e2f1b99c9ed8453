"""A fix: text edits to cells or files, and what they do to the results."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from tfdebug_ext.model.serial import SPARSE, TRANSIENT
from tfdebug_ext.model.source import Source, source_hash

Safety = Literal["safe", "review"]
Place = TypeVar("Place", bound=int | str | None)
"""A cell's number, or a file's path."""


class ChangedCellError(Exception):
    """The cell is no longer the one that the fix was made for."""


@dataclass(frozen=True)
class Edit:
    """Replace the characters from `start` up to `end` of a cell or a file."""

    cell: int | None
    source_hash: str
    start: int
    end: int
    text: str
    order: int = 0
    """Among insertions at one place, the lowest comes first."""
    file: str | None = field(default=None, metadata=SPARSE)
    source: Source | None = field(default=None, compare=False, repr=False, metadata=TRANSIENT)
    """The file as the rule read it. A trace lists only cells."""

    @property
    def place(self) -> int | str | None:
        return self.cell if self.file is None else self.file

    def overlaps(self, other: Edit) -> bool:
        if self.place != other.place or self == other:
            return False
        return self.start < other.end and other.start < self.end


@dataclass(frozen=True)
class LayerChange:
    """The same edit, made to a layer that is already built, so that it keeps its weights."""

    layer: int
    change: Literal["masked", "unroll", "no_cudnn"]


@dataclass(frozen=True)
class Fix:
    title: str
    safety: Safety
    effect: str
    """What changes, and what does not."""
    edits: tuple[Edit, ...]
    layer_changes: tuple[LayerChange, ...] = field(default=(), compare=False, metadata=TRANSIENT)
    plan: tuple[str, ...] = field(default=(), compare=False, metadata=SPARSE)
    """What applying it would do in the kernel, step by step."""

    @property
    def key(self) -> tuple[str, ...]:
        """The same when a later report offers the fix again, though other edits have moved it."""
        return (self.title, *(edit.text for edit in self.edits))

    @property
    def cells(self) -> list[int]:
        return sorted({edit.cell for edit in self.edits if edit.cell is not None})

    @property
    def files(self) -> list[str]:
        return sorted({edit.file for edit in self.edits if edit.file is not None})

    @property
    def file_sources(self) -> list[Source]:
        return list(dict.fromkeys(edit.source for edit in self.edits if edit.source))


def compatible(fixes: Iterable[Fix]) -> list[Fix]:
    """Where two fixes overlap, the first wins."""
    chosen: list[Fix] = []
    for fix in fixes:
        if not any(a.overlaps(b) for other in chosen for a in fix.edits for b in other.edits):
            chosen.append(fix)
    return chosen


def apply_fixes(fixes: Iterable[Fix], texts: Mapping[Place, str]) -> dict[Place, str]:
    """The whole new text of each edited one of `texts`. An edit that fixes share is made once."""
    edits = list(dict.fromkeys(edit for fix in fixes for edit in fix.edits))
    edits.sort(key=lambda edit: (edit.start, edit.end, edit.order))
    fixed = {}
    for place, text in texts.items():
        pieces, position = [], 0
        for edit in (edit for edit in edits if edit.place == place):
            if edit.source_hash != source_hash(text):
                label = Source(text, edit.cell, edit.file).label
                raise ChangedCellError(f"{label} has changed since this report was made.")
            pieces += [text[position : edit.start], edit.text]
            position = edit.end
        if pieces:
            fixed[place] = "".join(pieces) + text[position:]
    return fixed


def diff(old: Source, new: str) -> list[str]:
    """Lines that start with a space, `-` or `+`, and `...` between distant changes."""
    before, after = ([line.rstrip("\r\n") for line in s.lines] for s in (old, Source(new)))
    lines = list(difflib.unified_diff(before, after, n=1, lineterm=""))[3:]
    return ["..." if line.startswith("@@") else line for line in lines]
