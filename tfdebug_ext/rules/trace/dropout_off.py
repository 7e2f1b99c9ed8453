"""A training step runs its model in inference mode, because nobody passed `training=True`.

Dropout is then off, and batch normalization never updates its statistics.
`fit` passes it for you; a step of your own must. The rule speaks only where a gradient through the
call updates that same model's weights. A GAN's other network, a teacher, a frozen backbone, a
saliency map and any call for which you wrote `training=False` are no alarm.

## Broken

```python
import keras
import tensorflow as tf

model = keras.Sequential([keras.Input((3,)), keras.layers.Dropout(0.5), keras.layers.Dense(1)])
optimizer = keras.optimizers.SGD()

@tf.function
def train_step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(x) ** 2)  # towards zero
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss

result = train_step(tf.ones((2, 3)))
```

## Fixed

```python
import keras
import tensorflow as tf

model = keras.Sequential([keras.Input((3,)), keras.layers.Dropout(0.5), keras.layers.Dense(1)])
optimizer = keras.optimizers.SGD()

@tf.function
def train_step(x):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(x, training=True) ** 2)  # towards zero
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return loss

result = train_step(tf.ones((2, 3)))
```

## Fix safety

`review`: dropout is on from then on, and batch normalization in the same model starts to use and
update batch statistics. A helper between the tape and the model gets a `training` parameter, so
its other callers keep inference mode.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import (
    Definition,
    Syntax,
    constant,
    find,
    keyword,
    last_name,
    parameters,
    syntax_of,
)
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame, Stack
from tfdebug_ext.model.trace import LayerCall, Trace
from tfdebug_ext.rules.support.common import inside, layer_call, listing, offer, point


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    by_call: dict[int, list[LayerCall]] = defaultdict(list)
    for call in trace.layer_calls:
        off = (
            (call.layer.has_dropout or call.layer.normalizes)
            and not call.training
            and not call.also_trains
        )
        if (
            off
            and call.layer.trainable
            and call.learns
            and not any(map(_is_deliberate, call.chain))
        ):
            by_call[call.chain[0].key].append(call)
    for calls in by_call.values():
        outer = calls[0].chain[0]
        if not (stack := inside(outer.stack, trace.by_key[outer.function])):
            continue
        location = point(stack[-1], layer_call(stack[-1], probe, outer.key))
        drops = [call for call in calls if call.layer.has_dropout]
        calls = drops or calls
        layers = listing(f"`{call.layer.name}`" for call in calls[:4]) + " (and more)" * (
            len(calls) > 4
        )
        outcome = (
            f"nothing is dropped in {layers}" if drops else f"no statistics are learnt in {layers}"
        )
        yield Finding(
            rule="dropout-off",
            family="trace",
            severity="error",
            message="Dropout is off while this model trains"
            if drops
            else "Batch normalization is in inference mode while this model trains",
            explanation=f"The gradient of this call updates the model, but it never gets "
            f"`training=True`, so {outcome}. If you mean that, write "
            "`training=False`.",
            location=location,
            fixes=offer(partial(_pass_training, outer, stack, probe)),
            function=outer.function,
            marks=tuple(
                Mark("fault", call.node, "dropout off" if drops else "inference mode")
                for call in calls
                if call.node
            ),
        )


def _is_deliberate(call: LayerCall) -> bool:
    """A False that is only a `call` method's default, handed on, is nobody's decision."""
    if call.training is not False or call.parent is None:
        return call.training is False
    if not (frames := call.stack[len(call.parent.stack) :]):
        # Keras made the call, as recorded when the model was built.
        return not call.layer.training_defaults_to_false
    return not call.parent.layer.training_defaults_to_false or any(
        (given := keyword(site, "training")) and constant(given.value) is False
        for frame in frames
        for site in syntax_of(frame.source).calls_at(frame.line)
    )


def _under_tape(syntax: Syntax, node: ast.AST, probe: Probe) -> bool:
    return any(
        names.is_call_of(syntax, item.context_expr, probe, "tensorflow", "GradientTape")
        or "tape" in (last_name(item.context_expr) or "").lower()
        for block in syntax.enclosing(node)
        if isinstance(block, ast.With)
        for item in block.items
    )


def _caller(function: Definition, frames: list[Frame]) -> tuple[Frame, ast.Call]:
    """Take from `frames` the one that called the function."""
    while frames:
        frame = frames.pop()
        calls = syntax_of(frame.source).calls_at(frame.line)
        matching = [call for call in calls if last_name(call.func) == function.name]
        if not matching and function.name == "__call__" and frame.function != "__call__":
            matching = [
                call for call in calls if not any(isinstance(a, ast.Call) for a in call.args)
            ]
        if len(matching) == 1:
            return frame, matching[0]
    raise CannotEdit("the way from the tape to the model is not clear")


def _decides_the_update(function: Definition, name: str) -> bool:
    tests = (node for node in find(function, ast.If) if last_name(node.test) == name)
    calls = (call for test in tests for part in test.body for call in find(part, ast.Call))
    return any(last_name(call.func) in ("gradient", "apply", "apply_gradients") for call in calls)


def _pass_training(outer: LayerCall, stack: Stack, probe: Probe) -> Fix | None:
    *frames, frame = stack
    call = layer_call(frame, probe, outer.key)
    edits: list[Edit] = []
    while call is not None:
        syntax = syntax_of(frame.source)
        function = syntax.function_of(call)
        if function is None or any(given.arg is None for given in call.keywords):
            return None
        taken = parameters(function)
        if _under_tape(syntax, call, probe):
            # A step that serves evaluation too says which it is doing.
            value = next(
                (
                    name
                    for name in taken
                    if name in ("training", "is_training") or _decides_the_update(function, name)
                ),
                "True",
            )
            edits += rewrite.set_keyword(syntax, call, "training", value)
            return Fix(
                "Pass `training=True` in the training step",
                "review",
                "Dropout and batch normalization are in training mode while the model "
                "trains, so the losses change. "
                "Other calls stay as they are.",
                tuple(edits),
            )
        if not keyword(call, "training"):
            edits += rewrite.set_keyword(syntax, call, "training", "training")
        if "training" not in taken:
            edits.append(rewrite.add_parameter(syntax, function, "training=False"))
        frame, call = _caller(function, frames)
        if "training" in taken and len(call.args) > taken.index("training") - (taken[0] == "self"):
            break  # It is passed by position, and so was chosen.
    return None
