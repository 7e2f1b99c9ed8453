"""With `--eager`: a line gives another value in the graph than as plain Python.

Just after a real call, the function runs once more as plain Python, from the same arguments and
variables, and all that it changes is put back. Each line's tensors are held against those of the
graph, replayed op by op. Rounding and all that follows from `tf.random` are left out. This finds
Python values that a trace has frozen, however the code reads them. See
[values](values.md#graph-against-eager).

## Broken

```python
%%tfcheck --eager
import os
import tensorflow as tf

@tf.function
def amplify(x):
    scaled = x * float(os.getenv("GAIN"))
    return scaled + 1.0

for gain in ("1", "2"):
    os.environ["GAIN"] = gain
    result = amplify(tf.ones(2))
```

## Fix safety

It has no fix of its own. Where another rule has found how the value came to be frozen, the two
findings are one, with that rule's fix.

## By hand

Python runs only while a function is traced. Pass what changes as a tensor argument, or keep it in a
`tf.Variable`.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.values import RETURN


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for found in probe.eager_differences():
        is_named = found.variable not in (None, RETURN)
        subject = (
            f"`{found.variable}`"
            if is_named
            else f"The result of `{found.frame.function or found.name}`"
        )
        yield Finding(
            rule="eager-differs",
            family="value",
            severity="error",
            message=f"{subject} has another value in the graph than in plain Python",
            explanation=f"In call {found.call:,} of `{found.name}`, {found.words}. This is the "
            "first line at which the two part. A graph keeps the Python values of its trace.",
            location=found.frame.location(),
            function=found.function if found.function in trace.by_key else None,
        )
