"""What has to happen in the kernel for edits to earlier cells to take effect, in words and deed.

Running those cells again would repeat their training and downloads, and lose their weights. So
code is changed in place where it can be, and otherwise single statements run again.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tfdebug_ext.analysis.syntax import parse
from tfdebug_ext.model.source import Source
from tfdebug_ext.model.words import names
from tfdebug_ext.repair import instances, live_edit, statements
from tfdebug_ext.repair.cells import Cells, line_map, user_names
from tfdebug_ext.repair.instances import MAKERS, MethodEdit, NeedsRebuilding, Refit
from tfdebug_ext.repair.live_edit import Redefinition
from tfdebug_ext.repair.moving import Move
from tfdebug_ext.repair.reruns import Reruns
from tfdebug_ext.repair.statements import LOOPS, CallGraph, Defined, Statement
from tfdebug_ext.runtime.objects import referrers as objects
from tfdebug_ext.runtime.objects.referrers import ReferrerGraph
from tfdebug_ext.runtime.state import built_objects, dead_tensors, slots, weights
from tfdebug_ext.runtime.state.transaction import Transaction

MAX_LISTED = 8
_IMPORTS = (ast.Import, ast.ImportFrom)


@dataclass(frozen=True)
class CellEdit:
    old: Source
    new: Source
    base: Source
    """The cell with only those edits that a `LayerChange` makes to the built layers."""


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

    def tree(self, source: Source) -> ast.Module:
        if source not in self._trees:
            self._trees[source] = tree = parse(source) or ast.Module([], [])
            if self._stop and source.cell == self.checked.cell:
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

    @cached_property
    def web(self) -> ReferrerGraph:
        return ReferrerGraph(self.live)

    @cached_property
    def earlier(self) -> list[Source]:
        return self.cells.others(self.checked) if self.reruns else self.cells.runs()


class Plan:
    def __init__(
        self, kernel: Kernel, edits: Sequence[CellEdit], layers: Sequence[Any], restored: bool
    ) -> None:
        """`restored` says that what the checked run changed is still to be put back."""
        self._kernel, self._edits, self._layers = kernel, edits, layers
        self._imports: list[Statement] = []
        self._definitions: list[Redefinition] = []
        self._refits: list[Refit] = []
        self._stuck: list[str] = []
        self._factories: set[str] = set()
        self._rebound: set[str] = set()
        self._wanted: list[Statement] = []
        self._done: list[Statement] = []
        history = self._history(restored)
        self._program = CallGraph(map(kernel.tree, dict.fromkeys(s.source for s in history)))
        self._reruns = Reruns(history, self._program, kernel.web, kernel.live)
        self._sift()
        for edit in edits:
            self._read_definitions(edit, restored)
        using = kernel.web.names_using(self._edited_objects(), self._rebound_by(self._wanted))
        self._reruns.choose(self._wanted, self._factories, using, self._rebound)
        self._rebound |= self._rebound_by(self._reruns.chosen)

    @staticmethod
    def _rebound_by(chosen: Iterable[Statement]) -> set[str]:
        return set().union(*(statement.binds for statement in chosen))

    def _statements(self, source: Source) -> list[Statement]:
        return list(statements.flatten(source, self._kernel.tree(source).body))

    def _history(self, restored: bool) -> list[Statement]:
        """As if the cells had always read as they now do. Notes the statements that differ."""
        history, live = [], self._kernel.shell.user_ns
        edits = {edit.old.hash: edit for edit in self._edits}
        for source in self._kernel.earlier:
            if (edit := edits.get(source.hash)) is None:
                history += self._statements(source)
                continue
            old, base, new = map(self._statements, (edit.old, edit.base, edit.new))
            fresh = statements.only_in(new, old)
            self._imports += [s for s in fresh if isinstance(s.node, _IMPORTS)]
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
                    (self._done if echoes else self._wanted).append(statement)
                history.append(statement)
        return history

    def _sift(self) -> None:
        """An edited statement runs if it makes a tool or a setting, and not if it did a job."""
        echoes, self._done, live = self._done, [], self._kernel.live
        for statement in [*echoes, *self._wanted]:
            if statement.binds and not isinstance(statement.node, (*LOOPS, ast.AugAssign)):
                is_data = not any(objects.keeps_code(live[n]) for n in statement.binds & {*live})
                job = is_data and self._program.calls_own_code(statement.node)
            else:
                job = statement.method not in ("compile", "add", "append")
                job = job and not isinstance(statement.node, ast.Assign)
            if statement in echoes and (job or self._reruns.is_work(statement)):
                self._done.append(statement)
            elif statement in echoes:
                self._wanted.append(statement)

    def _read_definitions(self, edit: CellEdit, restored: bool) -> None:
        kernel = self._kernel
        old, base, new = map(kernel.tree, (edit.old, edit.base, edit.new))
        known, covered = (set(map(ast.dump, statements.definitions(t))) for t in (old, base))
        for node in statements.definitions(new):
            if ast.dump(node) in known:
                continue
            found = Redefinition(kernel.cells, kernel.web, edit.old, old, edit.new, node)
            self._definitions.append(found)
            if ast.dump(node) in covered or found.old is None:
                continue
            if not isinstance(node, ast.ClassDef):
                if not found.is_in_closures_only():
                    self._factories.add(node.name)
            elif not found.in_place:
                self._rebound.add(node.name)
                self._factories.add(node.name)
            else:
                twins = (d for d in statements.definitions(base) if d.name == node.name)
                nearest = min(twins, key=lambda d: abs(d.lineno - node.lineno))
                self._read_class(found, instances.methods(nearest), restored)

    def _read_class(self, found: Redefinition, before: Mapping[str, Any], restored: bool) -> None:
        for name, method in instances.methods(found.node).items():
            if name in before and ast.dump(before[name]) == ast.dump(method):
                continue
            if name not in MAKERS:
                self._factories.add(name)
                continue
            edit = MethodEdit(found.source, before.get(name), method)
            for kind in found.classes if edit.changed else ():
                for instance in self._kernel.web.of(kind):
                    if built_objects.has_run(instance, name):
                        call = self._call_of(instance, kind) if name == "__init__" else None
                        given = edit.written(*call) if call else {}
                        try:
                            refit = edit.refit(instance, kind, given, self._program, restored)
                            self._refits.append(refit)
                        except NeedsRebuilding:
                            self._rebuild(instance)

    def _call_of(self, instance: Any, kind: type) -> tuple[ast.Call, dict[str, Any]] | None:
        """The `name = Kind(...)` that made it, and the names in that which still mean the same."""
        live, reruns = self._kernel.live, self._reruns
        for name in (name for name, value in live.items() if value is instance):
            match made := reruns.binder(name):
                case Statement(node=ast.Assign(value=ast.Call(ast.Name(kind.__name__)) as call)):
                    assert made
                    steady = (n for n in made.reads & {*live} if reruns.is_steady(n, made))
                    return call, {n: live[n] for n in steady}
        return None

    def _rebuild(self, instance: Any) -> None:
        """Through the first statement whose result holds it."""
        made = filter(None, map(self._reruns.binder, self._kernel.web.names_holding([instance])))
        kind = {base.__name__ for base in type(instance).__mro__}
        makers = [s for s in made if kind & self._program.reach(s.whole)]
        self._wanted += makers
        if not makers:
            self._stuck.append(self._name(instance))

    def _name(self, instance: Any) -> str:
        live, holders = self._kernel.live, self._kernel.web.names_holding([instance])
        if own := [name for name in holders if live[name] is instance]:
            return f"`{own[0]}`"
        return f"the `{type(instance).__name__}`" + "".join(f" in `{n}`" for n in holders[:1])

    def _edited_objects(self) -> list[Any]:
        defined = (old for d in self._definitions for old in (*d.functions, *d.classes))
        return [*defined, *self._layers]

    # In words

    def questions(self) -> list[str]:
        """What the user must agree to before anything runs."""
        return [
            f"{statement.label} has to run again, and may train, download or use a file"
            for statement in self._reruns.chosen
            if self._reruns.is_work(statement)
        ]

    def words(self) -> Iterator[str]:
        for edit in self._edits:
            parts = [f"`{d.name}`" for d in self._definitions if d.source is edit.new]
            if edit.base.text != edit.old.text:
                parts.append("the layer that it built")
            if parts:
                yield f"{edit.new.label} is not run again. Changed in place: {', '.join(parts)}."
        for refit in self._refits[:MAX_LISTED]:
            what = names(refit.attributes) or "the new lines"
            yield f"Give {self._name(refit.instance)} {what}, without building it again."
        if self._refits[MAX_LISTED:]:
            yield f"The same for {len(self._refits) - MAX_LISTED:,} more objects."
        for name in dict.fromkeys(self._stuck):
            yield f"No cell can build {name} again, so it keeps its old attributes."
        yield from (f"Run {statement.label}." for statement in self._reruns.chosen)
        if carried := [n for n, old in self._subjects().items() if weights.trained({n: old})]:
            yield f"Carry the weights and optimizer state of {names(carried)} over."
        for statement in dict.fromkeys((*self._done, *self._reruns.passed_over)):
            yield f"Do not repeat {statement.label}. What it made stays as it is."
        if stale := self._kernel.web.names_holding(self._traced(self._kernel.web)):
            stale = [name for name in stale if callable(self._kernel.live[name])] or stale
            yield f"Trace afresh at the next call: {names(stale[:MAX_LISTED])}."
        for question in self.questions():
            yield f"Ask first: {question}."
        if not carried:
            yield "Existing models keep their weights."

    def _results(self, statement: Statement) -> list[str]:
        """The names that it binds for good. Data that it makes beside a model stay as they are."""
        live, is_whole = self._kernel.live, statement in self._wanted or len(statement.binds) == 1
        last = (name for name in sorted(statement.binds) if self._reruns.is_last(statement, name))
        return [n for n in last if is_whole or n not in live or objects.keeps_code(live[n])]

    def _subjects(self) -> dict[str, Any]:
        """What the statements replace or change."""
        found, namespace = {}, self._kernel.shell.user_ns
        for statement in self._reruns.chosen:
            own = self._results(statement)
            for name in own or ([statement.subject or ""] if statement.method == "compile" else []):
                if name in namespace:
                    found[name] = namespace[name]
        return found

    def _traced(self, web: ReferrerGraph) -> list[Any]:
        return web.traced_with(self._edited_objects(), self._rebound)

    # In deed

    def run(self, transaction: Transaction, undo: ExitStack) -> list[str]:
        """Returns what could not be carried over. `undo` is closed after a revert."""
        shell, cells, web = self._kernel.shell, self._kernel.cells, self._kernel.web
        stale, edited, rebound = self._traced(web), self._edited_objects(), self._rebound
        undo.callback(
            lambda: dead_tensors.forget_traces(
                ReferrerGraph(user_names(shell)).traced_with(edited, rebound)
            )
        )
        if self._reruns.chosen:
            reads = (self._program.globals_read(statement) for statement in self._reruns.chosen)
            transaction.watch_code(user_names(shell), [(set().union(*reads), ())])
        for statement in self._imports:
            live_edit.execute(shell, cells, statement.source, [statement.node], shell.user_ns)
        # A new setting comes first, since a decorator or a new `__init__` line may read it.
        chosen = self._reruns.chosen
        early = [s for s in chosen if self._is_new_setting(s)]
        self._run_statements(early)
        for found in self._definitions:
            undo.callback(found.reread)
            found.run(shell, cells, transaction)
            found.reread()
        moving = Move(web, transaction)
        for refit in self._refits:
            with moving.changing(self._name(refit.instance).strip("`"), refit.instance):
                refit.run(shell, cells)
        subjects = self._subjects()
        with ExitStack() as changes:
            for name, old in subjects.items():
                changes.enter_context(moving.replacing(name, old, shell.user_ns))
            self._run_statements([s for s in chosen if s not in early])
        dead_tensors.forget_traces(stale)
        return moving.finish()

    def _is_new_setting(self, statement: Statement) -> bool:
        namespace, defined = self._kernel.shell.user_ns, {d.name for d in self._definitions}
        needs = self._program.globals_read(statement) & (defined | self._rebound)
        is_new = statement.binds and statement.binds.isdisjoint(namespace)
        return bool(is_new and not needs and self._reruns.is_last(statement, min(statement.binds)))

    def _run_statements(self, chosen: Sequence[Statement]) -> None:
        shell, namespace = self._kernel.shell, self._kernel.shell.user_ns
        final = {name for statement in chosen for name in self._results(statement)}
        kept = {n: slots.Name(namespace, n).read() for n in self._rebound_by(chosen) - final}
        for statement in chosen:
            cells = self._kernel.cells
            live_edit.execute(shell, cells, statement.source, [statement.whole], namespace)
        for name, value in kept.items():
            slots.Name(namespace, name).write(value)


def _resembles(new: Statement, old: Statement) -> bool:
    """Is it an edited form of a statement that has run, rather than an added one?"""
    if new.binds & old.binds or (new.subject and new.subject in (old.subject, *old.binds)):
        return True
    alike = type(new.node) is type(old.node) and not new.binds
    return alike and bool(statements.calls(new.node) & statements.calls(old.node))
