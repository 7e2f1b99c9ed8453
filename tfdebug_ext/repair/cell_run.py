"""What one checked run of a cell leaves behind for its fixes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from tfdebug_ext.model.report import Report

if TYPE_CHECKING:
    from tfdebug_ext.repair.consent import Asked
    from tfdebug_ext.repair.effects import Effects
    from tfdebug_ext.runtime.replay.originals import Baseline

LONG_SECONDS = 20.0


@dataclass(eq=False)
class FixStatus:
    """What outlives an applied fix, so that the runs before and after it can tell how it stands."""

    is_undone: bool = False


@dataclass(eq=False)
class CellRun:
    report: Report
    _: KW_ONLY
    failed: bool = False
    stopped_at: int | None = None
    """The first line of the cell's statement that raised."""
    layers: Mapping[int, Any] = field(default_factory=dict)
    """Weakly held."""
    effects: Effects | None = None
    observed: Baseline | None = None
    seconds: float = 0.0
    follows: FixStatus | None = None
    fixed_by: FixStatus | None = None
    taken_back: dict[Hashable, str] = field(default_factory=dict)
    """For each set of its fixes that made things worse, how it did."""
    asked: dict[Hashable, Asked] = field(default_factory=dict)
    """For each way of fixing or running it again, what the user has been asked."""

    @property
    def was_long(self) -> bool:
        """Would the user sooner not wait for it again?"""
        return self.seconds >= LONG_SECONDS

    @property
    def size(self) -> int:
        """The bytes that `release` would free."""
        changes = self.effects and self.effects.changes
        return (changes.size if changes else 0) + (
            self.observed.results.size if self.observed else 0
        )

    def release(self) -> None:
        """Lets go of the old values, results and graphs that were kept for its fixes."""
        if self.effects:
            self.effects.changes = None
        if self.observed:
            self.observed.release()
