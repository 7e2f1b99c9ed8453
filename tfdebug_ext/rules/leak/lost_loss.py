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

## By hand

Take `@tf.function` off the layer's `call`, and put it on the training step.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import symbols, syntax, wrappers
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support import evidence, state
from tfdebug_ext.rules.support.goals import offer, program_of


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for body in probe.python.bodies():
        if (function := trace.by_key.get(body.function)) is None or trace.foreign_uses:
            continue  # Where it fails, `leaked-tensor` tells the story.
        program, code = program_of(trace, probe), evidence.code_of(body)
        readers = [
            f for f in code if "losses" in map(syntax.last_name, syntax.find(f, ast.Attribute))
        ]
        if not readers and function.name not in ("fit", "evaluate", "train_on_batch"):
            continue
        for method in (f for f in code if syntax.name_of(f) == "call" and f not in readers):
            is_traced = any(wrapper.is_decorator for wrapper in wrappers.wrappers(program, method))
            ran = is_traced and evidence.ops_of(probe.python.lines(body.function), method)
            for call in syntax.find(method, ast.Call):
                if ran and symbols.is_method_call(call, "add_loss"):
                    finding = Finding(
                        rule="lost-loss",
                        family="leak",
                        severity="error",
                        message="This term never reaches the loss",
                        explanation="The method is a `tf.function` of its own, so the term belongs "
                        "to its graph, and is added only while that is traced.",
                        location=syntax.location(call),
                        function=function.key,
                    )
                    yield offer(finding, partial(state.without_its_own_graph, program, method))
