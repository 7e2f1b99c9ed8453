"""Moves code: down to its use, up out of what repeats it, and into or out of a block."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Sequence

from tfdebug_ext.analysis import calls, dataflow, flow, scopes, syntax
from tfdebug_ext.analysis.syntax import Definition
from tfdebug_ext.refactor import layout
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal


def down(patch: Patch, statement: ast.stmt, anchor: ast.stmt) -> None:
    """Moves a statement to just above a later one."""
    passed = flow.between(statement, anchor)
    for node in scopes.outer_bindings(statement):
        for use in dataflow.uses(patch.program, node):
            if syntax.statement_of(use) in passed and not syntax.contains(anchor, use):
                raise Refusal(f"line {use.lineno} needs `{use.id}` sooner")
    if len(syntax.targets(statement)) != 1 or not flow.dominates(statement, anchor):
        raise Refusal(f"line {statement.lineno} makes other values too, or does not always run")
    patch.insert_before(anchor, patch.lines(statement))
    patch.remove(statement)


def varying_reads(node: ast.AST) -> list[ast.Name]:
    """Returns the names that a node reads, and that may differ the next time it is evaluated."""
    names = dataflow.varying_names(node) - {scopes.bound_name(node)}
    return [name for name in scopes.free_reads(node) if name.id in names]


def to_top(patch: Patch, node: ast.AST, *lines: str, unless: Collection[str] = ()) -> None:
    """Puts lines, which are made from a node, above the statement of the cell that holds it.

    The names `unless` are ones that the lines no longer read from outside.
    """
    top = syntax.top_statement(node)
    for name in scopes.free_reads(node):
        is_deferred = scopes.running_scope(name) is not scopes.running_scope(node)
        if not (name.id in unless or is_deferred or dataflow.is_bound(patch.program, name.id, top)):
            raise Refusal(f"`{name.id}` has no value yet on line {top.lineno}")
    spaced = isinstance(top, Definition | ast.ClassDef) and lines[-1]
    patch.insert_before(top, *lines, *([""] if spaced else []))


def hoist(patch: Patch, node: ast.expr, stem: str) -> None:
    """Has an expression evaluated once, at the top of its cell, under a new name."""
    for name in varying_reads(node):
        raise Refusal(f"{syntax.brief(node)} is made from `{name.id}`, which may change")
    chosen = patch.fresh(stem, node)
    to_top(patch, node, f"{chosen} = {patch.quote(node)}")
    patch.replace(node, chosen)


def to_init(patch: Patch, owner: ast.ClassDef, *lines: str) -> None:
    """Adds lines, which spell the object `self`, to the end of a class's `__init__`."""
    if (init := calls.method(owner, "__init__")) is None:
        first = next(node for node in owner.body if isinstance(node, Definition))
        head = ["def __init__(self, *args, **kwargs):", "    super().__init__(*args, **kwargs)"]
        if owner.decorator_list:
            raise Refusal(f"a decorator may write the `__init__` of `{owner.name}`")
        patch.insert_before(first, *head, *(f"    {line}" for line in lines), "")
    elif any(flow.jumps_out(init.body)):
        raise Refusal(f"the `__init__` of `{owner.name}` can return early")
    else:
        own = scopes.receiver(init) or "self"
        patch.insert_after(init.body[-1], *(re.sub(r"\bself\b", own, line) for line in lines))


def enclose(patch: Patch, run: Sequence[ast.stmt], header: str) -> None:
    """Puts adjacent statements under a header such as `with tf.init_scope():`."""
    patch.replace_statements(run, header, f"    {patch.lines(run)}")


def into_block(
    patch: Patch, block: ast.With, before: Sequence[ast.stmt], after: Sequence[ast.stmt]
) -> None:
    """Moves the statements just above and just below a `with` inside it."""
    if before:
        if needed := scopes.free_names(block.items) & scopes.bound_names(before):
            raise Refusal(f"the `with` on line {block.lineno} itself needs `{min(needed)}`")
        patch.insert_before(block.body[0], patch.lines(before))
        patch.remove(before)
    if after:
        patch.insert_after(block.body[-1], patch.lines(after))
        patch.remove(after)


def unguard(patch: Patch, guard: ast.If) -> None:
    """Has the body of an `if` run every time."""
    if guard.orelse or layout.is_elif(guard):
        raise Refusal(f"the `if` on line {guard.lineno} has other branches")
    patch.replace_statements(guard, patch.lines(guard.body))
