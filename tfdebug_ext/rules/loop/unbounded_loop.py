"""A compiled function differentiates a loop that has no bound.

A loop saves each step's values for its gradient, and XLA must know how many steps to make room
for. `for ... in tf.range(n)` has a bound of its own; `while` and `tf.while_loop` do not.

## Broken

```python
import tensorflow as tf

decay = tf.Variable(0.5)

@tf.function(jit_compile=True)
def slope(signal, length):
    with tf.GradientTape() as tape:
        _, level = tf.while_loop(
            lambda t, _: t < length,
            lambda t, level: (t + 1, decay * level + signal[t]),  # one step
            (0, 0.0),
        )
    return tape.gradient(level, decay)

result = slope(tf.constant([1.0, 2.0, 3.0, 0.0]), tf.constant(3))
```

## Fixed

```python
import tensorflow as tf

decay = tf.Variable(0.5)

@tf.function(jit_compile=True)
def slope(signal, length):
    with tf.GradientTape() as tape:
        _, level = tf.while_loop(
            lambda t, _: t < length,
            lambda t, level: (t + 1, decay * level + signal[t]),  # one step
            (0, 0.0),
            maximum_iterations=tf.shape(signal)[0],
        )
    return tape.gradient(level, decay)

result = slope(tf.constant([1.0, 2.0, 3.0, 0.0]), tf.constant(3))
```

## Fix safety

`safe`, because it is offered only where the source proves the bound: a counter that rises on each
pass, and either indexes a tensor or is tested against a limit. The tensor's length comes first,
since XLA compiles again for each new value of a bound that is computed from data. A floating-point
clock, as in `while t < end: t += dt`, gets a bound with a margin, as `review`. A loop that runs
until it converges gets no fix: any bound could cut it short, so you must choose one.

## By hand

Give the loop a `maximum_iterations` that it never needs.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import dataflow, loops, syntax, types
from tfdebug_ext.analysis.loops import AnyLoop, Limit
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import loop_options
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.common import innermost, point
from tfdebug_ext.rules.support.compilations import compilations
from tfdebug_ext.rules.support.goals import offer, program_of


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        for blocker in (*compilation.blockers, *compilation.unconfirmed):
            if blocker.kind != "unbounded" or blocker.node is None:
                continue
            node = _loop_of(blocker.node, compilation.graph)
            frame = innermost(probe.origin(node).stack, trace, compilation.function)
            loop = loops.loop_at(program := program_of(trace, probe), frame)
            location = point(frame, loop)
            confirmed = blocker in compilation.blockers
            finding = Finding(
                rule="unbounded-loop",
                family="loop",
                severity=compilation.severity if confirmed else "warning",
                message="XLA needs a bound on this loop to take its gradient",
                explanation=f"{compilation.why}. The gradient needs the values of every "
                "step, and XLA must know beforehand how many steps to make room for.",
                location=location,
                predicted=compilation.predicted,
                function=compilation.function.key,
                marks=(Mark("fault", node, f"no bound: {location.brief}"),),
                explains=compilation.met(blocker) if confirmed else (),
            )
            yield offer(finding, partial(_bound, program, loop) if loop else None)


def _loop_of(saved: NodeRef, graph: Graph) -> NodeRef:
    """The loop that fills a list."""
    for node in graph.parts[saved.graph].nodes:
        if node.is_loop and any(port.node == saved.name for port in node.inputs):
            return NodeRef(saved.graph, node.name)
    return saved


def _bound(program: Program, loop: AnyLoop) -> Fix:
    patch, count = Patch(program), loops.count(program, loop)
    limit = count.limit if count else None
    if count and not (limit and _is_static(program, limit)):
        limit = next(loops.indexed_lengths(program, loop, count.counter), limit)
    bound = loop_options.limit_text(patch, limit) if limit else _steps_of_a_clock(patch, loop)
    loop_options.set_option(patch, loop, "maximum_iterations", bound)
    return patch.fix(
        f"Bound the loop by `{bound}`",
        "The same results: the loop could never take more steps than that."
        if limit
        else "The same results, provided that the step is positive and that the clock's rounding "
        "loses less than 1% of it.",
        exact=limit is not None,
    )


def _is_static(program: Program, limit: Limit) -> bool:
    """Does XLA know the limit from shapes alone, so that it need not compile for each value?"""
    value = types.value_of(program, limit.node)
    spelled = syntax.text(dataflow.expression_for(program, limit.node))
    return limit.measure == "length" or "shape" in spelled or bool(value and value.kind == "int")


def _steps_of_a_clock(patch: Patch, loop: AnyLoop) -> str:
    """For `while t < end: t += dt`, where `t` starts at 0 or more."""
    program, tf = patch.program, patch.tf(loop)
    for clock in loops.carried(program, loop):
        start, end = loops.number(program, clock.initial), loops.limit_of(program, loop, clock)
        steps = loops.addends(program, clock.final, clock.origin) or []
        steady = len(steps) == 1 and loops.is_invariant(program, loop, steps[0])
        if steady and start is not None and start >= 0 and end and end.measure == "value":
            parts = (end.node, steps[0])
            texts = (
                syntax.text(p) if syntax.dotted(p) or syntax.literal(p) else f"({syntax.text(p)})"
                for p in parts
            )
            return f"{tf}.cast(1.01 * {' / '.join(texts)}, {tf}.int32) + 2"
    raise Refusal("nothing in the code limits the loop's passes, and any bound could cut it short")
