"""`batch_jacobian` returns zeros, because the tape did not record the way from source to target.

Where `gradient` and `jacobian` give `None`, it gives zeros with no warning. Either nobody told the
tape to watch the source, or the target was sliced or computed after the tape's block.

## Broken

```python
import tensorflow as tf

x = tf.ones((4, 2))
with tf.GradientTape() as tape:
    y = tf.sin(x)  # the model
result = tape.batch_jacobian(y, x)
```

## Fixed

```python
import tensorflow as tf

x = tf.ones((4, 2))
with tf.GradientTape() as tape:
    tape.watch(x)
    y = tf.sin(x)  # the model
result = tape.batch_jacobian(y, x)
```

## Fix safety

`review`: there is a jacobian where there were zeros.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.edits import blocks, rewrite
from tfdebug_ext.edits.rewrite import CannotEdit
from tfdebug_ext.edits.syntax import Syntax, argument, dotted, stores
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.rules.support import pfor_calls as calls
from tfdebug_ext.rules.support.common import offer

_WHY = {
    "source": "The tape does not watch the source. It watches only trainable variables, unless it "
    "is told to with `watch`.",
    "target": "The target is computed after the tape's block, so the tape did not record it.",
}


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for call in probe.pfor.calls():
        if call.failed or call.unrecorded is None:
            continue
        # A constant, such as a linear function's gradient, is not recorded either, and rightly so.
        if call.unrecorded == "source" or _comes_late(call, probe):
            yield Finding(
                rule="unrecorded-jacobian",
                family="pfor",
                severity="error",
                message="`batch_jacobian` returns only zeros here",
                explanation=_WHY[call.unrecorded],
                location=calls.locate(call, trace, probe),
                fixes=offer(partial(_watch, call, probe)) if call.unrecorded == "source" else (),
                function=call.function,
            )


def _block(call: Call, probe: Probe) -> tuple[Syntax, ast.Call, ast.With]:
    (syntax, node), (opened_in, tape) = calls.in_source(call, probe), calls.tape_of(call, probe)
    block = opened_in.statement_of(tape)
    if opened_in is not syntax or not isinstance(block, ast.With):
        raise CannotEdit("the tape is opened somewhere else")
    if syntax.scope_of(block) is not syntax.scope_of(node):
        raise CannotEdit("the tape is passed to another function")
    return syntax, node, block


def _comes_late(call: Call, probe: Probe) -> bool:
    try:
        syntax, node, block = _block(call, probe)
    except CannotEdit:
        return False
    if (target := argument(node, 0, "target")) is None or syntax.contains(block, node):
        return False
    if not isinstance(target, ast.Name):
        return isinstance(target, ast.Call | ast.BinOp) or ":" in syntax.text(target)
    bound = (name.lineno for name in stores(syntax.scope_of(node), target.id))
    return any((block.end_lineno or 0) < line < node.lineno for line in bound)


def _watch(call: Call, probe: Probe) -> Fix | None:
    syntax, node, block = _block(call, probe)
    source = argument(node, 1, "source")
    name, tape = source and dotted(source), dotted(getattr(node.func, "value", node))
    if not isinstance(name, str) or not tape:
        return None
    line = [f"{tape}.watch({name})"]
    binders = [s for s in block.body if name in blocks.writes_of(s)]
    if binders:
        edit = rewrite.insert_after(syntax, binders[-1], line)
    else:
        edit = rewrite.insert_before(syntax, block.body[0], line)
    return Fix(
        "Have the tape watch it", "review", "There is a jacobian where there were zeros.", (edit,)
    )
