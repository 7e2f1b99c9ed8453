"""One of TensorFlow's debugging switches is on, and XLA cannot compile the ops that it adds.

`tf.debugging.enable_check_numerics` and `tf.debugging.experimental.enable_dump_debug_info` put an
op after each op of every function that is traced later, until they are switched off. To find a NaN
in compiled code, use `%%tfcheck --nan` instead.

## Broken

```python
import tensorflow as tf

tf.debugging.enable_check_numerics()  # where is the NaN?

@tf.function(jit_compile=True)
def spread(x):
    return tf.sqrt(tf.math.reduce_variance(x))

result = spread(tf.range(4.0))
```

## Fixed

```python
import tensorflow as tf

tf.debugging.disable_check_numerics()  # where is the NaN?

@tf.function(jit_compile=True)
def spread(x):
    return tf.sqrt(tf.math.reduce_variance(x))

result = spread(tf.range(4.0))
```

## Fix safety

`review`: the checks stop. The line is turned round rather than deleted, since the switch stays on
in a running kernel. The second fix keeps the checks, and does without XLA.

## By hand

Switch it off before the compiled function is first called.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from tfdebug_ext.analysis import symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Stack
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import switches
from tfdebug_ext.rules.support.common import innermost
from tfdebug_ext.rules.support.compilations import Compilation, compilations
from tfdebug_ext.rules.support.goals import offer, program_of

_ADDED = ("CheckNumericsV2", "DebugNumericSummaryV2", "DebugIdentityV2")


class _Switch(NamedTuple):
    module: str
    name: str
    loss: str

    @property
    def api(self) -> str:
        return f"tf.{self.module}.enable_{self.name}"


_NUMERICS = _Switch("debugging", "check_numerics", "TensorFlow no longer stops at a NaN.")
_DUMP = _Switch("debugging.experimental", "dump_debug_info", "No more debug events are written.")


def added_ops(compilation: Compilation, probe: Probe) -> list[NodeRef]:
    """Returns the ops that a switch has put in, as opposed to checks that the user wrote."""
    found = [ref for ref, node in compilation.graph.walk() if node.op in _ADDED]
    return found if _switch(found, compilation, probe) else []


def _switch(nodes: list[NodeRef], compilation: Compilation, probe: Probe) -> _Switch | None:
    for ref in nodes:
        op = compilation.graph.node(ref).op
        if op == "DebugIdentityV2":
            return _DUMP
        if op == "CheckNumericsV2" and "!!! Detected" in str(probe.attribute(ref, "message")):
            return _NUMERICS
    return None


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    hit = [(c, nodes) for c in compilations(trace, probe) if (nodes := added_ops(c, probe))]
    if not hit:
        return
    compilation, nodes = next((pair for pair in hit if pair[0].failure), hit[0])
    function, program = compilation.function, program_of(trace, probe)
    switch = _switch(nodes, compilation, probe)
    assert switch
    calls = symbols.all_calls_of(program, switch.api)
    met = compilation.blockers[:1]
    finding = Finding(
        rule="debug-switch-on",
        family="xla",
        severity=compilation.severity,
        message=f"`enable_{switch.name}` is on, and XLA cannot compile the checks that it adds",
        explanation=f"{compilation.why}. This switch adds a check after each of its ops, and XLA "
        "has no kernel for those. `%%tfcheck --nan` finds the first NaN without them.",
        location=syntax.location(calls[-1])
        if calls
        else innermost(function.called_from, trace, function).location(),
        predicted=compilation.predicted,
        function=function.key,
        marks=(Mark("unsupported", nodes[0], f"added by enable_{switch.name}"),),
        explains=tuple(key for b in met if b.node in nodes for key in compilation.met(b)),
    )
    yield offer(
        finding,
        partial(_turn_off, program, switch, calls, function.called_from),
        partial(
            switches.switch_off, function, compilation.graph.key, compilation.name, trace, probe
        ),
    )


def _turn_off(program: Program, switch: _Switch, calls: list[ast.Call], way: Stack) -> Fix:
    patch = Patch(program)
    if not way or not (start := syntax.statement_at(way[0])):
        raise Refusal("the line that calls the function is not known")

    def off(at: ast.AST) -> str:
        return f"{patch.tf(at)}.{switch.module}.disable_{switch.name}()"

    # Only a call in the checked cell, or at the top of another, is sure to run again.
    near = [call for call in calls if syntax.root(call) is syntax.root(start)]
    plain = [c for c in calls if isinstance(syntax.parent(syntax.statement_of(c)), ast.Module)]
    for call in dict.fromkeys([*near, *plain]):
        patch.replace(call, off(call))
    if not (near or plain):
        patch.insert_before(syntax.top_statement(start), off(start))
    return patch.fix("Switch the checks off, and keep XLA", switch.loss)
