"""Which of the user's functions a call reaches, and which calls reach a function."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from tfdebug_ext.analysis import dataflow, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Definition, Function, Nodes
from tfdebug_ext.model.source import Frame

_ENTRIES = ("__call__", "call")
"""The methods that a call of an instance runs."""


def method(owner: ast.ClassDef | None, name: str) -> Definition | None:
    """Returns a method that the class itself defines."""
    defined = (node for node in (owner.body if owner else ()) if isinstance(node, Definition))
    return next((node for node in defined if node.name == name), None)


def lineage(program: Program, owner: ast.ClassDef) -> list[ast.ClassDef]:
    """Returns the class, and then those of its bases that the user wrote."""
    found = [owner]
    for known in found:
        for base in known.bases:
            defined = dataflow.definitions(program, base) if isinstance(base, ast.Name) else []
            if not any(isinstance(node, ast.ClassDef) for node in defined):
                defined = [
                    c for c in program.find(ast.ClassDef) if c.name == syntax.last_name(base)
                ]
            found += [c for c in defined[-1:] if isinstance(c, ast.ClassDef) and c not in found]
    return found


def overriding(program: Program, function: Function) -> list[Definition]:
    """Returns the other methods of that name in the same class hierarchy, above or below."""
    owner = syntax.parent(function)
    if not isinstance(owner, ast.ClassDef) or syntax.name_of(function) == "__init__":
        return []
    name = syntax.name_of(function)
    defining = {base for base in lineage(program, owner) if method(base, name)}
    related = (c for c in program.find(ast.ClassDef) if defining & set(lineage(program, c)))
    return [found for c in related if (found := method(c, name)) and found is not function]


def _inherited(classes: list[ast.ClassDef], *names: str) -> list[Function]:
    defined = (method(owner, name) for owner in classes for name in names)
    return next(([found] for found in defined if found), [])


def functions_of(program: Program, node: ast.expr, depth: int = 4) -> list[Function]:
    """Returns the user's functions that a call of this expression may run.

    It sees through aliases, `tf.function` and `partial`, and from an instance to its `__call__`.
    """
    if isinstance(node, ast.Lambda):
        return [node]
    if isinstance(node, ast.Call):
        return _made_by(program, node, depth) if depth else []
    found = symbols.symbol(program, node)
    if isinstance(node, ast.Name) and depth:
        defined = [
            function
            for definition in dataflow.definitions(program, node)
            for function in _defined_by(program, definition, depth - 1)
        ]
        if defined and (len(defined) == 1 or found is None):
            return defined
    seen = syntax.function_at(found.definition) if found else None
    if seen and not program.was_edited(seen):
        return [seen]
    if isinstance(node, ast.Attribute) and (found is None or seen):
        return _methods_named(program, node, depth)
    return []


def _defined_by(program: Program, definition: ast.AST, depth: int) -> list[Function]:
    if isinstance(definition, Definition):
        return [definition]
    if isinstance(definition, ast.ClassDef):
        return _inherited(lineage(program, definition), "__init__")
    value = syntax.assigned_value(definition)
    return functions_of(program, value, depth) if value else []


def _made_by(program: Program, call: ast.Call, depth: int) -> list[Function]:
    """For `tf.function(f)`, `tf.function(...)(f)`, `partial(f, ...)` and `Class(...)`."""
    if wrapped := wrapped_by(program, call):
        return functions_of(program, wrapped, depth - 1)
    owner = _class_made(program, call)
    return _inherited(lineage(program, owner), *_ENTRIES) if owner else []


def wrapped_by(program: Program, call: ast.Call) -> ast.expr | None:
    """Returns the function that a call of `tf.function`, `partial` or `bucketed` wraps."""
    maker = dataflow.expression_for(program, call.func)
    if symbols.called(program, maker, "functools.partial"):
        maker = next(iter(getattr(maker, "args", ())), maker)
    wrappers = ("tf.function", "functools.partial", "tfdebug_ext.ops.bucketed")
    if not symbols.refers_to(program, getattr(maker, "func", maker), *wrappers):
        return None
    named = syntax.keyword(call, "func")
    return call.args[0] if call.args else named.value if named else None


def _class_made(program: Program, node: ast.expr) -> ast.ClassDef | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        defined = dataflow.definitions(program, node.func)
        return next((c for c in defined[-1:] if isinstance(c, ast.ClassDef)), None)
    return None


def _methods_named(program: Program, node: ast.Attribute, depth: int) -> list[Function]:
    """Where the run did not see the object, goes by its class, or else by the name alone."""
    owner, holder = syntax.class_of(node), node.value
    if owner and isinstance(holder, ast.Call) and syntax.dotted(holder.func) == "super":
        return _inherited(lineage(program, owner)[1:], node.attr)
    if not scopes.is_receiver(holder):
        owner = _class_made(program, dataflow.expression_for(program, holder))
    if owner and (found := _inherited(lineage(program, owner), node.attr)):
        return found
    stores = (a for a in program.find(ast.Attribute) if a.attr == node.attr and syntax.is_store(a))
    values = [value for store in stores if (value := syntax.assigned_value(store))]
    held = [f for value in values if depth for f in functions_of(program, value, depth - 1)]
    if held or owner or symbols.symbol(program, holder):
        return held
    return [named for c in program.find(ast.ClassDef) if (named := method(c, node.attr))]


def callees(program: Program, call: ast.Call) -> list[Function]:
    """Returns the user's functions that a call may run, overriding methods among them."""
    found = functions_of(program, call.func)
    if not found and symbols.symbol(program, call.func) is None:
        frame = syntax.frame_of(call)
        others = [c for c in syntax.calls_at(frame) if c is not call]
        taken = {function for c in others for function in functions_of(program, c.func)}
        if all(symbols.symbol(program, other.func) for other in others):
            seen = map(syntax.function_at, program.observed.callees(frame))
            found = [f for f in seen if f and f not in taken and not syntax.contains(call, f)]
            if not syntax.dotted(call.func) and isinstance(call.func, ast.Attribute):
                found = [f for f in found if syntax.name_of(f) == call.func.attr]
    if isinstance(call.func, ast.Attribute) and scopes.is_receiver(call.func.value):
        found = [*found, *(other for f in found for other in overriding(program, f))]
    return list(dict.fromkeys(found))


