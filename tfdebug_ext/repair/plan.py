"""What has to happen in the kernel for edits to earlier cells and modules to take effect.

Running those cells again would repeat their training and downloads, and lose their weights. So
code is changed in place where it can be, and otherwise single statements run again.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

from tfdebug_ext.analysis.syntax import last_name
from tfdebug_ext.model.words import names
from tfdebug_ext.repair import instances, statements
from tfdebug_ext.repair.call_graph import CallGraph
from tfdebug_ext.repair.cells import user_names
from tfdebug_ext.repair.files import shown
from tfdebug_ext.repair.instances import MAKERS, MethodEdit, NeedsRebuilding, Refit
from tfdebug_ext.repair.live_edit import Redefinition, Runner
from tfdebug_ext.repair.modules import ModuleEdit, own_namespaces
from tfdebug_ext.repair.moving import Move
from tfdebug_ext.repair.statements import Statement
from tfdebug_ext.repair.top_level import Kernel, TextEdit, TopLevel
from tfdebug_ext.runtime.objects.referrers import ReferrerGraph
from tfdebug_ext.runtime.state import built_objects, dead_tensors, slots, weights
from tfdebug_ext.runtime.state.transaction import Transaction

MAX_LISTED = 8


class Plan:
    def __init__(
        self,
        kernel: Kernel,
        edits: Sequence[TextEdit],
        modules: Sequence[ModuleEdit],
        layers: Sequence[Any],
        restored: bool,
    ) -> None:
        """`restored` says that what the checked run changed is still to be put back."""
        self._kernel, self._edits, self._modules, self._layers = kernel, edits, modules, layers
        self._web = kernel.web(modules)
        self._definitions: list[Redefinition] = []
        self._refits: list[Refit] = []
        self._stuck: list[str] = []
        self._factories: set[str] = set()
        fixed = {edit.old.hash: edit.new for edit in edits}
        sources = [*(m.new for m in modules), *(fixed.get(s.hash, s) for s in kernel.earlier)]
        self._program = CallGraph(map(kernel.tree, dict.fromkeys(sources)))
        self._levels = {
            module and module.path: TopLevel(
                kernel, module, edits, self._program, self._web, restored
            )
            for module in (*modules, None)
        }
        for edit in edits:
            self._read_definitions(edit, restored)
        self._rebound: set[str] = set()
        for level in self._levels.values():
            level.choose(self._factories, self._edited_objects(), self._rebound)
            self._rebound |= level.rebound
        self._chosen = [s for level in self._levels.values() for s in level.reruns.chosen]

    def _read_definitions(self, edit: TextEdit, restored: bool) -> None:
        kernel = self._kernel
        old, base, new = map(kernel.tree, (edit.old, edit.base, edit.new))
        known, covered = (set(map(ast.dump, statements.definitions(t))) for t in (old, base))
        for node in statements.definitions(new):
            if ast.dump(node) in known:
                continue
            found = Redefinition(kernel.cells, self._web, edit.old, old, edit.new, node)
            self._definitions.append(found)
            if ast.dump(node) in covered or found.old is None:
                continue
            if not isinstance(node, ast.ClassDef):
                if not found.is_in_closures_only():
                    self._factories.add(node.name)
            elif not found.in_place:
                self._levels[edit.old.file].rebound.add(node.name)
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
                for instance in self._web.of(kind):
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
        for level in self._levels.values():
            live, reruns = level.live, level.reruns
            for name in (name for name, value in live.items() if value is instance):
                match made := reruns.binder(name):
                    case Statement(node=ast.Assign(value=ast.Call() as call)) if (
                        last_name(call.func) == kind.__name__
                    ):
                        assert made
                        steady = (n for n in made.reads & {*live} if reruns.is_steady(n, made))
                        return call, {n: live[n] for n in steady}
        return None

    def _rebuild(self, instance: Any) -> None:
        """Through the first statement whose result holds it."""
        kind = {base.__name__ for base in type(instance).__mro__}
        for level in self._levels.values():
            made = filter(None, map(level.reruns.binder, level.web.names_holding([instance])))
            if makers := [s for s in made if kind & self._program.reach(s.whole)]:
                level.wanted += makers
                return
        self._stuck.append(self._name(instance))

    def _name(self, instance: Any) -> str:
        live, holders = self._kernel.live, self._web.names_holding([instance])
        if own := [name for name in holders if live[name] is instance]:
            return f"`{own[0]}`"
        return f"the `{type(instance).__name__}`" + "".join(f" in `{n}`" for n in holders[:1])

    def _edited_objects(self) -> list[Any]:
        defined = (old for d in self._definitions for old in (*d.functions, *d.classes))
        return [*defined, *self._layers]

    # In words

    def questions(self) -> list[str]:
        """What the user must agree to before anything runs."""
        work = [
            f"{statement.label} has to run again, and may train, download or use a file"
            for level in self._levels.values()
            for statement in level.reruns.chosen
            if level.reruns.is_work(statement)
        ]
        resets = (
            f"{self._name(refit.instance)} would get {names(refit.reset)} anew, "
            "without what is stored there now"
            for refit in self._refits
            if refit.reset
        )
        return [*work, *dict.fromkeys(resets)]

    def words(self) -> Iterator[str]:
        levels = self._levels.values()
        for module in self._modules:
            yield f"Write the edit to {module.label}."
            if cell := next(filter(module.is_written_by, self._kernel.earlier[::-1]), None):
                yield f"{cell.label} wrote that file. Running it again would undo the edit."
        for edit in self._edits:
            parts = [f"`{d.name}`" for d in self._definitions if d.source is edit.new]
            if edit.base.text != edit.old.text:
                parts.append("the layer that it built")
            if parts:
                verb = "imported" if edit.new.file else "run"
                yield (
                    f"{shown(edit.new.label)} is not {verb} again. "
                    f"Changed in place: {', '.join(parts)}."
                )
        for refit in self._refits[:MAX_LISTED]:
            what = names(refit.attributes) or "the new lines"
            yield f"Give {self._name(refit.instance)} {what}, without building it again."
        if self._refits[MAX_LISTED:]:
            yield f"The same for {len(self._refits) - MAX_LISTED:,} more objects."
        for name in dict.fromkeys(self._stuck):
            yield f"No cell can build {name} again, so it keeps its old attributes."
        yield from (f"Run {statement.label}." for statement in self._chosen)
        subjects = (pair for level in levels for pair in level.subjects().items())
        if carried := [n for n, old in subjects if weights.trained({n: old})]:
            yield f"Carry the weights and optimizer state of {names(carried)} over."
        for statement in dict.fromkeys(
            s for at in levels for s in (*at.done, *at.reruns.passed_over)
        ):
            yield f"Do not repeat {statement.label}. What it made stays as it is."
        if stale := self._web.names_holding(
            self._web.traced_with(self._changed_code, self._rebound)
        ):
            stale = [name for name in stale if callable(self._kernel.live[name])] or stale
            yield f"Trace afresh at the next call: {names(stale[:MAX_LISTED])}."
        for question in self.questions():
            yield f"Ask first: {question}."
        if not carried:
            yield "Existing models keep their weights."

    @cached_property
    def _changed_code(self) -> list[Any]:
        """With the functions that only move in their file, since a trace remembers its lines."""
        return [*self._edited_objects(), *(f for module in self._modules for f in module.moved())]

    # In deed

    def run(self, transaction: Transaction, undo: ExitStack) -> list[str]:
        """Returns what could not be carried over. `undo` is closed after a revert."""
        shell, levels = self._kernel.shell, self._levels.values()
        runner = Runner(shell, self._kernel.cells, self._modules)
        edited, rebound = self._changed_code, self._rebound
        stale, modules = self._web.traced_with(edited, rebound), [m.module for m in self._modules]
        undo.callback(
            lambda: dead_tensors.forget_traces(
                ReferrerGraph(user_names(shell), modules).traced_with(edited, rebound)
            )
        )
        before = {module: module.own_names() for module in self._modules}
        for module in modules:
            transaction.keep(slots.Attributes(module))
        early: list[Statement] = []
        for level in levels:
            if chosen := level.reruns.chosen:
                reads = set().union(*map(self._program.globals_read, chosen))
                transaction.watch_code(
                    level.live if level.module else user_names(shell), [(reads, ())]
                )
            for statement in level.imports:
                runner.execute(statement.source, [statement.node])
            # A new setting comes first, since a decorator or a new `__init__` line may read it.
            level.run(runner, settings := level.new_settings([d.name for d in self._definitions]))
            early += settings
        for found in self._definitions:
            undo.callback(found.reread)
            found.run(runner, transaction)
            found.reread()
        for edit in self._modules:
            edit.realign(transaction)
        moving = Move(self._web, transaction)
        for refit in self._refits:
            with moving.changing(self._name(refit.instance).strip("`"), refit.instance):
                refit.run(runner)
        for level in levels:
            with ExitStack() as changes:
                for name, old in level.subjects().items():
                    changes.enter_context(moving.replacing(name, old, level.namespace))
                level.run(runner, [s for s in level.reruns.chosen if s not in early])
            if level.module:
                others = [shell.user_ns, *own_namespaces()]
                level.module.share(before[level.module], others, transaction.keep)
        dead_tensors.forget_traces(stale)
        return moving.finish()
