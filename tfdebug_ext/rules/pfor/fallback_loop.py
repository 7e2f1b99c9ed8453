"""pfor runs an op in a loop, once for each row, because it cannot vectorize it.

Inside a jacobian TensorFlow does this silently. The results are right. With fewer than 16 rows the
finding is only for information.

## Broken

```python
import tensorflow as tf

@tf.function
def sensitivity(field):
    with tf.GradientTape() as tape:
        tape.watch(field)
        picture = tf.image.resize(field, (6, 6))
    return tape.jacobian(picture, field)

result = sensitivity(tf.ones((1, 2, 2, 1)))
```

## Fix safety

There is no fix.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.common import count, innermost, written

MIN_SLOW_ROWS = 16


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for vectorization in trace.vectorizations:
        function, rows = trace.by_key[vectorization.function], vectorization.iterations
        for fallback in vectorization.fallbacks:
            if fallback.op.startswith("CudnnRNN"):
                continue
            origin = probe.origin(fallback.source)
            what, location = written(origin, innermost(origin.stack, trace, function), probe)
            subject = "the gradient of " * origin.gradient + f"`{what or origin.op}`"
            times = count(rows, "time") if rows else "once for each row"
            yield Finding(
                rule="fallback-loop",
                family="pfor",
                severity="info" if rows is not None and rows < MIN_SLOW_ROWS else "warning",
                message=f"pfor falls back to a loop for {subject}",
                explanation=f"`{fallback.op}` runs {times}, where the rest runs once, because "
                f"{fallback.reason.rstrip('.')}.",
                location=location,
                story=(Step("vectorized here", innermost(vectorization.stack, trace).location()),),
                function=function.key,
                marks=(Mark("fallback", fallback.loop, f"{fallback.op}: {location.brief}"),),
            )
