"""A compiled function draws random numbers, and XLA ignores their seed.

XLA has a generator of its own, which neither `seed=` nor `tf.random.set_seed` reaches, so two runs
that are meant to match do not. This is a warning where the op has its own seed, or the code sets
the seed anew for a run. With only one global seed it is a hint. `tf.random.stateless_*`,
`tf.random.Generator` and Keras 3's layers keep their seeds.

## Broken

```python
import tensorflow as tf

@tf.function(jit_compile=True)
def jitter(x):
    noise = tf.random.normal(tf.shape(x), seed=7)  # the same in every experiment
    return tf.tanh(x + noise)

result = jitter(tf.zeros(4))
```

## Fixed

```python
import tensorflow as tf

@tf.function
def jitter(x):
    noise = tf.random.normal(tf.shape(x), seed=7)  # the same in every experiment

    @tf.function(jit_compile=True)
    def compiled():
        return tf.tanh(x + noise)

    return compiled()

result = jitter(tf.zeros(4))
```

## Fix safety

`review`: the draws move outside XLA, by the split of `unsupported-op`, and give other numbers.

## By hand

Draw from a `tf.random.Generator.from_seed(...)` that is made outside the function, and reset it
where you set the seed. Or pass a seed in, and use `tf.random.stateless_normal` and the like.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import arguments, calls, dataflow, flow, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.graph import Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Function, Trace
from tfdebug_ext.rules.support import split
from tfdebug_ext.rules.support.common import call_named
from tfdebug_ext.rules.support.compilations import Compilation, compilations
from tfdebug_ext.rules.support.goals import offer, program_of
from tfdebug_ext.rules.support.op_places import place_of

MAX_DRAWS = 50
_SETTERS = (
    "tf.random.set_seed",
    "tf.compat.v1.set_random_seed",
    "keras.utils.set_random_seed",
    "tf_keras.utils.set_random_seed",
)


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    program = program_of(trace, probe)
    for compilation in compilations(trace, probe):
        function = compilation.function
        if not compilation.compiles or not (nodes := _seeded_draws(compilation, probe)):
            continue
        own = [node for node in nodes if _has_own_seed(program, node, probe)]
        reset = _set_for_a_run(program, function, trace)
        is_relied_on = bool(own or reset) and not function.predicted
        subject, location, _, _ = place_of((own or nodes)[0], function, trace, probe)
        finding = Finding(
            rule="ignored-seed",
            family="xla",
            severity="warning" if is_relied_on else "info",
            message=f"XLA ignores the seed of {subject}",
            explanation=f"{compilation.why}, and XLA draws from a generator of its own. Neither "
            "`seed=` nor `tf.random.set_seed` reaches it, so setting the seed again does not "
            "repeat the numbers.",
            location=location,
            story=(Step("the seed is set here", syntax.location(reset)),) if reset else (),
            predicted=function.predicted,
            function=function.key if is_relied_on else None,
            marks=tuple(Mark("fault", node, "seed ignored") for node in nodes if is_relied_on),
        )
        keep_out = partial(split.around, nodes, compilation, trace, probe)
        yield offer(finding, keep_out if is_relied_on else None)


def _seeded_draws(compilation: Compilation, probe: Probe) -> list[NodeRef]:
    """A variable's initializer stays behind in the first trace, where nothing reads it."""
    found = []
    for part in compilation.graph.parts.values():
        draws = {node.name for node in part.nodes if node.stateful and split.draws(node.op)}
        acting = [node.name for node in part.nodes if node.stateful and node.name not in draws]
        live = part.ancestors([*acting, *(port.node for port in part.outputs)]) if draws else []
        needed = draws & {node.name for node in live}
        found += [NodeRef(part.key, node.name) for node in part.nodes if node.name in needed]
    seeded = (n for n in found if probe.attribute(n, "seed") or probe.attribute(n, "seed2"))
    return [node for node in seeded if not probe.origin(node).ours][:MAX_DRAWS]


def _has_own_seed(program: Program, node: NodeRef, probe: Probe) -> bool:
    origin = probe.origin(node)
    call = call_named(origin.stack[-1], probe, origin.api) if origin.stack else None
    seed = arguments.argument(program, call, "seed") if call else None
    if seed is None or syntax.is_none(dataflow.expression_for(program, seed)):
        return False
    seen = probe.observed.values(syntax.dotted(seed) or "", syntax.frame_of(seed))
    return not seen or any(value.text != "None" for value in seen)


def _set_for_a_run(program: Program, function: Function, trace: Trace) -> ast.Call | None:
    """Returns a call that sets the seed more than once, or in a function that leads to the draw."""
    cell = syntax.tree_of(trace.cell)
    way = {syntax.function_of(s) for s in map(syntax.statement_at, function.called_from) if s}
    setters = symbols.all_calls_of(program, *_SETTERS)
    for setter in setters:
        if syntax.function_of(setter) in way - {None}:
            return setter
    times = {setter: _times(program, setter, cell) for setter in setters}
    return max(times, key=times.__getitem__) if sum(times.values()) > 1 else None


def _times(program: Program, node: ast.AST, cell: ast.Module, depth: int = 3) -> int:
    """Returns how often a cell runs a node, where 2 stands for a loop."""
    if function := syntax.function_of(node):
        sites = calls.callers(program, function).calls if depth else []
        entered = sum(_times(program, site, cell, depth - 1) for site in sites)
    else:
        entered = int(syntax.root(node) is cell)
    return entered * (2 if flow.loops_around(node) else 1)
