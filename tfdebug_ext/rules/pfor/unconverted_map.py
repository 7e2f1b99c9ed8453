"""The function given to `vectorized_map` has an `if`, `while` or `for` on a tensor.

`vectorized_map` always traces, in eager code too, but AutoGraph does not convert the function that
it is given, even inside a `tf.function`. Only a function that is defined there is converted.

## Broken

```python
import tensorflow as tf

def huber(error):
    if tf.abs(error) < 1.0:  # near the target
        return 0.5 * error**2
    return tf.abs(error) - 0.5

result = tf.vectorized_map(huber, tf.range(-2.0, 2.0, 0.5))
```

## Fixed

```python
import tensorflow as tf

def huber(error):
    if tf.abs(error) < 1.0:  # near the target
        return 0.5 * error**2
    return tf.abs(error) - 0.5

result = tf.vectorized_map(tf.function(huber), tf.range(-2.0, 2.0, 0.5))
```

## Fix safety

`safe`: each row takes its own branch, and the rows still run at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import argument
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.rules.support import pfor_calls as calls
from tfdebug_ext.rules.support.common import offer, severity_of

_SIGNS = ("as a Python `bool`", "Iterating over a symbolic")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    told = set()
    for call in probe.pfor.calls():
        failure = calls.failure_of(call, trace) if call.api == "vectorized_map" else None
        if not failure or failure.key in told or not any(s in failure.message for s in _SIGNS):
            continue
        if not call.unconverted or not failure.stack:
            continue
        told.add(failure.key)
        yield Finding(
            rule="unconverted-map",
            family="pfor",
            severity=severity_of(failure),
            message="Python's control flow meets a tensor inside `vectorized_map`",
            explanation="`vectorized_map` traces its function once for all rows, so the tensor has "
            "no value here, and AutoGraph does not convert a function that it is given.",
            location=failure.stack[-1].location(),
            story=(Step("vectorized here", calls.locate(call, trace, probe)),),
            fixes=offer(partial(_convert, call, probe)),
            function=call.function,
            explains=(failure.key,),
        )


def _convert(call: Call, probe: Probe) -> Fix | None:
    syntax, node = calls.in_source(call, probe)
    if (function := argument(node, 0, "fn")) is None:
        return None
    tf, imports = names.tensorflow(syntax, probe)
    return Fix(
        f"Have `{tf}.function` convert it",
        "safe",
        "Each row takes its own branch, and the rows still run at once.",
        (*imports, *rewrite.wrap(syntax, function, f"{tf}.function(", ")")),
    )
