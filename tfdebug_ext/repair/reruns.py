"""Chooses the statements of earlier cells that must run again for an edit to take effect."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tfdebug_ext.repair.call_graph import CallGraph
from tfdebug_ext.repair.statements import LOOPS, Defined, Statement
from tfdebug_ext.runtime.objects import referrers as objects
from tfdebug_ext.runtime.objects.referrers import ReferrerGraph

_WIRING = {"compile", "build", "add", "append", "adapt"}
TRACING = {"map", "filter", "flat_map", "interleave", "scan", "get_concrete_function"}


class Reruns:
    def __init__(
        self,
        history: Sequence[Statement],
        program: CallGraph,
        web: ReferrerGraph,
        live: Mapping[str, Any],
    ) -> None:
        self._history, self._program, self._web, self._live = history, program, web, live
        self._last = {name: statement for statement in history for name in statement.binds}
        self._places = {statement: index for index, statement in enumerate(history)}
        self.chosen: list[Statement] = []
        self.passed_over: list[Statement] = []
        """These would use the new code, but train or download, and the fix can do without."""

    def is_last(self, statement: Statement, name: str) -> bool:
        return self._last.get(name) is statement

    def binder(self, name: str, before: Statement | None = None) -> Statement | None:
        earlier = self._history[: self._places[before] if before else None]
        return next((s for s in reversed(earlier) if name in s.binds), None)

    def is_steady(self, name: str, since: Statement) -> bool:
        return self.binder(name, since) is self._last.get(name)

    def is_work(self, statement: Statement) -> bool:
        looping = isinstance(statement.node, LOOPS) and self._program.calls_own_code(statement.node)
        return looping or self._program.is_work(statement.whole)

    def choose(
        self,
        edited: Collection[Statement],
        factories: Collection[str],
        using: Collection[str],
        rebound: Collection[str],
    ) -> None:
        """`factories` are edited functions, and `using` the names that may lead to edited code."""
        wanted = set(edited)
        for statement in self._history:
            reached = self._program.reach(statement.whole) if statement.binds else set()
            if reached & {*factories} and self._any_live(statement, objects.keeps_code):
                if self.is_work(statement):
                    if self._is_current(statement):
                        self.passed_over.append(statement)
                else:
                    wanted.add(statement)
            elif reached & TRACING and statement.reads & {*using}:
                wanted.update(
                    [statement] if self._any_live(statement, objects.keeps_a_graph) else []
                )
        size = -1
        while size != (size := len(wanted)):
            self._add_dependents(wanted, set(rebound))
            for statement in self._useful(wanted):
                wanted.update(self._prerequisites(statement))
        self.chosen = self._useful(wanted)

    def _is_current(self, statement: Statement) -> bool:
        return any(self.is_last(statement, name) for name in statement.binds)

    def _any_live(self, statement: Statement, test: Any) -> bool:
        return any(test(self._live[name]) for name in statement.binds if name in self._live)

    def _add_dependents(self, wanted: set[Statement], fresh: set[str]) -> None:
        for statement in self._history:
            if statement.subject in fresh:
                if statement.method in _WIRING or isinstance(statement.node, ast.Assign):
                    wanted.add(statement)
            elif (used := statement.reads & fresh) and statement not in wanted:
                old = [p for n in used if n in self._live for p in objects.parts(self._live[n])]
                holds = not statement.binds.isdisjoint(self._web.names_holding(old))
                if holds and self.is_work(statement):
                    holds = False  # Such as a history, which remembers its model.
                if holds or self._any_live(statement, objects.is_derived):
                    wanted.add(statement)
            if not isinstance(statement.node, Defined):
                fresh = fresh | statement.binds if statement in wanted else fresh - statement.binds

    def _prerequisites(self, statement: Statement) -> list[Statement]:
        """The earlier statements whose names have since come to mean something else."""
        read = self._program.globals_read(statement)
        binders = ((name, self.binder(name, statement)) for name in read)
        found = [
            made
            for name, made in binders
            if made and not self.is_last(made, name) and not self._is_repeated(made, name)
        ]
        if statement.method in ("add", "append") and statement.subject:
            found += filter(None, [self.binder(statement.subject, statement)])
        return found

    def _is_repeated(self, made: Statement, name: str) -> bool:
        """An import or a definition that ran again gave the name what it meant already."""
        is_definition = isinstance(made.node, Defined | ast.Import | ast.ImportFrom)
        return is_definition and ast.dump(made.node) == ast.dump(self._last[name].node)

    def _useful(self, wanted: set[Statement]) -> list[Statement]:
        """Less those whose results have been replaced, as when a cell was run twice."""
        kept: list[Statement] = []
        needed: set[str] = set()
        for statement in reversed(self._history):
            subject = statement.subject
            made = self.binder(subject, statement) if subject and statement in wanted else None
            counts = (
                (made is None or self.is_last(made, subject or "") or subject in needed)
                if not statement.binds
                else self._is_current(statement) or needed & statement.binds
            )
            needed -= statement.binds
            if statement in wanted and counts:
                kept.append(statement)
                needed |= self._program.globals_read(statement)
        return kept[::-1]
