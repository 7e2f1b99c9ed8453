"""Reduces under a mask, in the place of selecting a different number of values in each row."""

from __future__ import annotations

import ast
from typing import NamedTuple

from tfdebug_ext.analysis import arguments, dataflow, effects, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.graph import TensorType
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

_NEUTRAL = {"tf.reduce_sum": "0", "tf.reduce_mean": "0", "tf.reduce_prod": "1"}
_EXTREMES = {"tf.reduce_max": ('float("-inf")', "min"), "tf.reduce_min": ('float("inf")', "max")}
_FINITE_AT_ZERO = (
    *(f"tf.{name}" for name in ("square", "abs", "tanh", "sin", "cos", "exp", "sigmoid")),
    *("tf.nn.relu", "tf.nn.softplus"),
)


class Selection(NamedTuple):
    node: ast.expr
    values: ast.expr
    mask: str
    reads: tuple[ast.expr, ...]
    """What the text of the mask is made of."""
    result: TensorType
    flattens: bool = False
    """The mask covers several axes, and not just the first."""


def by_mask(patch: Patch, node: ast.expr, result: TensorType, flattens: bool) -> Selection:
    """For `tf.boolean_mask(values, mask)` or `values[mask]`."""
    if isinstance(node, ast.Subscript):
        values, mask = node.value, node.slice
    else:
        assert isinstance(node, ast.Call)
        given = replace_call.bind(patch.program, node, "tensor mask")
        values, mask = given["tensor"], given["mask"]
    return Selection(node, values, patch.quote(mask), (mask,), result, flattens)


def by_slice(patch: Patch, node: ast.Subscript, result: TensorType) -> Selection:
    """For `values[start:end]`."""
    cut, tf = node.slice, patch.tf(node)
    assert isinstance(cut, ast.Slice)
    bounds = [(sign, bound) for sign, bound in (("~", cut.lower), ("", cut.upper)) if bound]
    if cut.step or any(isinstance(bound, ast.UnaryOp) for _, bound in bounds):
        raise Refusal(f"{syntax.brief(node)} has a stride, or counts from the end")
    size = f"{tf}.shape({patch.quote(node.value)})[0]"
    mask = " & ".join(f"{sign}{tf}.sequence_mask({patch.quote(b)}, {size})" for sign, b in bounds)
    return Selection(node, node.value, mask, (node.value, *(b for _, b in bounds)), result)


def reduce_under_mask(patch: Patch, chosen: Selection) -> None:
    """Has zeros take the place of what was dropped, and each reduction leave them out."""
    program, shape, tf = patch.program, chosen.result.shape, patch.tf(chosen.node)
    uses = dataflow.sole_consumers(program, chosen.node)
    if not shape or not uses:
        raise Refusal(f"not all that reads {syntax.brief(chosen.node)} can be followed")
    for read in chosen.reads:
        if not all(effects.means_the_same(program, read, use) for use in uses):
            raise Refusal(f"{syntax.brief(read)} could have another value where it is needed again")
    keep = chosen.mask
    if len(shape) > 1:
        keep = f"{tf}.reshape({keep}, [-1{', 1' * (len(shape) - 1)}])"
    filled = f"{tf}.where({keep}, {patch.quote(chosen.values)}, "
    if chosen.node not in uses:
        patch.replace(chosen.node, f"{filled}0)")
    for inner in dict.fromkeys(_widest(program, use, uses) for use in uses):
        call = arguments.receiving_call(inner)
        api = symbols.called(program, call, *_NEUTRAL, *_EXTREMES, "tf.size", "tf.shape")
        if call is None or api is None:
            raise Refusal(f"line {inner.lineno} does more with the selection than reduce it")
        if api in ("tf.size", "tf.shape"):
            _count(patch, chosen, call, api)
            continue
        neutral = _neutral(patch, chosen, call, api)
        if syntax.contains(inner, chosen.node):
            patch.replace(chosen.node, f"{filled}{neutral if inner is chosen.node else 0})")
        if inner is not chosen.node and (neutral != "0" or inner not in uses):
            patch.wrap(inner, f"{tf}.where({keep}, ", f", {neutral})")
        if api == "tf.reduce_mean":
            patch.replace(call.func, f"{tf}.reduce_sum")
            count = f"{tf}.reduce_sum({tf}.cast({chosen.mask}, {_dtype(patch, chosen, call)}))"
            patch.replace(call, f"{patch.quote(call)} / {count}")


def _dtype(patch: Patch, chosen: Selection, at: ast.expr) -> str:
    name = syntax.dotted(chosen.values)
    if name and effects.means_the_same(patch.program, chosen.values, at):
        return f"{name}.dtype"
    patch.caveat(f"The values must stay {chosen.result.dtype}.")
    return f"{patch.tf(at)}.{chosen.result.dtype}"


def _widest(program: Program, use: ast.expr, uses: list[ast.expr]) -> ast.expr:
    outer = syntax.parent(use)
    grows = isinstance(outer, ast.expr) and _is_elementwise(program, outer, uses)
    return _widest(program, outer, uses) if grows and isinstance(outer, ast.expr) else use


def _is_elementwise(program: Program, node: ast.AST, uses: list[ast.expr]) -> bool:
    """Is it made only of the selection and numbers, and finite where that is zero?"""
    if node in uses or isinstance(node, ast.Constant):
        return True
    parts: list[ast.expr] = []
    match node:
        case ast.UnaryOp(op=ast.USub()):
            parts = [node.operand]
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()):
            parts = [node.left, node.right]
        case ast.BinOp(op=ast.Div(), right=ast.Constant()):
            parts = [node.left]
        case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int() | float() as power)):
            parts = [node.left] if power >= 1 else []
        case ast.Call() if symbols.called(program, node, *_FINITE_AT_ZERO):
            parts = [*node.args, *(keyword.value for keyword in node.keywords)]
    return bool(parts) and all(_is_elementwise(program, part, uses) for part in parts)


def _count(patch: Patch, chosen: Selection, call: ast.Call, api: str) -> None:
    replace_call.bind(patch.program, call, "input")
    counter, tf = syntax.parent(call) if api == "tf.shape" else call, patch.tf(call)
    first = isinstance(counter, ast.Subscript) and syntax.literal(counter.slice) == 0
    if not (first if api == "tf.shape" else len(chosen.result.shape or ()) == 1):
        raise Refusal(f"{syntax.brief(call)} counts more than the selected rows")
    assert isinstance(counter, ast.expr)
    patch.replace(counter, f"{tf}.reduce_sum({tf}.cast({chosen.mask}, {tf}.int32))")


def _neutral(patch: Patch, chosen: Selection, call: ast.Call, api: str) -> str:
    """Returns the value that a reduction passes over."""
    axis = replace_call.bind(patch.program, call, "input_tensor", "axis").get("axis")
    is_float, is_vector = "float" in chosen.result.dtype, len(chosen.result.shape or ()) == 1
    if axis and (syntax.literal(axis) != 0 or chosen.flattens):
        raise Refusal(f"{syntax.brief(call)} reduces along another axis")
    if api == "tf.reduce_mean" and not (is_float and (is_vector or axis)):
        raise Refusal(f"{syntax.brief(call)} would divide by another count")
    if api in _NEUTRAL:
        return _NEUTRAL[api]
    floating, whole = _EXTREMES[api]
    return floating if is_float else f"{_dtype(patch, chosen, call)}.{whole}"
