"""Rewrites of Python's iteration over a tensor, or indexing by one, as ops or as a graph loop."""

from __future__ import annotations

import ast
from contextlib import suppress

from tfdebug_ext.analysis import arguments, dataflow, effects, flow, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.python import Value
from tfdebug_ext.refactor import loop_options
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal

MAX_UNSTACKED = 32
_FOLDS = ("sum", "max", "min", "any", "all")
_PAIRS = ("zip", "enumerate")


def is_whole_tensor(program: Program, node: ast.expr) -> bool:
    return types.is_tensor(program, node) and not symbols.called(program, node, *_PAIRS, "range")


def sources_of(program: Program, rows: ast.expr) -> list[ast.expr]:
    """Returns what an iteration takes its items from, through `enumerate` and `zip`."""
    if (api := symbols.called(program, rows, *_PAIRS)) and isinstance(rows, ast.Call) and rows.args:
        return sources_of(program, rows.args[0]) if api == "enumerate" else rows.args
    return [rows]


def _is_short(rows: Value | None) -> bool:
    return bool(rows and rows.shape and 0 < (rows.shape[0] or 0) <= MAX_UNSTACKED)


def iteration(patch: Patch, node: ast.expr, rows: Value | None) -> bool:
    """Rewrites an expression by which Python goes through a tensor, `rows`, if it is one."""
    program, tf, outer = patch.program, patch.tf(node), syntax.parent(node)
    if isinstance(node, ast.ListComp | ast.GeneratorExp):
        over = node.generators[0].iter
        parts = (
            syntax.header(over)[1:]
            if symbols.called(program, over, "range")
            else sources_of(program, over)
        )
        if any(is_whole_tensor(program, part) for part in parts):
            _comprehension(patch, node, rows)
            return True
    if not is_whole_tensor(program, node):
        return False
    call = arguments.receiving_call(node)
    if call and (fold := symbols.called(program, call, *_FOLDS)) and len(syntax.header(call)) == 2:
        patch.replace(call, f"{tf}.reduce_{fold}({patch.quote(node)}, axis=0)")
    elif isinstance(outer, ast.Assign) and isinstance(outer.targets[0], ast.Tuple | ast.List):
        patch.wrap(node, f"{tf}.unstack(", f", {len(outer.targets[0].elts)})")
    elif _is_short(rows) and (
        isinstance(outer, ast.Starred | ast.For)
        or symbols.called(program, call, "list", "tuple", *_PAIRS)
    ):
        for each in call.args if call else [node]:
            if is_whole_tensor(program, each):
                patch.wrap(each, f"{tf}.unstack(", ")")
    else:
        return False
    return True


def _comprehension(patch: Patch, node: ast.ListComp | ast.GeneratorExp, rows: Value | None) -> None:
    program, tf, clause = patch.program, patch.tf(node), node.generators[0]
    maker, sources = (
        symbols.called(program, clause.iter, *_PAIRS, "range"),
        sources_of(program, clause.iter),
    )
    call = arguments.receiving_call(node)
    user = symbols.called(
        program, call, "tf.stack", "tf.convert_to_tensor", "tf.concat", "tf.add_n", *_FOLDS
    )
    alone = call is not None and len(syntax.header(call)) == 2
    joined = alone and user in ("tf.stack", "tf.convert_to_tensor")
    counts = maker == "range" or symbols.called(program, clause.iter, "tf.range")
    if not (joined or clause.ifs or counts) and _is_short(rows):
        for source in sources:
            if is_whole_tensor(program, source):
                patch.wrap(source, f"{tf}.unstack(", ")")
        return
    paired = maker in _PAIRS
    if (
        node.generators[1:]
        or (paired and clause.ifs)
        or (user in ("tf.stack", "tf.concat") and not joined)
        or (isinstance(node, ast.GeneratorExp) and alone and not user)
    ):
        raise Refusal(f"no single op does what {syntax.brief(call or node)} does")
    for effect in effects.effects(program, node, "write", "draw", "create"):
        raise Refusal(f"a map would trace its body once, and {effect}")
    elements = patch.quote(clause.iter)
    if maker == "range":
        elements = f"{tf}.range({', '.join(map(patch.quote, syntax.header(clause.iter)[1:]))})"
    elif paired:
        parts = list(map(patch.quote, sources))
        if maker == "enumerate":
            starts = (f" + {patch.operand(start)}" for start in syntax.header(clause.iter)[2:])
            parts.insert(0, f"{tf}.range({tf}.shape({parts[0]})[0]){''.join(starts)}")
        elements = f"({', '.join(parts)})"

    def function(body: ast.expr) -> str:
        if isinstance(clause.target, ast.Name):
            return f"lambda {clause.target.id}: {patch.quote(body)}"
        names = [syntax.dotted(part) for part in getattr(clause.target, "elts", ())]
        if not paired or None in names:
            raise Refusal(f"{syntax.brief(node)} takes its rows apart")
        return f"lambda row: (lambda {', '.join(map(str, names))}: {patch.quote(body)})(*row)"

    for test in clause.ifs:
        mask = f"{tf}.map_fn({function(test)}, {elements}, fn_output_signature={tf}.bool)"
        elements = f"{tf}.boolean_mask({elements}, {mask})"
    value = types.value_of(program, node.elt)
    dtype = (
        value.dtype if value and value.dtype else "int32" if value and value.kind == "int" else None
    )
    dtype = dtype or types.float_dtype(program, node)
    is_alike = not maker and rows is not None and rows.dtype == dtype
    typed = "" if is_alike else f", fn_output_signature={tf}.{dtype}"
    mapped = f"{tf}.map_fn({function(node.elt)}, {elements}{typed})"
    if call and alone and user:
        fold = user if user in _FOLDS else "sum"
        patch.replace(call, mapped if joined else f"{tf}.reduce_{fold}({mapped}, axis=0)")
    else:
        patch.replace(node, mapped)


def pick(patch: Patch, node: ast.Subscript) -> bool:
    """Rewrites the indexing of a Python list by a tensor, if this is one."""
    program, tf, held = patch.program, patch.tf(node), types.value_of(patch.program, node.value)
    if not held or held.kind not in ("list", "array") or not types.is_tensor(program, node.slice):
        return False
    for loop in flow.loops_around(node):
        if isinstance(loop, ast.For) and dataflow.depends_on(program, node.slice, loop.target):
            with suppress(Refusal):
                loop_options.unroll(patch, loop)
                return True
    items, index = patch.quote(node.value), patch.quote(node.slice)
    if call := syntax.call_of(node):
        item = patch.fresh("chosen", node)
        given = ", ".join(patch.arguments(call))
        arms = f"[lambda {item}={item}: {item}({given}) for {item} in {items}]"
        patch.replace(call, f"{tf}.switch_case({tf}.cast({index}, {tf}.int32), {arms})")
    elif held.kind == "list" and (
        held.item is None or held.item.kind in ("layer", "function", "other")
    ):
        raise Refusal(f"no tensor holds the items of {syntax.brief(node.value)}")
    else:
        patch.replace(node, f"{tf}.gather({items}, {index})")
    return True
