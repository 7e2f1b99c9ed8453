"""Puts code in the form that other refactorings need, and keeps its order of evaluation.

It names a subexpression, splits an assignment, and turns a lambda or a comprehension into
statements. The editor itself gives a statement that shares its line a line of its own.
"""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import effects, flow, scopes, syntax
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

SHORT = 40
"""A pure expression of up to so many characters is written twice sooner than named."""


def before(patch: Patch, node: ast.expr, *lines: str) -> None:
    """Inserts statements that run just before an expression is evaluated, each time that it is."""
    inner: ast.AST = node
    for outer in syntax.ancestors(node):
        skipped = isinstance(outer, ast.IfExp) and inner is not outer.test
        skipped |= isinstance(outer, ast.BoolOp) and inner is not outer.values[0]
        if skipped or isinstance(outer, ast.While):
            raise Refusal(
                f"no line can go before {syntax.brief(node)}, which is part of a condition"
            )
        if isinstance(outer, ast.Lambda) and inner is outer.body:
            _open_lambda(patch, outer, lines)
            return
        if isinstance(outer, syntax.Comprehension) and not syntax.contains(
            outer.generators[0].iter, node
        ):
            _open_comprehension(patch, outer, node, lines)
            return
        if isinstance(outer, ast.stmt):
            patch.insert_before(outer, *lines)
            return
        inner = outer


def name(patch: Patch, node: ast.expr, stem: str) -> str:
    """Binds an expression to a new name on a line of its own, and puts the name in its place."""
    _name_earlier_effects(patch, node)
    chosen = patch.fresh(stem, node)
    before(patch, node, f"{chosen} = {patch.quote(node)}")
    patch.replace(node, chosen)
    return chosen


def once(patch: Patch, node: ast.expr, stem: str = "value") -> str:
    """Returns text for an expression that may be written many times, and still has one value."""
    if effects.is_pure(patch.program, node):
        is_short = len(syntax.text(node)) <= SHORT and "\n" not in syntax.text(node)
        if (
            is_short
            or flow.is_conditional(node)
            or isinstance(syntax.statement_of(node), ast.While)
        ):
            return patch.operand(node)
    return name(patch, node, stem)


def _name_earlier_effects(patch: Patch, node: ast.expr) -> None:
    """What the statement evaluates first must stay first, if the order can matter."""
    statement, scope = syntax.statement_of(node), scopes.scope_of(node)
    earlier = [
        call
        for call in syntax.find(syntax.header(statement), ast.Call)
        if syntax.span(call)[1] <= syntax.span(node)[0] and scopes.scope_of(call) is scope
    ]
    for call in earlier:
        outermost = not any(other is not call and syntax.contains(other, call) for other in earlier)
        named = any(
            isinstance(n, ast.expr) and patch.is_edited(n) for n in (call, *syntax.ancestors(call))
        )
        if outermost and not named and not effects.is_pure(patch.program, call):
            name(patch, call, syntax.last_name(call.func) or "value")


def _open_lambda(patch: Patch, function: ast.Lambda, lines: tuple[str, ...]) -> None:
    if function not in patch.opened:
        chosen = patch.fresh("function", function)
        start, end = syntax.span(function)[0], syntax.span(function.body)[0]
        given = syntax.source_of(function).text[start:end].removeprefix("lambda").rpartition(":")[0]
        patch.opened[function] = []
        body = patch.later(patch.opened[function], f"return {patch.quote(function.body)}")
        before(patch, function, f"def {chosen}({given.strip()}):", f"    {body}", "")
        patch.replace(function, chosen)
    patch.opened[function] += lines


def _open_comprehension(
    patch: Patch, whole: syntax.Comprehension, node: ast.expr, lines: tuple[str, ...]
) -> None:
    if not isinstance(whole, ast.ListComp) or not syntax.contains(whole.elt, node):
        raise Refusal(f"no line can go before {syntax.brief(node)}, inside its comprehension")
    if whole not in patch.opened:
        outside = (
            n
            for n in syntax.find(scopes.running_scope(whole), ast.AST)
            if not syntax.contains(whole, n)
        )
        used = {str(getattr(n, "id", None) or scopes.bound_name(n)) for n in outside}
        if clash := used & scopes.local_names(whole):
            raise Refusal(f"`{min(clash)}` means something else outside {syntax.brief(whole)}")
        _name_earlier_effects(patch, whole)
        patch.opened[whole] = []
        chosen = patch.fresh("items", whole)
        heads = []
        for clause in whole.generators:
            heads.append(f"for {syntax.text(clause.target)} in {patch.quote(clause.iter)}:")
            heads += [f"if {patch.quote(test)}:" for test in clause.ifs]
        heads.append(patch.later(patch.opened[whole], f"{chosen}.append({patch.quote(whole.elt)})"))
        before(patch, whole, f"{chosen} = []", *("    " * i + head for i, head in enumerate(heads)))
        patch.replace(whole, chosen)
    patch.opened[whole] += lines


def split_target(patch: Patch, target: ast.expr) -> str:
    """Has a statement that binds several things bind a new name in the place of one of them.

    Returns that name. The caller then stores it, with `after_binding`.
    """
    chosen = patch.fresh(f"new_{(syntax.last_name(target) or 'value').lstrip('_')}", target)
    patch.replace(target, chosen)
    return chosen


def after_binding(patch: Patch, target: ast.AST, *lines: str) -> None:
    """Inserts statements that run just after a target or a parameter has been bound."""
    statement = syntax.statement_of(target)
    if isinstance(scopes.scope_of(target), ast.Lambda | syntax.Comprehension):
        raise Refusal(
            f"no line can follow a binding inside the expression on line {statement.lineno}"
        )
    if isinstance(statement, syntax.Definition) and isinstance(target, ast.arg):
        patch.insert_before(syntax.body_of(statement)[0], *lines)
    elif isinstance(statement, ast.For | ast.With):
        patch.insert_before(statement.body[0], *lines)
    else:
        patch.insert_after(statement, *lines)
