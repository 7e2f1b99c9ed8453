"""An op gets operands whose shapes do not fit.

The operands are shown with their real shapes, by a replay if the call got as far as running. Each
size that does not fit is followed back to the layer, the variable, the number or the data that
decided it. The commonest cause is a batch size written into the code, and a last batch that is
smaller.

## Broken

```python
import tensorflow as tf

@tf.function
def jitter(x):
    return x + tf.random.normal((4, 2))

result = [jitter(x) for x in tf.data.Dataset.from_tensor_slices(tf.ones((6, 2))).batch(4)]
```

## Fixed

```python
import tensorflow as tf

@tf.function
def jitter(x):
    return x + tf.random.normal((tf.shape(x)[0], 2))

result = [jitter(x) for x in tf.data.Dataset.from_tensor_slices(tf.ones((6, 2))).batch(4)]
```

## Fix safety

Each is `review`. A written batch size is read from the batch instead, or the last batch is dropped.
A weight whose first size does not meet its input gets that size.

## By hand

Change the size where it is decided, or reshape or transpose the operand before the op.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tfdebug_ext.analysis import dataflow, syntax, types
from tfdebug_ext.model.data import Maker, Tensor
from tfdebug_ext.model.finding import Finding, ShapeRow
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.words import count
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import declared, fed, layer_edits, operands
from tfdebug_ext.rules.support.operands import Case

RULE = "shape-mismatch"
_ABOUT_SHAPES = re.compile(
    r"Dimensions? .*(must|should)|[Ii]ncompatible|must be (rank|equal|the same|broadcastable)"
    r"|[Rr]eshape|same (first dimension|shape)|broadcastable|Can ?not squeeze|Ranks of all|mismatch"
    r"|evenly divi|depth must|[Ss]hapes of all"
)


class _Side(NamedTuple):
    operand: int
    axis: int
    size: int
    maker: Maker


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for case in operands.cases(trace, probe, "op", "loss"):
        clash = case.clash
        if not _ABOUT_SHAPES.search(clash.message) or not clash.operands:
            continue
        if "reshape" in f"{clash.name} {clash.api}".lower() and clash.kind == "op":
            yield _reshape(case)
        else:
            yield _two_sizes(case, sides) if (sides := _sides(case)) else _operands_alone(case)


def _sides(case: Case) -> tuple[_Side, _Side] | None:
    """Returns two sizes that should be equal."""
    clash = case.clash
    shapes = [each.shape or () for each in clash.operands]
    name = f"{clash.name} {clash.api}".lower()
    said = re.search(r"(?:but are|but is|size|\] ?=) (\d+)\D+?(\d+)", clash.message)
    pairs = []
    for other, shape in list(enumerate(shapes))[1:]:
        if "matmul" in name and len(shape) > 1 and len(shapes[0]) > 1:
            pairs += [(other, a, b) for a in (-1, -2) for b in (-2, -1)]
        elif clash.kind == "loss":
            pairs += [(other, axis, axis) for axis in range(min(len(shape), len(shapes[0])))]
        else:
            pairs += [(other, -n, -n) for n in range(1, min(len(shape), len(shapes[0])) + 1)]
    found = [
        (other, a, b, (first, second))
        for other, a, b in pairs
        if (first := shapes[0][a]) and (second := shapes[other][b]) and first != second
        if 1 not in (first, second) or "matmul" in name or "concat" in name
    ]
    if clash.node is None:  # A library's function need not have met these two in an op.
        found = [each for each in found if all(str(size) in clash.message for size in each[3])]
    told = [each for each in found if said and each[3] == (int(said[1]), int(said[2]))]
    if "concat" in name:
        found = found[-1:]
    for other, a, b, (first, second) in (told or found)[:1]:
        own, theirs = clash.operands[0], clash.operands[other]
        return (
            _Side(0, a % len(shapes[0]), first, case.data.size_maker(own, a)),
            _Side(other, b % len(shapes[other]), second, case.data.size_maker(theirs, b)),
        )
    return None


def _is_batch(maker: Maker) -> bool:
    if maker.declared and maker.declared.is_recurrent:  # Its loop has time as the first axis.
        return True
    return maker.kind in ("argument", "input", "layer") and maker.axis == 0


def _written_size(case: Case, maker: Maker, size: int) -> ast.expr | None:
    """Returns the expression for a size, in the code that made an op or a variable."""
    call = declared.call_of(maker.declared) if maker.kind == "variable" else None
    statement = syntax.statement_at(maker.stack[-1]) if maker.stack else None
    parts: list[ast.expr] = [call] if call else syntax.header(statement) if statement else []
    for node in list(syntax.walk(parts)):
        if isinstance(node, ast.Name) and isinstance(
            shape := dataflow.expression_for(case.program, node), ast.Tuple | ast.List
        ):
            parts.append(shape)
    found = [node for node in _sizes_in(parts) if _number(case, node) == size]
    placed = [node for node in found if _position(node) == maker.axis]
    return next(iter(placed or found), None)


def _sizes_in(nodes: syntax.Nodes) -> Iterator[ast.expr]:
    for node in syntax.walk(nodes):
        if isinstance(node, ast.Tuple | ast.List) and not isinstance(
            syntax.parent(node), ast.Subscript
        ):
            yield from node.elts
        elif isinstance(node, ast.Call):
            yield from node.args[:1]


def _position(node: ast.expr) -> int:
    return getattr(syntax.parent(node), "elts", [node]).index(node)


def _number(case: Case, node: ast.expr) -> float | None:
    value = types.value_of(case.program, node)
    return value.number if value and value.kind == "int" else None


def _rows(case: Case, *sides: _Side) -> list[ShapeRow]:
    rows = [
        operands.row(case.name(n), each, *(side.axis for side in sides if side.operand == n))
        for n, each in enumerate(case.clash.operands[:6])
        if each.shape != () or any(side.operand == n for side in sides)
    ]
    is_from_the_end = sides and sides[0].axis != sides[1].axis and not _is_product(case)
    return operands.by_last_axes(rows) if is_from_the_end else rows


def _is_product(case: Case) -> bool:
    return "matmul" in f"{case.clash.name} {case.clash.api}".lower()


def _two_sizes(case: Case, sides: tuple[_Side, _Side]) -> Finding:
    clash, probe = case.clash, case.probe
    for batch, fixed in (sides, sides[::-1]):
        is_written = fixed.maker.kind in ("op", "constant") and fixed.maker.axis == 0
        if _is_batch(batch.maker) and is_written and batch.axis == fixed.axis == 0:
            node = _written_size(case, fixed.maker, fixed.size)
            if node or not fixed.maker.stack:
                tensor = clash.operands[batch.operand]
                return _written_batch(case, node, fixed, tensor, _rows(case, *sides))
    order = ("variable", "constant", "op", "layer", "input", "argument")
    culprit, other = sorted(sides, key=lambda s: (order.index(s.maker.kind), -s.operand))
    node = _written_size(case, culprit.maker, culprit.size)
    names = [operands.quoted(case.name(side.operand)) for side in sides]
    is_product = _is_product(case)
    words = "A matrix product needs the first one's columns to be as many as the second one's rows."
    is_weight = is_product and culprit.maker.kind == "variable" and culprit.axis == 0
    return case.finding(
        RULE,
        f"{names[0]} has size {sides[0].size} where {names[1]} has {sides[1].size}",
        words if is_product else "These two axes meet in the op, and must have the same size.",
        at=node or operands.place_of(culprit.maker, probe),
        shapes=_rows(case, *sides),
        story=[
            *(
                operands.size_step(case.name(s.operand), clash.operands[s.operand], s.axis, probe)
                for s in sides
            ),
            layer_edits.size_step(case.program, culprit.maker),
        ],
        goals=[
            partial(_resize_weight, case, node, other.size) if is_weight and node else None,
            partial(_as_product, case),
        ],
    )


def _as_product(case: Case) -> Fix | None:
    node, shapes = case.written.node, [each.shape or () for each in case.clash.operands]
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
        return None
    if list(map(len, shapes)) != [2, 2] or shapes[0][1] != shapes[1][0]:
        return None
    patch = Patch(case.program)
    patch.replace(node, f"{patch.operand(node.left)} @ {patch.operand(node.right)}")
    return patch.fix("Take the matrix product", "`*` multiplies place by place.")


def _resize_weight(case: Case, node: ast.expr, size: int) -> Fix | None:
    shape = [_number(case, each) for each in getattr(syntax.parent(node), "elts", [])]
    if len(shape) != 2 or (shape[1] == size and shape[0] != size):
        raise Refusal(
            "the weight may be meant the other way round", "Transpose it, or swap its sizes."
        )
    patch = Patch(case.program)
    patch.replace(node, str(size))
    return patch.fix(f"Give the weight {size} rows", "The variable is made anew.")


def _written_batch(
    case: Case, node: ast.expr | None, fixed: _Side, batch: Tensor, rows: list[ShapeRow]
) -> Finding:
    size = (batch.shape or (0,))[0] or 0
    stage = next(iter(fed.batch_stages(case.data.stages())), None)
    call = fed.stage_call(stage) if stage else None
    is_last = size < fixed.size
    source = declared.behind(case.program, node)[-1] if node else None
    outside = case.written.operands[fixed.operand]
    made = declared.behind(case.program, outside)[-1] if outside and not node else None
    return case.finding(
        RULE,
        f"{fixed.size} is written for the batch's size, and {'the last' if is_last else 'this'} "
        f"batch has {count(size, 'row')}",
        "The last batch is smaller wherever the batch size does not divide the number of examples."
        if is_last
        else "Code that takes the size from the batch itself works for any.",
        at=node or made,
        shapes=rows,
        story=[
            operands.step(f"{fixed.size} is set here", source),
            operands.step("The batches are made here", call and fed.method_place(call)),
        ],
        goals=[
            partial(_read_size, case, node, batch) if node else None,
            partial(_drop_remainder, case, call) if call and is_last else None,
        ],
    )


def _read_size(case: Case, node: ast.expr, batch: Tensor) -> Fix:
    """The same name for a size further down in the function is taken to mean the same."""
    patch, function = Patch(case.program), syntax.function_of(node)
    names = [*case.data.same_rows(batch, function.name if function else None)]
    written = zip(case.clash.operands, case.written.operands, strict=True)
    for each in syntax.find([part for own, part in written if own is batch and part], ast.Name):
        value = types.value_of(case.program, each)
        names += [each.id] if value and len(value.shape or ()) == len(batch.shape or ()) else []
    name = next(
        (
            n
            for n in names
            if dataflow.reaching(case.program, n, node).definitions
            and not dataflow.reaching(case.program, n, node).may_be_unbound
        ),
        None,
    )
    if function is None or name is None:
        raise Refusal("no name on that line holds the batch", "Pass the batch's size in.")
    alike = [
        other
        for other in _sizes_in(function)
        if syntax.same(other, node)
        and _position(other) == 0
        and isinstance(syntax.parent(other), ast.Tuple | ast.List)
        if syntax.dotted(node) and dataflow.is_bound(case.program, name, other)
    ]
    for size in dict.fromkeys([node, *alike]):
        patch.replace(size, f"{patch.tf(size)}.shape({name})[0]")
    return patch.fix("Read the size from the batch", "A full batch gives what it gave before.")


def _drop_remainder(case: Case, call: ast.Call) -> Fix:
    patch = Patch(case.program)
    replace_call.set_argument(patch, call, "drop_remainder", "True")
    return patch.fix("Drop the last batch", "Its examples are left out of that epoch.")


def _reshape(case: Case) -> Finding:
    given, call = case.clash.operands[0], case.written.node
    shape, name = given.shape or (), case.name(0)
    asked = next(iter(getattr(call, "args", [])[1:]), None)
    asked = asked or getattr(
        isinstance(call, ast.Call) and syntax.keyword(call, "shape"), "value", None
    )
    parts = getattr(asked and dataflow.expression_for(case.program, asked), "elts", [])
    sizes = [_number(case, part) for part in parts]
    each = None if None in shape[1:] else math.prod(size or 0 for size in shape[1:])
    if (
        shape
        and sizes
        and sizes[0]
        and sizes[0] > 0
        and None not in sizes
        and math.prod(filter(None, sizes[1:])) == each
    ):
        maker = case.data.size_maker(given, 0)
        if _is_batch(maker):
            side = _Side(0, 0, int(sizes[0]), maker)
            return _written_batch(case, parts[0], side, given, [operands.row(name, given, 0)])
    rows = [operands.row(name, given)]
    if sizes:
        wanted = tuple(None if size is None or size < 0 else int(size) for size in sizes)
        rows.append(operands.row("asked for", Tensor(0, "", wanted)))
    total = "" if None in shape else f"{math.prod(size or 0 for size in shape):,} "
    return case.finding(
        RULE,
        f"the {total}numbers of `{name}` do not fill the shape that is asked for",
        "A reshape keeps every number, so the sizes must have the same product.",
        at=asked,
        shapes=rows,
        story=[operands.size_step(name, given, axis, case.probe) for axis in range(len(shape))][
            -2:
        ],
        goals=[
            partial(_flatten, case, parts[1], each)
            if len(sizes) == 2 and sizes[0] == -1 and each and shape[2:]
            else None
        ],
    )


def _flatten(case: Case, node: ast.expr, size: int) -> Fix:
    patch = Patch(case.program)
    patch.replace(node, str(size))
    return patch.fix(f"Make each row {size} wide", "That is all the numbers of one example.")


def _operands_alone(case: Case) -> Finding:
    node = case.written.node
    called = syntax.dotted(node.func) if isinstance(node, ast.Call) else None
    return case.finding(
        RULE,
        f"`{called or case.clash.name}` cannot take operands of these shapes",
        case.clash.message.split(" for '")[0],
        shapes=_rows(case),
    )
