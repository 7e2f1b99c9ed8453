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
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import rewrite
from tfdebug_ext.edits.syntax import Syntax, constant, dotted, find, keyword, syntax_of
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Edit, Fix
from tfdebug_ext.model.graph import Mark
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.rules.pfor.fallback_loop import MIN_SLOW_ROWS
from tfdebug_ext.rules.support import pfor_calls as calls
from tfdebug_ext.rules.support.common import offer
from tfdebug_ext.rules.support.pfor_calls import FLAG
from tfdebug_ext.rules.trace.variables import live_sources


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
            location, loop = calls.locate(call, trace, probe), loops.get(call.key)
            yield Finding(
                rule="pfor-switched-off",
                family="pfor",
                severity="warning",
                message="Vectorization is switched off, but would work here",
                explanation=f"With `{FLAG}=False` the backward pass runs {call.rows:,} "
                "times, once for each row. pfor converts this backward pass with no error and no "
                "fallback loop.",
                location=location,
                fixes=offer(partial(_switch_on, call, trace, probe)),
                function=call.function,
                marks=(Mark("fallback", loop, location.brief),) if loop else (),
            )


def _is_written(call: Call, trace: Trace, probe: Probe) -> bool:
    """A library's choice is not the user's to change."""
    try:
        calls.in_source(call, probe)
    except rewrite.CannotEdit:
        return _bound(call, trace) is not None
    return True


def _bound(call: Call, trace: Trace) -> tuple[Syntax, ast.Call, int] | None:
    """The `partial` that sets the flag for this call, and how often its name is used."""
    frame, sources = call.stack[-1:], live_sources(trace)
    called = {dotted(c.func) for f in frame for c in syntax_of(f.source).calls_at(f.line)}
    for syntax in reversed(sources):
        for made in find(syntax.tree, ast.Assign):
            name, value = dotted(made.targets[0]), made.value
            if name in called and isinstance(value, ast.Call) and keyword(value, FLAG):
                named = (n for s in sources for n in find(s.tree, ast.expr) if dotted(n) == name)
                return syntax, value, sum(1 for _ in named) - 1
    return None


def _stacks_under_xla(call: Call, trace: Trace, probe: Probe) -> bool:
    """XLA cannot compile the stacks that pfor makes of an inner loop's lists."""
    function = trace.by_key[call.function or 0]
    if not (function.compiled or function.predicted):
        return False
    return any(node.op == "EmptyTensorList" for _, node in probe.graph(function.key).walk())


def _switch_on(call: Call, trace: Trace, probe: Probe) -> Fix:
    bound = _bound(call, trace)
    if bound and bound[2] > 1:
        raise rewrite.CannotEdit("other calls may need the loop")
    syntax, node = bound[:2] if bound else calls.in_source(call, probe)
    unpacked = [given.value for given in node.keywords if given.arg is None]
    if keyword(node, FLAG):
        edits = rewrite.remove_keyword(syntax, node, FLAG)
    elif len(node.args) == 5:
        edits = [rewrite.replace(syntax, node.args[4], "True")]
    elif len(unpacked) == 1:
        edits = _in_the_options(syntax, unpacked[0], trace)
    else:
        raise rewrite.CannotEdit("the flag is set somewhere else")
    if call.chunk and not call.persistent:
        edits += calls.persistent_tape(call, probe)
    memory = f"{call.chunk:,} rows" if call.chunk else "All its rows"
    return Fix(
        "Switch vectorization back on",
        "safe",
        f"The same jacobian. {memory} are in memory at once, and tracing takes longer.",
        tuple(edits),
    )


def _in_the_options(syntax: Syntax, options: ast.expr, trace: Trace) -> list[Edit]:
    """Where other calls share the options, they may need the loop, and keep it."""
    mentions = [
        (source, node)
        for source in live_sources(trace)
        for node in find(source.tree, ast.Name)
        if node.id == dotted(options) and node is not options
    ]
    if len(mentions) == 1:
        ((source, name),) = mentions
        made = getattr(source.parent(name), "value", None)
        if isinstance(made, ast.Call) and dotted(made.func) == "dict" and keyword(made, FLAG):
            return rewrite.remove_keyword(source, made, FLAG)
        if isinstance(made, ast.Dict) and FLAG in (keys := list(map(constant, made.keys))):
            return [rewrite.replace(source, made.values[keys.index(FLAG)], "True")]
    return rewrite.wrap(syntax, options, "dict(", f", {FLAG}=True)")
