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
one from the back. A size, such as that of `tf.range(n)`, gets no fix: make it a fixed maximum, and
mask what is left over.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import blocks
from tfdebug_ext.edits.syntax import find, parameters, syntax_of
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import Graph, Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.support.common import offer
from tfdebug_ext.rules.support.compilations import compilations
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.xla import indexing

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


def _varying_names(frame: Frame, parameter: str | None) -> set[str]:
    """The names that are computed from the argument. In a helper, any parameter may be."""
    syntax = syntax_of(frame.source)
    statement = syntax.statement_at(frame.line)
    if statement is None or (function := syntax.function_of(statement)) is None:
        return {parameter or ""}
    given = set(parameters(function)) - {"self"}
    varying = {parameter} if parameter and parameter in given else given
    for assignment in find(function, ast.Assign):
        if blocks.reads_of(assignment) & varying and "shape" not in syntax.text(assignment):
            varying |= blocks.writes_of(assignment)
    return varying


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        function = compilation.function
        if not function.compiled or not function.ran or function.calls < MIN_VALUES:
            continue
        for index, argument in enumerate(function.arguments):
            nodes = list(_sized_by(compilation.graph, {argument.placeholder}))
            if not nodes or function.bucketed:
                continue
            values = probe.argument_values(function.key, index)
            if values.distinct < MIN_VALUES or not probe.compiles_per_value(function.key, index):
                continue
            name = argument.parameter or argument.placeholder
            places = {node: place_of(node, function, trace, probe) for node in nodes[:20]}
            for node, place in places.items():
                if place.origin.gradient and node != nodes[0]:
                    continue
                varying = _varying_names(place.frame, argument.parameter)
                fix = partial(indexing.at_run_time, place.frame, varying, probe)
                fixes = offer(fix) if place.origin.op == "StridedSlice" else ()
                yield Finding(
                    rule="recompiles-per-value",
                    family="xla",
                    severity="warning",
                    message=f"XLA compiles `{function.name}` again for each new value of `{name}`",
                    explanation=f"XLA needs sizes and slices when it compiles, and {place.subject} "
                    f"takes one from `{name}`. It had {values.distinct} values in the first "
                    f"{values.calls} of {function.calls:,} calls, and the new ones took "
                    f"{values.seconds:.2f} s."
                    + " Use a fixed size, and mask what is left over."
                    * (not fixes),
                    location=place.location,
                    fixes=fixes,
                    function=function.key,
                    marks=(Mark("fault", node, f"compiled for each {name}"),),
                )
