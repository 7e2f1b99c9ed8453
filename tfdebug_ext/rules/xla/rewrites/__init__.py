"""Exact, XLA-safe rewrites of the calls that XLA refuses."""

from __future__ import annotations

from collections.abc import Sequence

from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Origin, Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.xla.rewrites.tree import swap_tree


def rewrite_for(
    frame: Frame, origin: Origin, ops: Sequence[str], dtype: str | None, trace: Trace, probe: Probe
) -> Fix | None:
    """The fix for the refused `ops` of one line, if the table has one. May raise `CannotEdit`."""
    return swap_tree(frame, trace, probe) if "MaxSpanningTree" in ops else None


def table() -> str:
    """The rewrites, in Markdown."""
    return (
        "| You wrote | The fix writes | Safety |\n| --- | --- | --- |\n"
        "| `text.max_spanning_tree` | `max_spanning_tree` | `safe` |\n"
    )
