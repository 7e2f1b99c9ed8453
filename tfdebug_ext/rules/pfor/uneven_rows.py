"""The rows of a `vectorized_map` make tensors of different shapes, which cannot be stacked.

pfor runs all rows at once, so every tensor on the way needs one shape, even one that is reduced to
a number in the next step. `tf.boolean_mask`, `tf.where(mask)`, `tf.unique`, `tf.range(n)` and
`x[:n]` have a shape that follows from the row's values.

## Broken

```python
import tensorflow as tf

def wet_day_total(week):
    return tf.reduce_sum(tf.boolean_mask(week, week > 1.0))  # in mm

weeks = tf.constant([[0.0, 3.0, 7.0], [5.0, 0.1, 0.0]])
result = tf.vectorized_map(wet_day_total, weeks)
```

## Fixed

```python
import tensorflow as tf

def wet_day_total(week):
    return tf.reduce_sum(tf.where(week > 1.0, week, 0))  # in mm

weeks = tf.constant([[0.0, 3.0, 7.0], [5.0, 0.1, 0.0]])
result = tf.vectorized_map(wet_day_total, weeks)
```

## Fix safety

The rewrites are those of `fallback-loop`; this one is `safe`. Otherwise the rows run in
`tf.map_fn`, which returns a ragged tensor where the results themselves differ in length.

## By hand

Keep every row at its full length, and use a mask.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support import pfor_calls, vectorizing
from tfdebug_ext.rules.support.common import severity_of
from tfdebug_ext.rules.support.goals import offer

_SHAPES = re.compile(r"Incompatible shapes during merge: (\S+) vs\. (\S+)|unequal shapes")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for vectorization in trace.vectorizations:
        key, call = vectorization.function, vectorization.call
        failure = trace.failure_of(key)
        shapes = _SHAPES.search(failure.message) if failure else None
        if failure and shapes and (fallback := pfor_calls.failed_fallback(vectorization, trace)):
            culprit = vectorizing.culprit(fallback, key, trace, probe)
            seen = f", such as {shapes[1]} and {shapes[2]}" if shapes[1] else ""
            mapped = call is not None and call.api == "vectorized_map"
            rewrite = partial(vectorizing.rewrite, fallback, vectorization, trace, probe)
            loop = partial(pfor_calls.as_a_loop, call, trace, probe, ragged=True)
            finding = Finding(
                rule="uneven-rows",
                family="pfor",
                severity=severity_of(failure),
                message=f"{culprit.subject} gives the rows different shapes",
                explanation=f"pfor stacks the result of `{fallback.op}` for all rows into one "
                f"tensor, but their shapes differ{seen}.",
                location=culprit.location,
                story=(pfor_calls.vectorized_here(vectorization, trace),),
                function=key,
                marks=(Mark("fault", fallback.loop, culprit.location.brief),),
                explains=(failure.key,),
            )
            yield offer(finding, rewrite, loop if mapped else None)
