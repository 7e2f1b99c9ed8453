"""Gives an object that exists already the effect of an edit to its `__init__` or `build`.

Only the changed statements run, so all else on the object, trained weights included, stays.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tfdebug_ext.analysis.scopes import reads_of
from tfdebug_ext.analysis.syntax import Definition, find, is_store, last_name, parameters
from tfdebug_ext.model.reachable import reachable
from tfdebug_ext.model.source import Source
from tfdebug_ext.repair import statements
from tfdebug_ext.repair.call_graph import CallGraph
from tfdebug_ext.repair.live_edit import Runner
from tfdebug_ext.repair.statements import Statement
from tfdebug_ext.runtime.objects import user_owned
from tfdebug_ext.runtime.state import built_objects, dead_tensors

MAKERS = ("__init__", "build")


class NeedsRebuilding(Exception):
    """The statements need what the object has not kept, or would repeat what it has."""


@dataclass(frozen=True)
class Refit:
    instance: Any
    source: Source
    owner: str
    steps: tuple[ast.stmt, ...]
    values: dict[str, Any]
    """`self`, and the other local names that the steps start from."""
    reset: list[str]
    """The attributes whose gathered or drawn values are lost to lines that were not edited."""

    @property
    def attributes(self) -> list[str]:
        stored = (a for step in self.steps for a in find(step, ast.Attribute))
        return list(dict.fromkeys(ast.unparse(a) for a in stored if isinstance(a.ctx, ast.Store)))

    def run(self, runner: Runner) -> None:
        # Inside a class of the same name, so that private names are spelled as in the method.
        shape = f"class {self.owner}:\n    def refit({', '.join(self.values)}): pass"
        (holder,) = ast.parse(shape).body
        find(holder, ast.FunctionDef)[0].body = list(self.steps)
        made: dict[str, Any] = {}
        runner.execute(self.source, [holder], made)
        with built_objects.unlocked(self.instance):
            made[self.owner].refit(*self.values.values())


def methods(node: ast.AST | None) -> dict[str, Definition]:
    found = statements.definitions(node) if isinstance(node, ast.ClassDef) else ()
    return {method.name: method for method in found if isinstance(method, Definition)}


class MethodEdit:
    def __init__(self, source: Source, old: Definition | None, new: Definition) -> None:
        self._source, self._method = source, new
        self._gathered: dict[type, set[str]] = {}
        self._old = list(statements.flatten(source, old.body if old else ()))
        self._new = list(statements.flatten(source, new.body))
        extra = (new.args.vararg, new.args.kwarg)
        self._self, *self._parameters = [p.arg for p in parameters(new) if p not in extra] or [
            "self"
        ]
        self._locals = {*self._parameters, *(a.arg for a in extra if a)}.union(
            *(statement.binds for statement in self._new)
        )
        known = set(map(ast.dump, (s.whole for s in self._old)))
        self.changed = [
            statement
            for statement in self._new
            if ast.dump(statement.whole) not in known
            and not isinstance(statement.node, ast.Pass | ast.Return)
            and (old is not None or "super" not in reads_of(statement.node))
        ]

    def written(self, call: ast.Call, settings: dict[str, Any]) -> dict[str, Any]:
        """The arguments that a call spells as literals or `settings`, and the literal defaults."""
        spec = self._method.args
        if any(isinstance(a, ast.Starred) for a in call.args) or None in (
            k.arg for k in call.keywords
        ):
            return {}
        positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)][1:]
        nodes: dict[str | None, Any] = dict(
            zip(positional[::-1], spec.defaults[::-1], strict=False)
        )
        nodes |= zip((p.arg for p in spec.kwonlyargs), spec.kw_defaults, strict=True)
        nodes |= zip(positional, call.args, strict=False)
        nodes |= {given.arg: given.value for given in call.keywords}
        found = {}
        for name in self._parameters:
            if isinstance(node := nodes.get(name), ast.Name) and node.id in settings:
                found[name] = settings[node.id]
            with contextlib.suppress(ValueError, TypeError):
                found[name] = ast.literal_eval(node or ast.Name(name))
        return found

    def refit(
        self,
        instance: Any,
        owner: type,
        written: dict[str, Any],
        program: CallGraph,
        restored: bool,
    ) -> Refit:
        """`restored` says that a dead tensor on the object will have given way to its old value."""
        name, held = self._method.name, user_owned.attributes(instance)
        values = built_objects.arguments(instance, owner, name, self._parameters)
        values = self._stored(held) | written | values
        removed = statements.only_in(self._old, self._new)
        steps: dict[Statement, Statement] = {}
        fresh: set[str] = set()
        for statement in self._new:
            if statement in self.changed or fresh & self._uses(statement, program):
                kept = [old for old in removed if restored or self._is_alive(old, held)]
                stored = {f".{name}" for name in self._sets(statement, program)}
                later = self._new[self._new.index(statement) + 1 :]
                if _makes_variable(statement) and any(
                    stored & self._uses(s, program) for s in later
                ):
                    kept = []  # Those lines need its first value. The present one is carried over.
                steps[statement] = statements.keeping_value(statement, kept)
                fresh |= statement.binds | stored
        needed: set[str] = set()
        for statement in reversed(self._new):
            if statement.binds & needed - values.keys():
                steps.setdefault(statement, statement)
            if step := steps.get(statement):
                needed = (needed - step.binds) | (reads_of(step.whole) & self._locals)
        ordered = tuple(steps[s].whole for s in self._new if s in steps)
        if not needed <= values.keys() or not all(_can_repeat(s, program) for s in ordered):
            raise NeedsRebuilding
        given = {self._self: instance} | {name: values[name] for name in sorted(needed)}
        if (kind := type(instance)) not in self._gathered:
            self._gathered[kind] = program.changed_later({b.__name__ for b in kind.__mro__}, MAKERS)
        gathered = self._gathered[kind]
        reset = (
            attribute
            for statement in steps
            if statement not in self.changed
            for attribute in self._sets(statement, program)
            if attribute in held and (attribute in gathered or _draws(statement))
        )
        return Refit(instance, self._source, owner.__name__, ordered, given, sorted({*reset}))

    def _sets(self, statement: Statement, program: CallGraph) -> list[str]:
        return [part.attr for part in self._attributes(statement, program) if is_store(part)]

    def _uses(self, statement: Statement, program: CallGraph) -> set[str]:
        """The local names that it reads, and as `.name` the attributes that it reads or sets."""
        own = self._attributes(statement, program)
        return {*reads_of(statement.whole), *(f".{attribute.attr}" for attribute in own)}

    def _attributes(self, statement: Statement, program: CallGraph) -> list[ast.Attribute]:
        """Each `self.name` in a statement, and in the methods and properties that it runs."""

        def own(node: ast.AST) -> list[ast.Attribute]:
            found = (part for part in ast.walk(node) if isinstance(part, ast.Attribute))
            return [a for a in found if getattr(a.value, "id", None) == self._self]

        def run_by(attribute: ast.Attribute) -> list[ast.Attribute]:
            body = program.bodies([attribute.attr]) if attribute.attr not in handed_on else []
            return [found for part in body for found in own(part)]

        # A method that is only handed on, as to `tf.function`, reads the object later.
        calls = find(statement.whole, ast.Call)
        wrapping = (call for call in calls if last_name(call.func) in ("function", "partial"))
        handed_on = {a.attr for c in wrapping for a in c.args[:1] if isinstance(a, ast.Attribute)}
        return reachable(own(statement.whole), run_by)

    def _assigned(self, node: ast.stmt) -> Iterable[tuple[str, ast.expr]]:
        """Each `self.name = value` that a statement makes."""
        pairs: list[tuple[ast.expr, ast.expr]] = []
        if isinstance(node, ast.Assign):
            pairs = [(target, node.value) for target in node.targets]
            if isinstance(node.value, ast.Tuple) and isinstance(node.targets[0], ast.Tuple):
                pairs = list(zip(node.targets[0].elts, node.value.elts, strict=False))
        for target, value in pairs:
            if isinstance(target, ast.Attribute) and ast.unparse(target.value) == self._self:
                yield target.attr, value

    def _stored(self, held: dict[str, Any]) -> dict[str, Any]:
        """The local names whose values the object keeps, as by `self.units = units`."""
        pairs = (pair for statement in self._old for pair in self._assigned(statement.node))
        return {
            value.id: held[name]
            for name, value in pairs
            if isinstance(value, ast.Name) and name in held and not dead_tensors.is_dead(held[name])
        }

    def _is_alive(self, old: Statement, held: dict[str, Any]) -> bool:
        names = [name for name, _ in self._assigned(old.node)]
        return all(name in held and not dead_tensors.is_dead(held[name]) for name in names)


def _makes_variable(statement: Statement) -> bool:
    value = getattr(statement.node, "value", None)
    return isinstance(value, ast.Call) and last_name(value.func) == "Variable"


def _draws(statement: Statement) -> bool:
    """Does it make random numbers that no variable holds? A variable's value is carried over."""
    spelled = (ast.unparse(call.func) for call in find(statement.node, ast.Call))
    is_random = any("random" in name or "rng." in name for name in spelled)
    return is_random and not {"Variable", "add_weight"} & statements.calls(statement.node)


def _can_repeat(node: ast.stmt, program: CallGraph) -> bool:
    adds = statements.ADDING & statements.calls(node) or isinstance(node, ast.AugAssign)
    return not (adds or "super" in reads_of(node) or program.is_work(node))
