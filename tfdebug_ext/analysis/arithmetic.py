"""Reads an expression as the op that it makes, whether it is an operator or a library's call."""

from __future__ import annotations

import ast
from typing import NamedTuple

from tfdebug_ext.analysis import arguments, dataflow, symbols, syntax
from tfdebug_ext.analysis.program import Program

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.USub: "negative",
}
_SYNONYMS = {
    **dict.fromkeys(("truediv", "true_divide", "realdiv", "real_div"), "divide"),
    **{f"reduce_{kind}": kind for kind in ("sum", "mean", "std", "variance")},
    **{f"arc{kind}": f"a{kind}" for kind in ("cos", "sin", "tanh")},
    "power": "pow",
    "neg": "negative",
    "var": "variance",
    "reduce_euclidean_norm": "norm",
}
_ARITY = {
    "where": 3,
    "squared_difference": 2,
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "pow", "matmul"), 2),
}


class Operation(NamedTuple):
    name: str
    """Such as `divide`, for `a / b`, `tf.truediv(a, b)` and `keras.ops.divide(a, b)`."""
    operands: list[ast.expr]
    node: ast.expr | ast.AugAssign


def operation(program: Program, node: ast.AST) -> Operation | None:
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.AugAssign) and type(node.op) in _OPERATORS:
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        return Operation(_OPERATORS[type(node.op)], parts, node)
    if not isinstance(node, ast.Call) or not symbols.makes_ops(program, node):
        return None
    found = symbols.symbol(program, node.func)
    name = (found.name if found else "").removesuffix("_v2")
    name, parameters = _SYNONYMS.get(name, name), arguments.positional_names(program, node)
    operands = [
        arguments.argument(program, node, "".join(parameters[n : n + 1]), n)
        for n in range(_ARITY.get(name, 1))
    ]
    known = [each for each in operands if each is not None and syntax.contains(node, each)]
    return Operation(name, known, node) if len(known) == len(operands) else None


def defined_as(program: Program, node: ast.expr, *names: str) -> Operation | None:
    """Returns the operation that gives an expression its value, if it has one of these names."""
    found = operation(program, dataflow.expression_for(program, node))
    return found if found and found.name in names else None


def operations(program: Program, statement: ast.stmt, *names: str) -> list[Operation]:
    """Returns those of a statement that have these names, in the order in which they run."""
    nodes = [*syntax.walk(syntax.header(statement)), statement]
    found = [each for node in nodes if (each := operation(program, node)) and each.name in names]
    return sorted(found, key=lambda each: (syntax.span(each.node)[1], -syntax.span(each.node)[0]))


def is_one(node: ast.expr) -> bool:
    return bool(syntax.literal(node) == 1)
