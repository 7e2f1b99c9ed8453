"""A function is traced again and again, because an argument keeps changing.

Each new Python number, string or object, and each new shape, makes a new graph. The finding names
the argument, two of its values, the number of traces and the time that they took. It takes six
traces that were each used once, or more where they were used again; a few deliberate traces, such
as for training and evaluation, are no alarm.

## Broken

```python
import tensorflow as tf

@tf.function
def decayed(x, step):
    return x * 0.9**step

result = [decayed(tf.ones(2), step) for step in range(8)]  # eight graphs
```

## Fixed

```python
import tensorflow as tf

@tf.function
def decayed(x, step):
    return x * 0.9**tf.cast(step, tf.float32)

result = [decayed(tf.ones(2), tf.constant(step)) for step in range(8)]  # eight graphs
```

## Fix safety

A number is passed as a tensor, if the function uses it only where a tensor will do. Changing shapes
get `reduce_retracing=True`. That is `safe`. It is `review` where Python computed with the number or
with `x.shape`, since ops then do so, in 32 bits.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from tfdebug_ext.edits import names, rewrite, statements
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import (
    DEFINITIONS,
    Definition,
    Syntax,
    argument,
    dotted,
    find,
    last_name,
    parameters,
    syntax_of,
)
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import NUMBERS, Tracing, Value
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.rules.support.common import listing, offer
from tfdebug_ext.rules.support.compilations import shapes_reach_xla
from tfdebug_ext.rules.trace import evidence, sizes
from tfdebug_ext.rules.trace.promotion import Promotion
from tfdebug_ext.rules.xla.switches import set_option

MIN_TRACES = 6
MIN_REUSED_TRACES = 12
_SHAPED = ("array", "eager")
_OBJECTS = ("other", "function", "data")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    families = defaultdict(list)
    for tracing in probe.python.tracings():
        if (function := trace.by_key.get(tracing.function)) and function.definition:
            families[tracing.family].append(tracing)
    for tracings in families.values():
        if len(tracings) >= MIN_TRACES and (finding := _judge(tracings, trace, probe)):
            yield finding


def is_wasteful(tracings: Sequence[Tracing], counts_up: bool = False) -> bool:
    """Traces that are each used often are worth their cost, unless there is no end to them."""
    traces, uses = len(tracings), sum(tracing.calls for tracing in tracings) / len(tracings)
    if counts_up and not any(tracing.revisited for tracing in tracings):
        return traces >= MIN_TRACES
    return uses < 20 if traces >= MIN_REUSED_TRACES else traces >= MIN_TRACES and uses < 3


def _are_levels(values: list[Value]) -> bool:
    """Sizes that double or halve, as in a pyramid, soon come to an end."""
    axes = [set(sizes) for sizes in zip(*(value.shape or () for value in values), strict=False)]
    varying = [size or 0 for sizes in axes if len(sizes) > 1 for size in sizes]
    return (
        bool(varying) and len(values) < MIN_REUSED_TRACES and all(n & (n - 1) == 0 for n in varying)
    )


def _is_shaped(value: Value) -> bool:
    return value.kind in _SHAPED or (value.item is not None and value.item.kind in _SHAPED)


def _judge(tracings: Sequence[Tracing], trace: Trace, probe: Probe) -> Finding | None:
    taken: dict[str, dict[Value, None]] = defaultdict(dict)
    for name, value in (pair for tracing in tracings for pair in tracing.arguments):
        taken[name][value] = None
    varying = {
        name: list(values)
        for name, values in taken.items()
        if len(values) > 2
        and next(iter(values)).kind != "variable"
        and not _are_levels(list(values))
    }
    signatures = {tuple(v for n, v in t.arguments if n in varying) for t in tracings}
    is_number = any(values[0].kind in NUMBERS for values in varying.values())
    if len(signatures) < MIN_TRACES:
        # Objects are told apart by identity, and new ones look alike.
        alike = len({t.arguments for t in tracings}) * 2 < len(tracings)
        fresh = (
            n for n, values in taken.items() if next(iter(values)).kind in (*_OBJECTS, "variable")
        )
        varying = {
            name: list(taken[name])
            for name in fresh
            if alike and len({t.variables for t in tracings}) == 1
        }
    function = trace.by_key[tracings[-1].function]
    by_shape = all(_is_shaped(values[0]) for values in varying.values())
    if not varying or not is_wasteful(tracings, is_number):
        return None
    traces = [trace.by_key[tracing.function] for tracing in tracings]
    if by_shape and (function.compiled or shapes_reach_xla(traces, probe)):
        return None  # One trace would still compile for each shape: see `recompiles-per-length`.
    name, values = max(varying.items(), key=lambda entry: len(entry[1]))
    if len(values) > 1:
        detail = f"`{name}` was {values[0].text} in one call and {values[1].text} in another"
    else:
        detail = f"`{name}` was {values[0].text}, and a new one in each call"
    changing = listing(f"`{parameter}`" for parameter in varying)
    reason = "shape" if _is_shaped(values[0]) else "Python value"
    assert function.definition
    defined, called = function.definition, function.called_from[-1:]
    syntax, statement = evidence.placed(defined)
    at = _argument_at(function, name, probe) if called else None
    fixes = offer(
        partial(_one_trace, varying, traces, trace, probe), partial(_make_it_once, name, values, at)
    )
    if not fixes and not is_wasteful(tracings):
        return None  # Each is used often, and the function needs Python's value.
    return Finding(
        rule="retracing",
        family="trace",
        severity="warning",
        message=f"`{function.name}` is traced again for each new {changing}",
        explanation=f"Each {reason} gets a graph of its own: {detail}. That made {len(tracings)} "
        f"traces, and those after the first took {sum(t.seconds for t in tracings[1:]):.2f} s.",
        location=at[0].location(at[1]) if at else (called or (defined,))[0].location(),
        story=(
            Step("defined here", syntax.location(statement) if statement else defined.location()),
        ),
        fixes=fixes,
        function=function.key,
    )


def _definition(function: Function) -> tuple[Syntax, Definition | ast.Lambda]:
    assert function.definition
    syntax, statement = evidence.placed(function.definition)
    if (
        function.definition.function == "<lambda>"
        and statement
        and (found := find(statement, ast.Lambda))
    ):
        return syntax, found[0]
    if not isinstance(statement, DEFINITIONS):
        raise CannotEdit("the definition is not in sight")
    return syntax, statement


def _argument_at(function: Function, name: str, probe: Probe) -> tuple[Syntax, ast.expr] | None:
    try:
        taken = [
            parameter for parameter in parameters(_definition(function)[1]) if parameter != "self"
        ]
    except CannotEdit:
        return None
    frame = function.called_from[-1]
    syntax, known = syntax_of(frame.source), probe.python.function_name(function.key) or ""
    called_as = {function.name, *known.removesuffix(".__call__").split(".")[-1:]}
    calls = syntax.calls_at(frame.line)
    matching = [call for call in calls if last_name(call.func) in called_as]
    for call in matching or [c for c in calls if function.name in ("__call__", "call")][-1:]:
        if name in taken and not any(isinstance(given, ast.Starred) for given in call.args):
            given = argument(call, taken.index(name), name)
            return (syntax, given) if given else None
    return None


def _one_trace(
    varying: dict[str, list[Value]], traces: Sequence[Function], trace: Trace, probe: Probe
) -> Fix:
    plain = {name: values for name, values in varying.items() if not _is_shaped(values[0])}
    shaped = {
        name: values
        for name, values in varying.items()
        if len({v.shape or v.text for v in values}) > 1 and (name not in plain or values[0].shape)
    }
    promotions = [_as_tensor(name, values, traces, trace, probe) for name, values in plain.items()]
    promotions += [_relax_shapes(shaped, traces[-1], trace, probe)] if shaped else []
    named = listing(f"`{name}`" for name in plain) if plain else ""
    same = not any(promotion.computes or promotion.loops for promotion in promotions)
    return Fix(
        f"Pass {named} as a tensor" if plain else "Let one graph serve all shapes",
        "safe" if same else "review",
        "The same results, from a graph that takes any value or size."
        if same
        else "One graph takes any value or size. What Python worked out from it is now computed "
        "by ops, in 32 bits as a rule, so very large numbers overflow or lose digits.",
        tuple(dict.fromkeys(edit for promotion in promotions for edit in promotion.edits)),
    )


def _make_it_once(name: str, values: list[Value], at: tuple[Syntax, ast.expr] | None) -> Fix | None:
    """An object that the call makes, in the same way each time."""
    if (
        at is None
        or len(values) > 1
        or not isinstance(at[1], ast.Call | ast.Lambda)
        or values[0].kind == "data"
    ):
        return None
    syntax, made = at
    if statements.free_names(made) & statements.changing(syntax, made) or "#" in syntax.text(made):
        return None
    name = names.unused(syntax, name)
    line = rewrite.insert_before(
        syntax, statements.outermost(syntax, made), [f"{name} = {syntax.text(made)}"]
    )
    effect = "All calls share one object, and so one trace."
    return Fix(
        "Make the argument once", "review", effect, (line, rewrite.replace(syntax, made, name))
    )


def _as_tensor(
    name: str, values: list[Value], traces: Sequence[Function], trace: Trace, probe: Probe
) -> Promotion:
    syntax, definition = _definition(traces[-1])
    kinds = {(value.item or value).kind for value in values}
    if not (kinds <= set(NUMBERS) or kinds == {"str"}):
        raise CannotEdit("no tensor holds these values")
    if any(abs(value.number or 0) >= 2**24 for value in values if value.kind in NUMBERS):
        raise CannotEdit("32 bits would not hold the number")
    promotion = Promotion(trace, probe, traces[-1].key, kinds == {"int"})
    for use in (n for n in find(definition, ast.Name) if n.id == name):
        if not isinstance(use.ctx, ast.Load):
            if not isinstance(getattr(syntax.parent(use), "value", None), ast.Call):
                raise CannotEdit("the argument is assigned to")
            break
        is_number = values[0].kind in NUMBERS
        if not is_number and not isinstance(syntax.parent(use), ast.Call | ast.keyword):
            raise CannotEdit("Python reads the string or list")
        promotion.use(syntax, use)
    edits, natural = promotion.edits, "int32" if promotion.is_int else "float32"
    for function in {function.called_from[-1:]: function for function in traces}.values():
        if not function.called_from or not (found := _argument_at(function, name, probe)):
            raise CannotEdit("the call is not in sight")
        tf, imports = names.tensorflow(found[0], probe)
        typed = f", {tf}.{promotion.dtype}" * (
            kinds != {"str"} and (promotion.dtype != natural or len(kinds) > 1)
        )
        if not statements.is_named(found[1], "constant"):
            edits += [*imports, *rewrite.wrap(*found, f"{tf}.constant(", f"{typed})")]
    return promotion


def _relax_shapes(
    shaped: dict[str, list[Value]], function: Function, trace: Trace, probe: Probe
) -> Promotion:
    axes: set[int] = set()
    for values in shaped.values():
        shapes = [
            (value.item if value.item and value.item.dtype else value).shape or ()
            for value in values
        ]
        holds_tensors = values[0].kind == "list" and _is_shaped(values[0])
        if (
            len(
                {
                    (v.dtype, len(s), holds_tensors and v.shape)
                    for v, s in zip(values, shapes, strict=True)
                }
            )
            > 1
        ):
            raise CannotEdit("more than the sizes changes")
        for axis, found in enumerate(zip(*shapes, strict=True)):
            axes |= {axis, axis - len(shapes[0])} if len(set(found)) > 1 else set()
    promotion = Promotion(trace, probe, None, is_int=True)
    body = next(body for body in probe.python.bodies() if body.function == function.key)
    for syntax, statement in (evidence.placed(Frame(*line)) for line in body.definitions):
        for read in sizes.reads(syntax, statement or ast.Pass()):
            held = probe.python.value(dotted(read.tensor) or "?")
            if last_name(read.tensor) in shaped or not (
                held or "self." in syntax.text(read.tensor)
            ):
                promotion.computes = True
                if (
                    read.axis is None
                    or read.axis in axes
                    or isinstance(syntax.parent(read.node), ast.Compare)
                ):
                    sizes.make_dynamic(syntax, read, promotion, axes.__contains__, strict=True)
        if statement and any(statements.is_named(c, "unstack") for c in find(statement, ast.Call)):
            raise CannotEdit("the graph depends on the size")
    promotion.edits += set_option(function.definition, "reduce_retracing", "True", trace)
    return promotion
