"""A compiled function holds an op, or an op on a dtype, for which XLA has no kernel.

TensorFlow stops at the first such op and names it by its internal name. This rule lists them all
from the installed kernel registry, and has XLA's own lowering confirm each, so that an op that is
pruned or folded away is no alarm. Where lowering cannot settle it, the finding is a warning.

## Broken

```python
import tensorflow as tf
import tensorflow_text as text

@tf.function(jit_compile=True)
def decode(lengths, arcs):
    return text.max_spanning_tree(lengths, arcs)  # one root for each sentence

result = decode(tf.constant([3, 2]), tf.random.stateless_normal((2, 3, 3), (1, 2)))
```

## Fixed

```python
import tensorflow as tf
import tensorflow_text as text
from tfdebug_ext.ops import max_spanning_tree

@tf.function(jit_compile=True)
def decode(lengths, arcs):
    return max_spanning_tree(lengths, arcs)  # one root for each sentence

result = decode(tf.constant([3, 2]), tf.random.stateless_normal((2, 3, 3), (1, 2)))
```

## Fix safety

The first choice is a rewrite from the table at the end of this page; the spanning tree's is `safe`.

For any op, the function can be split: the statements that XLA refuses run in a plain `tf.function`
of the same name and signature, and each run of other statements becomes a compiled function inside
it. That is `safe`. It is `review` where a print or a check is moved to the end, to keep a training
step in one piece, or where the function has random ops, which then draw other numbers.
Only tensors cross between the parts, and under a tape only one from each.
The fix says what share of the arithmetic stays compiled, as estimated from the ops' shapes. Where
that is under 5%, or a Keras mask or a stored tensor would be lost between the parts, the last
resort is to switch XLA off for the function, as `review`.

## By hand

Move the op into a plain `tf.function` that calls the compiled parts, or into the `tf.data`
pipeline.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.graph import Mark, NodeRef
from tfdebug_ext.model.probe import Blocker, Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.words import listing
from tfdebug_ext.rules.support.compilations import Compilation, compilations
from tfdebug_ext.rules.support.goals import offer
from tfdebug_ext.rules.support.op_places import place_of
from tfdebug_ext.rules.support.pfor_calls import is_stacked_list
from tfdebug_ext.rules.support.split import outside_xla
from tfdebug_ext.rules.support.tensor_lists import growing_arrays
from tfdebug_ext.rules.support.xla_rewrites import rewrite_for
from tfdebug_ext.rules.xla.debug_switch_on import added_ops
from tfdebug_ext.rules.xla.ignored_check import own_checks


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        by_cause: dict[object, list[Blocker]] = defaultdict(list)
        added = set(added_ops(compilation, probe))
        for blocker in (*compilation.blockers, *compilation.unconfirmed):
            if (
                blocker.kind == "kernel"
                and blocker.node
                and blocker.node not in added
                and _is_cause(blocker.node, compilation, probe)
            ):
                origin = probe.origin(blocker.node)
                stock = origin.stock_call and origin.stock_call[1].key
                is_argument = origin.op == "Placeholder"
                by_cause[is_argument or (origin.stack[-1:], origin.api, stock)].append(blocker)
        findings = [_finding(blockers, compilation, trace, probe) for blockers in by_cause.values()]
        # One split serves every op that has no rewrite, and the user's checks too.
        stuck = [mark.node for finding in findings if not finding.fixes for mark in finding.marks]
        for finding in findings:
            nodes = [*stuck, *(m.node for m in finding.marks), *own_checks(compilation, probe)]
            yield offer(finding, outside_xla(nodes, compilation, trace, probe))


def _is_cause(node: NodeRef, compilation: Compilation, probe: Probe) -> bool:
    """False for ops that are only the symptom of another rule's fault."""
    op = compilation.graph.node(node).op
    if op == "TensorListResize":
        return not any(growing_arrays(compilation.function, compilation.graph, probe))
    return not op.startswith("CudnnRNN") and not is_stacked_list(node, compilation.graph, probe)


def _finding(
    blockers: list[Blocker], compilation: Compilation, trace: Trace, probe: Probe
) -> Finding:
    graph, function = compilation.graph, compilation.function
    nodes = list(dict.fromkeys(blocker.node for blocker in blockers if blocker.node))
    missing = probe.missing_kernels(graph.key, trace.target_facts.xla_kernels)
    dtypes = {kernel.node: kernel.dtype for kernel in missing}
    subject, location, frame, origin = place_of(nodes[0], function, trace, probe)
    ops, dtype = [graph.node(node).op for node in nodes], dtypes.get(nodes[0])
    lacking = listing(
        f"`{graph.node(node).op}`" + (f" on {dtypes[node]}" if dtypes.get(node) else "")
        for node in nodes
    )
    if ops[0] == "Placeholder":
        labels = {a.placeholder: a.label for a in function.arguments if graph.key == function.key}
        subject = "the string argument " + listing(f"`{labels.get(n.name, n.name)}`" for n in nodes)
        lacking, location = "string arguments", (probe.definition(graph.key) or frame).location()
    elif dtype and not origin.gradient:
        subject += f" on {dtype}"
    explanation = f"{compilation.why}, and XLA has no kernel for {lacking}."
    confirmed = [blocker for blocker in blockers if blocker in compilation.blockers]
    if not confirmed:
        explanation += " TensorFlow lists none, but XLA stopped earlier and could not confirm it."
    finding = Finding(
        rule="unsupported-op",
        family="xla",
        severity=compilation.severity if confirmed else "warning",
        message=f"XLA cannot compile {subject}",
        explanation=explanation,
        location=location,
        predicted=compilation.predicted,
        function=function.key,
        marks=tuple(Mark("unsupported", node, location.brief) for node in nodes),
        explains=tuple(key for blocker in confirmed for key in compilation.met(blocker)),
    )
    return offer(finding, partial(rewrite_for, frame, origin, ops, dtype, trace, probe))