def call_to(program: Program, frame: Frame, function: Function) -> ast.Call | None:
    """Returns the one call on a line that runs this function."""
    found = [call for call in syntax.calls_at(frame) if function in callees(program, call)]
    return found[0] if len(found) == 1 else None


def reachable(program: Program, nodes: Nodes) -> list[Function]:
    """Returns the user's functions that the code calls or hands to other code, at any depth."""
    found: list[Function] = []
    pending = [nodes] if isinstance(nodes, ast.AST) else list(nodes)
    for code in pending:
        for node in syntax.find(code, ast.expr):
            if isinstance(node, ast.Call):
                reached = callees(program, node)
            elif isinstance(syntax.parent(node), ast.Call | ast.keyword) and syntax.dotted(node):
                reached = [] if syntax.call_of(node) else functions_of(program, node)
            else:
                continue
            fresh = [function for function in reached if function not in found]
            found += fresh
            pending += fresh
    return found


def runs(program: Program, code: Nodes, statement: ast.stmt) -> bool:
    """Is the statement part of the code, or of a function that the code calls?"""
    return syntax.contains(code, statement) or syntax.contains(reachable(program, code), statement)


class Callers(NamedTuple):
    calls: list[ast.Call]
    escapes: list[ast.expr]
    """Where the function is handed to other code, whose calls of it are out of sight."""


def callers(program: Program, function: Function) -> Callers:
    """Returns every place in the program that calls the function, or lets other code call it."""
    found = Callers([], [])
    mentions = list(_mentions(program, function))
    for node in mentions:
        outer = syntax.parent(node)
        outer = syntax.parent(outer) if isinstance(outer, ast.keyword) else outer
        if call := syntax.call_of(node):
            found.calls.append(call)
        elif isinstance(outer, ast.Call) and wrapped_by(program, outer) is node:
            if symbols.called(program, outer, "functools.partial"):
                found.escapes.append(node)
            else:
                mentions.append(outer)
        elif named := syntax.assigned_to(node):
            mentions += [m for t in named for m in _reads(program, t) if m not in mentions]
        elif not (isinstance(outer, ast.Attribute) and outer.attr.startswith(_HARMLESS)):
            found.escapes.append(node)
    if syntax.name_of(function) in (*_ENTRIES, "__init__"):
        every = program.find(ast.Call)
        found.calls.extend(
            c for c in every if c not in found.calls and function in callees(program, c)
        )
    return found


_HARMLESS = ("experimental_get_tracing_count", "pretty_printed", "__name__", "__doc__", "_")
"""Attributes of a function that do not lead to a call of it."""


def _mentions(program: Program, function: Function) -> Iterator[ast.expr]:
    if isinstance(function, ast.Lambda):
        yield function
        return
    if not isinstance(syntax.parent(function), ast.ClassDef):
        yield from dataflow.uses(program, function)
    methods = {function, *overriding(program, function)}
    for node in program.find(ast.Attribute):
        if node.attr == function.name and scopes.is_read(node):
            reached = functions_of(program, node)
            if function in reached or (scopes.is_receiver(node.value) and methods & set(reached)):
                yield node
    if syntax.source_of(function).file:
        for alias in program.find(ast.alias):
            reads = dataflow.uses(program, alias) if alias.name == function.name else ()
            yield from (read for read in reads if function in functions_of(program, read))


def _reads(program: Program, target: ast.expr) -> list[ast.expr]:
    if isinstance(target, ast.Attribute):
        return [
            a for a in program.find(ast.Attribute) if a.attr == target.attr and scopes.is_read(a)
        ]
    return [*dataflow.uses(program, target)] if isinstance(target, ast.Name) else [target]
