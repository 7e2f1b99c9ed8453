"""XLA refuses a function, or crashes on it, for a reason that no other rule knows.

Most often a size is not known when XLA compiles; the finding then says where it comes from. Any
other refusal is given in XLA's own words, on the line that made the op that it names. Graphs that
the cell did not compile are tried in a worker process, and so is the one shape of graph that is
known to crash XLA, so a crash is a finding and the kernel lives.

## Broken

```python
import tensorflow as tf

@tf.function(jit_compile=True)
def drop_start(frames):
    width = tf.random.uniform((), 1, 3, dtype=tf.int32)
    keep = tf.concat([tf.zeros([width]), tf.ones([4 - width])], axis=0)  # a random mask
    return frames * keep

result = drop_start(tf.zeros(4))
```

## Fixed

```python
import tensorflow as tf

@tf.function
def drop_start(frames):
    @tf.function(jit_compile=True)
    def compiled():
        width = tf.random.uniform((), 1, 3, dtype=tf.int32)
        return width

    width = compiled()
    keep = tf.concat([tf.zeros([width]), tf.ones([4 - width])], axis=0)  # a random mask

    @tf.function(jit_compile=True)
    def compiled_2():
        return frames * keep

    return compiled_2()

result = drop_start(tf.zeros(4))
```

## Fix safety

The split of `unsupported-op`. It is `review` here, because the function draws random numbers.

## By hand

Give the op sizes that are known when it is compiled, or run it outside the compiled function.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.graph import LOOP_OPS, Graph, Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import innermost
from tfdebug_ext.rules.support.compilations import compilations
from tfdebug_ext.rules.support.goals import offer
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.support.split import outside_xla
from tfdebug_ext.rules.support.tensor_lists import growing_arrays


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        function, blocker = compilation.function, compilation.blocker("other", "constant", "abort")
        if blocker is None or any(growing_arrays(function, compilation.graph, probe)):
            continue
        subject, location = f"`{compilation.name}`", innermost((), trace, function).location()
        words, story, op = f"XLA says: {blocker.message}", [], ""
        if node := blocker.node:
            subject, location, _, _ = place_of(node, function, trace, probe)
            op = compilation.graph.node(node).op
        if blocker.kind == "constant" and node:
            words = (
                f"XLA must know the sizes and axes that `{op}` is given when it compiles, and here "
                "one is known only when the function runs. Use a fixed maximum size, and a mask."
            )
            if source := _run_time_source(node, blocker.message, compilation.graph):
                found = place_of(source, function, trace, probe)
                story = (
                    [Step(f"the value comes from {found.subject}", found.location)]
                    if found.origin.stack
                    else []
                )
        elif blocker.kind == "abort":
            words = f"XLA crashes on it, which would end the kernel: {blocker.message}"
        finding = Finding(
            rule="compile-error",
            family="loop" if op in LOOP_OPS or "TensorList" in op + blocker.message else "xla",
            severity=compilation.severity,
            message=f"XLA cannot compile {subject}",
            explanation=f"{compilation.why}. {words}",
            location=location,
            story=tuple(story),
            predicted=compilation.predicted,
            function=function.key,
            marks=(Mark("unsupported", node, location.brief),) if node else (),
            explains=compilation.met(blocker),
        )
        yield offer(finding, node and outside_xla([node], compilation, trace, probe))


def _run_time_source(node: NodeRef, message: str, graph: Graph) -> NodeRef | None:
    """Returns the nearest random draw or variable behind the input that XLA's message names."""
    slot, inputs = re.search(r"Input (\d+) to node", message), graph.node(node).inputs
    named = (port.node for port in (inputs[int(slot[1]) :][:1] if slot else inputs))
    behind = graph.parts[node.graph].ancestors(named, stop=lambda each: each.op == "Shape")
    return next((NodeRef(node.graph, each.name) for each in behind if each.stateful), None)
