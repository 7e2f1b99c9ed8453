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

## By hand

Take the whole `jacobian` and keep each example's own block, or call the model with
`training=False`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import arguments, scopes, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Stack
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.refactor import jacobians, replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import pfor_calls
from tfdebug_ext.rules.support.common import OPTIMIZER_STEPS
from tfdebug_ext.rules.support.goals import offer, program_of

_LEARNING = (*OPTIMIZER_STEPS, "trainable_variables", "trainable_weights")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for call in probe.pfor.calls():
        if call.api != "batch_jacobian" or call.failed or call.function not in trace.by_key:
            continue
        if not (coupling := probe.pfor.coupling(call.key)) or not coupling.coupled:
            continue
        node, location = coupling.node, pfor_calls.locate(call, trace, probe)
        stack = probe.pfor.origin(node).stack if node else ()
        story = [Step("the examples meet here", frame.location()) for frame in stack[-1:]]
        program = program_of(trace, probe)
        goals = (partial(_diagonal, program, call), partial(_inference, program, stack))
        finding = Finding(
            rule="coupled-examples",
            family="pfor",
            severity="error",
            message="`batch_jacobian` is wrong here, because the examples depend on each other",
            explanation="One example's outputs have a gradient in another example's inputs, as "
            "under batch normalization in training mode. `batch_jacobian` adds those terms to "
            "each example's own.",
            location=location,
            story=tuple(step for step in story if stack[-1:] != call.stack[-1:]),
            function=call.function,
            marks=(Mark("fault", node, location.brief),) if node else (),
        )
        yield offer(finding, *(goals if _trains(call) else goals[::-1]))


def _trains(call: Call) -> bool:
    """Does code around the jacobian take a gradient in the weights, or step an optimizer?"""
    around = map(scopes.running_scope, filter(None, map(syntax.statement_at, call.stack)))
    return any(syntax.last_name(node) in _LEARNING for node in syntax.walk(around))


def _diagonal(program: Program, call: Call) -> Fix:
    patch, node, (target, source) = Patch(program), pfor_calls.in_source(program, call), call.shapes
    if not target or not source or len(target) + len(source) > 8:
        raise Refusal("the rank of the jacobian is not known, or too high for `einsum`")
    outputs = "ijklmn"[: len(target) - 1]
    inputs = "ijklmnopqrst"[len(outputs) :][: len(source) - 1]
    jacobians.call_instead(patch, node, "jacobian")
    patch.wrap(node, f'{patch.tf(node)}.einsum("b{outputs}b{inputs}->b{outputs}{inputs}", ', ")")
    return patch.fix(
        "Take each example's own block of the whole jacobian",
        "The same shape, with each example's true jacobian in its own input. The memory grows with "
        "the square of the batch.",
    )


def _inference(program: Program, stack: Stack) -> Fix | None:
    patch = Patch(program)
    for frame in reversed(stack):
        given = {c: arguments.argument(program, c, "training") for c in syntax.calls_at(frame)}
        flags = {call: syntax.literal(flag) for call, flag in given.items() if flag}
        if flags and all(flag is True for flag in flags.values()):
            for call in flags:
                replace_call.set_argument(patch, call, "training", "False")
            return patch.fix(
                "Call the model with `training=False`",
                "Batch normalization then uses its moving averages, and dropout is off.",
            )
    return None
