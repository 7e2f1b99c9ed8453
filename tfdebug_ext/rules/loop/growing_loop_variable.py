"""A variable of a compiled loop changes its shape from pass to pass.

XLA gives a loop fixed buffers, so `shape_invariants` does not help. Appending with `tf.concat`, as
decoders do, is the usual cause.

## Broken

```python
import tensorflow as tf

@tf.function(jit_compile=True)
def generate(tokens):
    for _ in tf.range(3):
        tf.autograph.experimental.set_loop_options(
            shape_invariants=[(tokens, tf.TensorShape([None]))]
        )
        tokens = tf.concat([tokens, tokens[-1:] + 1], axis=0)  # one more
    return tokens

result = generate(tf.constant([1]))
```

## Fixed

```python
import tensorflow as tf

@tf.function(jit_compile=True)
def generate(tokens):
    for _ in range(3):
        tokens = tf.concat([tokens, tokens[-1:] + 1], axis=0)  # one more
    return tokens

result = generate(tf.constant([1]))
```

## Fix safety

`safe`: a loop of up to 64 passes, whose count is a Python number and which has no `break`, is
unrolled. Any other loop moves outside XLA, as under `unsupported-op`. To keep a long loop compiled,
write into a buffer of the maximum length.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import constant, find, names_in, syntax_of
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import innermost, offer
from tfdebug_ext.rules.support.compilations import Compilation, compilations
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.support.tensor_lists import growing_arrays
from tfdebug_ext.rules.xla.split import outside_xla

MAX_PASSES = 64


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        blocker, function = compilation.blocker("growing"), compilation.function
        if (
            not blocker
            or not blocker.node
            or any(growing_arrays(function, compilation.graph, probe))
        ):
            continue
        header = innermost(probe.origin(blocker.node).stack, trace, function)
        node = _grower(blocker.node, compilation) or blocker.node
        location = place_of(node, function, trace, probe).location
        fixes = offer(partial(_unroll, header, blocker.node, compilation, probe))
        yield Finding(
            rule="growing-loop-variable",
            family="loop",
            severity=compilation.severity,
            message="XLA needs each loop variable to keep its shape",
            explanation=f"{compilation.why}, and this value has another shape at the end of a pass "
            "than at its start.",
            location=location,
            fixes=fixes or offer(partial(outside_xla, [blocker.node], compilation, trace, probe)),
            predicted=compilation.predicted,
            function=function.key,
            marks=(Mark("fault", node, f"changes shape: {location.brief}"),),
            explains=compilation.met(blocker),
        )


def _grower(loop: NodeRef, compilation: Compilation) -> NodeRef | None:
    """The op that gives a loop variable of unknown size its next value."""
    for body in (body.graph for body in compilation.graph.node(loop).bodies[-1:]):
        for port in body.outputs:
            node = body.by_name[port.node]
            shape = node.outputs[port.slot].shape
            while node.op == "Identity":
                node = body.by_name[node.inputs[0].node]
            if node.op in ("ConcatV2", "Pad", "StridedSlice") and (shape is None or None in shape):
                return NodeRef(body.key, node.name)
    return None


def _unroll(frame: Frame, node: NodeRef, compilation: Compilation, probe: Probe) -> Fix | None:
    syntax = syntax_of(frame.source)
    loop = syntax.statement_at(frame.line)
    if not isinstance(loop, ast.For) or not isinstance(loop.iter, ast.Call):
        return None
    bound = compilation.graph.node(node).inputs[1]
    passes = probe.values(compilation.function.key, NodeRef(node.graph, bound.node), bound.slot)
    leaves = any(isinstance(n, ast.Break | ast.Continue | ast.Return) for n in ast.walk(loop))
    if leaves or not passes or not isinstance(passes[0], int) or not 0 <= passes[0] <= MAX_PASSES:
        return None
    is_range = names.is_call_of(syntax, loop.iter, probe, "tensorflow", "range")
    symbols = (names.resolve(syntax, argument, probe) for argument in loop.iter.args)
    numbers = (
        type(constant(argument)) is int or (symbol is not None and symbol.is_a("builtins", "int"))
        for argument, symbol in zip(loop.iter.args, symbols, strict=True)
    )
    if not is_range or loop.iter.keywords or not all(numbers):
        return None
    options = [
        s for s in loop.body[:1] if "set_loop_options" in syntax.text(s) and find(s, ast.Call)
    ]
    if any(k.arg != "shape_invariants" for s in options for k in find(s, ast.Call)[0].keywords):
        return None  # `maximum_iterations` may end the loop sooner.
    counted = names_in(loop.target) & {name for s in loop.body for name in names_in(s)}
    return Fix(
        f"Unroll the {passes[0]} passes with Python's `range`",
        "review" if counted else "safe",
        "The same results: each pass gets ops of its own, with their own shapes."
        + " The loop's counter becomes a Python number." * bool(counted),
        (
            rewrite.replace(syntax, loop.iter.func, "range"),
            *(rewrite.remove_statement(syntax, statement) for statement in options),
        ),
    )
