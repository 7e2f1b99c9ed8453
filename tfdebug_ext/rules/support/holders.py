"""Finds the statement that gave a graph's tensor to its holder, and what the tensor is for."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from tfdebug_ext.analysis import dataflow, places, symbols, syntax
from tfdebug_ext.analysis.places import Reference
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Definition
from tfdebug_ext.model.probe import Holder, TensorStory
from tfdebug_ext.model.python import Place, PlaceKind, TracedCode
from tfdebug_ext.model.source import Location
from tfdebug_ext.rules.support.common import lines_of

Purpose = Literal["state", "cache", "set-up", "history", "note"]
"""A note is a value that each call overwrites, and leaves for others to read."""
COLLECTS = ("append", "extend", "add", "insert", "appendleft")
_RESETS = ("reset_state", "reset_states")


class Store(NamedTuple):
    """The statement that gave a tensor to its holder. For a memoised function, its definition."""

    holder: Holder
    place: Place
    statement: ast.stmt
    purpose: Purpose
    references: Sequence[Reference] = ()
    guard: ast.If | None = None

    @property
    def location(self) -> Location:
        return syntax.location(self.statement)

    @property
    def function(self) -> Definition:
        function = (
            self.statement
            if isinstance(self.statement, Definition)
            else syntax.function_of(self.statement)
        )
        assert function
        return function

    @property
    def reads(self) -> list[Reference]:
        return [node for node in self.references if not places.is_write(node)]


def store_of(program: Program, story: TensorStory) -> Store | None:
    """Returns the likeliest store of a tensor, by the lines that made it."""

    def rank(store: Store) -> tuple[bool, bool, bool, int]:
        source = syntax.source_of(store.statement)
        frames = [frame for frame in story.made if frame.source == source]
        return (
            any(frame.line in lines_of([store.statement]) for frame in frames),
            any(frame.function == store.function.name for frame in frames),
            store.purpose != "set-up",
            source.cell or 0,
        )

    near = syntax.statement_at(story.made[-1]) if story.made else None
    holders = story.holders or filter(None, [story.holder])
    return max(
        (s for holder in holders for s in _stores(program, holder, near)), key=rank, default=None
    )


def _stores(program: Program, holder: Holder, near: ast.AST | None) -> Iterator[Store]:
    kind: PlaceKind = (
        "attribute" if holder.attribute else "closure" if holder.in_closure else "global"
    )
    place = Place(holder.path, holder.name, kind, holder.owner_classes)
    for function in program.find(ast.FunctionDef):
        is_cached = holder.memoised or "cached_property" in map(
            syntax.last_name, function.decorator_list
        )
        if function.name == holder.name and function.decorator_list and is_cached:
            yield Store(holder, place, function, "cache")
    found = [] if holder.memoised else places.references(program, place, near)
    for node in found:
        if syntax.function_of(node) and places.is_write(node) and not empties(node):
            guard = places.cache_guard(program, places.entry_of(node))
            purpose = _purpose(program, node, found, guard)
            yield Store(holder, place, syntax.statement_of(node), purpose, found, guard)
    owners = {spelling.text for spelling in holder.owner}
    for call in symbols.all_calls_of(program, "setattr") if holder.attribute else ():
        is_it = call.args[2:] and syntax.literal(call.args[1]) in (None, holder.name)
        if is_it and syntax.function_of(call) and syntax.dotted(call.args[0]) in owners:
            yield Store(holder, place, syntax.statement_of(call), "note")


def empties(node: Reference) -> bool:
    value = syntax.assigned_value(places.entry_of(node))
    is_empty = value is not None and ast.unparse(value) in ("None", "[]", "{}")
    return is_empty or places.method_called(node) in ("clear", "pop")


def _purpose(
    program: Program, store: Reference, found: Sequence[Reference], guard: ast.If | None
) -> Purpose:
    statement, method = syntax.statement_of(store), places.method_called(store)
    if (
        isinstance(statement, ast.AugAssign) and isinstance(statement.value, ast.List)
    ) or method in COLLECTS:
        return "history"
    if places.in_set_up(store):
        return "set-up"
    if any(isinstance(outer, ast.ExceptHandler) for outer in syntax.enclosing(store)):
        return "cache"
    fed = dataflow.backward_slice(program, statement)
    reads = (n for n in found if syntax.statement_of(n) in fed and not places.is_write(n))
    if isinstance(statement, ast.AugAssign) or any(places.method_called(n) != "get" for n in reads):
        return "state"
    if guard or method == "setdefault":
        return "cache"
    first = next(n for n in found if syntax.function_of(n) is syntax.function_of(store))
    is_read_first = (
        first.lineno < store.lineno and not places.is_write(first) and not empties(first)
    )
    return "state" if is_read_first else "note"


def starts_afresh(program: Program, store: Store, body: TracedCode | None) -> bool:
    """Does the traced code itself empty or overwrite the holder before it uses it?"""
    for node in store.references:
        if syntax.statement_of(node) is store.statement or places.in_set_up(node):
            continue
        if syntax.frame_of(node).function in _RESETS and "Metric" in store.holder.owner_classes:
            continue  # Keras calls it between epochs, outside the trace.
        if body and places.is_within(node, body.definitions):
            guard = places.cache_guard(program, node)
            overwrites = (
                syntax.is_store(node) and _purpose(program, node, store.references, guard) == "note"
            )
            if empties(node) or overwrites:
                return True
    return False
