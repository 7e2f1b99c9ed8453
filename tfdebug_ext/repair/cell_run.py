"""What one checked run of a cell leaves behind for its fixes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

from tfdebug_ext.model.report import Report

if TYPE_CHECKING:
    from tfdebug_ext.repair.bindings import Bindings
    from tfdebug_ext.runtime.replay.originals import Baseline
    from tfdebug_ext.runtime.state.transaction import Checkpoint


@dataclass(eq=False)
class CellRun:
    report: Report
    _: KW_ONLY
    failed: bool = False
    layers: Mapping[int, Any] = field(default_factory=dict)
    """Weakly held."""
    checkpoint: Checkpoint | None = None
    """Released when the next check begins."""
    bindings: Bindings | None = None
    observed: Baseline | None = None
    seconds: float = 0.0
    changed: tuple[str, ...] = ()
    not_restorable: tuple[str, ...] = ()
