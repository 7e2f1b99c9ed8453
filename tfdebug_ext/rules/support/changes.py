"""Finds the statement that changed what a trace had read."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfdebug_ext.analysis import dataflow, effects, places, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.graph import NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import Access, CallPath, Change, Lines, Place, Value
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.rules.support import evidence
from tfdebug_ext.rules.support.goals import program_of


def public(place: Place) -> Place:
    """Keras keeps some of its properties in attributes that start with an underscore."""
    if place.name not in ("_trainable", "_learning_rate"):
        return place
    return replace(place, name=place.name[1:], text=place.text.replace(place.name, place.name[1:]))


def _stores(program: Program, access: Access) -> Iterator[ast.stmt]:
    """Yields the statements that may change a place, or bind anew the name that leads to it."""
    place = public(access.place)
    for node in (n for p in (place, places.root(place)) for n in places.references(program, p)):
        grows = access.after.kind in ("list", "dict") and places.method_called(node) in (
            *effects.ADDS,
            "pop",
            "remove",
        )
        if (grows or syntax.is_store(places.entry_of(node))) and not places.in_set_up(node):
            yield syntax.statement_of(node)
    yield from (syntax.statement_of(call) for call, _ in places.dict_updates(program, place))
    for call in program.find(ast.Call) if place.kind == "attribute" else ():
        if _sets_attribute(call, place.name) and not places.in_set_up(call):
            yield syntax.statement_of(call)
    if access.after.kind == "function":
        top = (statement for tree in program.trees for statement in tree.body)
        yield from (statement for statement in top if scopes.bound_name(statement) == place.name)


def _sets_attribute(call: ast.Call, name: str) -> bool:
    """Is it a `setattr` whose name may be this one, or the `compile` that sets it?"""
    if syntax.dotted(call.func) == "setattr" and call.args[1:]:
        pieces = (node.value for node in syntax.find(call.args[1], ast.Constant))
        return all(piece in name for piece in pieces if isinstance(piece, str))
    return name in ("optimizer", "loss") and symbols.is_method_call(call, "compile")


def top_of(frame: Frame) -> ast.stmt | None:
    """Returns the statement at the top of a cell that holds a line."""
    statement = syntax.statement_at(frame)
    return syntax.top_statement(statement) if statement else None


def stores_in_the_loop(program: Program, change: Change) -> list[ast.stmt]:
    """A loop around the call may switch the value back and forth."""
    around = top_of(change.called_from[0])
    stores = _stores(program, change.access) if isinstance(around, syntax.Loop) else ()
    return [store for store in stores if syntax.contains(around, store)]


def last_store(changes: Sequence[Change], trace: Trace, probe: Probe) -> ast.stmt | None:
    """Returns the statement that most likely made the change."""
    call, start = changes[0].called_from[0], read_at(changes[0], trace, probe)
    around = top_of(call)

    def rank(store: ast.stmt) -> tuple[object, ...]:
        source, in_function = syntax.source_of(store), syntax.function_of(store) is not None
        in_loop = syntax.contains(around, store)
        is_later = source == call.source and store.lineno > call.line and not in_loop
        value = store.value if isinstance(store, ast.Assign) else None
        fits = (
            not isinstance(value, ast.Constant) or repr(value.value) == changes[0].access.after.text
        )
        just_before = in_loop and store.lineno <= call.line
        return (
            in_function or not is_later,
            fits,
            in_loop,
            just_before,
            in_function,
            source.cell or 0,
            store.lineno,
        )

    def precedes(store: ast.stmt) -> bool:
        """A statement of a cell that ran before the trace cannot have changed what it read."""
        cell, end = syntax.source_of(store).cell, syntax.last_line(syntax.top_statement(store))
        if start is None or cell is None or syntax.function_of(store):
            return False
        return (cell, end) < (start.source.cell or 0, start.line)

    found = (s for change in changes for s in _stores(program_of(trace, probe), change.access))
    return max((store for store in found if not precedes(store)), key=rank, default=None)


def loop_of(store: ast.stmt | None) -> ast.AST | None:
    """Returns the innermost loop on each pass of which a statement makes its change."""
    around = (store, *syntax.enclosing(store)) if store else ()
    return next((node for node in around if isinstance(node, syntax.Loop)), None)


def is_bound_late(change: Change, function: Function, trace: Trace, probe: Probe) -> bool:
    """Each pass of a loop makes its own function, which is meant to keep that pass's value."""
    loop = loop_of(last_store([change], trace, probe))
    defined, calling = (
        syntax.function_at(function.definition),
        syntax.statement_at(change.called_from[-1]),
    )
    return bool(defined and syntax.contains(loop, defined)) and not (
        calling and syntax.contains(loop, calling)
    )


def was_taken(site: CallPath, access: Access, lines: Lines, program: Program, probe: Probe) -> bool:
    """Where the text leaves it open whether a place is read, only a constant in the graph tells."""
    if site.certain:
        return True
    frames = list(site.stack[-1:])
    for statement in filter(None, map(syntax.statement_at, site.stack[-1:])):
        named = [target for target in syntax.targets(statement) if isinstance(target, ast.Name)]
        if not lines.get((frames[0].source, statement.lineno)):
            frames += (syntax.frame_of(use) for n in named for use in dataflow.uses(program, n))
    held = _constants(frames, lines, probe)
    return (
        access.before is not None
        and access.before.number is not None
        and _is_among(access.before.number, held)
    )


def traced_at(function: Function, probe: Probe) -> Frame | None:
    nodes = probe.graph(function.key).nodes
    stack = probe.stack(NodeRef(function.key, nodes[-1].name)) if nodes else ()
    return stack[0] if stack else None


def read_at(change: Change, trace: Trace, probe: Probe) -> Frame | None:
    """Returns the cell's line that set off the trace which holds the old value."""
    if change.inner is None:
        return traced_at(trace.by_key[change.function], probe)
    defined, lines = (
        syntax.function_at(change.inner.definition),
        probe.python.lines(change.function),
    )
    nodes = evidence.ops_of(lines, defined) if defined else []
    return next((frame for node in nodes[:1] for frame in probe.stack(node)), None)


def changes_before_the_check(trace: Trace, probe: Probe) -> Iterator[Change]:
    """A number of which the graph holds an earlier value from the notebook, and not today's."""
    for body in probe.python.bodies():
        function = trace.by_key.get(body.function)
        for access in body.numbers if function else ():
            assert function
            start, now = traced_at(function, probe), access.after.number
            program = program_of(trace, probe)
            found = places.references(program, access.place, top_of(start) if start else None)
            first = places.first_store(program, access.place, found, start) if start else None
            then = syntax.literal(syntax.assigned_value(first)) if first else None
            if now is None or not isinstance(then, int | float) or then == now:
                continue
            read = [site.stack[-1] for site in access.reads if site.stack]
            held = _constants(read, probe.python.lines(function.key), probe)
            if _is_among(then, held) and not _is_among(now, held):
                before = Value("int" if type(then) is int else "float", repr(then), number=then)
                yield Change(function.key, replace(access, before=before), function.called_from)


def _constants(frames: Sequence[Frame], lines: Lines, probe: Probe) -> list[object]:
    return [probe.python.constant(n) for f in frames for n in lines.get((f.source, f.line), ())]


def _is_among(number: float, held: list[object]) -> bool:
    return any(isinstance(h, int | float) and math.isclose(h, number, rel_tol=1e-6) for h in held)
