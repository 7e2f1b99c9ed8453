"""Exchanges one method of a tape for another, and has the uses of its result follow."""

from __future__ import annotations

import ast
import re

from tfdebug_ext.analysis import arguments, dataflow, effects, scopes, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

_SOURCE = {"jacobian": "sources", "gradient": "sources", "batch_jacobian": "source"}


def call_instead(patch: Patch, call: ast.Call, method: str) -> None:
    """Has a call of a tape's method call another of its methods."""
    if not isinstance(call.func, ast.Attribute):
        raise Refusal(f"{syntax.brief(call.func)} is not called on its tape here")
    if method == "gradient":
        replace_call.bind(patch.program, call, "target sources")
    patch.replace(call.func, f"{patch.operand(call.func.value)}.{method}")
    for given in call.keywords:
        if given.arg in _SOURCE.values():
            patch.replace(given, f"{_SOURCE[method]}={patch.quote(given.value)}")


def drop_batch_axis(patch: Patch, use: ast.expr, axis: int, rank: int) -> None:
    """Has a use of a jacobian that reads only where axis 0 and `axis` agree do without `axis`."""
    program, user = patch.program, syntax.parent(use)
    if isinstance(user, ast.Subscript) and user.value is use and isinstance(user.slice, ast.Tuple):
        parts = user.slice.elts
        plain = not re.search(r"\.\.\.|None|newaxis", ast.unparse(user.slice)) and len(parts) > axis
        if plain and syntax.same(parts[0], parts[axis]) and not isinstance(parts[0], ast.Slice):
            kept = (part for part in parts if part is not parts[axis])
            patch.replace(user.slice, ", ".join(map(syntax.text, kept)))
            return
    if call := arguments.receiving_call(use):
        if _is_diagonal(program, call, axis, rank):
            patch.replace(call, patch.quote(use))
            return
        if _in_einsum(patch, call, use, axis, rank) or _transposed(patch, call, axis, rank):
            return
    raise Refusal(f"line {use.lineno} uses the whole jacobian")


def _called(program: Program, call: ast.Call | None, *names: str) -> bool:
    """Is this a call of a function of TensorFlow or NumPy with one of these names?"""
    apis = (f"{module}.{name}" for module in ("tf", "tf.linalg", "np") for name in names)
    return bool(symbols.called(program, call, *apis))


def _is_diagonal(program: Program, call: ast.Call, axis: int, rank: int) -> bool:
    """Does the call give just each example's own block?"""
    given = {
        name: value
        for node in (*call.args, *(keyword.value for keyword in call.keywords))
        if (name := arguments.parameter_for(program, call, value := node))
    }
    along = syntax.literal(given.get("axis"))
    if _called(program, call, "reduce_sum", "sum"):
        return len(given) == 2 and along in (axis, axis - rank, [axis], [axis - rank])
    if _called(program, call, "gather"):
        rows = given.get("indices")
        counts = (
            isinstance(rows, ast.Call) and _called(program, rows, "range") and not rows.args[1:]
        )
        return counts and along == axis and syntax.literal(given.get("batch_dims")) == 1
    return _called(program, call, "diag_part", "tensor_diag_part") and rank == 2 and len(given) == 1


def _in_einsum(patch: Patch, call: ast.Call, use: ast.expr, axis: int, rank: int) -> bool:
    if not _called(patch.program, call, "einsum") or use not in call.args[1:]:
        return False
    given, arrow, result = str(syntax.literal(call.args[0])).replace(" ", "").partition("->")
    operands, position = given.split(","), call.args.index(use) - 1
    letters = "".join(operands[position : position + 1])
    if not arrow or len(letters) != rank or "." in letters or letters[0] != letters[axis]:
        return False
    operands[position] = letters[:axis] + letters[axis + 1 :]
    if operands == [result]:
        patch.replace(call, patch.quote(use))
    else:
        patch.replace(call.args[0], f'"{",".join(operands)}->{result}"')
    return True


def _transposed(patch: Patch, call: ast.Call, axis: int, rank: int) -> bool:
    """For `diag_part(transpose(jacobian, [..., 0, axis]))`."""
    program, outer = patch.program, arguments.receiving_call(call)
    order = arguments.argument(program, call, "perm", 1)
    if not (outer and order and _called(program, outer, "diag_part")):
        return False
    axes = syntax.literal(order) or []
    is_plain = len(outer.args) + len(outer.keywords) == 1 and _called(program, call, "transpose")
    if not is_plain or len(axes) != rank or set(axes[-2:]) != {0, axis}:
        return False
    patch.replace(order, str([*(each - (each > axis) for each in axes[:-2]), 0]))
    patch.replace(outer, patch.quote(call))
    return True


def watch(patch: Patch, call: ast.Call, block: ast.With, source: ast.expr | None) -> None:
    """Has the tape whose method is called watch a source from the start of its block."""
    tape = syntax.dotted(getattr(call.func, "value", None))
    if not (source and tape and effects.is_pure(patch.program, source)):
        raise Refusal("the source or the tape has no name")
    defined = (
        d for name in scopes.free_reads(source) for d in dataflow.definitions(patch.program, name)
    )
    inside = [syntax.statement_of(node) for node in defined if syntax.contains(block.body, node)]
    line = f"{tape}.watch({syntax.text(source)})"
    if inside:
        patch.insert_after(max(inside, key=syntax.span), line)
    else:
        patch.insert_before(block.body[0], line)
