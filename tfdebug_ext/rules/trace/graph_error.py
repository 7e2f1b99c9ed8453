"""TensorFlow raised an error about a graph that no other rule knows.

The finding gives the gist of TensorFlow's message on your own line. That covers errors from
tracing, vectorizing, compiling, running and saving. A plain Python error, such as a misspelt name,
stays a plain Python error. `%tb` shows the whole traceback.

## Broken

```python
import tensorflow as tf

@tf.function
def parse(text):
    return tf.strings.to_number(text)

result = parse(tf.constant("twelve"))
```

## Fix safety

There is no fix.

## By hand

Run the same call with `tf.config.run_functions_eagerly(True)`. If it fails there too, the fault is
in the code itself, and not in its graph.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfdebug_ext.model.finding import Family, Finding
from tfdebug_ext.model.graph import Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Failure, Phase, Trace
from tfdebug_ext.rules.support.common import innermost, severity_of, written

_FAMILIES: dict[Phase, Family] = {"compiling": "xla", "vectorizing": "pfor"}


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for failure in trace.failures:
        if not failure.from_tensorflow:
            continue
        function, node = trace.by_key.get(failure.function or 0), _failed_op(failure, probe)
        family = _FAMILIES.get(failure.phase, "trace")
        for vectorization in trace.vectorizations:
            if vectorization.function == failure.function and vectorization.failed_at:
                node = vectorization.failed_at
        location = innermost(failure.stack, trace, function).location()
        if node and (origin := probe.origin(node)).stack:
            location = written(origin, origin.stack[-1], probe)[1]
            family = "pfor" if origin.vectorized else family
        subject = f"`{function.name}`" if function else "a graph"
        yield Finding(
            rule="graph-error",
            family=family,
            severity=severity_of(failure),
            message=f"TensorFlow raised `{failure.kind}` while {failure.phase} {subject}",
            explanation=failure.message + ("" if failure.fatal else " The cell caught this error."),
            location=location,
            function=failure.function,
            marks=(Mark("fault", node, location.brief),) if node else (),
            explains=(failure.key,),
        )


def _failed_op(failure: Failure, probe: Probe) -> NodeRef | None:
    """Two arms or two functions may have ops of one name. The replay tells which of them raised."""
    if failure.node is None:
        return None
    replayed = (clash.node for clash in probe.data.clashes() if clash.failure == failure.key)
    return next((n for n in replayed if n and n.name == failure.node.name), failure.node)
