"""A fix that has been applied, with the way back."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.source import Source
from tfdebug_ext.repair.cell_run import CellRun, FixStatus
from tfdebug_ext.repair.cells import user_names

if TYPE_CHECKING:
    from tfdebug_ext.repair.modules import ModuleEdit
    from tfdebug_ext.repair.verify import Trial
    from tfdebug_ext.runtime.state.fingerprints import Fingerprint
    from tfdebug_ext.runtime.state.transaction import Changes


class Round:
    """One transaction: the first run's rollback, the edit, and the run that follows."""

    def __init__(
        self, shell: Any, result: CellRun, fixes: Sequence[Fix], modules: Sequence[ModuleEdit]
    ) -> None:
        from tfdebug_ext.runtime.state.transaction import Transaction

        self._shell, self.result, self.fixes = shell, result, fixes
        self.modules = modules
        self.texts: dict[int, tuple[Source, Source]] = {}
        """Old and new, by cell."""
        self.trial: Trial | None = None
        self.after_revert = ExitStack()
        """What brings traces and the cells' texts into line with the old code."""
        self.steps: list[Changes] = []
        self._names = Transaction()
        self._names.watch_names(shell.user_ns, partial(user_names, shell), holds_all=True)

    def changes(self) -> Changes:
        """Returns the net effect so far, and stops following the names."""
        from tfdebug_ext.runtime.state.transaction import Changes

        self.steps = [Changes.joined([self._names.close(), *self.steps])]
        return self.steps[0]

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """For a while, the kernel has its old code and the state that the first run left."""
        from tfdebug_ext.runtime.state.transaction import STREAMS

        redo = self.changes().revert(spared={STREAMS})
        try:
            with ExitStack() as texts:
                for edit in self.modules:
                    texts.enter_context(edit.old_text())
                yield
        finally:
            redo.revert(is_forced=True)

    def take_back(self) -> list[str]:
        """Call before anything else runs. Returns what could not be put back."""
        changes = self.changes()
        _revert(self._shell, changes, ())
        return [*self.put_texts_back(), *changes.obstacles]

    def put_texts_back(self) -> list[str]:
        """Call once the changes are reverted. Returns the files that keep the fix."""
        left = [file for edit in self.modules for file in edit.put_back()]
        self.after_revert.close()
        return left


def _revert(shell: Any, changes: Changes, spared: Collection[str]) -> None:
    from tfdebug_ext.runtime.objects.referrers import Function
    from tfdebug_ext.runtime.state import dead_tensors

    handles = dead_tensors.variable_handles(user_names(shell))
    made = changes.revert(spared)
    edited = (change.slot.owner for change in made.items)
    dead_tensors.forget_traces(owner for owner in edited if issubclass(type(owner), Function))
    dead_tensors.forget_stale(user_names(shell), made.rebound(), handles)


@dataclass(eq=False)
class Applied:
    """One or more rounds of fixes, which are undone together."""

    rounds: list[Round] = field(default_factory=list)
    status: FixStatus = field(default_factory=FixStatus)
    earlier: Applied | None = None
    """After a mere run on the GPU, the fix before it. That can be undone once this has been."""
    _changes: Changes | None = None
    _prints: dict[str, Fingerprint] = field(default_factory=dict)

    @property
    def has_fixes(self) -> bool:
        return any(each.fixes for each in self.rounds)

    @property
    def texts(self) -> dict[int, tuple[Source, Source]]:
        """Old and new, by cell."""
        old = {n: pair[0] for each in self.rounds[::-1] for n, pair in each.texts.items()}
        return {n: (old[n], new) for each in self.rounds for n, (_, new) in each.texts.items()}

    @property
    def modules(self) -> dict[str, ModuleEdit]:
        """The last edit to each file."""
        return {edit.path: edit for each in self.rounds for edit in each.modules}

    def changed_files(self) -> list[str]:
        """Returns those that have been edited since, and whose old text would lose that."""
        return [edit.label for edit in self.modules.values() if not edit.can_be_undone]

    def add(self, shell: Any, finished: Round) -> None:
        """Call as soon as the round's run has ended."""
        from tfdebug_ext.runtime.state import dead_tensors, fingerprints
        from tfdebug_ext.runtime.state.transaction import Changes

        self.rounds.append(finished)
        self._changes = Changes.joined([self._changes or Changes(), finished.changes()])
        finished.steps, finished.result.fixed_by = [], self.status
        self._prints = fingerprints.take(user_names(shell), self._changes.names())
        dead_tensors.forget_replaced(self.replaced(shell), user_names(shell))

    def replaced(self, shell: Any) -> dict[str, Any]:
        before, now = self._changes.old_bindings() if self._changes else {}, user_names(shell)
        return {name: old for name, old in before.items() if now.get(name) is not old}

    def undo(self, shell: Any) -> tuple[list[str], list[str]]:
        """Returns the names that later work has changed, and what else could not be put back.

        Those names are left wholly as they are, and so are all that share variables with them.
        """
        from tfdebug_ext.runtime.state import fingerprints

        assert self._changes
        now = fingerprints.take(user_names(shell), self._prints)
        moved = {name for name, old in self._prints.items() if not old.matches(now[name])}
        spared = fingerprints.with_sharers(now, moved | self._changes.overtaken())
        _revert(shell, self._changes, spared)
        left = [file for each in reversed(self.rounds) for file in each.put_texts_back()]
        self.status.is_undone = True
        obstacles, self._changes = self._changes.obstacles, None
        return sorted(spared), [*left, *obstacles]
