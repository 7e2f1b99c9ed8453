"""XLA was asked for, and is not used.

Keras drops `jit_compile=True` if one layer does not support it, and `run_functions_eagerly` turns
every `tf.function` into plain Python. Timings and results are then not those of XLA.

## Broken

```python
import keras
import numpy as np

model = keras.Sequential([keras.Input((1,), dtype="int64"), keras.layers.Hashing(4)])
model.compile(jit_compile=True)
result = model.predict(np.array([[3]]), verbose=0)
```

## Fix safety

There is no fix.

## By hand

Move such a layer into the `tf.data` pipeline, or switch eager running off.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import innermost


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for unused in trace.unused_xla:
        yield Finding(
            rule="xla-not-used",
            family="xla",
            severity="warning",
            message=f"`{unused.name}` is not compiled, despite `jit_compile=True`",
            explanation=f"It runs without XLA, because {unused.reason}.",
            location=innermost(unused.stack, trace).location(),
        )
