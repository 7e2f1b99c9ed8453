"""An op reads the padding behind a tensor whose size depends on the data.

XLA gives the result of `boolean_mask`, `where` or `unique` its largest possible size, and keeps
the true size beside it. Some ops then count from the wrong end. The rule runs the suspect ops under
XLA in a worker process, on the first call's arguments, and speaks only if their values are wrong.
In a loop body, which it cannot look into that way, it warns about an index from the back.

## Broken

```python
import tensorflow as tf

@tf.function(jit_compile=True)
def last_token(ids):
    real = tf.boolean_mask(ids, ids != 0)
    return real[-1]  # before the padding

result = last_token(tf.constant([5, 7, 0, 0]))
```

## Fixed

```python
import tensorflow as tf

@tf.function(jit_compile=True)
def last_token(ids):
    real = tf.boolean_mask(ids, ids != 0)
    return tf.gather(real, tf.shape(real)[0] - 1)  # before the padding

result = last_token(tf.constant([5, 7, 0, 0]))
```

## Fix safety

`safe`: the results of plain TensorFlow. An index from the back becomes a `tf.gather`. For other
ops, the statements from the mask to the op move outside XLA, as under `unsupported-op`.

## By hand

Index from the front, with `tf.shape` for the true size, or keep the full size and use a mask.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Graph, Mark, Node, NodeRef
from tfdebug_ext.model.probe import Divergence, Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import indexing
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.rules.support.common import input_values
from tfdebug_ext.rules.support.compilations import Compilation, compilations
from tfdebug_ext.rules.support.goals import first, offer, program_of
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.support.split import outside_xla

_SIZED_BY_DATA = ("Where", "Unique", "UniqueV2", "DynamicPartition", "NonMaxSuppressionV3")
_READERS = ("StridedSlice", "Roll", "MirrorPad", "Unique", "UniqueV2", "ReverseSequence")


def padded_tensors(graph: Graph) -> dict[str, str]:
    """Ops whose result has a size that depends on the data, each with the op that began it."""
    found: dict[str, str] = {}
    for node in graph.nodes:
        if any(kind.shape is None or None in kind.shape for kind in node.outputs):
            inherited = (found[port.node] for port in node.inputs if port.node in found)
            if source := node.name if node.op in _SIZED_BY_DATA else next(inherited, None):
                found[node.name] = source
    return found


def _suspects(graph: Graph) -> Iterator[tuple[Node, str]]:
    padded = padded_tensors(graph)
    for node in graph.nodes:
        if node.op in _READERS and node.inputs[0].node in padded:
            yield node, padded[node.inputs[0].node]


def _from_the_back(ref: NodeRef, compilation: Compilation, probe: Probe) -> bool:
    """Does a `StridedSlice` begin at a negative index of an axis whose size is not known?"""
    begin = input_values(compilation.function, ref, 1, probe)
    shape = compilation.graph.input_type(ref, 0).shape
    starts = begin[0] if begin and isinstance(begin[0], list) else []
    return any(start < 0 and size is None for start, size in zip(starts, shape or (), strict=False))


def wrong_reads(
    compilation: Compilation, probe: Probe
) -> Iterator[tuple[NodeRef, NodeRef, Divergence | None]]:
    """The reading op, the op that made the padding, and what the replay showed if it could run."""
    function, top = compilation.function, compilation.graph
    for part in top.parts.values() if compilation.compiles else ():
        sources = {NodeRef(part.key, n.name): NodeRef(part.key, s) for n, s in _suspects(part)}
        suspects = [
            ref
            for ref in sources
            if top.node(ref).op != "StridedSlice" or _from_the_back(ref, compilation, probe)
            if not probe.origin(ref).ours
        ]
        replay = (
            probe.compare(function.key, top.key, suspects) if suspects and part is top else None
        )
        shown = {divergence.node: divergence for divergence in replay.divergences} if replay else {}
        for ref in suspects:
            if ref in shown or top.node(ref).op == "StridedSlice":
                yield ref, sources[ref], shown.get(ref)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        function = compilation.function
        for node, source, shown in wrong_reads(compilation, probe):
            place, made = (place_of(ref, function, trace, probe) for ref in (node, source))
            indexes = compilation.graph.node(node).op == "StridedSlice"
            goals = [partial(_from_the_front, place.frame, trace, probe)] if indexes else []
            goal = first(*goals, outside_xla([source, node], compilation, trace, probe))
            finding = Finding(
                rule="reads-padding",
                family="xla",
                severity="error" if shown else "warning",
                message=f"Under XLA, {place.subject} reads padding",
                explanation=f"{compilation.why}. XLA pads a tensor whose size depends on the data "
                "to its largest size, and this op does not stop at the true end. "
                + (
                    f"On this call, {shown.words}."
                    if shown
                    else "It is wrong whenever there is padding."
                ),
                location=place.location,
                story=(Step("its size comes to depend on the data here", made.location),),
                predicted=function.predicted,
                function=function.key,
                marks=(Mark("fault", node, f"reads padding: {place.location.brief}"),),
            )
            yield offer(finding, goal)


def _from_the_front(frame: Frame, trace: Trace, probe: Probe) -> Fix | None:
    patch = Patch(program_of(trace, probe))
    for item, axis, index in reversed(list(indexing.tensor_indices(patch.program, frame))):
        if type(back := syntax.literal(index)) is int and back < 0:
            indexing.to_gather(patch, item, axis, "{tf}.shape({x})[{a}] - {n}", a=axis, n=-back)
    effect = "The same result as without XLA: `tf.shape` gives the true size."
    return patch.fix("Count from the true end, with `tf.gather`", effect, True) if patch else None
