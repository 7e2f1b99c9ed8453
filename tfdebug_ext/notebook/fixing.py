"""Applies fixes, runs the cell again, and undoes them: for `--fix`, buttons and front ends."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

from IPython.core.getipython import get_ipython

from tfdebug_ext.model.faults import own_fault
from tfdebug_ext.model.fix import ChangedCellError, Fix
from tfdebug_ext.model.proof import Proof
from tfdebug_ext.model.source import Source, source_hash
from tfdebug_ext.model.words import names
from tfdebug_ext.notebook import hosts, options
from tfdebug_ext.notebook.check import Result
from tfdebug_ext.notebook.options import Options
from tfdebug_ext.notebook.ui import output, progress
from tfdebug_ext.repair import applying, consent
from tfdebug_ext.repair.cells import Cells
from tfdebug_ext.repair.consent import Asked, NeedsConsent
from tfdebug_ext.repair.files import FileError
from tfdebug_ext.repair.undoing import Applied, Round
from tfdebug_ext.views import wording

if TYPE_CHECKING:
    from tfdebug_ext.repair.effects import Effects

_PROCEED = "To go on all the same, run `%tfcheck proceed`. It can be undone."
_EDIT = "`%tfcheck edit` applies the fix without running the cell, and leaves all state alone."
AWAITS = "The cell uses `await`, so only you can run it again."
UNCHANGED = "still holds the old code. To keep the fix, replace it with"
_RESTORED = "read as follows before the fix"
_NOT_RUN = "The cell was not run again, so nothing was compared. Its results are the old code's."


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


@dataclass(frozen=True)
class Request:
    """What the user asked to be done with a run."""

    result: Result
    fixes: Sequence[Fix]
    agreed: bool = False
    """To what was asked about this same request, and to nothing else."""
    reruns: bool = True
    on_gpu: bool = False

    @property
    def options(self) -> Options:
        chosen = replace(self.result.options, fix=None)
        return replace(chosen, device="GPU:0") if self.on_gpu else chosen

    @property
    def key(self) -> Hashable:
        return frozenset(fix.key for fix in self.fixes), self.reruns, self.on_gpu

    @property
    def asked(self) -> Asked | None:
        """What it says yes to."""
        return self.result.asked.get(self.key) if self.agreed else None

    @property
    def objection(self) -> str | None:
        """The question to ask, if these fixes were taken back before."""
        worse = self.result.taken_back.get(frozenset(fix.key for fix in self.fixes))
        return worse and f"it was tried and taken back, since {worse}"


@dataclass(eq=False)
class Again:
    """How to run a cell that we, not the user, are starting."""

    options: Options
    retrace: bool = True
    request: Request | None = None
    round: Round | None = None
    applied: Applied = field(default_factory=Applied)
    is_front_ends: bool = False
    """The front end has rewritten the cells, and runs the checked one as a new cell."""
    passed_over: set[Hashable] = field(default_factory=set)
    """The fixes that `--fix` has tried and taken back."""
    proof: Proof | None = None
    """Once the run has been judged."""


class Fixer(ABC):
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.cells = Cells(shell)
        self.asked: Request | None = None
        """The one that waits for the user's consent."""
        self.newest_fix: Applied | None = None
        self._again: Again | None = None
        self._awaited: tuple[str, Again] | None = None
        """The hash of a cell that the front end is about to run, and how to check it."""

    @abstractmethod
    def _restate(self, result: Result, shows: bool) -> None:
        """Makes an earlier result the newest again."""

    def _results_in_use(self) -> list[Any]:
        """Those that an undo would make current again."""
        kept = (self.newest_fix, self.newest_fix and self.newest_fix.earlier)
        return [applied.rounds[0].result for applied in kept if applied]

    # One transaction

    def _prepare(self, request: Request) -> tuple[Round, list[str]]:
        """Gets the kernel ready for the run. Also returns what to tell the user."""
        self._withdraw_awaited()
        self.asked, fixes = None, request.fixes
        refusal = "Not applied" if fixes else "Not run"
        asked = request.asked
        changed = asked.changed(self.shell) if asked else []
        agreed = asked.questions if asked and not changed else frozenset()
        try:
            if request.objection and request.reruns:
                consent.require([request.objection], agreed)
            return applying.apply(
                self.shell, self.cells, request.result, fixes, agreed, request.reruns
            )
        except NeedsConsent as reason:
            self._wait_for_consent(request, {*agreed, *reason.questions})
            news = f" {names(changed)} changed after you were asked." if changed else ""
            raise Question(f"{refusal} yet: {reason}.{news}") from None
        except FileError as error:
            raise RefusedError(f"{refusal}: {error}.") from None
        except ChangedCellError as error:
            raise RefusedError(f"{refusal}: {error} Check the cell again.") from None
        except Exception as error:
            logging.getLogger("tfdebug_ext").debug("a fix was refused", exc_info=error)
            raise RefusedError(
                f"{refusal}, and nothing was changed: the edited code raised {error!r}."
            ) from None

    def _wait_for_consent(self, request: Request, questions: Collection[str]) -> None:
        self.asked = request
        request.result.asked[request.key] = Asked.now(self.shell, questions)

    def _judge(self, again: Again | None, result: Result, error: BaseException | None) -> None:
        """Call when the run that follows a fix has ended."""
        if not (again and again.round and (trial := again.round.trial)):
            return
        again.round.trial = None
        if result.effects and result.effects.changes:
            again.round.steps.append(result.effects.changes)
        try:
            again.proof = trial.proof(result, error, again.round.suspended, progress.step)
        except Exception as fault:
            note = f"The fix could not be judged: {own_fault(fault)}."
            result.report = replace(result.report, notes=(*result.report.notes, note))
        if again.round.fixes:
            result.report = replace(result.report, proof=again.proof)
        else:
            again.proof = None  # A run on the GPU is there to show what goes wrong on it.
        result.follows = again.applied.status

    def _settle(self, again: Again | None, effects: Effects | None) -> bool:
        """Keeps the fix that this run followed, or takes it back and returns True."""
        if not (again and again.round and again.request):
            return False
        made, request, proof = again.round, again.request, again.proof
        if effects and effects.changes:
            made.steps.append(effects.changes)
        if not (proof and proof.worse) or (request.agreed and request.objection):
            self._keep_fix(again.applied, made)
            return False
        left = made.take_back()
        result = request.result
        result.taken_back[frozenset(fix.key for fix in made.fixes)] = proof.worse
        proof = Proof(comparisons=proof.comparisons, worse=proof.worse, taken_back=True)
        result.report = replace(result.report, proof=proof)
        agreed = request.asked.questions if request.asked else ()
        self._wait_for_consent(request, {*agreed, cast(str, request.objection)})
        self._restate(result, shows=again.is_front_ends)
        told = [] if again.is_front_ends else list(wording.proof_lines(proof))
        if told := told + _not_put_back(left):
            output.say(told)
        if again.is_front_ends:
            self.rewrite({n: t[::-1] for n, t in made.texts.items()}, _RESTORED)
        return True

    def _keep_fix(self, applied: Applied, made: Round) -> None:
        applied.add(self.shell, made)
        if not applied.has_fixes and (last := self.newest_fix):
            applied.earlier = last if last.has_fixes else last.earlier
        self.newest_fix = applied

    def _abandon(self) -> None:
        """Call if the run that was to follow a fix never began."""
        again, self._again = self._again, None
        if again and again.round:
            again.round.take_back()

    def attempt(self, request: Request, again: Again) -> Any:
        """Returns IPython's result of running the fixed cell, or None if the fixes were refused."""
        try:
            again.round, told = self._prepare(request)
        except RefusedError as error:
            _refuse(error, request)
            return None
        source = self.cells.current(request.result.report.source(request.result.report.cell))
        self._again, again.request = again, request
        try:
            if told:
                output.say(told)
            self.cells.expect(source)
            return self.shell.run_cell(source.text, store_history=False)
        finally:
            self._abandon()

    def rewrite(self, texts: dict[int, tuple[Source, Source]], remark: str) -> None:
        for number, (old, new) in texts.items():
            output.hand_over(old, new, remark, self.cells.editor_cell(number))

    # Buttons and the line magic

    def apply_without_running(self, result: Result, fixes: Sequence[Fix]) -> Applied | None:
        return self._carry_out(Request(result, fixes, reruns=False))

    def carry_out(self, request: Request) -> Applied | None:
        """For a click, which some front ends deliver while a cell runs."""
        if self.cells.running:
            output.say(["A cell is running. Try again when it has finished."])
            return None
        return self._carry_out(request)

    def proceed(self) -> None:
        """Apply the fix that asked first."""
        if self.asked is None:
            output.say(["No fix is waiting for your consent."])
        else:
            self._carry_out(replace(self.asked, agreed=True))

    def _carry_out(self, request: Request) -> Applied | None:
        report, again = request.result.report, Again(request.options)
        if not request.reruns:
            try:
                output.say(self._edit(request, again.applied))
            except RefusedError as error:
                _refuse(error, request)
        elif hosts.can_run_again(self.shell, report.source(report.cell).text):
            self.attempt(request, again)
        else:
            output.say([AWAITS])
        self.rewrite(again.applied.texts, UNCHANGED)
        return again.applied if again.applied.rounds else None

    def _edit(self, request: Request, applied: Applied) -> list[str]:
        made, told = self._prepare(request)
        self._keep_fix(applied, made)
        return [*told, _NOT_RUN]

    def undo(self, applied: Applied | None = None) -> bool:
        """Take back the newest fix, provided that it is `applied` if that is given."""
        try:
            applied, told = self.take_back(applied)
        except RefusedError as error:
            output.say([str(error)])
            return False
        output.say(told)
        self.rewrite({n: texts[::-1] for n, texts in applied.texts.items()}, _RESTORED)
        return True

    def take_back(self, applied: Applied | None) -> tuple[Applied, list[str]]:
        self._withdraw_awaited()
        if applied and self.newest_fix and applied is self.newest_fix.earlier:
            raise RefusedError("Undo the run on the GPU first, since it came after this fix.")
        if self.newest_fix is None or applied not in (None, self.newest_fix):
            raise RefusedError(
                "Only the newest fix can be undone." if applied else "There is no fix to undo."
            )
        if changed := self.newest_fix.changed_files():
            raise RefusedError(
                f"Not undone: that would lose what has been saved to {changed[0]} since the fix."
            )
        applied, self.newest_fix = self.newest_fix, self.newest_fix.earlier
        spared, left = applied.undo(self.shell)
        self._restate(cast(Result, applied.rounds[0].result), shows=False)
        told = ["Undone: the code, and what its run changed, are as they were before."]
        if not applied.has_fixes:
            told = ["Undone: what the run on the GPU changed is as it was before."]
        if spared:
            told = [f"Undone, except for what later cells have changed: {names(spared)}."]
        if applied.earlier:
            told.append("The fix before that run still stands. Undo takes it back too.")
        if not left:
            told += [f"{edit.label} has its old text again." for edit in applied.modules.values()]
        return applied, told + _not_put_back(left)

    # For a front end that rewrites and runs the cell itself

    def await_fixed(self, request: Request) -> tuple[dict[int, Source], list[str]]:
        """Prepares the kernel as for any fix. Returns the new texts, and what to tell the user."""
        again = Again(request.options, request=request, is_front_ends=True)
        if request.reruns:
            again.round, told = self._prepare(request)
            texts = again.round.texts
            report = request.result.report
            self._awaited = self.cells.current(report.source(report.cell)).hash, again
        else:
            told, texts = self._edit(request, again.applied), again.applied.texts
        return {number: new for number, (_, new) in texts.items()}, told

    def await_check(self, text: str, on_gpu: bool) -> None:
        """Check this cell when it next runs, whether or not it starts with the magic."""
        self._withdraw_awaited()
        if on_gpu:
            magic = text.lstrip().partition("\n")[0] if is_checked(text) else ""
            chosen = options.parse(magic.removeprefix("%%tfcheck"))
            self._awaited = source_hash(text), Again(replace(chosen, device="GPU:0", fix=None))
        elif not is_checked(text):
            self._awaited = source_hash(text), Again(Options(), retrace=False)

    def cancel_awaited(self) -> bool:
        """Takes back a fix whose run has not begun. False if there is none."""
        is_waiting = bool(self._awaited and self._awaited[1].request)
        self._withdraw_awaited()
        return is_waiting

    def _withdraw_awaited(self) -> None:
        awaited, self._awaited = self._awaited, None
        if awaited and awaited[1].round:
            awaited[1].round.take_back()

    def _meet_awaited(self, source: Source) -> None:
        """Call when a cell starts. No other cell may run on state that has been wound back."""
        if self._awaited is None:
            return
        wanted, again = self._awaited
        if wanted != source.hash:
            if again.round:
                again.round.take_back()
                again.round = None
            return
        self._awaited = None
        try:
            if again.request and not again.round:
                again.round = self._prepare_again(again.request, source)
            self._again = again
        except RefusedError as error:
            assert again.request
            report, new = (
                again.request.result.report,
                again.request.result.report.fixed_cells(again.request.fixes),
            )
            self._restate(again.request.result, shows=True)
            self.rewrite({n: (Source(new[n], n), report.source(n)) for n in new}, _RESTORED)
            hosts.refuse_running_cell(self.shell, f"Another cell ran first. {error}")

    def _prepare_again(self, request: Request, running: Source) -> Round:
        """The cell that is starting has the fixed text, which is no edit of the user's."""
        report = request.result.report
        self.cells.revise(running, old := replace(report.source(report.cell), cell=running.cell))
        made = self._prepare(request)[0]
        self.cells.revise(old, running)
        return made


def _refuse(error: RefusedError, request: Request) -> None:
    ways = [_PROCEED, *([_EDIT] if request.reruns and request.fixes else [])]
    output.say([str(error), *(ways if isinstance(error, Question) else ())])


def _not_put_back(things: Sequence[str]) -> list[str]:
    return [f"Not put back: {', '.join(things[:8])}."] if things else []


def is_checked(raw_cell: str) -> bool:
    return raw_cell.lstrip().startswith("%%tfcheck")
