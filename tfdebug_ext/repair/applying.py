"""Gets the kernel that failed ready for the fixed cell, and says beforehand what that takes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.fix import ChangedCellError, Fix
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.source import Source
from tfdebug_ext.model.words import names
from tfdebug_ext.repair.cell_run import CellRun
from tfdebug_ext.repair.cells import Cells, user_names
from tfdebug_ext.repair.verify import Trial

if TYPE_CHECKING:
    from tfdebug_ext.repair.plan import Kernel, Plan

MAX_PLANS = 12
"""Of one report. Later fixes get theirs when they are applied."""


class NeedsConsent(Exception):
    """Its text says what the fix would lose or repeat. Nothing has been changed."""


@dataclass(eq=False)
class Applied:
    """One or more rounds of fixes, which are undone together."""

    old: dict[int, Source] = field(default_factory=dict)
    new: dict[int, Source] = field(default_factory=dict)
    undo: ExitStack = field(default_factory=ExitStack)
    run: str | None = None
    """The report whose fixes these are, where a front end asked for them."""
    rounds: list[dict[str, Any]] = field(default_factory=list)
    """What the notebook's names meant before each round, a trained model perhaps."""
    trial: Trial | None = None
    """Of the round whose run has not yet ended."""
    settle: list[Callable[[], None]] = field(default_factory=list)

    def replaced(self, shell: Any) -> dict[str, Any]:
        now = user_names(shell)
        return {name: old for name, old in self.rounds[0].items() if now.get(name) is not old}

    def run_ended(self, shell: Any) -> None:
        from tfdebug_ext.runtime.state import dead_tensors

        while self.settle:
            self.settle.pop()()
        for before in self.rounds:
            now = user_names(shell)
            dead_tensors.forget_replaced(
                {n: v for n, v in before.items() if now.get(n) is not v}, now
            )


def with_plans(shell: Any, cells: Cells, result: CellRun) -> Report:
    """The report, with each fix saying what applying it would do."""
    report = result.report
    fixes = [fix for finding in report.findings for fix in finding.fixes if not fix.files]
    if not fixes:
        return report
    try:
        from tfdebug_ext.repair.plan import Kernel

        kernel, plans = Kernel(shell, cells, report.source(report.cell)), {}
        restored = _can_restore(shell, result)
        for fix in fixes[:MAX_PLANS]:
            plan = _plan(kernel, result, [fix], restored)
            plans[fix] = (*_about_state(result, restored), *(plan.words() if plan else ()))
    except Exception as fault:
        return replace(report, notes=(*report.notes, f"No plan was made: {own_fault(fault)}."))
    findings = (
        replace(finding, fixes=tuple(replace(f, plan=plans.get(f, ())) for f in finding.fixes))
        for finding in report.findings
    )
    return replace(report, findings=tuple(findings))


def _plan(kernel: Kernel, result: CellRun, fixes: Sequence[Fix], restored: bool) -> Plan | None:
    from tfdebug_ext.repair.plan import CellEdit, Plan

    report = result.report
    layers_only = report.fixed_cells(fix for fix in fixes if fix.layer_changes)
    edits = [
        CellEdit(old, Source(text, number), Source(layers_only.get(number, old.text), number))
        for number, text in report.fixed_cells(fixes).items()
        if number != report.cell and (old := report.source(number))
    ]
    keys = (change.layer for fix in fixes for change in fix.layer_changes)
    layers = [layer for key in keys if (layer := result.layers.get(key)) is not None]
    return Plan(kernel, edits, layers, restored) if edits else None


def apply(
    shell: Any, cells: Cells, result: CellRun, fixes: Sequence[Fix], applied: Applied, agreed: bool
) -> list[str]:
    """All of it, or nothing. Returns what to tell the user."""
    from tfdebug_ext.repair.plan import Kernel
    from tfdebug_ext.runtime.state import dead_tensors, transaction

    report = result.report
    fixed = report.fixed_cells(fixes)
    for number in (*fixed, report.cell):
        if cells.was_edited(report.source(number)):
            raise ChangedCellError(f"In [{number}] has changed since this report was made.")
    told, before = [f"Applied: {fix.title}." for fix in fixes], user_names(shell)
    with ExitStack() as undo:
        undo.callback(_rebind, shell, before)
        restored = _can_restore(shell, result)
        if restored and result.checkpoint and (redo := result.checkpoint.restore()):
            undo.callback(redo)
        if restored and result.bindings:
            undo.callback(result.bindings.restore(shell.user_ns))
        told += _about_state(result, restored, done=True)
        trial = Trial(shell, result, fixes)
        plan = _plan(Kernel(shell, cells, report.source(report.cell)), result, fixes, False)
        if plan and not agreed and (questions := plan.questions()):
            raise NeedsConsent("; ".join(questions))
        told += (line for line in (plan.words() if plan else ()) if not line.startswith("Ask"))
        for change in (change for fix in fixes for change in fix.layer_changes):
            if (layer := result.layers.get(change.layer)) is not None:
                undo.callback(transaction.change_layer(layer, change.change))
        if plan and (lost := plan.run(undo)):
            if not agreed:
                raise NeedsConsent(f"it would lose {', '.join(lost)}")
            told = [line for line in told if not line.startswith("Existing")]
            told.append(f"Lost, unless you undo the fix: {', '.join(lost)}.")
        if dead := dead_tensors.clear_dead_tensors(user_names(shell), shell.user_ns):
            told.append(f"Cleared the dead graph tensors in {names(dead[:8])}.")
        for number, text in fixed.items():
            old, applied.new[number] = report.source(number), Source(text, cell=number)
            cells.revise(applied.new[number])
            undo.callback(cells.revise, old)
            applied.old.setdefault(number, old)
        applied.undo.push(undo.pop_all())
    applied.trial = trial
    applied.rounds.append(before)
    if restored and result.checkpoint:
        applied.settle.append(result.checkpoint.settle)
    release(result)
    return told


def release(result: CellRun) -> None:
    """Let go of the weights, values and graphs that were kept for its fixes."""
    result.checkpoint = result.bindings = None
    if result.observed:
        result.observed.release()


def _rebind(shell: Any, before: dict[str, Any]) -> None:
    shell.user_ns.update(before)


def _can_restore(shell: Any, result: CellRun) -> bool:
    """Not once later work has built on what the run left."""
    checkpoint, bindings = result.checkpoint, result.bindings
    is_current = checkpoint is not None and checkpoint.is_current()
    return is_current and (bindings is None or bindings.is_current(shell.user_ns))


def _about_state(result: CellRun, restored: bool, done: bool = False) -> Iterator[str]:
    if result.changed and not restored:
        yield f"The earlier run changed {names(result.changed)}; this one goes on from there."
    elif result.changed:
        run = "the failed run" if result.failed else "the earlier run" if done else "this run"
        again = (
            "" if result.failed else " The fixed cell does that work again; Undo brings it back."
        )
        yield f"Put back as before {run}: {names(result.changed)}.{again}"
    built = result.checkpoint.trained_from_nothing() if result.checkpoint else ()
    if left := (*result.not_restorable, *built):
        yield f"Not put back, so the fixed cell goes on from there: {names(left)}."
