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

## By hand

Export a function whose `input_signature` has every size, and pad shorter inputs for it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from tfdebug_ext.analysis import dataflow, syntax, wrappers
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark, NodeRef, TensorType
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.model.words import listing
from tfdebug_ext.refactor import tracing
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import recurrent, switches
from tfdebug_ext.rules.support.common import innermost, point
from tfdebug_ext.rules.support.goals import offer, program_of
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.xla.reads_padding import padded_tensors


def _is_open(kind: TensorType) -> bool:
    return kind.shape is None or None in kind.shape


def _types(function: Function, probe: Probe) -> list[TensorType]:
    nodes = probe.graph(function.key).by_name
    return [nodes[argument.placeholder].outputs[0] for argument in function.arguments]


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    if not trace.target_facts.ahead_of_time:
        return
    functions = [f for f in trace.samples if f.complete and (f.predicted or f.compiled)]
    fixed = {
        f.definition or f.wrapper for f in functions if not any(map(_is_open, _types(f, probe)))
    }
    for function in functions:
        if (function.definition or function.wrapper) not in fixed:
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
        f"{f'axis {axis}' if kind.shape else 'the rank'} of `{a.label}`"
        for a, kind in open_
        for axis, size in enumerate(kind.shape or (None,))
        if size is None
    ]
    results = [
        i for i, p in enumerate(graph.outputs) if _is_open(graph.by_name[p.node].outputs[p.slot])
    ]
    wrapper = switches.wrapper_at(program_of(trace, probe), function.definition)
    goal = partial(_fixed_signature, function, types, trace, probe)
    recurs = any(c.function == function.key and c.layer.stock_rnn for c in trace.layer_calls)
    finding = Finding(
        rule="unknown-dimension",
        family="loop",
        severity="error",
        message=f"tfcompile needs fixed shapes for `{function.name}`",
        explanation=f"Its signature leaves {listing(axes)} unknown"
        + (f", and so the shape of result {listing(map(str, results))}." if results else "."),
        location=point(innermost((), trace, function), wrapper.node if wrapper else None),
        predicted=True,
        function=function.key,
        marks=tuple(
            Mark("fault", NodeRef(graph.key, a.placeholder), "unknown size") for a, _ in open_
        ),
    )
    return offer(finding, goal, partial(goal, unrolls=True) if recurs else None)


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
    function: Function,
    kinds: Sequence[TensorType],
    trace: Trace,
    probe: Probe,
    unrolls: bool = False,
) -> Fix | None:
    if not function.shapes_seen:
        advice = "Call it once here with the shapes to export, and a fix can use them."
        raise Refusal(f"`{function.name}` has not been called", advice)
    if any(argument.parameter is None for argument in function.arguments):
        raise Refusal(f"`{function.name}` takes tensors inside lists or dicts")
    patch = Patch(program := program_of(trace, probe))
    defined = syntax.function_at(function.definition)
    wrapper = tracing.find_wrapper(patch, defined)
    shapes = [
        tuple(max(n or 0 for n in sizes) for sizes in zip(*(s or () for s in seen), strict=False))
        for seen in zip(*function.shapes_seen, strict=True)
    ]
    tf = patch.tf(wrapper.node)
    specs = (f"{tf}.TensorSpec({s}, {tf}.{k.dtype})" for s, k in zip(shapes, kinds, strict=True))
    signature = f"[{', '.join(specs)}]"
    given = wrappers.option(program, wrapper, "input_signature")
    is_named = given and "name" in syntax.text(dataflow.expression_for(program, given))
    if len(function.shapes_seen) == 1 and given and not is_named:
        tracing.set_option(patch, wrapper, "input_signature", signature)
        effect = "The function then takes only these shapes, and gives the same results on them."
        if not unrolls:
            return patch.fix("Fix the signature to the shapes that it was called with", effect)
        longest = max((size for shape in shapes for size in shape[1:2]), default=0)
        own = (c for c in trace.layer_calls if c.function == function.key and c.layer.stock_rnn)
        changes = recurrent.unroll(patch, [replace(c, steps=longest) for c in own], trace, probe)
        return patch.fix("Fix the signature, and unroll the loop", effect, layer_changes=changes)
    statement = syntax.statement_of(wrapper.node)
    bound = map(syntax.dotted, syntax.assigned_to(wrapper.node))
    name = getattr(statement, "name", None) or next(bound, None)
    if unrolls:
        return None
    if not name or syntax.parent(statement) is not syntax.tree_of(trace.cell):
        raise Refusal(f"`{function.name}` is not defined at the top of this cell")
    twin = patch.fresh(f"{name.rpartition('.')[2]}_for_export", statement)
    made = f"    {name}.python_function, input_signature={signature}"
    patch.insert_after(statement, "", f"{twin} = {tf}.function(", made, ").get_concrete_function()")
    return patch.fix(
        f"Add `{twin}`, at the maximum length",
        f"`{name}` is unchanged. Export `{twin}`, which takes only the largest shapes seen. "
        "Shorter inputs must be padded for it, which changes the results unless they are masked.",
    )
