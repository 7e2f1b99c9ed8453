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
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import (
    Syntax,
    constant,
    dotted,
    find,
    names_in,
    parameters,
    stores,
    syntax_of,
)
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.loop import counting
from tfdebug_ext.rules.support.common import innermost, offer, point
from tfdebug_ext.rules.support.compilations import compilations


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        for blocker in (*compilation.blockers, *compilation.unconfirmed):
            if blocker.kind != "unbounded" or blocker.node is None:
                continue
            node = _loop_of(blocker.node, compilation.graph)
            frame = innermost(probe.origin(node).stack, trace, compilation.function)
            syntax = syntax_of(frame.source)
            statement = syntax.statement_at(frame.line)
            loop: ast.While | ast.Call | None = counting.while_loop_call(syntax, frame.line, probe)
            if loop is None and isinstance(statement, ast.While):
                loop = statement
            fixes = offer(partial(_bound, syntax, loop, probe)) if loop else ()
            location = point(frame, loop)
            confirmed = blocker in compilation.blockers
            yield Finding(
                rule="unbounded-loop",
                family="loop",
                severity=compilation.severity if confirmed else "warning",
                message="XLA needs a bound on this loop to take its gradient",
                explanation=f"{compilation.why}. The gradient needs the values of every "
                "step, and XLA must know beforehand how many steps to make room for."
                + ("" if fixes else " Give the loop a `maximum_iterations` that it never needs."),
                location=location,
                fixes=fixes,
                predicted=compilation.predicted,
                function=compilation.function.key,
                marks=(Mark("fault", node, f"no bound: {location.brief}"),),
                explains=compilation.met(blocker) if confirmed else (),
            )


def _loop_of(saved: NodeRef, graph: Graph) -> NodeRef:
    """The loop that fills a list."""
    for node in graph.parts[saved.graph].nodes:
        if "While" in node.op and any(port.node == saved.name for port in node.inputs):
            return NodeRef(saved.graph, node.name)
    return saved


def _bound(syntax: Syntax, loop: ast.While | ast.Call, probe: Probe) -> Fix | None:
    tf, edits = names.tensorflow(syntax, probe)
    count = counting.count_of(syntax, loop, probe)
    bound = count.limit_text(tf) if count else None
    if count and (bound is None or not (bound.isdigit() or "shape" in bound)):
        bound = _indexed_length(syntax, count, tf) or bound
    proven = bound is not None
    if (bound := bound or _steps_of_a_clock(syntax, loop, tf)) is None:
        return None
    if isinstance(loop, ast.Call):
        edits += rewrite.set_keyword(syntax, loop, "maximum_iterations", bound)
    else:
        first = getattr(loop.body[0], "value", None)
        if isinstance(first, ast.Call) and syntax.text(first.func).endswith("set_loop_options"):
            edits += rewrite.set_keyword(syntax, first, "maximum_iterations", bound)
        else:
            line = f"{tf}.autograph.experimental.set_loop_options(maximum_iterations={bound})"
            edits.append(rewrite.insert_before(syntax, loop.body[0], [line]))
    return Fix(
        f"Bound the loop by `{bound}`",
        "safe" if proven else "review",
        "The same results: the loop could never take more steps than that."
        if proven
        else "The same results, provided that the step is positive and that the clock's rounding "
        "loses less than 1% of it.",
        tuple(edits),
    )


def _steps_of_a_clock(syntax: Syntax, loop: ast.While | ast.Call, tf: str) -> str | None:
    """For `while t < end: t += dt`, where `t` starts at 0 or more."""
    test = loop.test if isinstance(loop, ast.While) else None
    if not isinstance(test, ast.Compare) or not isinstance(test.ops[0], ast.Lt | ast.LtE):
        return None
    clock = test.left.id if isinstance(test.left, ast.Name) else ""
    changes = [syntax.statement_of(name) for name in stores(loop, clock)]
    tick = changes[0] if len(changes) == 1 and syntax.parent(changes[0]) is loop else None
    step = tick.value if isinstance(tick, ast.AugAssign) and isinstance(tick.op, ast.Add) else None
    if isinstance(tick, ast.Assign) and isinstance(sum_ := tick.value, ast.BinOp):
        step = sum_.right if isinstance(sum_.op, ast.Add) and dotted(sum_.left) == clock else None
    start = counting.latest_value(syntax, clock, loop)
    start = start.args[0] if isinstance(start, ast.Call) and start.args else start
    if step is None or not isinstance(constant(start), int | float) or find(loop, ast.Continue):
        return None
    parts = [test.comparators[0], step]
    if not all(isinstance(p, ast.Constant) or dotted(p) for p in parts) or any(
        stores(loop, name) for part in parts for name in names_in(part)
    ):
        return None
    return f"{tf}.cast(1.01 * {' / '.join(map(syntax.text, parts))}, {tf}.int32) + 2"


def _indexed_length(syntax: Syntax, count: counting.Count, tf: str) -> str | None:
    """`tf.shape(x)[1]` for a body that reads `x[:, t]` on every pass, and would fail past it."""
    own = parameters(count.body) if isinstance(count.body, ast.FunctionDef | ast.Lambda) else []
    for item in find(count.body, ast.Subscript):
        name = dotted(item.value)
        root = (name or "").partition(".")[0]
        if not name or root in own or stores(count.body, root):
            continue
        if counting.always_runs(syntax, item, count.body) and not _may_leave_before(item, count):
            indices = item.slice.elts if isinstance(item.slice, ast.Tuple) else [item.slice]
            for axis, index in enumerate(indices):
                if counting.offset(index, count.counter) is not None:
                    return f"{tf}.shape({name})[{axis}]"
                if not isinstance(index, ast.Slice) and type(constant(index)) is not int:
                    break
    return None


def _may_leave_before(item: ast.Subscript, count: counting.Count) -> bool:
    return any(leave.lineno < item.lineno for leave in find(count.body, ast.Break))
