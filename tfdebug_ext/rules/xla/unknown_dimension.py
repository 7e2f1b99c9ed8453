"""With `--target aot`: tfcompile needs every dimension, and this function leaves one unknown.

An unknown input dimension is an error. An output whose size depends on the data compiles, but into
a buffer of its largest size, so that is a warning. TensorFlow 1's `dynamic_rnn` is covered too.

## Broken

```python
%%tfcheck --target aot
import tensorflow as tf

@tf.function(input_signature=[tf.TensorSpec((1, None))])  # any length
def total(series):
    return tf.reduce_sum(series, axis=1)

result = total(tf.ones((1, 8)))
```

## Fixed

```python
%%tfcheck --target aot
import tensorflow as tf

@tf.function(input_signature=[tf.TensorSpec((1, 8), tf.float32)])  # any length
def total(series):
    return tf.reduce_sum(series, axis=1)

result = total(tf.ones((1, 8)))
```

## Fix safety

`review`: the function then takes only the shapes that it was called with. If it was called with
several, it stays as it is, and a second function is added for export, at the maximum length; pad
shorter inputs for that one. Where it has a short recurrent layer, unrolling that is offered as
well, which leaves the compiled code with no loop.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import DEFINITIONS, dotted, keyword
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark, NodeRef, TensorType
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.rules.support import recurrent
from tfdebug_ext.rules.support.common import innermost, listing, offer
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.xla.reads_padding import padded_tensors
from tfdebug_ext.rules.xla.switches import wrapping_call


def _is_open(kind: TensorType) -> bool:
    return kind.shape is None or None in kind.shape


def _types(function: Function, probe: Probe) -> list[TensorType]:
    nodes = probe.graph(function.key).by_name
    return [nodes[argument.placeholder].outputs[0] for argument in function.arguments]


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    if trace.target != "aot":
        return
    functions = [f for f in trace.samples if f.complete and (f.predicted or f.compiled)]
    fixed = {
        f.definition or f.family for f in functions if not any(map(_is_open, _types(f, probe)))
    }
    for function in functions:
        if (function.definition or function.family) not in fixed:
            yield _open_inputs(function, trace, probe)
        yield from _open_outputs(function, trace, probe)
    for call in trace.dynamic_rnns:
        sizes = {"number of steps": call.steps, "batch size": call.batch}
        if unknown := [name for name, size in sizes.items() if size is None]:
            yield Finding(
                rule="unknown-dimension",
                family="loop",
                severity="error",
                message=f"tfcompile needs the {listing(unknown)} of this `dynamic_rnn`",
                explanation="Give its input placeholder a full shape, with a maximum length. Pad "
                "shorter sequences, and pass their lengths as `sequence_length`. "
                "`tf.compat.v1.nn.static_rnn` unrolls the loop, if you want none.",
                location=innermost(call.stack, trace).location(),
                predicted=True,
            )


def _open_inputs(function: Function, trace: Trace, probe: Probe) -> Finding:
    graph, types = probe.graph(function.key), _types(function, probe)
    open_ = [(a, kind) for a, kind in zip(function.arguments, types, strict=True) if _is_open(kind)]
    axes = [
        f"{f'axis {axis}' if kind.shape else 'the rank'} of `{a.parameter or a.placeholder}`"
        for a, kind in open_
        for axis, size in enumerate(kind.shape or (None,))
        if size is None
    ]
    results = [
        i for i, p in enumerate(graph.outputs) if _is_open(graph.by_name[p.node].outputs[p.slot])
    ]
    found = wrapping_call(function.definition, trace, compiles=False)
    fixes = offer(partial(_fixed_signature, function, types, trace, probe))
    if fixes and len(function.shapes_seen) == 1:
        fixes += offer(partial(_also_unrolled, fixes[0], function, trace, probe))
    return Finding(
        rule="unknown-dimension",
        family="loop",
        severity="error",
        message=f"tfcompile needs fixed shapes for `{function.name}`",
        explanation=f"Its signature leaves {listing(axes)} unknown"
        + (f", and so the shape of result {listing(map(str, results))}." if results else ".")
        + " Call it once here with the shapes to export, and a fix can use them." * (not fixes),
        location=found[0].location(found[1])
        if found
        else innermost((), trace, function).location(),
        fixes=fixes,
        predicted=True,
        function=function.key,
        marks=tuple(
            Mark("fault", NodeRef(graph.key, a.placeholder), "unknown size") for a, _ in open_
        ),
    )


def _open_outputs(function: Function, trace: Trace, probe: Probe) -> Iterator[Finding]:
    graph = probe.graph(function.key)
    padded = padded_tensors(graph)
    for index, port in enumerate(graph.outputs):
        if port.node in padded:
            node = NodeRef(graph.key, padded[port.node])
            subject, location, _, _ = place_of(node, function, trace, probe)
            yield Finding(
                rule="unknown-dimension",
                family="xla",
                severity="warning",
                message=f"The size of result {index} of `{function.name}` depends on the data",
                explanation=f"It comes from {subject}. tfcompile gives that result a buffer of its "
                "largest size. Return a fixed-size tensor and a count instead.",
                location=location,
                predicted=True,
                function=function.key,
                marks=(Mark("fault", node, "sized by the data"),),
            )


def _fixed_signature(
    function: Function, types: Sequence[TensorType], trace: Trace, probe: Probe
) -> Fix | None:
    found = wrapping_call(function.definition, trace, compiles=False)
    if (
        not found
        or not function.shapes_seen
        or any(a.parameter is None for a in function.arguments)
    ):
        return None
    syntax, call = found
    tf, edits = names.tensorflow(syntax, probe)
    shapes = [
        tuple(
            max(size or 0 for size in sizes)
            for sizes in zip(*(s or () for s in seen), strict=False)
        )
        for seen in zip(*function.shapes_seen, strict=True)
    ]
    specs = (
        f"{tf}.TensorSpec({shape}, {tf}.{t.dtype})" for shape, t in zip(shapes, types, strict=True)
    )
    signature = f"[{', '.join(specs)}]"
    given = keyword(call, "input_signature")
    if len(function.shapes_seen) == 1 and given and "name" not in syntax.text(given):
        effect = "The function then takes only these shapes, and gives the same results on them."
        edits += rewrite.set_keyword(syntax, call, "input_signature", signature)
        return Fix(
            "Fix the signature to the shapes that it was called with",
            "review",
            effect,
            tuple(edits),
        )
    statement = syntax.statement_of(call)
    if isinstance(statement, DEFINITIONS) and syntax.parent(statement) is syntax.tree:
        name: str | None = statement.name
    else:
        name = dotted(statement.targets[0]) if isinstance(statement, ast.Assign) else None
    if name is None or syntax.source != trace.cell:
        return None
    twin = names.unused(syntax, f"{name.rpartition('.')[2]}_for_export")
    lines = [
        "",
        f"{twin} = {tf}.function(",
        f"    {name}.python_function, input_signature={signature}",
        ").get_concrete_function()",
    ]
    return Fix(
        f"Add `{twin}`, at the maximum length",
        "review",
        f"`{name}` is unchanged. Export `{twin}`, which takes only the largest shapes seen. "
        "Shorter inputs must be padded for it, which changes the results unless they are masked.",
        (*edits, rewrite.insert_after(syntax, statement, lines)),
    )


def _also_unrolled(signature: Fix, function: Function, trace: Trace, probe: Probe) -> Fix | None:
    longest = max(
        (size or 0 for shape in function.shapes_seen[0] for size in (shape or ())[1:2]), default=0
    )
    calls = [
        replace(c, steps=longest)
        for c in trace.layer_calls
        if c.function == function.key and c.layer.stock_rnn
    ]
    if not calls or (unrolled := recurrent.unrolled(calls, trace, probe)) is None:
        return None
    edits = (*signature.edits, *unrolled.edits)
    return replace(unrolled, title="Fix the signature, and unroll the loop", edits=edits)
