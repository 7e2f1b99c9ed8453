"""pfor cannot stack a variant tensor, such as the list in which a loop saves its steps.

A jacobian or `vectorized_map` runs many rows at once by stacking every tensor. Loops and branches
keep their saved values in variant tensors, and pfor can stack only some of those; under XLA it can
stack none. A stack that works is marked in the graph, and is no finding.

## Broken

```python
import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((3, 2)), keras.layers.Dense(2), keras.layers.LSTM(2)])

def gradient(clip):
    with tf.GradientTape() as tape:
        score = tf.reduce_sum(model(clip[None]))  # one example
    return tape.gradient(score, model.trainable_variables)

result = tf.function(lambda clips: tf.vectorized_map(gradient, clips))(tf.ones((4, 3, 2)))
```

## Fixed

```python
import keras
import tensorflow as tf
from tfdebug_ext.layers import MaskedLSTM

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((3, 2)), keras.layers.Dense(2), MaskedLSTM(2)])

def gradient(clip):
    with tf.GradientTape() as tape:
        score = tf.reduce_sum(model(clip[None]))  # one example
    return tape.gradient(score, model.trainable_variables)

result = tf.function(lambda clips: tf.vectorized_map(gradient, clips))(tf.ones((4, 3, 2)))
```

## Fix safety

`MaskedLSTM` and `MaskedGRU` are `safe`. `unroll=True` is offered for up to 32 steps, as `review`,
because the layer then refuses sequences of unknown length. A growing `TensorArray` gets its size,
as under `growing-tensorarray`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Failure, Function, Trace
from tfdebug_ext.rules import recurrent
from tfdebug_ext.rules.common import call_named, innermost, keys, offer, point, severity_of, written
from tfdebug_ext.rules.loop.lists import growing_arrays
from tfdebug_ext.rules.loop.sizing import sized_array
from tfdebug_ext.rules.xla.compilations import compilations


def is_stacked_list(node: NodeRef, graph: Graph, probe: Probe) -> bool:
    """Is this a list of lists that pfor made?"""
    return graph.node(node).op.startswith("TensorList") and probe.origin(node).vectorized


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for vectorization in trace.vectorizations:
        if vectorization.failed_at and vectorization.failed_on_variant:
            function = trace.by_key[vectorization.function]
            reason = f"pfor says: {vectorization.error}"
            failure = trace.failure_of(function.key)
            yield _finding(function, vectorization.failed_at, reason, failure, trace, probe)
    for compilation in compilations(trace, probe):
        for blocker in compilation.blockers:
            if blocker.node and is_stacked_list(blocker.node, compilation.graph, probe):
                reason = f"{compilation.why}, and XLA cannot compile such a stack."
                failure = compilation.failure if compilation.met(blocker) else None
                yield _finding(compilation.function, blocker.node, reason, failure, trace, probe)
                break


def _construct(op: str) -> str:
    return "loop" if "While" in op else "branch" if op.endswith(("If", "Case")) else "line"


def _finding(
    function: Function,
    node: NodeRef,
    reason: str,
    failure: Failure | None,
    trace: Trace,
    probe: Probe,
) -> Finding:
    origin, graph = probe.origin(node), probe.graph(function.key)
    frame = innermost(origin.stack, trace, function)
    what, location = written(origin, frame, probe)
    subject = f"`{what}`" if what else f"this {_construct(origin.op)}"
    fixes: tuple[Fix, ...] = ()
    looped = [
        call
        for call in trace.layer_calls
        if call.function == function.key and call.vectorized and not call.layer.setting("unroll")
        if not call.layer.kind.startswith("Masked")
    ]
    culprit = next((call for call in looped if call.key == origin.layer_call), None)
    story = [Step("the forward pass", frame.location())] if culprit else []
    shown = node if node.graph in graph.parts else None
    if culprit:
        subject = f"the {culprit.layer.kind} layer `{culprit.layer.name}`"
        location, shown = recurrent.locate(culprit, trace, probe), shown or culprit.node
        # Every looping layer in the pass would fail in turn, so the fix takes all that it can.
        gated = [call for call in looped if call.layer.stock_rnn in ("LSTM", "GRU")]
        stock = [call for call in looped if call.layer.stock_rnn]
        fixes = offer(
            partial(recurrent.masked, gated if culprit in gated else [culprit], trace, probe),
            partial(recurrent.unrolled, stock if culprit in stock else [culprit], trace, probe),
        )
    elif origin.op == "TensorListSetItem":
        for array in growing_arrays(function, graph, probe):
            if probe.origin(array.write).stack == origin.stack:
                made = innermost(probe.origin(array.made).stack, trace, function)
                subject = "a growing `TensorArray`"
                location = point(made, call_named(made, probe, "TensorArray"))
                fixes = offer(partial(sized_array, made, origin.stack, array.element, probe))
    for vectorization in [v for v in trace.vectorizations if v.function == function.key][-1:]:
        story.append(Step("vectorized here", innermost(vectorization.stack, trace).location()))
    return Finding(
        rule="variant-stack",
        family="pfor",
        severity=severity_of(failure),
        message=f"pfor cannot vectorize {'the gradient of ' * origin.gradient}{subject}",
        explanation="A loop or branch keeps the values that its gradient needs in a variant "
        f"tensor, and to run many rows at once pfor has to stack that tensor. {reason}",
        location=location,
        story=tuple(story),
        fixes=fixes,
        predicted=failure is None and function.predicted,
        function=function.key,
        marks=(Mark("variant", shown, location.brief),) if shown else (),
        explains=keys(failure),
    )
