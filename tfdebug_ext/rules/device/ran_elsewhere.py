"""With `--device`: a line's ops ran on another device, and its tensors were copied there and back.

TensorFlow moves an op that has no kernel on the device, one that a `tf.device` pins, and one that
works on a table or an iterator. This is read from the graphs that really ran, in each function's
first call. It is only for information. Inside a loop, the copies are made on every iteration.

In the example, a second logical CPU stands in for the GPU.

## Broken

```python
%%tfcheck --device CPU:1
import tensorflow as tf

cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

@tf.function
def two_steps(links):
    with tf.device("CPU:0"):
        paths = tf.matmul(links, links)
    return tf.tanh(paths)

result = two_steps(tf.ones((2, 2)))
```

## Fix safety

There is no fix.

## By hand

If the copies are large or frequent, use an op and a dtype that the device has, or move this work
into the `tf.data` pipeline.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import Graph, NodeRef, TensorType
from tfdebug_ext.model.placement import FallenBack
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.model.words import count, listing, typed
from tfdebug_ext.rules.support.common import capital
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.support.placement import is_host_work, uses_a_variable

MAX_LINES = 10
MAX_COPIES = 3
Traced = tuple[NodeRef, FallenBack]


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    told: set[str] = set()
    for placement in trace.placements:
        function, graph = trace.by_key[placement.function], probe.graph(placement.function)
        by_line: dict[str, list[Traced]] = defaultdict(list)
        for op in placement.fallen_back:
            if op.node and _is_worth_telling(op.node, op, graph):
                line = place_of(op.node, function, trace, probe).location.brief
                by_line[line].append((op.node, op))
        for line, ops in by_line.items():
            if line not in told and len(told) < MAX_LINES:
                told.add(line)
                yield _finding(ops, function, trace, probe)


def _is_worth_telling(ref: NodeRef, op: FallenBack, graph: Graph) -> bool:
    """An op follows its variable, which has a rule of its own. Batches come from the host."""
    if uses_a_variable(ref, graph):
        return False
    return not is_host_work(op.op) or bool(op.copied_in and "Iterator" not in op.op)


def _finding(ops: Sequence[Traced], function: Function, trace: Trace, probe: Probe) -> Finding:
    (ref, first), graph = ops[0], probe.graph(function.key)
    place = place_of(ref, function, trace, probe)
    copies = (
        _copies([kind for _, op in ops for kind in op.copied_in], f"to {first.device}"),
        _copies([kind for _, op in ops for kind in op.copied_out], "back"),
    )
    loops = (body for _, node in graph.walk() if node.is_loop for body in node.bodies)
    each = "iteration" if any(ref.graph in body.graph.parts for body in loops) else "call"
    cost = f" Each {each} copies {', and '.join(filter(None, copies))}." if any(copies) else ""
    return Finding(
        rule="ran-elsewhere",
        family="device",
        severity="info",
        message=f"{capital(place.subject)} ran on {first.device}, not on {trace.device}",
        explanation=_reason(ref, first, function, trace, probe) + cost,
        location=place.location,
    )


def _reason(ref: NodeRef, op: FallenBack, function: Function, trace: Trace, probe: Probe) -> str:
    node = probe.graph(function.key).node(ref)
    if op.device.partition(":")[0] in probe.device(ref):
        return "A `tf.device` puts it there."
    on_gpu = (trace.device or "").startswith("GPU")
    for missing in probe.missing_kernels(function.key, "gpu") if on_gpu else ():
        if missing.node == ref:
            on = f" on {missing.dtype}" if missing.dtype else ""
            return f"There is no GPU kernel for `{node.op}`{on}."
    return f"TensorFlow keeps its `{node.op}` with the ops or the data that it works on."


def _copies(kinds: Sequence[TensorType | None], where: str) -> str:
    if not kinds:
        return ""
    known = [typed(kind.dtype, kind.shape) for kind in kinds if kind]
    if len(set(known)) < len(kinds) or len(kinds) > MAX_COPIES:
        return f"{count(len(kinds), 'tensor')} {where}"
    return f"{listing(known)} {where}"
