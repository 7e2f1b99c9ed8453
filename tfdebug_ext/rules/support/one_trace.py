"""The goals that let one trace serve all the calls of a function."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tfdebug_ext.analysis import arguments, calls, dataflow, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import NUMBERS, TENSORS, Value
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.model.words import listing
from tfdebug_ext.refactor import move, replace_call, sizes, tracing
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.promotion import Promotion
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.refactor.tables import op_parameters
from tfdebug_ext.rules.support import evidence
from tfdebug_ext.rules.support.goals import program_of


def is_shaped(value: Value) -> bool:
    return (value.item or value).kind in ("array", "eager")


def call_of(program: Program, function: Function) -> ast.Call | None:
    """Returns the call that set off a trace."""
    defined = syntax.function_at(function.definition)
    return (
        calls.call_to(program, function.called_from[-1], defined)
        if defined and function.called_from
        else None
    )


def argument_at(program: Program, function: Function, name: str) -> ast.expr | None:
    call = call_of(program, function)
    return arguments.argument(program, call, name) if call else None


def make_once(
    program: Program, given: ast.expr | None, name: str, values: list[Value]
) -> Fix | None:
    """For an object that each call makes, in the same way."""
    made = dataflow.expression_for(program, given) if given else None
    if len(values) > 1 or not isinstance(made, ast.Call | ast.Lambda) or values[0].kind == "data":
        return None
    move.hoist(patch := Patch(program), made, name)
    return patch.fix("Make the argument once", "All calls share one object, and so one trace.")


def from_fields(program: Program, given: ast.expr | None, function: Function) -> Fix | None:
    """For an object, such as a dataclass or a `partial`, that each call makes from other values."""
    made, call = (
        dataflow.expression_for(program, given) if given else None,
        call_of(program, function),
    )
    symbol = symbols.symbol(program, made.func) if isinstance(made, ast.Call) else None
    if not (given and made and call and symbol and symbol.is_class and move.varying_reads(made)):
        return None
    if symbol.package in ("builtins", "numpy", *symbols.GRAPH_PACKAGES):
        return None
    patch, passed = Patch(program), {}
    if made is not given:
        if dataflow.consumers(program, made) != [given]:
            raise Refusal(f"other code uses {syntax.brief(given)} too")
        patch.remove(syntax.statement_of(made))
    for node in (*syntax.header(call)[1:], *syntax.header(made)[1:]):
        if node is given or not move.varying_reads(node):
            continue
        text, value = patch.quote(node), types.value_of(program, node)
        if value and value.kind in NUMBERS and syntax.contains(made, node):
            (promotion := Promotion(patch, value.kind == "int")).use(node)
            tf = patch.tf(call)
            text = f"{tf}.constant({text}, {tf}.{promotion.finish(is_free=True)})"
        elif isinstance(node, ast.Starred) or (
            value and value.kind not in (*TENSORS, "array", *NUMBERS)
        ):
            raise Refusal(f"no tensor holds {syntax.brief(node)}")
        name = node.id if isinstance(node, ast.Name) else patch.fresh("value", call)
        passed[name] = text
        patch.replace(node, name)
    for read in move.varying_reads(call.func):
        raise Refusal(f"`{read.id}` may mean another function in the next call")
    traced = patch.fresh(f"traced_{function.name.strip('_<>')}", call)
    if made is not given:
        patch.replace(given, patch.quote(made))
    held, defined = types.value_of(program, call.func), syntax.function_at(function.definition)
    if held and held.kind == "function" and not getattr(defined, "decorator_list", [])[1:]:
        # The inner `tf.function` would hash the object, and a tensor in it has no hash.
        patch.wrap(call.func, "", ".python_function")
    lines = [
        f"@{patch.tf(call)}.function" + ("(jit_compile=True)" if function.compiled else ""),
        f"def {traced}({', '.join(passed)}):",
        f"    return {patch.quote(call)}",
        "",
    ]
    move.to_top(patch, call, *lines, unless={name.id for name in move.varying_reads(call)})
    patch.replace(call, f"{traced}({', '.join(passed.values())})")
    return patch.fix(
        f"Make the {syntax.brief(syntax.header(made)[0])} inside the graph",
        f"`{traced}` takes what changes as tensors, and makes the object once, while it is traced.",
    )


def with_tensors(
    varying: dict[str, list[Value]], traces: Sequence[Function], trace: Trace, probe: Probe
) -> Fix:
    """Has numbers passed as tensors, and sizes left open."""
    patch = Patch(program_of(trace, probe))
    plain = {name: values for name, values in varying.items() if not is_shaped(values[0])}
    shaped = {
        name: values
        for name, values in varying.items()
        if len({v.shape or v.text for v in values}) > 1 and (name not in plain or values[0].shape)
    }
    for name, values in plain.items():
        _as_tensor(patch, name, values, traces)
    if shaped:
        _relax_shapes(patch, shaped, traces[-1], probe)
    tracing.note_fewer_traces(patch, syntax.function_at(traces[-1].definition) or [])
    named = listing(f"`{name}`" for name in plain) if plain else ""
    same = "One graph takes" if patch.caveats else "The same results, from a graph that takes"
    title = f"Pass {named} as a tensor" if plain else "Let one graph serve all shapes"
    return patch.fix(title, f"{same} any value or size.", exact=True)


def _as_tensor(patch: Patch, name: str, values: list[Value], traces: Sequence[Function]) -> None:
    program, defined = patch.program, syntax.function_at(traces[-1].definition)
    kinds = {(value.item or value).kind for value in values}
    parameter = next(
        (p for p in (syntax.parameters(defined) if defined else ()) if p.arg == name), None
    )
    if not (kinds <= set(NUMBERS) or kinds == {"str"}) or parameter is None:
        raise Refusal(f"no tensor holds the values of `{name}`")
    promotion = Promotion(patch, kinds == {"int"})
    for use in dataflow.uses(program, parameter):
        call = arguments.receiving_call(use)
        if values[0].kind in NUMBERS:
            promotion.use(use)
        elif (
            not call
            or not symbols.makes_ops(program, call)
            or not op_parameters.takes_tensor(program, call, use)
        ):
            raise Refusal(f"Python itself reads `{name}`, on line {use.lineno}")
        else:
            patch.caveat(f"{syntax.brief(call.func)} gets a tensor in the place of a Python value.")
    dtype = promotion.finish(is_free=True)
    if dtype == "int32" and any(v.kind == "int" and abs(v.number or 0) >= 2**31 for v in values):
        raise Refusal(f"32 bits would not hold `{name}`")
    natural = "int32" if promotion.is_int else "float32"
    for function in {function.called_from[-1:]: function for function in traces}.values():
        call, given = call_of(program, function), argument_at(program, function, name)
        if call is None or given is None:
            raise Refusal(f"the call that passes `{name}` is not in your code")
        tf = patch.tf(call)
        typed = (
            f", {tf}.{dtype}" if kinds != {"str"} and (dtype != natural or len(kinds) > 1) else ""
        )
        if (caller := syntax.function_of(call)) and syntax.parameters(caller):
            patch.caveat(f"It is passed as {dtype}, whatever `{syntax.name_of(caller)}` is given.")
        if not symbols.called(program, given, "tf.constant"):
            replace_call.set_argument(
                patch, call, name, f"{tf}.constant({patch.quote(given)}{typed})"
            )


def _relax_shapes(
    patch: Patch, shaped: dict[str, list[Value]], function: Function, probe: Probe
) -> None:
    program, axes = patch.program, set[int]()
    for name, values in shaped.items():
        shapes = [(v.item if v.item and v.item.dtype else v).shape or () for v in values]
        lengths = {v.shape for v in values if v.kind == "list" and is_shaped(v)}
        if len({v.dtype for v in values}) > 1 or len(set(map(len, shapes))) > 1 or len(lengths) > 1:
            raise Refusal(f"more than the sizes of `{name}` changes")
        for axis, found in enumerate(zip(*shapes, strict=True)):
            axes |= {axis, axis - len(shapes[0])} if len(set(found)) > 1 else set()
    code, promotion = (
        evidence.code_of(evidence.body_of(function.key, probe)),
        Promotion(patch, True),
    )
    for read in sizes.reads(program, code):
        seen = types.observed_values(program, read.tensor)
        if not seen or (seen[-1].kind == "symbolic" and len({value.shape for value in seen}) > 1):
            patch.caveat("Sizes that Python read from a shape may now be tensors, or `None`.")
            if (
                read.axis is None
                or read.axis in axes
                or isinstance(syntax.parent(read.node), ast.Compare)
            ):
                if symbols.called(program, syntax.parent(read.node), "range"):
                    raise Refusal(f"the graph is unrolled by {syntax.brief(read.node)}")
                sizes.make_dynamic(promotion, read, axes.__contains__)
    promotion.finish("int32")
    for call in symbols.calls_of(program, code, "tf.unstack", "tf.squeeze"):
        if symbols.called(program, call, "tf.unstack"):
            raise Refusal(f"the graph of {syntax.brief(call)} depends on the size")
        if arguments.argument(program, call, "axis") is None:
            _name_axes(patch, call)
    wrapper = tracing.find_wrapper(patch, syntax.function_at(function.definition))
    tracing.set_option(patch, wrapper, "reduce_retracing", "True")


def _name_axes(patch: Patch, call: ast.Call) -> None:
    """With an unknown size, a `tf.squeeze` that names no axis gives an unknown rank."""
    given = arguments.argument(patch.program, call, "input", 0)
    shapes = (
        [value.shape or () for value in types.observed_values(patch.program, given)]
        if given
        else []
    )
    ones = {tuple(axis for axis, size in enumerate(shape) if size == 1) for shape in shapes}
    if len(ones) != 1 or not (axes := list(ones.pop())):
        raise Refusal(f"{syntax.brief(call)} names no axis, so its rank depends on the sizes")
    replace_call.set_argument(patch, call, "axis", str(axes if axes[1:] else axes[0]))
    patch.caveat(f"{syntax.brief(call.func)} now drops only the axes that it names.")
