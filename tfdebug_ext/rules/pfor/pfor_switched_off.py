"""A jacobian has `experimental_use_pfor=False`, although pfor would work.

The backward pass then runs once for each row. The flag is often left over from an error that
TensorFlow no longer has. The rule tries pfor on the traced backward pass, and stays quiet unless
that succeeds with no fallback loop, within 250 million elements for the largest tensor. An
eager jacobian is traced anew on each call, so there it takes 16 rows for pfor to pay.

## Broken

```python
import tensorflow as tf

@tf.function
def slopes(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.cumsum(tf.sin(x))
    return tape.jacobian(y, x, experimental_use_pfor=False)  # every output by every input

result = slopes(tf.range(5.0))
```

## Fixed

```python
import tensorflow as tf

@tf.function
def slopes(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.cumsum(tf.sin(x))
    return tape.jacobian(y, x)  # every output by every input

result = slopes(tf.range(5.0))
```

## Fix safety

`safe`: the same jacobian. All rows are in memory at once, and tracing takes longer.

## By hand

Leave `experimental_use_pfor` out for this jacobian.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from tfdebug_ext.analysis import arguments, dataflow, symbols, syntax
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.pfor.fallback_loop import MIN_SLOW_ROWS
from tfdebug_ext.rules.support import pfor_calls
from tfdebug_ext.rules.support.goals import offer, program_of
from tfdebug_ext.rules.support.pfor_calls import FLAG


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    loops = {v.call.key: v.plain_loop for v in trace.vectorizations if v.call and v.plain_loop}
    for call in probe.pfor.calls():
        if not call.switched_off or call.failed or call.chunk == 1:
            continue
        if (call.rows or 0) < (MIN_SLOW_ROWS if call.eager else 2) or not _is_written(
            call, trace, probe
        ):
            continue
        if not call.eager and (call.key not in loops or _stacks_under_xla(call, trace, probe)):
            continue
        if probe.pfor.would_vectorize(call.key):
            location, loop = pfor_calls.locate(call, trace, probe), loops.get(call.key)
            finding = Finding(
                rule="pfor-switched-off",
                family="pfor",
                severity="warning",
                message="Vectorization is switched off, but would work here",
                explanation=f"With `{FLAG}=False` the backward pass runs {call.rows:,} "
                "times, once for each row. pfor converts this backward pass with no error and no "
                "fallback loop.",
                location=location,
                function=call.function,
                marks=(Mark("fallback", loop, location.brief),) if loop else (),
            )
            yield offer(finding, partial(_switch_on, call, trace, probe))


def _is_written(call: Call, trace: Trace, probe: Probe) -> bool:
    """A library's choice is not the user's to change."""
    with suppress(Refusal):
        return bool(_switch(program_of(trace, probe), call))
    return False


def _switch(program: Program, call: Call) -> ast.Call:
    """Returns the call that has the flag: the jacobian's own, or that of a `partial` for it."""
    for made in (c for frame in call.stack[-1:] for c in syntax.calls_at(frame)):
        bound = dataflow.expression_for(program, made.func)
        if isinstance(bound, ast.Call) and syntax.keyword(bound, FLAG):
            return bound
    return pfor_calls.in_source(program, call)


def _stacks_under_xla(call: Call, trace: Trace, probe: Probe) -> bool:
    """XLA cannot compile the stacks that pfor makes of an inner loop's lists."""
    function = trace.by_key[call.function or 0]
    if not (function.compiled or function.predicted):
        return False
    return any(node.op == "EmptyTensorList" for _, node in probe.graph(function.key).walk())


def _switch_on(call: Call, trace: Trace, probe: Probe) -> Fix:
    patch = Patch(program := program_of(trace, probe))
    node = _switch(program, call)
    if symbols.called(program, node, "functools.partial") and dataflow.consumers(program, node)[1:]:
        raise Refusal("other calls share this setting, and may need the loop")
    if arguments.argument(program, node, FLAG, 4) is None:
        replace_call.set_argument(patch, node, FLAG, "True")
    else:
        replace_call.remove_arguments(patch, node, FLAG)
    if call.chunk and not call.persistent:
        pfor_calls.make_persistent(patch, call)
    memory = f"{call.chunk:,} rows" if call.chunk else "All its rows"
    return patch.fix(
        "Switch vectorization back on",
        f"The same jacobian. {memory} are in memory at once, and tracing takes longer.",
        exact=True,
    )
