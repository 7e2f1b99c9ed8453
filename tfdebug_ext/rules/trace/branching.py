"""Rewrites of a Python test of a tensor as the op that does the same."""

from __future__ import annotations

import ast
import dataclasses

from tfdebug_ext.edits import rewrite, statements
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import constant, dotted, find
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.rules.support.scenes import Scene

_BUILTINS = {"max": "maximum", "min": "minimum"}


def with_ops(scene: Scene) -> Fix | None:
    syntax, statement = scene.syntax, scene.statement
    culprit = scene.probe.python.culprit(scene.failure.key)
    many = culprit is None or any(size != 1 for size in culprit.shape or ())
    parts = statements.header(statement)
    extremes = [
        call
        for part in parts
        for call in find(part, ast.Call)
        if dotted(call.func) in _BUILTINS and len(call.args) == 2 and not call.keywords
        if scene.is_tensor(call)
    ]
    choices = [
        node for part in parts for node in find(part, ast.IfExp) if scene.is_tensor(node.test)
    ]
    if extremes:
        edits = [
            rewrite.replace(syntax, c.func, f"{scene.tf}.{_BUILTINS[dotted(c.func) or '']}")
            for c in extremes
        ]
        return scene.fix("Compare with an op", "review", "It works element by element.", *edits)
    if isinstance(statement, ast.Assert):
        told = syntax.text(statement.msg) if statement.msg else repr(syntax.text(statement.test))
        holds = f"{scene.tf}.reduce_all({_test(scene, statement.test)})"
        check = f"{scene.tf}.debugging.Assert({holds}, [{told}])"
        edit = rewrite.replace(syntax, statement, check)
        return scene.fix("Assert in the graph", "review", "It raises `InvalidArgumentError`.", edit)
    if choices and "#" not in syntax.text(choice := choices[0]):
        edit = rewrite.replace(
            syntax, choice, _choice(scene, choice.test, choice.body, choice.orelse, many)
        )
    elif isinstance(statement, ast.If):
        edit = _statement(scene, statement, many)
    else:
        return None
    if many:
        effect = (
            "Each element takes its own branch. Both branches are computed, so neither "
            "may give NaN."
        )
        return scene.fix("Choose for each element, with `tf.where`", "review", effect, edit)
    return scene.fix(
        "Branch with `tf.cond`", "review", "Only the chosen branch runs, as in Python.", edit
    )


def _test(scene: Scene, node: ast.expr) -> str:
    syntax = scene.syntax
    if isinstance(node, ast.BoolOp):
        if not all(map(scene.is_tensor, node.values)):
            raise CannotEdit("Python's own values are tested too")
        joint = " & " if isinstance(node.op, ast.And) else " | "
        return joint.join(f"({_test(scene, part)})" for part in node.values)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return f"~({_test(scene, node.operand)})"
    if isinstance(node, ast.Compare) and len(node.ops) > 1:
        pairs = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        return " & ".join(f"({ast.unparse(ast.Compare(a, [op], [b]))})" for a, op, b in pairs)
    if (value := scene.value(node)) and value.dtype != "bool":
        return f"{syntax.text(node)} != 0"
    return syntax.text(node)


def _choice(scene: Scene, test: ast.expr, first: ast.expr, second: ast.expr, many: bool) -> str:
    def spell(node: ast.expr, other: ast.expr) -> str:
        text = scene.syntax.text(node) if hasattr(node, "lineno") else ast.unparse(node)
        if isinstance(node, ast.IfExp) and scene.is_tensor(node.test):
            return _choice(scene, node.test, node.body, node.orelse, many)
        if type(constant(node)) in (int, float) and scene.is_tensor(other) and not many:
            return f"{scene.tf}.constant({text}, {scene.tf}.{scene.float_type})"
        if type(constant(node)) is int and type(constant(other)) is not int:
            return f"{text}.0"
        return f"({text})" if isinstance(node, ast.Tuple) and not text.startswith("(") else text

    yes, no = spell(first, second), spell(second, first)
    if many:
        return f"{scene.tf}.where({_test(scene, test)}, {yes}, {no})"
    return f"{scene.tf}.cond({_test(scene, test)}, lambda: {yes}, lambda: {no})"


def _statement(scene: Scene, block: ast.If, many: bool) -> Edit:
    """An `if` whose branches each return a value, or each assign to the same name."""
    syntax, siblings = scene.syntax, statements.siblings(scene.syntax, block)
    following = siblings[siblings.index(block) + 1 :]
    returns = isinstance(block.body[0], ast.Return)
    name = None if returns else dotted(next(iter(statements.targets(block.body[0])), block))
    last: ast.stmt = block

    def value(branch: list[ast.stmt]) -> ast.expr:
        nonlocal last
        if not branch and returns and following:
            last = following.pop(0)
            return value([last])
        if not branch and name and _is_bound(scene, name):
            return ast.Name(name)
        (only,) = branch if len(branch) == 1 else (None,)
        if isinstance(only, ast.If) and scene.is_tensor(only.test):
            return ast.IfExp(only.test, value(only.body), value(only.orelse))
        if returns and isinstance(only, ast.Return) and only.value:
            return only.value
        if (
            name
            and only
            and "." not in name
            and list(map(dotted, statements.targets(only))) == [name]
        ):
            if isinstance(only, ast.AugAssign):
                return ast.BinOp(ast.Name(name), only.op, only.value)
            if isinstance(only, ast.Assign):
                return only.value
        raise CannotEdit("a branch does more than give a value")

    chosen = _choice(scene, block.test, value(block.body), value(block.orelse), many)
    if syntax.text(block).startswith("elif"):
        raise CannotEdit("the `if` is more than this")
    lines = [
        *statements.comments(syntax, block, last),
        f"return {chosen}" if returns else f"{name} = {chosen}",
    ]
    edit = rewrite.replace(syntax, block, f"\n{rewrite.indentation(syntax, block)}".join(lines))
    return dataclasses.replace(edit, end=syntax.span(last)[1])


def _is_bound(scene: Scene, name: str) -> bool:
    return scene.value(ast.Name(name)) is not None
