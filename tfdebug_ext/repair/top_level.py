"""The top-level statements of the notebook or of a module, and which of them an edit runs again."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

from tfdebug_ext.model.source import Source
from tfdebug_ext.repair import statements
from tfdebug_ext.repair.call_graph import CallGraph
from tfdebug_ext.repair.cells import Cells, line_map, user_names
from tfdebug_ext.repair.live_edit import Runner
from tfdebug_ext.repair.modules import ModuleEdit
from tfdebug_ext.repair.reruns import Reruns
from tfdebug_ext.repair.statements import LOOPS, Defined, Statement
from tfdebug_ext.runtime.objects import referrers as objects
from tfdebug_ext.runtime.objects.referrers import ReferrerGraph
from tfdebug_ext.runtime.state import dead_tensors, slots

_IMPORTS = (ast.Import, ast.ImportFrom)


@dataclass(frozen=True)
class TextEdit:
    old: Source
    new: Source
    base: Source
    """The text with only those edits that a `LayerChange` makes to the built layers."""


class Kernel:
    """What all plans for one report start from."""

    def __init__(
        self,
        shell: Any,
        cells: Cells,
        checked: Source,
        reruns: bool = True,
        stop: int | None = None,
    ) -> None:
        """Unless it `reruns`, the checked cell counts as an earlier one, up to the line `stop`."""
        self.shell, self.cells, self.checked, self.reruns = shell, cells, checked, reruns
        self._stop = None if reruns else stop
        self._trees: dict[Source, ast.Module] = {}
        self._webs: dict[tuple[ModuleType, ...], ReferrerGraph] = {}

    def tree(self, source: Source) -> ast.Module:
        if source not in self._trees:
            self._trees[source] = tree = statements.as_run(source)
            if source.file:
                tree.body = [node for node in tree.body if not _is_for_scripts(node)]
            elif self._stop and source.cell == self.checked.cell:
                stop = line_map(self.checked, source).get(self._stop, self._stop)
                tree.body = [node for node in tree.body if (node.end_lineno or 0) < stop]
        return self._trees[source]

    @cached_property
    def live(self) -> dict[str, Any]:
        """Less the names that the checked cell is about to bind anew."""
        body = self.tree(self.checked).body if self.reruns else []
        bound = set().union(*(s.binds for s in statements.flatten(self.checked, body)))
        doomed = bound - statements.read_first(body)
        return {n: value for n, value in user_names(self.shell).items() if n not in doomed}

    def web(self, modules: Sequence[ModuleEdit]) -> ReferrerGraph:
        key = tuple(edit.module for edit in modules)
        if key not in self._webs:
            self._webs[key] = ReferrerGraph(self.live, key)
        return self._webs[key]

    @cached_property
    def earlier(self) -> list[Source]:
        return self.cells.others(self.checked) if self.reruns else self.cells.runs()


class TopLevel:
    def __init__(
        self,
        kernel: Kernel,
        module: ModuleEdit | None,
        edits: Sequence[TextEdit],
        program: CallGraph,
        web: ReferrerGraph,
        restored: bool,
    ) -> None:
        """That of a module, or else the notebook's."""
        self._kernel, self._program = kernel, program
        self.module = module
        self.namespace: dict[str, Any] = module.namespace if module else kernel.shell.user_ns
        self.live = module.own_names() if module else kernel.live
        self.web = web.named_by(self.live)
        self.imports: list[Statement] = []
        self.wanted: list[Statement] = []
        self.done: list[Statement] = []
        """Edited, but they did a job that is not to be repeated."""
        self.rebound: set[str] = set()
        history = self._history([module.old] if module else kernel.earlier, edits, restored)
        self.reruns = Reruns(history, program, self.web, self.live)
        self._sift()

    def choose(
        self, factories: Collection[str], edited: Sequence[Any], imported: Collection[str]
    ) -> None:
        """`imported` are the names that edited modules bind anew."""
        using = self.web.names_using(edited, {*_bound_by(self.wanted), *imported})
        fresh = self.rebound | {name for name in imported if self._is_imported(name)}
        self.reruns.choose(self.wanted, factories, using, fresh)
        self.rebound |= _bound_by(self.reruns.chosen)

    def _is_imported(self, name: str) -> bool:
        return isinstance(getattr(self.reruns.binder(name), "node", None), ast.ImportFrom)

    def _statements(self, source: Source) -> list[Statement]:
        return list(statements.flatten(source, self._kernel.tree(source).body))

    def _history(
        self, sources: Sequence[Source], edits: Sequence[TextEdit], restored: bool
    ) -> list[Statement]:
        """As if the cells had always read as they now do. Notes the statements that differ."""
        history, live = [], self.namespace
        by_text = {edit.old.hash: edit for edit in edits}
        for source in sources:
            if (edit := by_text.get(source.hash)) is None:
                history += self._statements(source)
                continue
            old, base, new = map(self._statements, (edit.old, edit.base, edit.new))
            fresh = statements.only_in(new, old)
            self.imports += [s for s in fresh if isinstance(s.node, _IMPORTS)]
            removed, changed = statements.only_in(base, new), statements.only_in(new, base)
            alive = [
                s
                for s in removed
                if all(
                    n in live and (restored or not dead_tensors.is_dead(live[n])) for n in s.binds
                )
            ]
            for statement in new:
                is_code = isinstance(statement.node, (Defined, *_IMPORTS, ast.Pass))
                if statement in changed and not is_code:
                    echoes = any(_resembles(statement, other) for other in removed)
                    statement = statements.keeping_value(statement, alive)
                    (self.done if echoes else self.wanted).append(statement)
                history.append(statement)
        return history

    def _sift(self) -> None:
        """An edited statement runs if it makes a tool or a setting, and not if it did a job."""
        echoes, self.done, live = self.done, [], self.live
        for statement in [*echoes, *self.wanted]:
            if statement.binds and not isinstance(statement.node, (*LOOPS, ast.AugAssign)):
                is_data = not any(objects.keeps_code(live[n]) for n in statement.binds & {*live})
                job = is_data and self._program.calls_own_code(statement.node)
            else:
                job = statement.method not in ("compile", "add", "append")
                job = (
                    job and not isinstance(statement.node, ast.Assign) and not _is_switch(statement)
                )
            if statement in echoes and (job or self.reruns.is_work(statement)):
                self.done.append(statement)
            elif statement in echoes:
                self.wanted.append(statement)

    def _results(self, statement: Statement) -> list[str]:
        """The names that it binds for good. Data that it makes beside a model stay as they are."""
        live, is_whole = self.live, statement in self.wanted or len(statement.binds) == 1
        last = (name for name in sorted(statement.binds) if self.reruns.is_last(statement, name))
        return [n for n in last if is_whole or n not in live or objects.keeps_code(live[n])]

    def subjects(self) -> dict[str, Any]:
        """What the statements replace or change."""
        found, namespace = {}, self.namespace
        for statement in self.reruns.chosen:
            own = self._results(statement)
            for name in own or ([statement.subject or ""] if statement.method == "compile" else []):
                if name in namespace:
                    found[name] = namespace[name]
        return found

    def new_settings(self, defined: Collection[str]) -> list[Statement]:
        """Returns the statements that bind a new name, and need no edited code."""
        edited = {*defined, *self.rebound}
        return [
            statement
            for statement in self.reruns.chosen
            if statement.binds and statement.binds.isdisjoint(self.namespace)
            if self._program.globals_read(statement).isdisjoint(edited)
            if self.reruns.is_last(statement, min(statement.binds))
        ]

    def run(self, runner: Runner, chosen: Sequence[Statement]) -> None:
        final = {name for statement in chosen for name in self._results(statement)}
        kept = {n: slots.Name(self.namespace, n).read() for n in _bound_by(chosen) - final}
        for statement in chosen:
            runner.execute(statement.source, [statement.whole])
        for name, value in kept.items():
            slots.Name(self.namespace, name).write(value)


def _bound_by(chosen: Iterable[Statement]) -> set[str]:
    return set().union(*(statement.binds for statement in chosen))


def _is_switch(statement: Statement) -> bool:
    return any(
        name.startswith(("enable_", "disable_")) for name in statements.calls(statement.node)
    )


def _is_for_scripts(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def _resembles(new: Statement, old: Statement) -> bool:
    """Is it an edited form of a statement that has run, rather than an added one?"""
    if new.binds & old.binds or (new.subject and new.subject in (old.subject, *old.binds)):
        return True
    alike = type(new.node) is type(old.node) and not new.binds
    return alike and bool(statements.calls(new.node) & statements.calls(old.node))
