"""Applies fixes, runs the cell again, and undoes them: for `--fix`, buttons and front ends."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from IPython.core.getipython import get_ipython

from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.fix import ChangedCellError, Fix
from tfdebug_ext.model.source import Source, source_hash
from tfdebug_ext.notebook import hosts, options
from tfdebug_ext.notebook.check import Result
from tfdebug_ext.notebook.options import Options
from tfdebug_ext.notebook.ui import output, progress
from tfdebug_ext.repair import applying
from tfdebug_ext.repair.applying import Applied, NeedsConsent
from tfdebug_ext.repair.cells import Cells

MAX_ROUNDS = 3
UNDONE = "Undone: the notebook's names, classes and layers are as they were before the fix."
_PROCEED = "To apply it all the same, run `%tfcheck proceed`. It can be undone."
_AWAITS = "The cell uses `await`, so only you can run it again."
_UNCHANGED = "still holds the old code. To keep the fix, replace it with"


class RefusedError(Exception):
    """Its text tells the user why nothing was done."""


class Question(RefusedError):
    """Nothing was done, but it can be once the user agrees."""


def replaced() -> dict[str, Any]:
    """What the newest fix, or the run after it, took the place of, by name."""
    shell = get_ipython()
    magics = shell and shell.magics_manager.registry.get("TfCheck")
    applied: Applied | None = magics and magics.session.newest_fix
    return applied.replaced(shell) if applied else {}


@dataclass(eq=False)
class Again:
    """How to run a cell that we, not the user, are starting."""

    options: Options
    rounds_left: int
    applied: Applied | None
    retrace: bool = True
    replaces: Source | None = None
    """The checked cell as it read before the fix, where the front end runs it as a new cell."""


class Fixer:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.cells = Cells(shell)
        self._again: Again | None = None
        self._awaited: tuple[str, Again] | None = None
        """The hash of a cell that the front end is about to run, and how to check it."""
        self._applied: Applied | None = None
        self._asked: tuple[Result, Sequence[Fix]] | None = None
        """The fixes that wait for the user's consent."""

    def _prove(self, result: Result, applied: Applied, error: BaseException | None) -> None:
        """Call when the run that follows a fix has ended."""
        trial, applied.trial = applied.trial, None
        try:
            if trial:
                result.report = replace(
                    result.report, proof=trial.proof(result, error, progress.step)
                )
            applied.run_ended(self.shell)
        except Exception as fault:
            note = f"The fix could not be judged: {own_fault(fault)}."
            result.report = replace(result.report, notes=(*result.report.notes, note))

    def _fix_unattended(self, result: Result, again: Again | None, outcome: Any) -> bool:
        """One round of `--fix` or `--fix-all`. True if the cell was run again."""
        report, chosen = result.report, result.options
        if not chosen.fix or not (fixes := report.first_fixes(safe_only=chosen.fix == "safe")):
            return False
        if report.proof and any(c.verdict == "different" for c in report.proof.comparisons):
            output.say(["No more fixes are applied on top of that one."])
            return False
        if (rounds := again.rounds_left if again else MAX_ROUNDS) == 0:
            output.say([f"Stopped after {MAX_ROUNDS} rounds of fixes."])
            return False
        if not hosts.can_run_again(self.shell, report.source(report.cell).text):
            new = {n: Source(text, n) for n, text in report.fixed_cells(fixes).items()}
            self._hand_over({n: report.source(n) for n in new}, new, result)
            output.say([_AWAITS])
            return False
        applied = again.applied if again and again.applied else Applied()
        second = self._apply(result, fixes, Again(chosen, rounds - 1, applied), agreed=False)
        if second is None:
            return False
        # The cell now stands for its fixed self: Run All goes on if that succeeded.
        outcome.error_in_exec = second.error_in_exec
        self.shell.last_execution_succeeded = second.success
        if again is None:
            self._hand_over(applied.old, applied.new, result)
        return True

    def _hand_over(self, old: dict[int, Source], new: dict[int, Source], result: Result) -> None:
        waiting, number = dict(new), result.report.cell
        whole_cell = self.cells.running and self.cells.running[0].store_history
        if (
            number in waiting
            and whole_cell
            and hosts.rewrite_running_cell(self.shell, waiting[number].text)
        ):
            del waiting[number]
            output.say(["This cell now holds the fixed code. `%tfcheck undo` takes the fix back."])
        self._rewrite(old, waiting, _UNCHANGED)

    def _rewrite(self, old: dict[int, Source], new: dict[int, Source], remark: str) -> None:
        for number, source in new.items():
            output.hand_over(source, remark, old[number], self.cells.editor_cell(number))

    def _apply(self, result: Result, fixes: Sequence[Fix], again: Again, agreed: bool) -> Any:
        """IPython's result of running the fixed cell, or None if the fixes were refused."""
        try:
            output.say(self._prepare(result, fixes, again.applied or Applied(), agreed))
        except RefusedError as error:
            output.say([str(error), *([_PROCEED] if isinstance(error, Question) else [])])
            return None
        return self._run_again(result, again)

    def _prepare(
        self, result: Result, fixes: Sequence[Fix], applied: Applied, agreed: bool
    ) -> list[str]:
        self._asked = None
        if files := [file for fix in fixes for file in fix.files]:
            raise RefusedError(f"Not applied: tfcheck does not write to {files[0]}.")
        try:
            told = applying.apply(self.shell, self.cells, result, fixes, applied, agreed)
        except NeedsConsent as reason:
            self._asked = result, fixes
            raise Question(f"Not applied yet: {reason}.") from None
        except ChangedCellError as error:
            raise RefusedError(f"Not applied: {error} Check the cell again.") from None
        except Exception as error:
            logging.getLogger("tfdebug_ext").debug("a fix was refused", exc_info=error)
            raise RefusedError(
                f"Not applied, and nothing was changed: the edited code raised {error!r}."
            ) from None
        self._applied = applied
        return told

    def _run_again(self, result: Result, again: Again) -> Any:
        source = self._checked(result)
        self._again = again
        self.cells.expect(source)
        try:
            return self.shell.run_cell(source.text, store_history=False)
        finally:
            self._again = None

    def _is_ready(self, result: Result) -> bool:
        """Some front ends deliver a click while a cell runs."""
        source = result.report.source(result.report.cell)
        if self.cells.running:
            output.say(["A cell is running. Try again when it has finished."])
        elif not hosts.can_run_again(self.shell, source.text):
            output.say([_AWAITS])
        else:
            return True
        return False

    def apply_and_rerun(
        self, result: Result, fixes: Sequence[Fix], agreed: bool = False
    ) -> Applied | None:
        return self._apply_once(result, fixes, agreed) if self._is_ready(result) else None

    def is_asking(self, result: Result) -> bool:
        return self._asked is not None and self._asked[0] is result

    def proceed(self) -> None:
        """Apply the fix that asked first."""
        if self._asked is None:
            output.say(["No fix is waiting for your consent."])
        elif hosts.can_run_again(self.shell, self._checked(self._asked[0]).text):
            self._apply_once(*self._asked, agreed=True)
        else:
            output.say([_AWAITS])

    def _checked(self, result: Result) -> Source:
        return self.cells.current(result.report.source(result.report.cell))

    def _apply_once(self, result: Result, fixes: Sequence[Fix], agreed: bool) -> Applied | None:
        applied = Applied()
        again = Again(replace(result.options, fix=None), 0, applied)
        if self._apply(result, fixes, again, agreed) is None:
            return None
        self._rewrite(applied.old, applied.new, _UNCHANGED)
        return applied

    def rerun_on_gpu(self, result: Result) -> None:
        if self._is_ready(result):
            chosen = replace(result.options, device="GPU:0", fix=None)
            self._run_again(result, Again(chosen, 0, None))

    def undo(self, applied: Applied | None = None) -> bool:
        """Take back the newest fix, provided that it is `applied` if that is given."""
        try:
            applied = self.take_back(applied)
        except RefusedError as error:
            output.say([str(error)])
            return False
        output.say([UNDONE])
        self._rewrite(applied.new, applied.old, "read as follows before the fix")
        return True

    def take_back(self, applied: Applied | None) -> Applied:
        if self._applied is None or applied not in (None, self._applied):
            raise RefusedError(
                "Only the newest fix can be undone." if applied else "There is no fix to undo."
            )
        applied, self._applied, self._awaited = self._applied, None, None
        applied.undo.close()
        return applied

    # For a front end that rewrites and runs the cell itself

    @property
    def newest_fix(self) -> Applied | None:
        return self._applied

    def await_fixed(
        self, result: Result, fixes: Sequence[Fix], agreed: bool
    ) -> tuple[Applied, list[str]]:
        """Prepare the kernel as for any fix. Also returns what to tell the user."""
        applied, old = Applied(run=result.run), result.report.source(result.report.cell)
        told = self._prepare(result, fixes, applied, agreed)
        again = Again(replace(result.options, fix=None), 0, applied, replaces=old)
        self._awaited = applied.new.get(old.cell or 0, old).hash, again
        return applied, told

    def await_check(self, text: str, on_gpu: bool) -> None:
        """Check this cell when it next runs, whether or not it starts with the magic."""
        self._awaited = None
        if on_gpu:
            magic = text.lstrip().partition("\n")[0] if is_checked(text) else ""
            chosen = options.parse(magic.removeprefix("%%tfcheck"))
            again = Again(replace(chosen, device="GPU:0", fix=None), 0, None)
            self._awaited = source_hash(text), again
        elif not is_checked(text):
            self._awaited = source_hash(text), Again(Options(), 0, None, retrace=False)


def is_checked(raw_cell: str) -> bool:
    return raw_cell.lstrip().startswith("%%tfcheck")
