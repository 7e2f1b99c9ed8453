"""Spells Python's tests of tensors with ops: `and`, `or`, `not`, `a < b < c`, `assert`, `max`."""

from __future__ import annotations

import ast
from itertools import pairwise

from tfdebug_ext.analysis import arguments, effects, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.python import TENSORS
from tfdebug_ext.refactor.editor import TESTS
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

_RELATIONS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}
_PREDICATES = ("is_", "equal", "not_equal", "less", "greater", "logical_", "reduce_a", "cast")
"""The names of TensorFlow's functions that give truth values start so."""


def is_python(program: Program, test: ast.expr) -> bool:
    """Is a test known to be one that Python can decide while the function is traced?"""
    if isinstance(test, ast.BoolOp):
        return all(is_python(program, part) for part in test.values)
    value = types.value_of(program, test)
    return value is not None and value.kind not in TENSORS


def as_tensor(patch: Patch, test: ast.expr) -> str:
    """Returns text for a tensor of truth values that holds where Python's test would."""
    program, tf = patch.program, patch.tf(test)
    if isinstance(test, ast.BoolOp):
        return _joined(patch, test)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return f"~({as_tensor(patch, test.operand)})"
    if isinstance(test, ast.Compare) and len(test.ops) > 1:
        repeatable = all(effects.is_pure(program, middle) for middle in test.comparators[:-1])
        if not repeatable or not all(type(op) in _RELATIONS for op in test.ops):
            raise Refusal(f"{syntax.brief(test)} cannot be split into single comparisons")
        sides = (patch.grouped(patch.quote(side), *TESTS) for side in syntax.header(test))
        pairs = zip(pairwise(sides), test.ops, strict=True)
        return " & ".join(f"({a} {_RELATIONS[type(op)]} {b})" for (a, b), op in pairs)
    value, called = (
        types.value_of(program, test),
        symbols.symbol(program, getattr(test, "func", None)),
    )
    is_predicate = called is not None and called.name.startswith(_PREDICATES)
    if value and value.dtype not in ("bool", None) and not is_predicate:
        return f"{tf}.cast({patch.quote(test)}, {tf}.bool)"
    return patch.quote(test)


def _joined(patch: Patch, test: ast.BoolOp) -> str:
    """Python's own parts still come first, since a tensor's part may rely on them."""
    both, tf = isinstance(test.op, ast.And), patch.tf(test)
    own = [part for part in test.values if is_python(patch.program, part)]
    parts = [as_tensor(patch, part) for part in test.values if part not in own]
    text = parts[0]
    if len(parts) > 1:
        text = (" & " if both else " | ").join(f"({part})" for part in parts)
        patch.caveat(f"All parts of {syntax.brief(test)} are computed, even once it is decided.")
    if own and both:
        known = " and ".join(map(patch.operand, own))
        return f"{patch.grouped(text)} if {known} else {tf}.constant(False)"
    if own:
        return f"{tf}.constant(True) if {' or '.join(map(patch.operand, own))} else {text}"
    return text


def to_assertion(patch: Patch, statement: ast.stmt) -> None:
    """Turns an `assert`, or an `if` that only raises, into a check in the graph."""
    tf = patch.tf(statement)
    match statement:
        case ast.Assert(test=test, msg=message):
            holds = f"{tf}.reduce_all({as_tensor(patch, test)})"
        case ast.If(test=test, body=[ast.Raise(exc=error)], orelse=[]):
            holds = f"~{tf}.reduce_any({as_tensor(patch, test)})"
            message = error.args[0] if isinstance(error, ast.Call) and error.args else None
        case _:
            raise Refusal(f"line {statement.lineno} does more than check a value")
    told = patch.quote(message) if message else repr(syntax.text(test))
    patch.caveat("It raises `InvalidArgumentError`.")
    patch.replace_statements(statement, f"{tf}.debugging.Assert({holds}, [{told}])")


def to_extreme(patch: Patch, call: ast.Call) -> None:
    """Turns Python's `max(a, b, ...)` or `min(a, b, ...)` into `tf.maximum` or `tf.minimum`."""
    name, given = symbols.called(patch.program, call, "max", "min"), call.args
    if not name or len(given) < 2 or arguments.arguments(patch.program, call)[:2] != (given, {}):
        raise Refusal(f"{syntax.brief(call)} does not just compare values that are written out")
    # A Python number takes the type of the tensor before it.
    text, *rest = map(patch.quote, sorted(given, key=lambda n: is_python(patch.program, n)))
    for other in rest:
        text = f"{patch.tf(call)}.{name}imum({text}, {other})"
    patch.caveat("It works element by element.")
    patch.replace(call, text)
