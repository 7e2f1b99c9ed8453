"""A `KerasTensor` is given to a TensorFlow op.

What `keras.Input` and the layers on it return only describes a model. It is no tensor, not even a
graph's. An op on it must be wrapped in a layer. A loss or a layer that takes one from the notebook,
as a VAE's loss often takes `z_mean`, must get the value as an argument instead.

## Broken

```python
import keras
import tensorflow as tf

inputs = keras.Input((3,))
wave = tf.sin(inputs)  # a wave
result = keras.Model(inputs, wave).predict(tf.ones((1, 3)), verbose=0)
```

## Fixed

```python
import keras
import tensorflow as tf

inputs = keras.Input((3,))
wave = keras.layers.Lambda(lambda inputs: tf.sin(inputs))(inputs)  # a wave
result = keras.Model(inputs, wave).predict(tf.ones((1, 3)), verbose=0)
```

## Fix safety

`review`: the op runs in a `Lambda` layer. Keras loads a saved `Lambda` only with `safe_mode=False`.
A loss has no fix.

## By hand

Use `keras.ops`, or do the step in a layer's `call`. Add a loss with `add_loss` there, or make the
value an output.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import dataflow, scopes, symbols, syntax, types
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.syntax import Nodes
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.scenes import Scene, scenes

_REFUSED = (
    "KerasTensor cannot be used as input|You are passing KerasTensor|A KerasTensor is symbolic"
)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for scene in scenes(trace, probe, _REFUSED):
        if scene.failure.function is None:
            yield scene.finding(
                "keras-tensor",
                "A TensorFlow op is applied to a `KerasTensor`",
                "It only describes a model. Wrap the op in a layer, or use `keras.ops`.",
                goals=[partial(_in_a_layer, scene)],
            )
            continue
        held = _keras_tensors(scene.program, dataflow.feeding(scene.program, scene.statement))
        subject = f"`{held[0]}`" if held else "This value"
        yield scene.finding(
            "keras-tensor",
            f"{subject} is a `KerasTensor` from when the model was built",
            "It only describes the model, so a step cannot compute with it. Add the term with "
            "`add_loss` in a layer's `call`, or make the value an output of the model.",
            family="leak",
        )


def _keras_tensors(program: Program, code: Nodes) -> list[str]:
    seen = (
        (n, types.observed_values(program, n)) for n in syntax.chains(code) if scopes.is_read(n)
    )
    return [
        syntax.text(node) for node, values in seen if values and "KerasTensor" in values[-1].text
    ]


def _in_a_layer(scene: Scene) -> Fix | None:
    patch = Patch(program := scene.program)
    for call in scene.find(ast.Call):
        symbol, given = (
            symbols.symbol(program, call.func),
            dict.fromkeys(_keras_tensors(program, call)),
        )
        if not (symbol and symbol.package == "tensorflow" and given):
            continue
        inner = (symbols.symbol(program, other.func) for other in syntax.find(call, ast.Call))
        if any(other and "Layer" in other.classes for other in inner) or "." in "".join(given):
            raise Refusal(
                f"{syntax.brief(call)} holds a layer, or tensors with no name of their own"
            )
        keras, listed = (
            program.observed.module_alias("keras") or f"{patch.tf(call)}.keras",
            ", ".join(given),
        )
        opening, closing = f"lambda {listed}: ", f")({listed})"
        if len(given) > 1:
            opening, closing = f"lambda given: (lambda {listed}: ", f")(*given))([{listed}])"
        patch.wrap(call, f"{keras}.layers.Lambda({opening}", closing)
        return patch.fix(
            "Run the op in a `Lambda` layer",
            "Keras loads a saved `Lambda` only with `safe_mode=False`.",
        )
    return None
