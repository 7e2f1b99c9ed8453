"""Rewrites for a list or dict that a traced function fills, and that outlasts its calls."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import arguments, flow, places, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Definition
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.python import TracedCode
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import graph_lists, thread
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.holders import Store


def returned(program: Program, store: Store, body: TracedCode | None, trace: Trace) -> Fix | None:
    """For a traced function that appends once, and whose callers ignore its result."""
    patch, function, found = Patch(program), store.function, graph_lists.appends(store.function)
    if (
        not body
        or body.mapped
        or body.name != function.name
        or [e.statement for e in found] != [store.statement]
    ):
        return None
    (holder, statement, value), exits = found[0], list(flow.jumps_out(function.body))
    if statement is function.body[-1] and not exits:
        patch.replace(statement, f"return {patch.quote(value)}")
    elif (
        function.body[-2:] == [statement, *exits]
        and syntax.dotted(value)
        and ast.unparse(exits[0]) == f"return {ast.unparse(value)}"
    ):
        patch.remove(statement)
    else:
        return None
    for call in thread.call_sites(program, function):
        if not isinstance(syntax.parent(call), ast.Expr) or syntax.function_of(call):
            return None  # The caller uses the result, or may be traced itself.
        patch.wrap(call, f"{thread.at_caller(holder, function, call)}.append(", ")")
    return patch.fix(
        "Return the value, and append it outside", "The list gets one value for each call."
    )


def at_run_time(program: Program, store: Store, body: TracedCode | None, trace: Trace) -> Fix:
    patch, statement = Patch(program), store.statement
    function = trace.by_key.get(body.function) if body else None
    if function and function.compiled:
        raise Refusal("a compiled graph cannot call Python to store the value")
    for node in store.reads:
        if body and places.is_within(node, body.definitions):
            raise Refusal(f"the traced code reads `{store.place.name}` too, on line {node.lineno}")
    match statement:
        case ast.Assign([ast.Subscript(holder, key)], value):
            given, storing = (
                f"value, key={patch.quote(key)}",
                f"{patch.quote(holder)}.__setitem__(key, value)",
            )
            target, values = f"lambda {given}: {storing}", [value]
        case ast.Expr(ast.Call(args=[owner, key, value]) as call) if symbols.called(
            program, call, "setattr"
        ):
            given = f"value, owner={patch.quote(owner)}, name={patch.quote(key)}"
            target, values = f"lambda {given}: setattr(owner, name, value)", [value]
        case ast.Expr(ast.Call(ast.Attribute(attr="append" | "appendleft") as add, [value])):
            target, values = patch.quote(add), getattr(value, "elts", [value])
            target = f"lambda *values: {target}(values)" if hasattr(value, "elts") else target
        case _:
            raise Refusal(f"line {statement.lineno} does more than store one value")
    if any(isinstance(value, ast.Dict) for value in values):
        raise Refusal(f"what line {statement.lineno} stores is no tensor")
    patch.replace(
        statement,
        f"{patch.tf(statement)}.py_function({target}, [{', '.join(map(patch.quote, values))}], [])",
    )
    return patch.fix(
        "Store it when the graph runs",
        "Each call stores its value. The graph calls Python for that, so it cannot be compiled or "
        "saved.",
    )


def emptied_first(
    program: Program, store: Store, body: TracedCode | None, trace: Trace
) -> Fix | None:
    """For the terms of a sum, which the traced code adds up itself."""
    reads = [arguments.receiving_call(node) for node in store.reads if syntax.function_of(node)]
    if not reads or not all(symbols.called(program, call, *graph_lists.SUMS) for call in reads):
        return None
    traced = trace.by_key.get(body.function) if body else None
    start = syntax.function_at(traced.definition) if traced else None
    if not start or (
        "Layer" in store.holder.owner_classes and store.statement in store.function.body
    ):
        start = store.function  # Keras may call the layer once more in the same trace, to build it.
    owner = syntax.class_of(start)
    own = (
        f"{s.text}.{store.place.name}"
        for s in store.holder.owner
        if owner and owner.name in s.classes
    )
    spelled = next(own, store.holder.path.rpartition("[")[0])
    if not isinstance(start, Definition) or "<" in spelled:
        return None
    (patch := Patch(program)).insert_before(syntax.body_of(start)[0], f"{spelled}.clear()")
    return patch.fix("Empty the list as each call begins", "The sum has only that call's terms.")
