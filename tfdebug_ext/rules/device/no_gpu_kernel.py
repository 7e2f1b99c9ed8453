"""With `--target gpu`: an op, or an op on a dtype, has no GPU kernel.

TensorFlow normally moves such an op to the CPU, which costs copies; that is only for information.
It is an error where soft placement is off and a `tf.device` that can name a GPU pins the op.

## Broken

```python
%%tfcheck --target gpu
import tensorflow as tf

tf.config.set_soft_device_placement(False)
best = "GPU:0" if tf.config.list_physical_devices("GPU") else "CPU:0"

@tf.function
def two_steps(links):
    with tf.device(best):
        return tf.matmul(links, links)

result = two_steps(tf.ones((2, 2), tf.int64))
```

## Fix safety

There is no fix.

## By hand

Compute in a dtype that the GPU has, or pin that op to the CPU.
"""

from __future__ import annotations

from collections.abc import Iterator

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Blocker, Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.compilations import unfolded
from tfdebug_ext.rules.support.goals import program_of
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.support.placement import (
    bound_for_a_gpu,
    is_host_work,
    pinned_to,
    uncompiled_ops,
)

MAX_OPS = 20
_HOST_TYPES = {"string", "variant", "int32"}
"""TensorFlow keeps these in host memory by design."""


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for function in bound_for_a_gpu(trace, probe):
        graph, plain = (
            probe.graph(function.key),
            {ref for ref, _ in uncompiled_ops(function, probe)},
        )
        dtypes = {
            m.node: m.dtype for m in probe.missing_kernels(function.key, "gpu") if m.node in plain
        }
        live = unfolded(graph, [Blocker("kernel", ref, "") for ref in dtypes], pruned=True)
        for ref in [blocker.node for blocker in live if blocker.node][:MAX_OPS]:
            node, place = graph.node(ref), place_of(ref, function, trace, probe)
            strict = not trace.soft_placement and bool(probe.device(ref))
            pinned = strict and pinned_to(program_of(trace, probe), place.origin.stack) == "gpu"
            types = {kind.dtype for kind in node.outputs}
            by_nature = {*types, dtypes[ref]} & _HOST_TYPES or is_host_work(node.op)
            if not pinned and (probe.device(ref) or by_nature or node.op == "Placeholder"):
                continue
            on = f" on {dtypes[ref]}" if dtypes[ref] else ""
            yield Finding(
                rule="no-gpu-kernel",
                family="device",
                severity="error" if pinned else "info",
                message=f"A GPU cannot run {place.subject}{on}",
                explanation=f"There is no GPU kernel for `{node.op}`{on}. "
                + (
                    "Soft placement is off, and `tf.device` pins the op, so the call would fail."
                    if pinned
                    else "It would run on the CPU, with copies there and back."
                ),
                location=place.location,
                predicted=True,
                function=function.key if pinned else None,
                marks=(Mark("fault", ref, "no GPU kernel"),) if pinned else (),
            )
