"""What code does besides giving a value, in the user's functions that it calls too."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from tfdebug_ext.analysis import arguments, calls, dataflow, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.scopes import Variable
from tfdebug_ext.analysis.syntax import Function, Nodes
from tfdebug_ext.model.graph import Node
from tfdebug_ext.model.observed import Symbol
from tfdebug_ext.model.python import TENSORS

Kind = Literal["write", "output", "draw", "create", "unknown", "value", "op"]
IN_PYTHON: tuple[Kind, ...] = ("write", "output", "draw", "create", "unknown")
"""These happen only while code is traced, and not when its graph runs."""
_WORDS: dict[Kind, str] = {
    "write": "changes a Python object",
    "output": "prints, raises or yields in Python",
    "draw": "gives another value each time",
    "create": "makes variables",
    "unknown": "runs code that tfcheck cannot read",
    "value": "needs a tensor's value",
    "op": "changes state or draws random numbers",
}
ADDS = ("append", "appendleft", "extend", "add", "insert", "setdefault", "update")
_MUTATORS = (
    *ADDS, "pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse", "fill",
)  # fmt: skip
_STATEFUL_NAMES = (
    "assign", "scatter_", "apply", "update_state", "reset_state", "minimize", "print", "Assert",
)  # fmt: skip
_READS = ("ReadVariableOp", "ResourceGather", "VarHandleOp", "VariableShape", "LookupTableFind")
_DRAWS = ("Random", "Multinomial", "TruncatedNormal", "Sampler")
_OUTPUTS = ("print", "open", "input", "exec", "eval", "breakpoint")
_PURE = (
    "builtins", "math", "numpy", "functools", "itertools", "operator", "collections", "copy",
    "typing", "scipy", "dataclasses",
)  # fmt: skip


class Effect(NamedTuple):
    kind: Kind
    node: ast.expr | ast.stmt
    target: ast.expr | None = None
    """For a write, the name, attribute or container that changes, as the asking code spells it."""

    def __str__(self) -> str:
        return f"{syntax.brief(self.node)} {_WORDS[self.kind]}"


def effects(program: Program, nodes: Nodes, *kinds: Kind) -> list[Effect]:
    """Returns the effects of these kinds, or of all, that code outside `nodes` could notice."""
    region = [nodes] if isinstance(nodes, ast.AST) else list(nodes)
    found = dict.fromkeys(_of_region(program, region, ()))
    return [effect for effect in found if not kinds or effect.kind in kinds]


def is_pure(program: Program, node: ast.AST) -> bool:
    """Does the code give the same value however often it is evaluated, and do nothing else?"""
    return not syntax.find(node, ast.NamedExpr) and not effects(program, node, *IN_PYTHON, "op")


def means_the_same(program: Program, node: ast.expr, at: ast.AST) -> bool:
    """Would an expression have the same value if it were written at another node?"""
    return is_pure(program, node) and all(
        dataflow.reaching(program, name.id, at) == dataflow.reaching(program, name.id, name)
        for name in scopes.free_reads(node)
    )


def _of_region(
    program: Program, region: list[ast.AST], active: tuple[Function, ...]
) -> Iterator[Effect]:
    for node in syntax.find(region, ast.AST):
        for effect in _of_node(program, node, active):
            if effect.target is None or not _is_private(program, effect.target, region):
                yield effect


def _of_node(program: Program, node: ast.AST, active: tuple[Function, ...]) -> Iterator[Effect]:
    if isinstance(node, ast.Raise | ast.Assert | ast.Yield | ast.YieldFrom):
        yield Effect("output", node)
    elif isinstance(node, ast.Attribute | ast.Subscript) and syntax.is_store(node):
        yield Effect("write", syntax.statement_of(node), syntax.container(node))
    elif isinstance(node, ast.Name) and syntax.is_store(node):
        home, statement = scopes.variable_of(node).scope, syntax.statement_of(node)
        is_outer = (home or syntax.root(node)) not in (
            scopes.scope_of(node),
            scopes.running_scope(node),
        )
        grows = isinstance(statement, ast.AugAssign) and isinstance(statement.value, ast.List)
        if is_outer or grows:
            yield Effect("write", statement, node)
    elif isinstance(node, ast.Call):
        yield from _of_call(program, node, active)


def _is_private(program: Program, target: ast.expr, region: list[ast.AST]) -> bool:
    """Is the object one that the code has just made itself?"""
    if (first := syntax.first_name(target)) is None:
        return isinstance(target, ast.List | ast.Dict | ast.Set)
    if syntax.is_store(first) and not scopes.is_read(first):
        return syntax.contains(region, scopes.variable_of(first).scope or syntax.root(first))
    defined = [d for d in dataflow.definitions(program, first) if d is not first]
    made = (syntax.assigned_value(d) if syntax.contains(region, d) else None for d in defined)
    return bool(defined) and all(value and _is_new(value) for value in made)


def _is_new(value: ast.expr) -> bool:
    """Does the expression make an object, and not pick one that is there already?"""
    match value:
        case ast.Name():
            return False
        case ast.Attribute() | ast.Subscript() | ast.NamedExpr():
            return _is_new(value.value)
        case ast.IfExp():
            return _is_new(value.body) and _is_new(value.orelse)
        case ast.BoolOp():
            return all(map(_is_new, value.values))
        case ast.Call():
            return syntax.last_name(value.func) not in ("get", "setdefault", "getattr")
    return True


def _of_call(program: Program, call: ast.Call, active: tuple[Function, ...]) -> Iterator[Effect]:
    found, reached = symbols.symbol(program, call.func), calls.callees(program, call)
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    handed = [f for node in given if syntax.dotted(node) for f in calls.functions_of(program, node)]
    if symbols.makes_variables(program, call):
        yield Effect("create", call)
    elif symbols.called(program, call, "tf.py_function", "tf.numpy_function"):
        yield Effect("op", call)
    else:
        for function in (*reached, *(handed if not reached else ())):
            yield from _of_callee(program, call, function, active)
        if not reached and (kind := _of_library(program, call, found)):
            yield Effect(kind, call, _changed_by(call) if kind == "write" else None)


def _changed_by(call: ast.Call) -> ast.expr:
    if isinstance(call.func, ast.Attribute):
        return call.func if call.func.attr == "add_loss" else syntax.container(call.func.value)
    return call.args[0] if call.args else call


def _of_callee(
    program: Program, call: ast.Call, function: Function, active: tuple[Function, ...]
) -> Iterator[Effect]:
    if function in active or len(active) > 8:
        return
    body: list[ast.AST] = [function.body] if isinstance(function, ast.Lambda) else [*function.body]
    for effect in _of_region(program, body, (*active, function)):
        first = syntax.first_name(effect.target) if effect.target else None
        if first and scopes.variable_of(first).scope is function:
            if syntax.name_of(function) == "__init__" and scopes.is_receiver(first):
                continue
            if first is effect.target:
                effect = effect._replace(
                    target=arguments.argument(program, call, first.id) or first
                )
        yield effect


def _of_library(program: Program, call: ast.Call, found: Symbol | None) -> Kind | None:
    name = syntax.last_name(call.func) or ""
    if isinstance(call.func, ast.Attribute):
        owner, holder = (
            types.value_of(program, call.func.value),
            symbols.symbol(program, call.func.value),
        )
        is_module = holder is not None and not holder.name
        if name == "add_loss" or (
            name in _MUTATORS and not is_module and (owner is None or owner.kind not in TENSORS)
        ):
            return "write"
        if name in ("numpy", "item", "tolist") and (owner is None or owner.kind in TENSORS):
            return "value"
        if found is None and owner is not None and not name.startswith(_STATEFUL_NAMES):
            return None if owner.kind != "other" else "unknown"
    if found is None:
        if name.startswith(_STATEFUL_NAMES) or _has_stateful_ops(program, call):
            return "op"
        return None if types.ops_of(program, call) else "unknown"
    if found.package in symbols.GRAPH_PACKAGES:
        return "op" if _is_stateful(program, call, found) else None
    if found.module == "builtins" and found.name in (*_OUTPUTS, "setattr", "delattr"):
        return "output" if found.name in _OUTPUTS else "write"
    if "random" in found.module or found.module == "time" or found.is_a("builtins", "next"):
        return "draw"
    if found.package in ("logging", "warnings"):
        return "output"
    wants_numbers = found.package != "builtins" or found.name in ("float", "int", "bool")
    if found.package in ("builtins", "math", "numpy", "scipy") and wants_numbers:
        return "value" if any(types.is_tensor(program, node) for node in call.args) else None
    return None if found.package in _PURE or found.is_class else "unknown"


def _is_stateful(program: Program, call: ast.Call, found: Symbol) -> bool:
    """The graph marks stateful ops by line. Names tell apart the calls that share a line."""
    if types.ops_of(program, call) and not _has_stateful_ops(program, call):
        return False
    if _looks_stateful(found):
        return True
    others = (symbols.symbol(program, c.func) for c in syntax.calls_at(syntax.frame_of(call)))
    explained = any(other is None or other.definition or _looks_stateful(other) for other in others)
    return _has_stateful_ops(program, call) and not explained


def _looks_stateful(found: Symbol) -> bool:
    draws = (
        "random" in found.module + found.name or "dropout" in found.name
    ) and "stateless" not in found.name
    is_object = bool(found.classes) and not found.is_class
    return draws or is_object or found.name.startswith((*_STATEFUL_NAMES, "assert"))


def changes_state(op: Node) -> bool:
    """Does an op, or one in a graph that it runs, do more than read a variable?"""
    if op.bodies:
        return any(changes_state(inner) for body in op.bodies for inner in body.graph.nodes)
    return op.stateful and not op.op.startswith(_READS)


def _has_stateful_ops(program: Program, call: ast.Call) -> bool:
    return any(map(changes_state, types.ops_of(program, call)))


def _key(node: ast.expr) -> Variable | str | None:
    """Attributes of one name may be on one object, whatever it is called."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return scopes.variable_of(node) if isinstance(node, ast.Name) else None


