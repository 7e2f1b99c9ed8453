"""Every row of a `vectorized_map` gets the same random numbers.

Keras draws from a seed that it keeps in a variable. pfor reads that variable once, so `Dropout`,
`GaussianNoise` and `keras.random` give all rows one draw, with no warning. `tf.random.normal` and
`tf.nn.dropout` draw for each row. A fixed seed repeats in a loop too, and is no finding.

## Broken

```python
import keras
import tensorflow as tf

dropout = keras.layers.Dropout(0.5)

def one_draw(x):
    return tf.reduce_sum(dropout(x, training=True))  # Monte Carlo dropout

result = tf.vectorized_map(one_draw, tf.ones((40, 8)))
```

## Fixed

```python
import keras
import tensorflow as tf

dropout = keras.layers.Dropout(0.5)

def one_draw(x):
    return tf.reduce_sum(tf.nn.dropout(x, dropout.rate))  # Monte Carlo dropout

result = tf.vectorized_map(one_draw, tf.ones((40, 8)))
```

## Fix safety

`review`: the rows now differ. TensorFlow's own op keeps them vectorized, and follows
`tf.random.set_seed` and not the layer's seed. Inside a model the rows run in `tf.map_fn`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Syntax, argument, constant, keyword, syntax_of
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support import pfor_calls as calls
from tfdebug_ext.rules.support.common import layer_call, offer, point

_TWINS = {"normal": 3, "uniform": 3, "truncated_normal": 3}
"""`keras.random` and `tf.random` agree on this many leading arguments."""


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for vectorization in trace.vectorizations:
        call, key = vectorization.call, vectorization.function
        if not call or call.api != "vectorized_map" or call.rows == 1 or call.failed:
            continue
        draws = probe.pfor.shared_draws(vectorization.key)
        found = [(node, calls.culprit(node, key, trace, probe)) for node in draws]
        fixes = offer(partial(_with_tensorflow, found, probe)) if found else ()
        for node, culprit in found:
            location = culprit.location
            if stock := culprit.origin.stock_call:
                location = point(culprit.frame, layer_call(culprit.frame, probe, stock[0]))
            yield Finding(
                rule="shared-draw",
                family="pfor",
                severity="error",
                message=f"All rows get the same random draw from {culprit.owner}",
                explanation="Its seed is in a variable that a loop would step on for each row. "
                "pfor reads that variable once, and draws once.",
                location=location,
                story=(calls.vectorized_here(vectorization, trace),),
                fixes=(*fixes, *calls.as_a_loop(call, probe, "Each row gets its own draw.")),
                function=key,
                marks=(Mark("fault", node, location.brief),),
            )


def _with_tensorflow(found: Sequence[tuple[NodeRef, calls.Culprit]], probe: Probe) -> Fix:
    """All the draws or none, since one that stays needs the loop anyway."""
    edits: list[Edit] = []
    for node, culprit in found:
        syntax = syntax_of(culprit.frame.source)
        tf, imports = names.tensorflow(syntax, probe)
        swap = _dropout if culprit.origin.stock_call else _function
        edits += [*imports, *swap(syntax, node, culprit, tf, probe)]
    return Fix(
        "Draw with TensorFlow's own op",
        "review",
        "Each row gets its own draw from the same distribution, and the rows still run at once. "
        "The numbers follow `tf.random.set_seed`, and not Keras's seed generator.",
        tuple(dict.fromkeys(edits)),
    )


def _dropout(
    syntax: Syntax, node: NodeRef, culprit: calls.Culprit, tf: str, probe: Probe
) -> list[Edit]:
    assert culprit.origin.stock_call
    key, layer = culprit.origin.stock_call
    call = layer_call(culprit.frame, probe, key)
    if layer.kind != "Dropout" or call is None or len(call.args) != 1 or len(call.keywords) != 1:
        raise CannotEdit("the draw is inside another layer")
    training = keyword(call, "training")
    if not training or constant(training.value) is not True or not probe.pfor.is_elementwise(key):
        raise CannotEdit("the line also serves inference, or the mask has its own shape")
    rate = f"{syntax.text(call.func)}.rate"
    return [
        rewrite.replace(syntax, call.func, f"{tf}.nn.dropout"),
        rewrite.replace(syntax, training, rate),
    ]


def _function(
    syntax: Syntax, node: NodeRef, culprit: calls.Culprit, tf: str, probe: Probe
) -> list[Edit]:
    edits: list[Edit] = []
    dtype = probe.graph(node.graph).node(node).outputs[0].dtype
    for call in syntax.calls_at(culprit.frame.line):
        symbol = names.resolve(syntax, call.func, probe)
        if symbol is None or not symbol.module.startswith("keras.src.random"):
            continue
        if symbol.name == "dropout" and len(call.args) <= 2 and argument(call, 1, "rate"):
            twin = "nn.dropout"
        elif len(call.args) <= _TWINS.get(symbol.name, -1) and _has_plain_type(call, dtype):
            twin = f"random.{symbol.name}"
        else:
            raise CannotEdit("TensorFlow has no twin with these arguments")
        edits.append(rewrite.replace(syntax, call.func, f"{tf}.{twin}"))
        edits += rewrite.remove_keyword(syntax, call, "seed")
    if not edits:
        raise CannotEdit("a library makes the draw")
    return edits


def _has_plain_type(call: ast.Call, dtype: str) -> bool:
    """Keras's default follows `floatx`."""
    return dtype == "float32" or keyword(call, "dtype") is not None
