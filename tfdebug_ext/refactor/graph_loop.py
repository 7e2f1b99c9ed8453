"""Turns a loop that Python unrolls into a graph loop, which is traced once."""

from __future__ import annotations

import ast

from tfdebug_ext.analysis import arguments, dataflow, effects, loops, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.graph import TensorType
from tfdebug_ext.model.python import NUMBERS, TENSORS, Value
from tfdebug_ext.refactor import graph_lists, iterating, replace_call, tracing
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.promotion import Promotion
from tfdebug_ext.refactor.refusal import Refusal


def data_of(program: Program, loop: syntax.Loop) -> list[Value]:
    """Returns the arrays, or lists of values, that a loop goes through. Weights are not data."""
    sources = iterating.sources_of(program, loop.iter) if isinstance(loop, ast.For) else []
    values = [types.value_of(program, source) for source in sources]
    rows = [
        v for v in values if v and v.shape and (v.item or v).kind in ("array", "eager", *NUMBERS)
    ]
    return rows if rows == values else []


def unstacks(program: Program, loop: syntax.Loop) -> bool:
    sources = iterating.sources_of(program, loop.iter) if isinstance(loop, ast.For) else []
    return any(symbols.called(program, source, "tf.unstack") for source in sources)


def convert(patch: Patch, loop: syntax.Loop, made: TensorType, lenient: bool = False) -> None:
    """`made` is the type of what a pass makes last. `lenient` is as for a `Promotion`."""
    program, tf = patch.program, patch.tf(loop)
    lists = graph_lists.filled_in(loop)
    appends = [each.statement for each in graph_lists.appends(loop)]
    for effect in effects.effects(program, loop.body, *effects.IN_PYTHON):
        if effect.kind == "unknown":
            patch.caveat(f"Its Python now runs once, and {effect}.")
        elif syntax.statement_of(effect.node) not in appends:
            raise Refusal(f"a graph loop would run its Python once, and {effect}")
    if grows := symbols.calls_of(program, loop, "tf.concat"):
        raise Refusal(f"{syntax.brief(grows[0])} may give a value another shape on each pass")
    counter = _header(patch, loop, made.dtype, lenient)
    for name, initial, *_ in loops.carried(program, loop):
        value = types.value_of(program, initial)
        if name in lists or name == counter or (value.kind in TENSORS if value else not initial):
            continue
        stores = (n for n in scopes.outer_bindings(loop.body) if scopes.bound_name(n) == name)
        if not all(types.ops_of(program, syntax.statement_of(store)) for store in stores):
            raise Refusal(f"Python itself works out `{name}` from pass to pass")
        patch.caveat(f"`{name}` becomes a tensor before the first pass.")
    for name in sorted(dataflow.live_out(program, [loop])):
        if not dataflow.is_bound(program, name, loop):
            raise Refusal(f"`{name}` is read after the loop, and a graph loop needs it set before")
    for each in lists.values():
        graph_lists.as_tensor_array(patch, loop, each.holder, Value("symbolic", "", *made))
        patch.caveat(f"`{each.name}` becomes a `{tf}.TensorArray`.")
    carried = {each.name for each in loops.carried(program, loop)}
    others = (name for name in scopes.free_reads(loop.body) if name.id not in carried)
    if carried and any(types.is_tensor(program, name) for name in others):
        patch.caveat("What the loop carries must keep its shape from the first pass on.")
    tracing.note_new_draws(patch, loop.body)


