"""XLA refuses a function, or crashes on it, for a reason that no other rule knows.

Most often a shape is not known when XLA compiles. The finding gives XLA's own words, on the line
that made the op that it names. Under `--target xla` the compiler runs in a worker process, so a
graph that would have taken the kernel down is reported instead.

## Broken

```python
import tensorflow as tf

@tf.function(jit_compile=True)
def noise():
    width = tf.random.uniform((), 1, 6, dtype=tf.int32)
    return tf.concat([tf.zeros([width]), tf.ones([8 - width])], axis=0)

result = noise()
```

## Fix safety

There is no fix.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.common import innermost, written
from tfdebug_ext.rules.loop.lists import growing_arrays
from tfdebug_ext.rules.xla.compilations import compilations


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        function = compilation.function
        blocker = next((b for b in compilation.blockers if b.kind in ("other", "abort")), None)
        if blocker is None or any(growing_arrays(function, compilation.graph, probe)):
            continue
        what, location = None, innermost((), trace, function).location()
        if blocker.node:
            origin = probe.origin(blocker.node)
            what, location = written(origin, innermost(origin.stack, trace, function), probe)
        op = compilation.graph.node(blocker.node).op if blocker.node else ""
        about_loop = "While" in op or "TensorList" in op + blocker.message
        crashes = blocker.kind == "abort"
        verb = "crashes on" if crashes else "cannot compile"
        yield Finding(
            rule="compile-error",
            family="loop" if about_loop else "xla",
            severity=compilation.severity,
            message=f"XLA {verb} `{what or compilation.name}`",
            explanation=f"{compilation.why(trace)}. "
            + ("That would end the kernel. XLA's last words: " if crashes else "XLA says: ")
            + blocker.message,
            location=location,
            predicted=function.predicted,
            function=function.key,
            marks=(Mark("unsupported", blocker.node, location.brief),) if blocker.node else (),
            explains=compilation.met(blocker),
        )
