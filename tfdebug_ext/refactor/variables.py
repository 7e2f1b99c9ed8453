"""The rewrite that keeps a Python value or a tensor in a `tf.Variable` instead."""

from __future__ import annotations

import ast
from collections.abc import Collection, Sequence

from tfdebug_ext.analysis import arguments, dataflow, places, scopes, symbols, syntax, types
from tfdebug_ext.analysis.places import Reference
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.python import Place, PlaceKind
from tfdebug_ext.model.source import Source
from tfdebug_ext.refactor import normalize, replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

Traced = Collection[tuple[Source, int]]
"""The first lines of the functions that a trace can reach."""
_SIGNS = {ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Pow: "**", ast.Mod: "%"}
_NATURAL = {int: "int32", float: "float32", bool: "bool"}
UPDATES = {"assign": "=", "assign_add": "+=", "assign_sub": "-="}


def is_variable(program: Program, value: ast.expr | None) -> bool:
    made = symbols.called(program, value, "tf.Variable", "keras.Variable")
    return bool(made) or symbols.is_method_call(value, "add_weight", "add_variable")


def declare(patch: Patch, value: ast.expr | None, dtype: str | None = None) -> None:
    """Makes a first value a variable. `dtype` is for a Python number or an array."""
    if value is None or syntax.is_none(value):
        raise Refusal("there is no first value to make a variable of")
    if not is_variable(patch.program, value):
        tf, natural = patch.tf(value), _NATURAL.get(type(syntax.literal(value)))
        typed = f", dtype={tf}.{dtype}" if dtype and dtype != natural else ""
        patch.wrap(value, f"{tf}.Variable(", f"{typed}, trainable=False)")


def spelled(
    patch: Patch, at: ast.AST, value: str, dtype: str | None = None, shape: str = ""
) -> str:
    """Returns the expression that makes a variable."""
    options = f", dtype={patch.tf(at)}.{dtype}" if dtype else ""
    if shape:
        options += f", shape={shape}"
    return f"{patch.tf(at)}.Variable({value}{options}, trainable=False)"


def assign(patch: Patch, store: ast.expr) -> None:
    """Turns `x = y` into `x.assign(y)`. Edits to `y` as a whole must have been made before."""
    statement, text = syntax.statement_of(store), syntax.text(store)
    value = getattr(statement, "value", None)
    if isinstance(statement, ast.Delete) or syntax.is_none(syntax.assigned_value(store)):
        raise Refusal(f"line {store.lineno} unsets `{text}`, which a variable cannot be")
    if (
        value is None
        or syntax.targets(statement) != [store]
        or syntax.parent(store) is not statement
    ):
        name = normalize.split_target(patch, store)
        normalize.after_binding(patch, store, f"{text}.assign({name})")
        return
    op, text = getattr(statement, "op", None), patch.quote(store)
    if op is None:
        new = f"{text}.assign({patch.quote(value)})"
    elif isinstance(op, ast.Add | ast.Sub) and not _is_a_part(patch.program, store):
        new = f"{text}.assign_{type(op).__name__.lower()}({patch.quote(value)})"
    elif sign := (_SIGNS | {ast.Add: "+", ast.Sub: "-"}).get(type(op)):
        new = f"{text}.assign({text} {sign} {patch.operand(value)})"
    else:
        raise Refusal(f"no op makes the update on line {store.lineno}")
    patch.replace(statement, new)


def _is_a_part(program: Program, store: ast.expr) -> bool:
    """A slice of a variable has `assign`, but no `assign_add`."""
    whole = types.value_of(program, store.value) if isinstance(store, ast.Subscript) else None
    return whole is not None and whole.dtype is not None


