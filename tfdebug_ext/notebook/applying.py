"""Applies fixes in the kernel that failed, and undoes them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from tfdebug_ext.model.fix import ChangedCellError, Fix
from tfdebug_ext.model.source import Source
from tfdebug_ext.notebook import live_edit
from tfdebug_ext.notebook.cells import Cells
from tfdebug_ext.notebook.check import Result, user_names


@dataclass(eq=False)
class Applied:
    """One or more rounds of fixes, which are undone together."""

    old: dict[int, Source] = field(default_factory=dict)
    new: dict[int, Source] = field(default_factory=dict)
    undo: ExitStack = field(default_factory=ExitStack)
    run: str | None = None
    """The report whose fixes these are, where a front end asked for them."""


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def apply(
    shell: Any, cells: Cells, result: Result, fixes: Sequence[Fix], applied: Applied
) -> list[str]:
    """Get the kernel ready to run the checked cell again. Returns what to tell the user."""
    from tfdebug_ext.capture import kernel_state

    report = result.report
    fixed = report.fixed_cells(fixes)
    for number in (*fixed, report.cell):
        if cells.was_edited(report.source(number)):
            raise ChangedCellError(f"In [{number}] has changed since this report was made.")
    told = [f"Applied: {fix.title}." for fix in fixes]
    with ExitStack() as undo:
        _keep_bindings(shell, undo)
        told += _restore(result, undo)
        kernel_state.clear_dead_masks(user_names(shell))
        for change in (change for fix in fixes for change in fix.layer_changes):
            if (layer := result.layers.get(change.layer)) is not None:
                undo.callback(kernel_state.change_layer(layer, change.change))
        layers_only = report.fixed_cells(fix for fix in fixes if fix.layer_changes)
        for number, text in fixed.items():
            old, new = report.source(number), Source(text, cell=number)
            cells.revise(new)
            undo.callback(cells.revise, old)
            if number != report.cell:
                base = layers_only.get(number, old.text)
                parts = live_edit.update_cell(shell, cells, old, new, base, undo)
                parts += ["the layer that it built"] * (number in layers_only)
                told.append(
                    f"In [{number}] was not run again. Updated in place: {', '.join(parts)}. "
                    "Existing models keep their weights."
                )
            applied.old.setdefault(number, old)
            applied.new[number] = new
        applied.undo.push(undo.pop_all())
    return told


def _keep_bindings(shell: Any, undo: ExitStack) -> None:
    """Running again rebinds names. What they meant, a trained model perhaps, is kept for undo."""
    before = user_names(shell)
    undo.callback(_rebind, shell, before)


def _rebind(shell: Any, before: dict[str, Any]) -> None:
    shell.user_ns.update(before)


def _restore(result: Result, undo: ExitStack) -> list[str]:
    told = []
    checkpoint, result.checkpoint = result.checkpoint, None
    if result.changed:
        if checkpoint and (redo := checkpoint.restore()):
            undo.callback(redo)
            told.append(f"Put back as before the failed run: {_names(result.changed)}.")
        else:
            told.append(
                f"The earlier run changed {_names(result.changed)}; this one goes on from there."
            )
    if result.not_restorable:
        told.append(
            f"Not put back, so this run goes on from there: {_names(result.not_restorable)}."
        )
    return told
