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
A loss has no fix: add the term with `add_loss` in a layer, or make the value an output.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfdebug_ext.edits import names, rewrite, statements
from tfdebug_ext.edits.syntax import find
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import offer
from tfdebug_ext.rules.support.scenes import Scene, scenes

_REFUSED = (
    "KerasTensor cannot be used as input|You are passing KerasTensor|A KerasTensor is symbolic"
)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for scene in scenes(trace, probe, _REFUSED):
        fed = statements.feeding(scene.syntax, scene.statement)
        held = [
            name
            for s in fed
            for part in statements.header(s)
            for name in _keras_tensors(scene, part)
        ]
        if scene.failure.function is None:
            yield scene.finding(
                "keras-tensor",
                "A TensorFlow op is applied to a `KerasTensor`",
                "It only describes a model. Wrap the op in a layer, or use `keras.ops`.",
                fixes=offer(partial(_in_a_layer, scene)),
            )
            continue
        subject = f"`{held[0]}`" if held else "This value"
        finding = scene.finding(
            "keras-tensor",
            f"{subject} is a `KerasTensor` from when the model was built",
            "It only describes the model, so a step cannot compute with it. Add the term with "
            "`add_loss` in a layer's `call`, or make the value an output of the model.",
        )
        yield replace(finding, family="leak")


def _keras_tensors(scene: Scene, node: ast.AST) -> list[str]:
    loaded = (
        (name, part)
        for name, part in statements.chains(node)
        if isinstance(getattr(part, "ctx", None), ast.Load)
    )
    return [name for name, part in loaded if (v := scene.value(part)) and "KerasTensor" in v.text]


def _in_a_layer(scene: Scene) -> Fix | None:
    syntax = scene.syntax
    for call in (c for part in statements.header(scene.statement) for c in find(part, ast.Call)):
        symbol = names.resolve(syntax, call.func, scene.probe)
        given = list(dict.fromkeys(_keras_tensors(scene, call)))
        if not (symbol and symbol.module.startswith("tensorflow") and given):
            continue
        inner = (scene.value(other.func) for other in find(call, ast.Call))
        builds = any(isinstance(other.func, ast.Call) for other in find(call, ast.Call))
        if (
            builds
            or any(value and value.kind == "layer" for value in inner)
            or "." in "".join(given)
        ):
            return None
        keras = scene.probe.module_alias("keras") or f"{scene.tf}.keras"
        listed = ", ".join(given)
        opening, closing = f"lambda {listed}: ", f")({listed})"
        if len(given) > 1:
            opening, closing = f"lambda given: (lambda {listed}: ", f")(*given))([{listed}])"
        edits = rewrite.wrap(syntax, call, f"{keras}.layers.Lambda({opening}", closing)
        effect = "Keras loads a saved `Lambda` only with `safe_mode=False`."
        return scene.fix("Run the op in a `Lambda` layer", "review", effect, *edits)
    return None