def _header(patch: Patch, loop: syntax.Loop, dtype: str, lenient: bool) -> str | None:
    """Has the loop go through a tensor, and returns the name of a `while` loop's counter."""
    program, tf = patch.program, patch.tf(loop)
    promotion = Promotion(patch, True, lenient)
    if isinstance(loop, ast.While):
        tested = (v for v in loops.carried(program, loop) if v.name in scopes.free_names(loop.test))
        counter = next((v for v in tested if type(syntax.literal(v.initial)) is int), None)
        if not counter or not counter.initial:
            raise Refusal("the loop has no plain counter")
        patch.wrap(counter.initial, f"{tf}.constant(", ")")
        for use in scopes.free_reads(loop.body):
            if use.id == counter.name and counter.name not in scopes.bound_names(
                syntax.statement_of(use)
            ):
                promotion.use(use)
        promotion.finish("int32")
        return counter.name
    data, sources = data_of(program, loop), iterating.sources_of(program, loop.iter)
    if unstacks(program, loop):
        _over_the_tensor(patch, loop.iter)
    elif data and sources != [loop.iter]:
        _by_index(patch, loop, data, dtype, promotion)
    elif data:
        patch.wrap(
            loop.iter, f"{tf}.convert_to_tensor(", f"{_row(patch, loop.target, data[0], dtype)})"
        )
    else:
        patch.replace(getattr(loop.iter, "func", loop.iter), f"{tf}.range")
        promotion.follow(loop.target)
    promotion.finish("int32")
    return None


def _row(patch: Patch, target: ast.expr, rows: Value, dtype: str) -> str:
    """Has the uses of a row take a tensor, and returns the argument for its dtype, if any."""
    item = rows.item or rows
    is_int = "int" in (item.dtype or item.kind)
    if not isinstance(target, ast.Name):
        raise Refusal(f"{syntax.brief(target)} takes a row apart")
    for use in dataflow.uses(patch.program, target):
        outer, call = syntax.parent(use), arguments.receiving_call(use)
        called = symbols.symbol(patch.program, call.func) if call else None
        if getattr(outer, "attr", "shape") not in ("shape", "dtype") or (
            called and called.package == "numpy"
        ):
            raise Refusal(f"line {use.lineno} uses `{use.id}` as a NumPy array")
    if len(rows.shape or ()) == 1 and not (rows.item and rows.item.shape):
        promotion = Promotion(patch, is_int)
        promotion.follow(target)
        promotion.finish((item.dtype or "int32") if is_int else dtype)
    if not is_int and item.dtype not in (None, dtype):
        patch.caveat(f"The rows become {dtype} before they are used.")
    return "" if is_int else f", {patch.tf(target)}.{dtype}"


def _by_index(
    patch: Patch, loop: ast.For, data: list[Value], dtype: str, counter: Promotion
) -> None:
    """`enumerate` and `zip` become a counter, which picks each row."""
    program, tf, target = patch.program, patch.tf(loop), loop.target
    index, sources = patch.fresh("i", loop), iterating.sources_of(program, loop.iter)
    if symbols.called(program, loop.iter, "enumerate"):
        pair = getattr(target, "elts", [])
        if len(pair) != 2 or len(syntax.header(loop.iter)) > 2:
            raise Refusal(f"{syntax.brief(loop.iter)} is no plain count")
        index, target = syntax.text(pair[0]), pair[1]
        counter.follow(pair[0])
    targets = getattr(target, "elts", ()) if len(sources) > 1 else [target]
    if len(targets) != len(data) or len({(rows.shape or ())[:1] for rows in data}) > 1:
        raise Refusal("the loop does not take one row from each of equally long arrays")
    for name, source, rows in zip(targets, sources, data, strict=True):
        whole = f"{tf}.convert_to_tensor({syntax.text(source)}{_row(patch, name, rows, dtype)})"
        patch.insert_before(loop.body[0], f"{syntax.text(name)} = {whole}[{index}]")
    patch.replace(loop.target, index)
    patch.replace(loop.iter, f"{tf}.range(len({syntax.text(sources[0])}))")
    patch.caveat("The arrays must stay equally long.")


def _over_the_tensor(patch: Patch, call: ast.expr) -> None:
    """AutoGraph loops over a tensor's first axis."""
    if not isinstance(call, ast.Call) or not symbols.called(patch.program, call, "tf.unstack"):
        raise Refusal("the slices are counted or paired")
    given = replace_call.bind(patch.program, call, "value", "num axis")
    axis = syntax.literal(given["axis"]) if "axis" in given else 0
    if axis not in (0, 1):
        raise Refusal(f"the axis of {syntax.brief(call)} is neither 0 nor 1")
    template = "{tf}.experimental.numpy.swapaxes({x}, 0, 1)" if axis else "{x}"
    replace_call.substitute(patch, call, template, x=given["value"])
