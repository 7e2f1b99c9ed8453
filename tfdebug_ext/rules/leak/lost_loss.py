"""A layer calls `add_loss` inside a `tf.function` of its own, so the step never gets the term.

The term belongs to the inner graph. A step that makes the inner trace fails with "out of scope".
One that finds the trace already made trains without the term, and says nothing.

## Broken

```python
import keras
import tensorflow as tf

class Penalized(keras.layers.Layer):
    @tf.function
    def call(self, x):
        self.add_loss(tf.reduce_sum(x**2))  # keep it small
        return x

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1), Penalized()])
model.compile("sgd", "mse")
result = model.fit(tf.ones((2, 2)), tf.ones((2, 1)), verbose=0).history["loss"]
```

## Fixed

```python
import keras
import tensorflow as tf

class Penalized(keras.layers.Layer):
    def call(self, x):
        self.add_loss(tf.reduce_sum(x**2))  # keep it small
        return x

model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1), Penalized()])
model.compile("sgd", "mse")
result = model.fit(tf.ones((2, 2)), tf.ones((2, 1)), verbose=0).history["loss"]
```

## Fix safety

`review`: the layer is traced as part of the step, and the term counts from then on.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits.syntax import dotted, find, last_name
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.leak import results
from tfdebug_ext.rules.support.common import offer
from tfdebug_ext.rules.trace import evidence


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for body in probe.python.bodies():
        if (function := trace.by_key.get(body.function)) is None or trace.foreign_uses:
            continue  # Where it fails, `leaked-tensor` tells the story.
        code = {frame: evidence.placed(frame) for frame in (Frame(*at) for at in body.definitions)}
        readers = {
            definition
            for _, definition in code.values()
            if definition and any(node.attr == "losses" for node in find(definition, ast.Attribute))
        }
        if not readers and function.name not in ("fit", "evaluate", "train_on_batch"):
            continue
        for frame, (syntax, definition) in code.items():
            decorators = getattr(definition, "decorator_list", ())
            is_traced = any(last_name(getattr(d, "func", d)) == "function" for d in decorators)
            if not is_traced or definition in readers or getattr(definition, "name", "") != "call":
                continue
            for call in find(definition, ast.Call) if definition else ():
                if dotted(call.func) == "self.add_loss" and _made_ops(
                    call, frame, body.function, probe
                ):
                    yield Finding(
                        rule="lost-loss",
                        family="leak",
                        severity="error",
                        message="This term never reaches the loss",
                        explanation="The method is a `tf.function` of its own, so the term belongs "
                        "to its graph, and is added only while that is traced.",
                        location=syntax.location(call),
                        fixes=offer(partial(results.without_its_own_graph, frame)),
                        function=function.key,
                    )


def _made_ops(call: ast.Call, frame: Frame, function: int, probe: Probe) -> bool:
    syntax = evidence.placed(frame)[0]
    return bool(evidence.ops_of(syntax, probe.python.lines(function), syntax.scope_of(call)))
