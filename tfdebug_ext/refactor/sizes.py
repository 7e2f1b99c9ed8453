"""Finds where code reads a static size, and has it read the size at run time instead."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tfdebug_ext.analysis import arguments, dataflow, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Nodes
from tfdebug_ext.refactor.promotion import Promotion
from tfdebug_ext.refactor.refusal import Refusal

_NO_SIZES = ("as_list", "rank", "ndims", "assert_has_rank", "with_rank")
"""The members of a shape that give no size by themselves."""


class SizeRead(NamedTuple):
    node: ast.expr
    tensor: ast.expr
    axis: int | None
    """None for the whole shape, or a slice of it."""
    shape: ast.expr
    """The part of `node` that gives the whole shape."""


def _tensor_of(program: Program, node: ast.AST) -> ast.expr | None:
    """Returns the `x` of `x.shape`, `x.get_shape()` or `keras.ops.shape(x)`."""
    match node:
        case ast.Attribute(tensor, "shape") | ast.Call(ast.Attribute(tensor, "get_shape")):
            return tensor
        case ast.Call(func=ast.Attribute(attr="as_list", value=shape)):
            return _tensor_of(program, shape)
        case ast.Call(args=[given]) if symbols.called(program, node, "list", "tuple"):
            return _tensor_of(program, given)
        case ast.Call(args=[given]) if syntax.last_name(node.func) in ("shape", "int_shape"):
            return None if symbols.called(program, node, "tf.shape") else given
    return None


def reads(program: Program, code: Nodes) -> Iterator[SizeRead]:
    covered: set[ast.AST] = set()
    for node in syntax.find(code, ast.expr):
        outer = syntax.parent(node)
        if node in covered or syntax.call_of(node):
            continue
        if isinstance(node, ast.Call) and node.args and symbols.called(program, node, "len"):
            if _tensor_of(program, node.args[0]) is None:
                yield SizeRead(node, node.args[0], 0, node)
            covered.update(ast.walk(node))
        elif (tensor := _tensor_of(program, node)) and getattr(
            outer, "attr", None
        ) not in _NO_SIZES:
            covered.update(ast.walk(node))
            if isinstance(outer, ast.Subscript) and outer.value is node:
                axis = syntax.literal(outer.slice)
                yield SizeRead(outer, tensor, axis if type(axis) is int else None, node)
            else:
                yield SizeRead(node, tensor, None, node)


def make_dynamic(promotion: Promotion, read: SizeRead, is_unknown: Callable[[int], bool]) -> None:
    """Has code read a size with `tf.shape`. `is_unknown` tells which axes need that."""
    patch, outer = promotion.patch, syntax.parent(read.node)
    dynamic = f"{patch.tf(read.node)}.shape({patch.quote(read.tensor)})"
    whole = syntax.assigned_to(read.node) if read.axis is None else []
    if isinstance(outer, ast.Assign) and isinstance(outer.targets[0], ast.Tuple | ast.List):
        part = getattr(read.node, "slice", None)
        start = syntax.literal(part.lower) if isinstance(part, ast.Slice) and part.lower else 0
        for axis, target in enumerate(outer.targets[0].elts, start or 0):
            if not isinstance(target, ast.Name) or start is None or getattr(part, "step", None):
                raise Refusal(f"line {outer.lineno} takes the shape apart in an unusual way")
            if is_unknown(axis) and target.id != "_":
                patch.replace(target, "_")
                patch.insert_after(outer, f"{target.id} = {dynamic}[{axis}]")
                promotion.follow(target)
        return
    if read.axis is None and isinstance(outer, ast.BinOp | ast.Compare | ast.Starred):
        raise Refusal(f"Python joins or compares {syntax.brief(read.node)}")
    call = arguments.receiving_call(read.node)
    in_python = (
        call
        and (symbol := symbols.symbol(patch.program, call.func))
        and symbol.package in ("numpy", "math")
    )
    if read.axis is None and (in_python or isinstance(outer, ast.Attribute)):
        raise Refusal(f"Python itself computes with {syntax.brief(read.node)}")
    patch.replace(
        read.shape, dynamic + ("[0]" if read.shape is read.node and read.axis == 0 else "")
    )
    if read.axis is not None:
        promotion.use(read.node)
    for use in (
        use
        for target in whole
        if isinstance(target, ast.Name)
        for use in dataflow.uses(patch.program, target)
    ):
        item = syntax.parent(use)
        if isinstance(item, ast.Subscript) and not isinstance(item.slice, ast.Slice):
            promotion.use(item)
