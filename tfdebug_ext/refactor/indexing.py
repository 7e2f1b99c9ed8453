"""Rewrites indexing as `tf.gather`, which XLA does at run time and from the true size."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from tfdebug_ext.analysis import dataflow, effects, scopes, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.python import NUMBERS, TENSORS
from tfdebug_ext.model.source import Frame
from tfdebug_ext.refactor import normalize, replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal


def tensor_indices(program: Program, frame: Frame) -> Iterator[tuple[ast.Subscript, int, ast.expr]]:
    """Yields each index into a tensor on a line, with its axis, if only `:` comes before it."""
    for item in syntax.nodes_at(frame, ast.Subscript):
        value = types.value_of(program, item.value)
        is_shape = syntax.last_name(getattr(item.value, "func", item.value)) == "shape"
        if scopes.is_read(item) and not is_shape and (value is None or value.kind in TENSORS):
            for axis, index in enumerate(_indices(item)):
                if not isinstance(index, ast.Slice) or index.lower or index.upper or index.step:
                    yield item, axis, index
                    break


def _indices(item: ast.Subscript) -> list[ast.expr]:
    return item.slice.elts if isinstance(item.slice, ast.Tuple) else [item.slice]


def to_gather(
    patch: Patch, item: ast.Subscript, axis: int, indices: str, **operands: ast.expr | int
) -> None:
    """Replaces one index by a gather. In the template `indices`, `{x}` is the indexed tensor."""
    listed = _indices(item)
    rest = [":"] * (axis + isinstance(listed[axis], ast.Slice))
    after = [patch.quote(index) for index in listed[axis + 1 :]]
    is_whole = all(syntax.text(index) == ":" for index in listed[axis + 1 :])
    template = "{tf}.gather({x}, " + indices + (f", axis={axis})" if axis else ")")
    text = replace_call.fill(patch, item, template, x=item.value, **operands)
    patch.replace(item, text if is_whole else f"{text}[{', '.join([*rest, *after])}]")


def computed(program: Program, frame: Frame) -> list[ast.Subscript]:
    """Returns the subscripts on a line that may have a tensor between their brackets."""

    def may_vary(index: ast.expr) -> bool:
        if isinstance(index, ast.Tuple | ast.Slice):
            return any(map(may_vary, syntax.header(index)))
        value = types.value_of(program, index)
        is_constant = isinstance(index, ast.Constant) or syntax.last_name(index) == "newaxis"
        return not is_constant and (value is None or value.kind in TENSORS)

    items = filter(scopes.is_read, syntax.nodes_at(frame, ast.Subscript))
    return [i for i in items if i.lineno <= frame.line <= syntax.last_line(i) and may_vary(i.slice)]


def width(program: Program, cut: ast.Slice) -> ast.expr | None:
    """Returns the `width` of `start : start + width`."""
    end = cut.upper and dataflow.expression_for(program, cut.upper)
    if not (isinstance(end, ast.BinOp) and isinstance(end.op, ast.Add)):
        return None
    if cut.lower and not cut.step and effects.means_the_same(program, end, cut):
        sides = ((end.left, end.right), (end.right, end.left))
        return next((size for start, size in sides if syntax.same(start, cut.lower)), None)
    return None


def all_to_gathers(patch: Patch, item: ast.Subscript, dtype: str, wraps: bool) -> None:
    """Replaces each index, of this dtype, by a gather. With `wraps`, one may be negative."""
    tf, axis = patch.tf(item), 0
    text = normalize.once(patch, item.value) if wraps else patch.quote(item.value)
    for part in _indices(item):
        along = f", axis={axis}" if axis else ""
        if syntax.text(part) == ":":
            axis += 1
        elif isinstance(part, ast.Slice):
            if wraps or not part.lower or not (size := width(patch.program, part)):
                raise Refusal(f"a slice in {syntax.brief(item)} has no fixed width")
            steps = f"{tf}.range({patch.quote(size)}, dtype={tf}.{dtype})"
            text = f"{tf}.gather({text}, {patch.operand(part.lower)} + {steps}{along})"
            axis += 1
        elif re.fullmatch(r"\.\.\.|None|.*newaxis|-\d+", syntax.text(part)):
            raise Refusal(f"{syntax.brief(item)} adds an axis, or counts from the end")
        else:
            wrapped = f"{patch.operand(part)} % {tf}.shape({text}, {tf}.{dtype})[{axis}]"
            text = f"{tf}.gather({text}, {wrapped if wraps else patch.quote(part)}{along})"
    patch.replace(item, text)


def to_scatter(patch: Patch, target: ast.Subscript) -> None:
    """Turns `x[i] = v` into an op that makes a changed copy, and binds `x` to that."""
    statement, name, tf = syntax.statement_of(target), syntax.text(target.value), patch.tf(target)
    verbs = {type(None): "update", ast.Add: "add", ast.Sub: "sub"}
    verb = verbs.get(type(getattr(statement, "op", None)))
    index = types.value_of(patch.program, target.slice)
    is_mask = index is not None and index.dtype == "bool"
    is_plain = syntax.targets(statement) == [target] and syntax.parent(target) is statement
    is_cut = any(isinstance(index, ast.Slice) for index in _indices(target))
    if not (verb and is_plain and name.isidentifier()):
        raise Refusal(f"no single op makes the change to {syntax.brief(target)}")
    if not is_mask and (several := _array_index(patch.program, target)):
        raise Refusal(f"{syntax.brief(several)} picks several places, as only NumPy's indices can")
    value = patch.quote(syntax.header(statement)[-1])
    is_spread = is_cut or (not is_mask and _fills_rows(patch.program, target))
    if is_spread or (is_mask and not (verb == "update" and _selects(patch.program, target))):
        places, flat = patch.fresh("places", target), patch.fresh("flat", target)
        numbered = f"{tf}.reshape({tf}.range({tf}.size({name})), {tf}.shape({name}))"
        spread = f"{tf}.broadcast_to({tf}.cast({value}, {name}.dtype), {tf}.shape({places}))"
        patch.replace_statements(
            statement,
            f"{places} = {numbered}{syntax.text(target).removeprefix(name)}",
            f"{flat} = {tf}.tensor_scatter_nd_{verb}(",
            f"    {tf}.reshape({name}, [-1]), {places}[..., None], {spread}",
            ")",
            f"{name} = {tf}.reshape({flat}, {tf}.shape({name}))",
        )
        return
    if is_mask:
        text = f"{tf}.where({patch.quote(target.slice)}, {tf}.cast({value}, {name}.dtype), {name})"
    else:
        spelled = (
            f"{tf}.shape({name})[{axis}] - {patch.operand(i.operand)}"
            if isinstance(i, ast.UnaryOp)
            else patch.quote(i)
            for axis, i in enumerate(_indices(target))
        )
        text = f"{tf}.tensor_scatter_nd_{verb}({name}, [[{', '.join(spelled)}]], [{value}])"
    patch.replace(statement, f"{name} = {text}")


def _array_index(program: Program, target: ast.Subscript) -> ast.expr | None:
    """Returns an index that is known to be a mask, a list or an array, and so no single place."""
    for index in _indices(target):
        if (value := types.value_of(program, index)) is None:
            continue
        shape = value.shape
        if value.kind in TENSORS and index is target.slice and not syntax.dotted(index):
            # The index is evaluated last.
            made = [op.outputs[0] for op in types.ops_of(program, index) if op.outputs]
            shape = next((kind.shape for kind in made[-1:] if kind.dtype == value.dtype), None)
        if value.dtype == "bool" or value.kind == "list" or shape:
            return index
    return None


def _fills_rows(program: Program, target: ast.Subscript) -> bool:
    """Is one number given to all the elements of a row, as by `matrix[0] = 0`?"""
    given = syntax.header(syntax.statement_of(target))[-1]
    whole, value = (types.value_of(program, part) for part in (target.value, given))
    is_number = value is not None and (value.kind in NUMBERS or value.shape == ())
    return is_number and whole is not None and len(whole.shape or ()) > len(_indices(target))


def _selects(program: Program, target: ast.Subscript) -> bool:
    """Does `tf.where` do `x[mask] = value`? Not for a mask of rows, nor for selected values."""
    statement = syntax.statement_of(target)
    if any(syntax.same(part, target.slice) for part in syntax.walk(syntax.header(statement)[-1])):
        return False
    whole, mask = (types.value_of(program, part) for part in (target.value, target.slice))
    made = (kind for op in types.ops_of(program, statement) for kind in op.outputs)
    shapes = [kind.shape for kind in made if kind.dtype == "bool"][-1:]
    shape = (mask and mask.shape) or next(iter(shapes), None)
    return not (shape and whole and whole.shape) or len(shape) == len(whole.shape)
