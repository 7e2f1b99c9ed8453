"""Finds the code that reads and writes a global, an attribute or an entry that outlasts calls."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Sequence

from tfdebug_ext.analysis import calls, dataflow, effects, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.python import Place
from tfdebug_ext.model.source import Frame, Source

Reference = ast.Name | ast.Attribute | ast.Subscript
SET_UP = ("__init__", "build", "__post_init__")
"""The methods that run once for each object."""


def references(program: Program, place: Place, near: ast.AST | None = None) -> list[Reference]:
    """Returns every expression that may mean the place, oldest first.

    `near` is code that is known to use it. It tells which variable of that name is meant.
    """
    trees = program.trees_with(near) if near else program.trees
    trees = [tree for tree in trees if place.name in syntax.source_of(tree).text]
    if place.kind == "item":
        entries = syntax.find(trees, ast.Subscript)
        return [node for node in entries if syntax.literal(node.slice) == place.name]
    if place.kind == "attribute":
        named = (node for node in syntax.find(trees, ast.Attribute) if node.attr == place.name)
        return [node for node in named if _may_own(program, node.value, place)]
    names = [node for node in syntax.find(trees, ast.Name) if node.id == place.name]
    if near and bool((variable := scopes.lookup(place.name, near)).scope) == (
        place.kind == "closure"
    ):
        return [node for node in names if scopes.variable_of(node) == variable]
    if place.kind == "global":
        return [node for node in names if scopes.variable_of(node).scope is None]
    shared = {
        v
        for n in names
        if (v := scopes.variable_of(n)).scope not in (None, scopes.running_scope(n))
    }
    return [node for node in names if scopes.variable_of(node) in shared]


def _may_own(program: Program, holder: ast.expr, place: Place) -> bool:
    if not place.owner_classes:
        return True
    if scopes.is_receiver(holder) and (owner := syntax.class_of(holder)):
        return owner.name in place.owner_classes
    seen = symbols.symbol(program, holder)
    return (
        seen is None or seen.name in place.owner_classes or place.owner_classes[0] in seen.classes
    )


def entry_of(node: ast.expr) -> ast.expr:
    """Returns the `log["loss"][0]` around a reference `log`."""
    outer = syntax.parent(node)
    return entry_of(outer) if isinstance(outer, ast.Subscript) and outer.value is node else node


def method_called(node: ast.expr) -> str | None:
    """Returns the `append` of `log["loss"].append(x)`, for the reference `log`."""
    called = syntax.method_call(entry_of(node))
    return called[0] if called else None


def is_write(node: ast.expr) -> bool:
    """Does this reference bind the place, set an entry of it, or add to it?"""
    return syntax.is_store(entry_of(node)) or method_called(node) in effects.ADDS


def is_update(program: Program, store: ast.expr) -> bool:
    """Is the new value of this store worked out from the old one?"""
    statement = syntax.statement_of(store)
    if isinstance(statement, ast.AugAssign):
        return True
    value = syntax.assigned_value(store) or getattr(statement, "value", None)
    sliced = dataflow.backward_slice(program, value) if value else []
    in_function = [s for s in sliced if s is not statement and syntax.function_of(s)]
    code = [*filter(None, [value]), *(part for s in in_function for part in syntax.header(s))]
    return any(scopes.is_read(node) and syntax.same(node, store) for node in syntax.walk(code))


def in_set_up(node: ast.AST) -> bool:
    function = syntax.function_of(node)
    return function is not None and function.name in SET_UP


def is_within(node: ast.AST, definitions: Collection[tuple[Source, int]]) -> bool:
    """Is the node inside one of the functions that start on these lines?"""
    around = (outer for outer in syntax.ancestors(node) if isinstance(outer, syntax.Function))
    return any((syntax.source_of(node), syntax.first_line(f)) in definitions for f in around)


def cache_guard(program: Program, store: ast.expr) -> ast.If | None:
    """Returns the `if` that lets a store run only while its place is still unset, if there is one.

    The `if` is around the store, or returns before it. Its test depends on the place itself, as
    `x is None`, `key not in cache` and `hasattr(self, "x")` do, or on a flag that it then sets.
    For a store in a helper, the `if` may be at the helper's only call.
    """
    place, function = syntax.container(store), syntax.function_of(store)
    if (guard := _guard_of(program, store, [place])) or not function or in_set_up(store):
        return guard
    found = calls.callers(program, function)
    if len(found.calls) != 1 or found.escapes:
        return None
    call, spellings = found.calls[0], [place]
    if isinstance(place, ast.Attribute):  # The caller has its own name for the holder.
        there = syntax.find(syntax.function_of(call) or [], ast.Attribute)
        spellings = [node for node in there if node.attr == place.attr]
    return _guard_of(program, call, spellings) if spellings else None


def _guard_of(program: Program, code: ast.expr, spellings: Sequence[ast.expr]) -> ast.If | None:
    statement, name = syntax.statement_of(code), syntax.last_name(spellings[0])
    block = syntax.siblings(statement)
    exits = [
        s
        for s in block[: block.index(statement)]
        if isinstance(s, ast.If) and isinstance(s.body[-1], ast.Return)
    ]
    for guard in (
        *(outer for outer in syntax.enclosing(code) if isinstance(outer, ast.If)),
        *exits,
    ):
        sliced = (s for s in dataflow.backward_slice(program, guard.test) if s is not statement)
        asked = [node for s in sliced for node in syntax.walk(syntax.header(s))]
        region = block if guard in exits else [guard]
        flags = [node for node in syntax.find(region, ast.Attribute) if syntax.is_store(node)]
        for node in asked:
            by_name = isinstance(node, ast.Constant) and node.value == name
            read = scopes.is_read(node) and any(syntax.same(node, p) for p in (*spellings, *flags))
            if by_name or read:
                return guard
    return None


def is_after(node: ast.expr | ast.stmt, other: ast.expr | ast.stmt) -> bool:
    """Is a node in a later cell than another, or further down in the same one?"""
    first, second = ((syntax.source_of(n).cell or 0, syntax.span(n)) for n in (other, node))
    return first < second


def first_store(
    program: Program, place: Place, found: Sequence[Reference], traced_at: Frame | None
) -> Reference | None:
    """Returns the store that gave a place the value with which a function was traced."""
    plain = [node for node in found if syntax.assigned_value(node) and not is_update(program, node)]
    if place.kind == "attribute":
        return next(filter(in_set_up, reversed(plain)), None)
    if place.kind == "closure":
        return next((n for n in plain if scopes.variable_of(n).scope is scopes.scope_of(n)), None)
    limit = (traced_at.source.cell or 0, traced_at.line) if traced_at else None
    top = (
        node for node in reversed(plain) if syntax.statement_of(node) is syntax.top_statement(node)
    )
    return next(
        (n for n in top if not limit or (syntax.source_of(n).cell or 0, n.lineno) <= limit), None
    )


def dict_updates(program: Program, place: Place) -> Iterator[tuple[ast.Call, ast.expr]]:
    """Yields each `settings.update(...)` that spells out the place's entry, with its new value."""
    for call in program.find(ast.Call) if place.kind == "item" else ():
        if syntax.dotted(call.func) == place.text.rpartition("[")[0] + ".update":
            entries: list[tuple[object, ast.expr]] = [(k.arg, k.value) for k in call.keywords]
            for given in (node for node in call.args if isinstance(node, ast.Dict)):
                entries += zip(map(syntax.literal, given.keys), given.values, strict=True)
            yield from ((call, value) for key, value in entries if key == place.name)


def root(place: Place) -> Place:
    """Returns the global through which a place is reached."""
    return Place(place.text, re.split(r"[.[]", place.text)[0], "global")
