"""Gets the kernel ready for the fixed cell, and says beforehand what that takes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.fix import ChangedCellError, Fix
from tfdebug_ext.model.report import Report
from tfdebug_ext.model.source import Source
from tfdebug_ext.model.words import names
from tfdebug_ext.repair import consent, footprint
from tfdebug_ext.repair.cell_run import CellRun
from tfdebug_ext.repair.cells import Cells, user_names
from tfdebug_ext.repair.files import FileError
from tfdebug_ext.repair.undoing import Round

if TYPE_CHECKING:
    from tfdebug_ext.repair.effects import Rollback
    from tfdebug_ext.repair.modules import ModuleEdit
    from tfdebug_ext.repair.plan import Plan
    from tfdebug_ext.repair.top_level import Kernel

MAX_PLANS = 12
"""Of one report. Later fixes get theirs when they are applied."""


def with_plans(shell: Any, cells: Cells, result: CellRun, has_just_ended: bool) -> Report:
    """The report, with each fix saying what applying it would do."""
    report = result.report
    fixes = [fix for finding in report.findings for fix in finding.fixes]
    if not fixes:
        return report
    try:
        from tfdebug_ext.repair.top_level import Kernel

        kernel = Kernel(shell, cells, report.source(report.cell))
        plans: dict[Fix, tuple[str, ...]] = {}
        rollback = _rollback(shell, cells, result, has_just_ended)
        state = [f"Ask first: {question}." for question in rollback.questions]
        state += _put_back(result, rollback, "this run") if rollback.is_possible else ()
        for fix in fixes[:MAX_PLANS]:
            try:
                modules = _modules([fix])
            except FileError as reason:
                plans[fix] = (f"This cannot be applied here: {reason}.",)
                continue
            plan = _plan(kernel, result, [fix], modules, rollback.is_possible)
            plans[fix] = (*state, *(plan.words() if plan else ()))
    except Exception as fault:
        return replace(report, notes=(*report.notes, f"No plan was made: {own_fault(fault)}."))
    findings = (
        replace(finding, fixes=tuple(replace(f, plan=plans.get(f, ())) for f in finding.fixes))
        for finding in report.findings
    )
    return replace(report, findings=tuple(findings))


def _rollback(shell: Any, cells: Cells, result: CellRun, has_just_ended: bool = False) -> Rollback:
    from tfdebug_ext.repair.effects import Rollback

    if result.effects is None:
        unknown = "what this run changed is not known"
        return Rollback(
            False, [f"{unknown}, so the fixed cell would go on from there"], set(), [unknown]
        )
    checked = result.report.source(result.report.cell)
    return result.effects.rollback(
        shell, footprint.made_anew(checked, cells.runs()), has_just_ended
    )


def _put_back(result: CellRun, rollback: Rollback, run: str) -> Iterator[str]:
    worked_on = result.effects.worked_on if result.effects else []
    if changed := [name for name in worked_on if name not in rollback.spared]:
        again = " The fixed cell does that work again; Undo brings it back."
        run, again = ("the failed run", "") if result.failed else (run, again)
        yield f"Put back as before {run}: {names(changed)}.{again}"


def _modules(fixes: Sequence[Fix]) -> list[ModuleEdit]:
    from tfdebug_ext.repair.modules import ModuleEdit

    return [ModuleEdit(path, fixes) for path in sorted({p for fix in fixes for p in fix.files})]


def _plan(
    kernel: Kernel,
    result: CellRun,
    fixes: Sequence[Fix],
    modules: Sequence[ModuleEdit],
    restored: bool,
) -> Plan | None:
    from tfdebug_ext.repair.plan import Plan
    from tfdebug_ext.repair.top_level import TextEdit

    report = result.report
    layers_only = report.fixed_cells(fix for fix in fixes if fix.layer_changes)
    edits = [
        TextEdit(old, Source(text, number), Source(layers_only.get(number, old.text), number))
        for number, text in report.fixed_cells(fixes).items()
        if (number != report.cell or not kernel.reruns) and (old := report.source(number))
    ]
    bases = report.fixed_files(fix for fix in fixes if fix.layer_changes)
    for module in modules:
        base = replace(module.old, text=bases.get(module.path, module.old.text))
        edits.insert(0, TextEdit(module.old, module.new, base))
    layers = [layer for layer, _ in _layers(result, fixes)]
    return Plan(kernel, edits, modules, layers, restored) if edits else None


def _layers(result: CellRun, fixes: Sequence[Fix]) -> list[tuple[Any, str]]:
    """Returns each built layer that the fixes change, with its change."""
    changes = (change for fix in fixes for change in fix.layer_changes)
    return [(result.layers[c.layer], c.change) for c in changes if c.layer in result.layers]


def apply(
    shell: Any,
    cells: Cells,
    result: CellRun,
    fixes: Sequence[Fix],
    agreed: Collection[str],
    reruns: bool,
) -> tuple[Round, list[str]]:
    """All of it, or nothing. Also returns what to tell the user.

    Unless the cell `reruns`, its own code is edited in place too, and its work stays.
    `agreed` are the questions that the user has said yes to. Any other raises `NeedsConsent`.
    """
    report = result.report
    for number in (*report.fixed_cells(fixes), report.cell):
        if cells.was_edited(report.source(number)):
            raise ChangedCellError(f"In [{number}] has changed since this report was made.")
    modules = _modules(fixes)
    rollback = _rollback(shell, cells, result) if reruns else None
    if rollback:
        consent.require(rollback.questions, agreed)
    made, told = Round(shell, result, fixes, modules), [f"Applied: {fix.title}." for fix in fixes]
    try:
        if rollback:
            told += _roll_back(shell, cells, made, rollback)
        told += _edit(shell, cells, made, agreed, reruns)
    except BaseException:
        made.take_back()
        raise
    return made, told


def _roll_back(shell: Any, cells: Cells, made: Round, rollback: Rollback) -> list[str]:
    from tfdebug_ext.repair.verify import Trial
    from tfdebug_ext.runtime.state import dead_tensors

    result = made.result
    made.trial = Trial(shell, cells, result, made.fixes, rollback.doubts)
    if not (rollback.is_possible and result.effects and result.effects.changes):
        return ["Nothing was put back: the cell goes on from where things stand."] * bool(
            rollback.questions
        )
    handles = dead_tensors.variable_handles(user_names(shell))
    made.steps.append(result.effects.changes.revert(rollback.spared))
    dead_tensors.forget_stale(user_names(shell), (), handles)
    return list(_put_back(result, rollback, "the earlier run"))


def _edit(
    shell: Any, cells: Cells, made: Round, agreed: Collection[str], reruns: bool
) -> list[str]:
    """Gives the live objects the fixed code."""
    from tfdebug_ext.repair.top_level import Kernel
    from tfdebug_ext.runtime.state import built_objects, dead_tensors
    from tfdebug_ext.runtime.state.transaction import Transaction

    result, report = made.result, made.result.report
    kernel = Kernel(shell, cells, report.source(report.cell), reruns, result.stopped_at)
    plan = _plan(kernel, result, made.fixes, made.modules, False)
    if plan:
        consent.require(plan.questions(), agreed)
    told = [line for line in (plan.words() if plan else ()) if not line.startswith("Ask")]
    transaction = Transaction()
    try:
        for module in made.modules:
            made.after_revert.callback(cells.forget_files)
            module.write()
        cells.forget_files()
        for layer, change in _layers(result, made.fixes):
            built_objects.change_layer(layer, change, transaction)
        lost = plan.run(transaction, made.after_revert) if plan else []
        if lost:
            consent.require([f"it would lose {', '.join(lost)}"], agreed)
        dead = dead_tensors.clear_dead_tensors(user_names(shell), shell.user_ns, transaction)
        for module in made.modules:
            dead += dead_tensors.clear_dead_tensors(
                module.own_names(), module.namespace, transaction
            )
    finally:
        made.steps.append(transaction.close())
    if lost:
        told = [line for line in told if not line.startswith("Existing")]
        told.append(f"Lost, unless you undo the fix: {', '.join(lost)}.")
    if dead:
        told.append(
            f"Emptied {names(dead[:8])}: a trace had left a tensor there that has no value."
        )
    for number, text in report.fixed_cells(made.fixes).items():
        old, new = made.texts[number] = report.source(number), Source(text, cell=number)
        cells.revise(old, new)
        made.after_revert.callback(cells.revise, new, old)
    return told
