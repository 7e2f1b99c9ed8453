"""What the run after a fix showed about that fix."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from tfdebug_ext.model.serial import SPARSE


@dataclass(frozen=True)
class Comparison:
    """A fixed function's results set against the original's, or else the cell's own."""

    function: str | None
    verdict: Literal["same", "different", "unknown"]
    detail: str
    """What was compared, where it differs, or why it could not be compared."""
    difference: float | None = None
    """The largest absolute one. None where no number can say it."""


@dataclass(frozen=True)
class Cost:
    """Of one run of the cell."""

    traces: int
    compilations: int
    seconds: float
    call_seconds: float | None = None
    """The fastest call of the function that the fix is about, without its tracing."""


@dataclass(frozen=True)
class Proof:
    """Findings are given as their tag and headline."""

    resolved: tuple[str, ...] = ()
    remaining: tuple[str, ...] = ()
    new: tuple[str, ...] = ()
    unreached: tuple[str, ...] = ()
    """The run stopped before it could show whether these are resolved."""
    comparisons: tuple[Comparison, ...] = ()
    before: Cost | None = None
    after: Cost | None = None
    worse: str | None = None
    """How the fix made things worse."""
    taken_back: bool = field(default=False, metadata=SPARSE)
    """The code and the kernel are as before the fix, and the report's findings are the old ones."""
