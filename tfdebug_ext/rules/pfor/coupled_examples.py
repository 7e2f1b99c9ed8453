"""`batch_jacobian` is taken across examples that depend on each other, and is wrong.

It assumes that row `i` of the target depends only on row `i` of the source. Where batch
normalization in training mode, or any sum over the batch, mixes the rows, it silently adds up the
effects on all of them. The rule replays the backward pass from some examples alone, and speaks only
if that gradient reaches another example.

## Broken

```python
import tensorflow as tf

x = tf.reshape(tf.range(8.0), (4, 2))
with tf.GradientTape() as tape:
    tape.watch(x)
    y = x - tf.reduce_mean(x, axis=0)  # centre the batch
result = tape.batch_jacobian(y, x)
```

## Fixed

```python
import tensorflow as tf

x = tf.reshape(tf.range(8.0), (4, 2))
with tf.GradientTape() as tape:
    tape.watch(x)
    y = x - tf.reduce_mean(x, axis=0)  # centre the batch
result = tf.einsum("bibj->bij", tape.jacobian(y, x))
```

## Fix safety

`review`: the result becomes each example's true jacobian in its own input, and the memory grows
with the square of the batch. Where the line passes `training=True`, another fix is inference mode,
which is another function of the input. That comes first, except in a training step.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import constant, keyword, last_name, syntax_of
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Stack
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.rules.support import pfor_calls as calls
from tfdebug_ext.rules.support.common import OPTIMIZER_STEPS, offer

_LEARNING = (*OPTIMIZER_STEPS, "trainable_variables", "trainable_weights")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for call in probe.pfor.calls():
        if call.api != "batch_jacobian" or call.failed or call.function not in trace.by_key:
            continue
        if not (coupling := probe.pfor.coupling(call.key)) or not coupling.coupled:
            continue
        node, location = coupling.node, calls.locate(call, trace, probe)
        stack = probe.pfor.origin(node).stack if node else ()
        story = [Step("the examples meet here", frame.location()) for frame in stack[-1:]]
        ways = (partial(_diagonal, call, probe), partial(_inference, stack))
        yield Finding(
            rule="coupled-examples",
            family="pfor",
            severity="error",
            message="`batch_jacobian` is wrong here, because the examples depend on each other",
            explanation="One example's outputs have a gradient in another example's inputs, as "
            "under batch normalization in training mode. `batch_jacobian` adds those terms to "
            "each example's own.",
            location=location,
            story=tuple(step for step in story if stack[-1:] != call.stack[-1:]),
            fixes=offer(*(ways if _trains(call) else ways[::-1])),
            function=call.function,
            marks=(Mark("fault", node, location.brief),) if node else (),
        )


def _trains(call: Call) -> bool:
    """Does code around the jacobian take a gradient in the weights, or step an optimizer?"""
    for frame in call.stack:
        syntax = syntax_of(frame.source)
        statement = syntax.statement_at(frame.line)
        scope = syntax.scope_of(statement) if statement else syntax.tree
        if any(last_name(node) in _LEARNING for node in ast.walk(scope)):
            return True
    return False


def _diagonal(call: Call, probe: Probe) -> Fix | None:
    (syntax, node), (target, source) = calls.in_source(call, probe), call.shapes
    if not target or not source or not isinstance(node.func, ast.Attribute):
        return None
    if keyword(node, "source") or len(target) + len(source) > 8:
        return None
    outputs = "ijklmn"[: len(target) - 1]
    inputs = "ijklmnopqrst"[len(outputs) :][: len(source) - 1]
    tf, imports = names.tensorflow(syntax, probe)
    whole = f'{tf}.einsum("b{outputs}b{inputs}->b{outputs}{inputs}", '
    method = f"{whole}{syntax.text(node.func.value)}.jacobian"
    return Fix(
        "Take each example's own block of the whole jacobian",
        "review",
        "The same shape, with each example's true jacobian in its own input. The memory grows with "
        "the square of the batch.",
        (
            *imports,
            rewrite.replace(syntax, node.func, method),
            *rewrite.wrap(syntax, node, "", ")"),
        ),
    )


def _inference(stack: Stack) -> Fix | None:
    for frame in reversed(stack):
        syntax = syntax_of(frame.source)
        given = [k for call in syntax.calls_at(frame.line) if (k := keyword(call, "training"))]
        if given and all(constant(k.value) is True for k in given):
            return Fix(
                "Call the model with `training=False`",
                "review",
                "Batch normalization then uses its moving averages, and dropout is off.",
                tuple(rewrite.replace(syntax, k.value, "False") for k in given),
            )
    return None
