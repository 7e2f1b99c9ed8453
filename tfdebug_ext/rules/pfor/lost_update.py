"""A variable is updated inside `vectorized_map`, which does not do that once for each row.

pfor vectorizes only what the results depend on. An `assign`, a metric's `update_state`, an
optimizer's step or batch normalization's moving averages run once, for the first row, with no
warning. Where the results do depend on the update, pfor raises an error about slicing a scalar.

## Broken

```python
import tensorflow as tf

total = tf.Variable(0.0)

def square(x):
    total.assign_add(x)  # for the log
    return x * x

result = tf.vectorized_map(square, tf.range(1.0, 5.0))
```

## Fixed

```python
import tensorflow as tf

total = tf.Variable(0.0)

def square(x):
    total.assign_add(x)  # for the log
    return x * x

result = tf.map_fn(square, tf.range(1.0, 5.0))
```

## Fix safety

`review`: every row now makes its update, in order.

## By hand

To stay vectorized, return the values, and make one update from all of them after the map.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support import pfor_calls
from tfdebug_ext.rules.support.common import keys, severity_of
from tfdebug_ext.rules.support.goals import offer
from tfdebug_ext.rules.support.pfor_calls import is_write


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for vectorization in trace.vectorizations:
        call, key = vectorization.call, vectorization.function
        if not call or call.api != "vectorized_map":
            continue
        stopped, failure = vectorization.failed_at, None
        nodes: tuple[NodeRef, ...]
        if stopped and is_write(probe.graph(stopped.graph).node(stopped).op):
            nodes, failure = (stopped,), pfor_calls.failure_of(call, trace)
            what = "pfor has no way to run this update for many rows."
        elif not call.failed and call.rows != 1:
            nodes = probe.pfor.updates(vectorization.key)
            what = "It runs once, with the first row's values, where a loop would run it for each."
        else:
            continue
        loop = partial(
            pfor_calls.as_a_loop, call, trace, probe, "Every row makes its update, in order."
        )
        for node in nodes:
            culprit = pfor_calls.culprit(node, key, trace, probe)
            layer = culprit.origin.layer
            finding = Finding(
                rule="lost-update",
                family="pfor",
                # A layer's moving averages do not change this call's results.
                severity="warning" if layer and not failure else severity_of(failure),
                message=f"Inside `vectorized_map`, {culprit.owner} updates a variable",
                explanation=what,
                location=culprit.location,
                story=(pfor_calls.vectorized_here(vectorization, trace),),
                function=key,
                marks=(Mark("fault", node, culprit.location.brief),),
                explains=keys(failure),
            )
            yield offer(finding, loop)
