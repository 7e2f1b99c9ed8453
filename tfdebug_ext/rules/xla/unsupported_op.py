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

The spanning tree's fix is `safe`: the drop-in finds the best tree, with the same gradient. Between
trees that tie it may choose another, and since XLA cannot raise, a graph with no tree gets a NaN
score and heads of -1. Other ops get no fix.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import names, rewrite
from tfdebug_ext.edits.syntax import Syntax, find, syntax_of
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark, NodeRef
from tfdebug_ext.model.probe import Blocker, Probe
from tfdebug_ext.model.source import Frame
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.rules.common import innermost, listing, offer, written
from tfdebug_ext.rules.loop.lists import growing_arrays
from tfdebug_ext.rules.pfor.variant_stack import is_stacked_list
from tfdebug_ext.rules.xla.compilations import Compilation, compilations

SPANNING_TREE = "MaxSpanningTree"


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for compilation in compilations(trace, probe):
        by_cause: dict[tuple[Frame, str | None], list[Blocker]] = defaultdict(list)
        for blocker in (*compilation.blockers, *compilation.unconfirmed):
            if (
                blocker.kind == "kernel"
                and blocker.node
                and _is_ours(blocker.node, compilation, probe)
            ):
                origin = probe.origin(blocker.node)
                frame = innermost(origin.stack, trace, compilation.function)
                if origin.op == "Placeholder":
                    frame = compilation.function.definition or frame
                by_cause[frame, origin.api].append(blocker)
        for (frame, _), blockers in by_cause.items():
            yield _finding(frame, blockers, compilation, trace, probe)


def _is_ours(node: NodeRef, compilation: Compilation, probe: Probe) -> bool:
    """False for ops that are only the symptom of another rule's fault."""
    op = compilation.graph.node(node).op
    if op == "TensorListResize":
        return not any(growing_arrays(compilation.function, compilation.graph, probe))
    return not op.startswith("CudnnRNN") and not is_stacked_list(node, compilation.graph, probe)


def _finding(
    frame: Frame, blockers: list[Blocker], compilation: Compilation, trace: Trace, probe: Probe
) -> Finding:
    nodes = list(dict.fromkeys(blocker.node for blocker in blockers if blocker.node))
    dtypes = {m.node: m.dtype for m in probe.missing_kernels(compilation.graph.key)}
    origin, op = probe.origin(nodes[0]), compilation.graph.node(nodes[0]).op
    what, location = written(origin, frame, probe)
    lacking = listing(
        f"`{compilation.graph.node(node).op}`" + (f" on {dtypes[node]}" if dtypes.get(node) else "")
        for node in nodes
    )
    subject = f"`{what}`" if what else f"`{op}`"
    if origin.layer and origin.api == "__call__":
        subject = f"the layer `{origin.layer}`"
    if op == "Placeholder":
        subject, lacking = f"the string argument `{nodes[0].name}`", "string arguments"
    elif origin.gradient:
        subject = f"the gradient of {subject}"
    elif dtypes.get(nodes[0]):
        subject += f" on {dtypes[nodes[0]]}"
    explanation = f"{compilation.why(trace)}, and XLA has no kernel for {lacking}."
    confirmed = [blocker for blocker in blockers if blocker in compilation.blockers]
    if not confirmed:
        explanation += " This is from the kernel registry; XLA's lowering did not get this far."
    fixes = offer(partial(_swap_tree, frame, trace, probe)) if op == SPANNING_TREE else ()
    if not fixes:
        explanation += " Move this step out of the compiled function, or write it with other ops."
    return Finding(
        rule="unsupported-op",
        family="xla",
        severity=compilation.severity if confirmed else "warning",
        message=f"XLA cannot compile {subject}",
        explanation=explanation,
        location=location,
        fixes=fixes,
        predicted=compilation.function.predicted,
        function=compilation.function.key,
        marks=tuple(Mark("unsupported", node, location.brief) for node in nodes),
        explains=tuple(key for blocker in confirmed for key in compilation.met(blocker)),
    )


def _references(syntax: Syntax, root: ast.AST, probe: Probe) -> list[ast.expr]:
    """Expressions that read TensorFlow Text's function, by whatever name."""
    found = []
    for node in find(root, ast.expr):
        if isinstance(getattr(node, "ctx", None), ast.Load):
            symbol = names.resolve(syntax, node, probe)
            if symbol and symbol.name == "max_spanning_tree" and "tfdebug_ext" not in symbol.module:
                found.append(node)
    return found


def _swap_tree(frame: Frame, trace: Trace, probe: Probe) -> Fix | None:
    syntax = syntax_of(frame.source)
    statement = syntax.statement_at(frame.line)
    references = _references(syntax, statement, probe) if statement else []
    references = [node for node in references if syntax.statement_of(node) is statement]
    for source in () if references else reversed(trace.sources):
        # The line calls it through an attribute or a partial: swap it where it was handed over.
        syntax = syntax_of(source)
        references = [
            node
            for node in _references(syntax, syntax.tree, probe)
            if getattr(syntax.parent(node), "func", None) is not node
        ]
        if references:
            break
    if not references:
        return None
    name, imports = names.ours(syntax, probe, "tfdebug_ext.ops", "max_spanning_tree")
    return Fix(
        "Use the XLA-safe spanning tree",
        "safe",
        "The same best trees, scores and gradient, from ops that XLA compiles. A tie may be "
        "broken another way. XLA cannot raise, so a graph that has no tree gets a NaN score and "
        "heads of -1.",
        (*imports, *(rewrite.replace(syntax, node, name) for node in references)),
    )
