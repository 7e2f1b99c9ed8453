"""States the shapes of the results of a `tf.numpy_function`, as its Python function shows them."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from tfdebug_ext.analysis import calls, dataflow, effects, flow, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

_KEEPS = (
    "astype", "copy", "numpy", "clip", "float32", "float64", "int32", "int64", "array", "asarray",
    "abs", "sqrt", "exp", "log", "log1p", "tanh", "sin", "cos", "square", "sign", "round", "floor",
    "maximum", "minimum", "where", "nan_to_num", "flip", "fliplr", "flipud", "roll", "sort",
    "zeros_like", "ones_like", "gaussian_filter", "median_filter", "permutation", "cast",
)  # fmt: skip
"""These give the shape of the array that they are given."""
_REDUCES = ("sum", "mean", "max", "min", "std", "var", "median", "norm", "float", "int", "len")


def ensure(patch: Patch, call: ast.Call) -> None:
    program, tf = patch.program, patch.tf(call)
    given = replace_call.bind(program, call, "func inp Tout", "stateful")
    functions = calls.functions_of(program, given["func"])
    inputs = getattr(dataflow.expression_for(program, given["inp"]), "elts", [])
    if len(functions) != 1 or not all(effects.is_pure(program, node) for node in inputs):
        raise Refusal(f"the code of {syntax.brief(given['func'])} is not in sight")
    (function,) = functions
    returns = (
        [function] if isinstance(function, ast.Lambda) else list(flow.jumps_out(function.body))
    )
    result = (
        dataflow.expression_for(program, syntax.header(returns[-1])[-1])
        if returns
        else given["func"]
    )
    own = [p for p in syntax.parameters(function) if p.arg != scopes.receiver(function)]
    known: dict[ast.AST, str] = {
        parameter: f"{syntax.text(node)}.shape"
        for parameter, node in zip(own, inputs, strict=False)
        if syntax.dotted(node)
        and (value := types.value_of(program, node))
        and value.dtype != "string"
    }
    is_many = isinstance(dataflow.expression_for(program, given["Tout"]), ast.List | ast.Tuple)
    parts = getattr(result, "elts", [result]) if is_many else [result]
    shapes = [_shape(program, part, known) for part in parts]
    if None in shapes:
        raise Refusal(
            f"the code does not show the shape of {syntax.brief(parts[shapes.index(None)])}"
        )
    if is_many:
        patch.wrap(call, f"tuple(map({tf}.ensure_shape, ", f", [{', '.join(map(str, shapes))}]))")
    else:
        patch.wrap(call, f"{tf}.ensure_shape(", f", {shapes[0]})")


def _shape(
    program: Program, node: ast.AST | None, known: dict[ast.AST, str], depth: int = 12
) -> str | None:
    """Returns text for the shape of an expression of arrays, or None if the code does not tell."""

    def widest(parts: Iterable[ast.AST | None]) -> str | None:
        found = [_shape(program, part, known, depth - 1) for part in parts]
        return next(
            (s for s in found if s not in ("[]", None)),
            None if None in found or not found else "[]",
        )

    if node in known or node is None or not depth:
        return known.get(node) if node else None
    if isinstance(node, ast.Name):
        defined = dataflow.definitions(program, node)
        return widest(d if d in known else syntax.assigned_value(d) for d in defined)
    if isinstance(node, ast.Constant):
        return "[]"
    if isinstance(node, ast.BinOp | ast.UnaryOp | ast.Compare | ast.IfExp):
        return (
            None
            if isinstance(getattr(node, "op", None), ast.MatMult)
            else widest(syntax.header(node))
        )
    if not isinstance(node, ast.Call):
        return None
    name, given = syntax.last_name(node.func), syntax.header(node)[1:]
    if name in ("reshape", "zeros", "ones", "normal", "uniform") and given:
        sizes = syntax.literal(given[-1] if name != "zeros" else given[0]) or [
            *map(syntax.literal, given)
        ]
        sizes = [sizes] if isinstance(sizes, int) else sizes
        is_whole = isinstance(sizes, list | tuple) and all(isinstance(size, int) for size in sizes)
        return str([size if size >= 0 else None for size in sizes]) if is_whole else None
    if name in _REDUCES:
        is_method = isinstance(node.func, ast.Attribute) and not symbols.symbol(program, node.func)
        return "[]" if len(given) == (0 if is_method else 1) else None
    owner = getattr(node.func, "value", None)
    operands = [owner] if owner and not symbols.symbol(program, owner) else node.args
    return widest(operands) if name in _KEEPS else None