def interference(
    program: Program, writer: Nodes, reader: Nodes, unless: Collection[str] = ()
) -> ast.AST | None:
    """Returns a node by which `writer` may change something that `reader` reads, or None.

    Both count with the user's functions that they call. So an expression is the same on every pass
    of a loop if `interference(program, loop, expression)` is None. A new binding of one of the
    names `unless` does not count.
    """
    writer = [writer] if isinstance(writer, ast.AST) else list(writer)
    reader = [reader] if isinstance(reader, ast.AST) else list(reader)
    called = calls.reachable(program, reader)
    read: set[Variable | str | None] = {
        node.attr for node in syntax.find([*reader, *called], ast.Attribute) if scopes.is_read(node)
    }
    for name in scopes.free_reads(reader):
        read.update(map(_key, dataflow.aliases(program, name)))
    read.update(_key(name) for function in called for name in scopes.free_reads(function))
    read.discard(None)
    for binding in scopes.outer_bindings(writer):
        variable = scopes.variable_of(binding)
        if (
            variable in read
            and variable.name not in unless
            and not syntax.contains(reader, binding)
        ):
            return binding
    for effect in effects(program, writer, "write"):
        aliases = dataflow.aliases(program, effect.target) if effect.target else ()
        if not read.isdisjoint(map(_key, aliases)) and not syntax.contains(reader, effect.node):
            return effect.node
    return None


def draws_by_ops(program: Program, nodes: Nodes) -> bool:
    """Does the code make random ops whose stream depends on which op of which trace they are?"""

    def draws(op: Node) -> bool:
        inner = (node for body in op.bodies for node in body.graph.nodes)
        return (op.stateful and any(word in op.op for word in _DRAWS)) or any(map(draws, inner))

    acting = (effect.node for effect in effects(program, nodes, "op"))
    return any(draws(op) for node in acting for op in types.ops_of(program, node))
