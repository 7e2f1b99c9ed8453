"""`--fix` and `--fix-all`: rounds of fixes, with nobody there to answer a question."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tfdebug_ext.model.source import Source
from tfdebug_ext.notebook import hosts
from tfdebug_ext.notebook.check import Result
from tfdebug_ext.notebook.fixing import AWAITS, UNCHANGED, Again, Fixer, Request
from tfdebug_ext.notebook.ui import output
from tfdebug_ext.repair.undoing import Applied

MAX_ROUNDS = 3
MAX_TAKEN_BACK = 4
"""Attempts, in one `--fix`."""


def fix(fixer: Fixer, result: Result, earlier: Again | None, outcome: Any) -> bool:
    """One round. True if a fix was kept, so that the cell now stands for its fixed version."""
    report, chosen = result.report, result.options
    applied, passed_over = (earlier.applied, earlier.passed_over) if earlier else (Applied(), set())
    if not chosen.fix:
        return False
    if not (fixes := chosen.fixes(report, passed_over)):
        if replace(chosen, write_modules=True).fixes(report, passed_over):
            output.say(["The fix edits a file of yours. Add `--write-modules` to allow that."])
        return False
    if len(applied.rounds) == MAX_ROUNDS:
        output.say([f"Stopped after {MAX_ROUNDS} rounds of fixes."])
        return False
    if not hosts.can_run_again(fixer.shell, report.source(report.cell).text):
        if any(fix.files for fix in fixes):
            # A file and the code that came from it change together, and can be undone.
            fixer.apply_without_running(result, fixes)
        else:
            new = report.fixed_cells(fixes)
            texts = {n: (report.source(n), Source(new[n], n)) for n in new}
            _hand_over(fixer, texts, result, outcome)
        output.say([AWAITS])
        return False
    while fixes and len(passed_over) < MAX_TAKEN_BACK:
        again = Again(chosen, applied=applied, passed_over=passed_over)
        if (second := fixer.attempt(Request(result, fixes), again)) is None:
            return False
        if again.round in applied.rounds:
            # Run All goes on if the fixed cell succeeded.
            outcome.error_in_exec = second.error_in_exec
            fixer.shell.last_execution_succeeded = second.success
            if earlier is None:
                _hand_over(fixer, applied.texts, result, outcome)
            return True
        fixer.shell.last_execution_succeeded = outcome.success
        if not isinstance(second.error_in_exec, Exception | None):
            return False
        # Any of several fixes may be to blame, so they go one at a time from here on.
        passed_over.add(fixes[0].key if len(fixes) == 1 else tuple(fix.key for fix in fixes))
        fixes = chosen.fixes(report, passed_over)[:1]
    if fixer.asked:
        titles = "; ".join(fix.title for fix in fixer.asked.fixes)
        output.say([f"To keep the last attempt all the same ({titles}), run `%tfcheck proceed`."])
    return False


def _hand_over(
    fixer: Fixer, texts: dict[int, tuple[Source, Source]], result: Result, outcome: Any
) -> None:
    waiting, number = dict(texts), result.report.cell
    is_whole_cell = fixer.cells.running and fixer.cells.running[0].store_history
    # A host takes no new text from a cell that has failed.
    if number in waiting and is_whole_cell and outcome.success:
        old, new = waiting[number]
        if hosts.rewrite_running_cell(fixer.shell, new.text):
            del waiting[number]
            output.rewritten(old, new, UNCHANGED, fixer.cells.editor_cell(number))
    fixer.rewrite(waiting, UNCHANGED)
