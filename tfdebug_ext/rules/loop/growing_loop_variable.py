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
unrolled. That is `review` where the loop reads its counter, or its Python has an effect. Any other
loop moves outside XLA, as under `unsupported-op`.

## By hand

Write into a buffer of the maximum length, and keep a count of what is filled.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import loops
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import loop_options
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.common import innermost, input_values
from tfdebug_ext.rules.support.compilations import Compilation, compilations
from tfdebug_ext.rules.support.goals import first, offer, program_of
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.support.split import outside_xla
from tfdebug_ext.rules.support.tensor_lists import growing_arrays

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
        unroll = partial(_unroll, header, blocker.node, compilation, trace, probe)
        finding = Finding(
            rule="growing-loop-variable",
            family="loop",
            severity=compilation.severity,
            message="XLA needs each loop variable to keep its shape",
            explanation=f"{compilation.why}, and this value has another shape at the end of a pass "
            "than at its start.",
            location=location,
            predicted=compilation.predicted,
            function=function.key,
            marks=(Mark("fault", node, f"changes shape: {location.brief}"),),
            explains=compilation.met(blocker),
        )
        yield offer(finding, first(unroll, outside_xla([blocker.node], compilation, trace, probe)))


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


def _unroll(
    frame: Frame, node: NodeRef, compilation: Compilation, trace: Trace, probe: Probe
) -> Fix:
    passes = input_values(compilation.function, node, 1, probe)
    if not passes or not isinstance(passes[0], int) or not 0 <= passes[0] <= MAX_PASSES:
        raise Refusal(f"the loop may make more than {MAX_PASSES} passes, too many to unroll")
    patch = Patch(program_of(trace, probe))
    loop_options.unroll(patch, loops.loop_at(patch.program, frame))
    return patch.fix(
        f"Unroll the {passes[0]} passes with Python's `range`",
        "The same results: each pass gets ops of its own, with their own shapes.",
        exact=True,
    )
