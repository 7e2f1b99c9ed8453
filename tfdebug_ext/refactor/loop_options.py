"""Sets a graph loop's bound and shape invariants, or unrolls it."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from tfdebug_ext.analysis import dataflow, effects, flow, loops, symbols, syntax, types
from tfdebug_ext.analysis.loops import AnyLoop, Limit
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal


def set_option(patch: Patch, loop: AnyLoop, name: str, value: str) -> None:
    """Gives a loop an option of `tf.while_loop`, beside those that it has."""
    if call := loops.options_call(patch.program, loop):
        replace_call.set_argument(patch, call, name, value)
        return
    assert not isinstance(loop, ast.Call)
    options = f"{patch.tf(loop)}.autograph.experimental.set_loop_options("
    if name == "shape_invariants":
        patch.insert_before(loop.body[0], options, f"    {name}={value}", ")")
    else:
        patch.insert_before(loop.body[0], f"{options}{name}={value})")


def set_shape_invariants(patch: Patch, loop: AnyLoop, shapes: Mapping[str, str]) -> None:
    """Lets some of a loop's variables change their shape, and keeps the invariants of the others.

    `shapes` has the text of a `tf.TensorShape` for each variable, as the loop's body names it.
    """
    program = patch.program
    given = loops.option(program, loop, "shape_invariants")
    listed = dataflow.expression_for(program, given) if given else None
    if listed and not isinstance(listed, ast.List | ast.Tuple):
        raise Refusal(f"the loop's shape invariants, {syntax.brief(listed)}, are not written out")
    old: list[ast.expr] = getattr(listed, "elts", [])
    if isinstance(loop, ast.Call):
        variables = loops.carried(program, loop)
        if unknown := set(shapes) - {variable.name for variable in variables}:
            raise Refusal(f"`{min(unknown)}` is not written out in the loop's `loop_vars`")
        tf, entries = patch.tf(loop), []
        for index, variable in enumerate(variables):
            if variable.name in shapes:
                entries.append(shapes[variable.name])
            elif index < len(old):
                entries.append(patch.quote(old[index]))
            else:
                entries.append(_own_shape(patch, variable, tf))
        # The invariants must be the same kind of sequence as the variables.
        is_list = isinstance(syntax.parent(variables[0].initial or loop), ast.List)
    else:
        kept = (p for p in old if syntax.dotted(getattr(p, "elts", [None])[0]) not in shapes)
        entries = [*map(patch.quote, kept), *(f"({k}, {shape})" for k, shape in shapes.items())]
        is_list = True
    text = f"{entries[0]}," if len(entries) == 1 and not is_list else ", ".join(entries)
    set_option(patch, loop, "shape_invariants", f"[{text}]" if is_list else f"({text})")


def _own_shape(patch: Patch, variable: loops.Carried, tf: str) -> str:
    first = variable.initial
    assert first
    if loops.number(patch.program, first) is not None and isinstance(first, ast.Constant):
        return f"{tf}.TensorShape([])"
    if symbols.called(
        patch.program, dataflow.expression_for(patch.program, first), "tf.TensorArray"
    ):
        return f"{tf}.TensorShape(None)"
    template = "{x}.shape" if types.is_tensor(patch.program, first) else "{tf}.constant({x}).shape"
    if not effects.is_pure(patch.program, first):
        raise Refusal(f"the shape of {syntax.brief(first)} cannot be read without running it again")
    return replace_call.fill(patch, first, template, x=first)


def limit_text(patch: Patch, limit: Limit, plus: int = 0) -> str:
    """Returns an int32 expression for the first value that a counter does not reach, plus some."""
    node, tf = limit.node, patch.tf(limit.node)
    text = syntax.text(node)
    plus += limit.inclusive
    value = types.value_of(patch.program, node)
    if limit.measure == "length":
        is_list = value is not None and value.kind == "list" and not limit.axis
        text = f"len({text})" if is_list else f"{tf}.shape({text})[{limit.axis}]"
    elif limit.measure == "largest":
        text = f"{tf}.reduce_max({text})"
    if limit.measure != "length" and value and value.dtype not in (None, "int32"):
        text = f"{tf}.cast({text}, {tf}.int32)"
    is_loose = isinstance(node, ast.IfExp | ast.BoolOp | ast.Compare) or "\n" in text
    if is_loose and text == syntax.text(node):
        text = f"({text})"
    return f"{text} + {plus}" if plus else text


def unroll(patch: Patch, loop: AnyLoop | None) -> None:
    """Makes a `for` over `tf.range` a Python loop, so that each pass gets ops of its own."""
    program = patch.program
    rows = loop.iter if isinstance(loop, ast.For) else None
    if not isinstance(loop, ast.For) or not symbols.called(program, rows, "tf.range"):
        raise Refusal("only a `for` over `tf.range` can be unrolled")
    assert isinstance(rows, ast.Call)
    if jump := next(flow.jumps_out(loop.body), None):
        raise Refusal(f"{syntax.brief(jump)} on line {jump.lineno} can cut a pass short")
    if loops.option(program, loop, "maximum_iterations"):
        raise Refusal("its `maximum_iterations` can end the loop sooner")
    given = replace_call.bind(program, rows, "start", "limit delta")
    for node in given.values():
        if (value := types.value_of(program, node)) is None or value.kind != "int":
            raise Refusal(f"{syntax.brief(node)} is not a Python number")
    if "delta" in given and "limit" not in given:
        raise Refusal(f"{syntax.brief(rows)} has a step and no start")
    ordered = (given[name] for name in ("start", "limit", "delta") if name in given)
    patch.replace(rows, f"range({', '.join(map(patch.quote, ordered))})")
    if options := loops.options_call(program, loop):
        patch.remove(syntax.statement_of(options))
    if any(dataflow.uses(program, target) for target in syntax.targets(loop)):
        patch.caveat("The loop's counter becomes a Python number.")
    for effect in effects.effects(program, loop.body, "write", "output", "draw", "create")[:1]:
        patch.caveat(f"Its Python now runs on every pass, and {effect}.")
