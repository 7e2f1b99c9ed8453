"""XLA compiles a function again for each new value of a tensor argument.

Where an argument decides a size or a slice, XLA builds its value into the program. Shapes and the
tracing count stay the same. Five different values among the first 16 calls make a finding, once
XLA's own programs for two of them are seen to differ.

## Broken

```python
import tensorflow as tf

schedule = tf.linspace(1.0, 0.1, 10)

@tf.function(jit_compile=True)
def scale(x, t):
    return x * schedule[t]  # this step's rate

result = [scale(1.0, t) for t in tf.range(6)]
```

## Fixed

```python
import tensorflow as tf

schedule = tf.linspace(1.0, 0.1, 10)

@tf.function(jit_compile=True)
def scale(x, t):
    return x * tf.gather(schedule, t)  # this step's rate

result = [scale(1.0, t) for t in tf.range(6)]
```

## Fix safety

`review`: `tf.gather` gives the same for an index inside the tensor, but does not count a negative
one from the back. A size, such as that of `tf.range(n)`, gets no fix.

## By hand

Use a fixed size, and mask what is left over.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import dataflow, scopes, syntax, types
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import TENSORS
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import indexing
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support.compilations import compilations
from tfdebug_ext.rules.support.goals import offer, program_of
from tfdebug_ext.rules.support.op_places import place_of

MIN_VALUES = 5
_SIZE_INPUTS = {
    **dict.fromkeys(("StridedSlice", "Slice"), slice(1, None)),
    **dict.fromkeys(("Range", "LinSpace", "StridedSliceGrad"), slice(0, 3)),
    **dict.fromkeys(
        ("Fill", "RandomUniform", "RandomStandardNormal", "RandomUniformInt"), slice(0, 1)
    ),
    **dict.fromkeys(("Reshape", "Tile", "Pad", "PadV2", "OneHot", "TopKV2", "SplitV"), slice(1, 2)),
    **dict.fromkeys(("Bincount", "DenseBincount", "BroadcastTo", "MirrorPad"), slice(1, 2)),
    **dict.fromkeys(("TensorListReserve", "EmptyTensorList", "ResizeBilinear"), slice(1, 2)),
    **{f"UnsortedSegment{kind}": slice(2, 3) for kind in ("Sum", "Max", "Min", "Prod")},
    "ScatterNd": slice(2, 3),
}
"""Where to look first. XLA itself confirms each suspicion."""


def _sized_by(graph: Graph, sources: set[str]) -> Iterator[NodeRef]:
    """The ops that take a size or a slice from the values of these inputs."""
    carrying = set(sources)
    for node in graph.nodes:
        fed = [port.node in carrying for port in node.inputs]
        if any(fed[_SIZE_INPUTS.get(node.op, slice(0))]):
            yield NodeRef(graph.key, node.name)
        for body in node.bodies if any(fed) else ():
            inputs = zip(reversed(body.graph.inputs), reversed(fed), strict=False)
            yield from _sized_by(body.graph, {name for name, is_fed in inputs if is_fed})
        if any(fed) and node.op not in ("Shape", "ShapeN", "Size", "Rank"):
            carrying.add(node.name)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        function = compilation.function
        is_plainly_compiled = function.compiled and not function.bucketed
        if not is_plainly_compiled or not function.ran or function.calls < MIN_VALUES:
            continue
        for index, argument in enumerate(function.arguments):
            nodes = list(_sized_by(compilation.graph, {argument.placeholder}))
            if not nodes:
                continue
            values = probe.argument_values(function.key, index)
            if values.distinct < MIN_VALUES or not probe.compiles_per_value(function.key, index):
                continue
            name = argument.label
            places = {node: place_of(node, function, trace, probe) for node in nodes[:20]}
            for node, place in places.items():
                if place.origin.gradient and node != nodes[0]:
                    continue
                goal = partial(_gather, place.frame, argument.parameter, trace, probe)
                finding = Finding(
                    rule="recompiles-per-value",
                    family="xla",
                    severity="warning",
                    message=f"XLA compiles `{function.name}` again for each new value of `{name}`",
                    explanation=f"XLA needs sizes and slices when it compiles, and {place.subject} "
                    f"takes one from `{name}`. It had {values.distinct} values in the first "
                    f"{values.calls} of {function.calls:,} calls, and the new ones took "
                    f"{values.seconds:.2f} s.",
                    location=place.location,
                    function=function.key,
                    marks=(Mark("fault", node, f"compiled for each {name}"),),
                )
                yield offer(finding, goal if place.origin.op == "StridedSlice" else None)


def _gather(frame: Frame, parameter: str | None, trace: Trace, probe: Probe) -> Fix:
    """For `x[i]` and `x[i : i + n]`, where `i` is computed from the argument."""
    patch = Patch(program := program_of(trace, probe))

    def varies(node: ast.expr) -> bool:
        """In a helper, any parameter may be the argument."""
        function = scopes.running_scope(node)
        given = syntax.parameters(function) if isinstance(function, syntax.Function) else []
        given = [p for p in given if p.arg == parameter] or given
        value = types.value_of(program, node)
        is_python = value is not None and value.kind not in TENSORS
        return not is_python and any(dataflow.depends_on(program, node, p) for p in given)

    for item, axis, index in reversed(list(indexing.tensor_indices(program, frame))):
        if not isinstance(index, ast.Slice):
            if varies(index):
                indexing.to_gather(patch, item, axis, "{i}", i=index)
            continue
        width = indexing.width(program, index)
        if width and index.lower and varies(index.lower) and not varies(width):
            indexing.to_gather(patch, item, axis, "{i} + {tf}.range({n})", i=index.lower, n=width)
    if not patch:
        raise Refusal("the size of the slice changes with the argument")
    return patch.fix(
        "Index at run time, with `tf.gather`",
        "The same results for an index that lies inside the tensor, from one compilation. A "
        "negative index no longer counts from the back, and a window is no longer cut at the end.",
    )