def adapt(
    patch: Patch,
    found: Sequence[Reference],
    first: ast.expr | ast.stmt | None,
    traced: Traced,
    read: str,
) -> None:
    """Has all the code but a place's first store work with the variable that the place now holds.

    Eager code goes on getting a value, by `read`, which is `int`, `float`, `bool` or
    `.read_value()`: a list that logs the variable itself would change with it.
    """
    stores = [node for node in found if syntax.is_store(node)]
    writers = {syntax.function_of(store) for store in stores}
    for node in (node for node in found if node not in stores and not places.in_set_up(node)):
        function, outer = syntax.function_of(node), syntax.parent(node)
        updates = any(syntax.statement_of(store) is syntax.statement_of(node) for store in stores)
        if places.is_within(node, traced):
            # `old = name` must take the value, and not become another name for the variable.
            is_swap = isinstance(outer, ast.Tuple) or not updates
            is_kept = symbols.is_method_call(arguments.receiving_call(node), "append")
            if (syntax.assigned_to(node) and is_swap) or is_kept:
                patch.wrap(node, f"{patch.tf(node)}.identity(", ")")
            continue
        in_callback = function is not None and function.name.startswith(("on_", "get_config"))
        is_eager = (
            (function in writers or in_callback)
            if function
            else first and places.is_after(node, first)
        )
        if not read or not is_eager or (updates and read != "int"):
            continue
        if read.isidentifier() and not symbols.called(patch.program, outer, "float", "int"):
            patch.wrap(node, f"{read}(", ")")
        elif not read.isidentifier() and not isinstance(outer, ast.Attribute):
            patch.wrap(node, "", read)
    for store in stores:
        if store is not first and (
            not first or syntax.function_of(store) or places.is_after(store, first)
        ):
            assign(patch, store)


def to_tensor(patch: Patch, call: ast.Call, target: ast.Name) -> None:
    """Makes a local variable a plain tensor, which each update binds anew."""
    program, tf = patch.program, patch.tf(call)
    given = replace_call.bind(program, call, "initial_value", "dtype trainable")
    typed = f", dtype={patch.quote(given['dtype'])}" if "dtype" in given else ""
    patch.replace(call, f"{tf}.convert_to_tensor({patch.quote(given['initial_value'])}{typed})")
    for use in dataflow.uses(program, target):
        method, update = syntax.method_call(use) or ("", None)
        item = syntax.parent(use)
        if isinstance(item, ast.Subscript) and syntax.method_call(item):
            raise Refusal(f"line {use.lineno} assigns to a part of `{use.id}`")
        if update and method in UPDATES:
            if not isinstance(syntax.parent(update), ast.Expr) or scopes.scope_of(
                use
            ) is not scopes.scope_of(call):
                raise Refusal(f"the update on line {use.lineno} cannot become an assignment")
            patch.replace(
                update, f"{use.id} {UPDATES[method]} {patch.quote(syntax.header(update)[1])}"
            )
        found = symbols.block_of(program, use, "tf.GradientTape")
        if found and found[1].optional_vars and not syntax.contains(found[0], call):
            patch.insert_before(
                found[0].body[0], f"{syntax.text(found[1].optional_vars)}.watch({use.id})"
            )


def widen(patch: Patch, call: ast.Call, old: str, new: str, cast_uses: bool) -> None:
    """Gives a variable another dtype. With `cast_uses`, functions still compute in the old one."""
    program, tf = patch.program, patch.tf(call)
    first = arguments.argument(program, call, "initial_value")
    if first and syntax.find(first, ast.Call):
        patch.wrap(first, f"{tf}.cast(", f", {tf}.{new})")
    if not (first and syntax.find(first, ast.Call)) or arguments.argument(program, call, "dtype"):
        replace_call.set_argument(patch, call, "dtype", f"{tf}.{new}")
    for target in syntax.assigned_to(call) if cast_uses else ():
        kind: PlaceKind = "global" if isinstance(target, ast.Name) else "attribute"
        for node in places.references(
            program, Place("", str(syntax.last_name(target)), kind), target
        ):
            if syntax.is_store(node) or not syntax.function_of(node):
                continue
            method, update = syntax.method_call(node) or ("", None)
            if update and method in UPDATES:
                if not isinstance(value := syntax.header(update)[1], ast.Constant):
                    patch.wrap(value, f"{tf}.cast(", f", {tf}.{new})")
                if not isinstance(syntax.parent(update), ast.Expr):
                    patch.wrap(update, f"{tf}.cast(", f", {tf}.{old})")
            elif not isinstance(syntax.parent(node), ast.Attribute):
                patch.wrap(node, f"{tf}.cast(", f", {tf}.{old})")
