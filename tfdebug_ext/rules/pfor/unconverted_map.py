"""The function given to `vectorized_map` has an `if`, `while` or `for` on a tensor.

`vectorized_map` always traces, in eager code too, but AutoGraph does not convert the function that
it is given, even inside a `tf.function`. Only a function that is defined there is converted.

## Broken

```python
import tensorflow as tf

def huber(error):
    if tf.abs(error) < 1.0:  # near the target
        return 0.5 * error**2
    return tf.abs(error) - 0.5

result = tf.vectorized_map(huber, tf.range(-2.0, 2.0, 0.5))
```

## Fixed

```python
import tensorflow as tf

def huber(error):
    if tf.abs(error) < 1.0:  # near the target
        return 0.5 * error**2
    return tf.abs(error) - 0.5

result = tf.vectorized_map(tf.function(huber), tf.range(-2.0, 2.0, 0.5))
```

## Fix safety

`safe`: each row takes its own branch, and the rows still run at once.

## By hand

Wrap the function in `tf.function`, or choose with `tf.where`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import arguments
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import pfor_calls
from tfdebug_ext.rules.support.common import severity_of
from tfdebug_ext.rules.support.goals import offer, program_of

_SIGNS = ("as a Python `bool`", "Iterating over a symbolic")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    told = set()
    for call in probe.pfor.calls():
        failure = pfor_calls.failure_of(call, trace) if call.api == "vectorized_map" else None
        if not failure or failure.key in told or not any(s in failure.message for s in _SIGNS):
            continue
        if not call.unconverted or not failure.stack:
            continue
        told.add(failure.key)
        finding = Finding(
            rule="unconverted-map",
            family="pfor",
            severity=severity_of(failure),
            message="Python's control flow meets a tensor inside `vectorized_map`",
            explanation="`vectorized_map` traces its function once for all rows, so the tensor has "
            "no value here, and AutoGraph does not convert a function that it is given.",
            location=failure.stack[-1].location(),
            story=(Step("vectorized here", pfor_calls.locate(call, trace, probe)),),
            function=call.function,
            explains=(failure.key,),
        )
        yield offer(finding, partial(_convert, program_of(trace, probe), call))


def _convert(program: Program, call: Call) -> Fix:
    patch, node = Patch(program), pfor_calls.in_source(program, call)
    if (function := arguments.argument(program, node, "fn", 0)) is None:
        raise Refusal("the function that is mapped is not written out")
    tf = patch.tf(node)
    replace_call.set_argument(patch, node, "fn", f"{tf}.function({patch.quote(function)})", 0)
    effect = "Each row takes its own branch, and the rows still run at once."
    return patch.fix(f"Have `{tf}.function` convert it", effect, exact=True)
