"""A whole jacobian is taken across a batch of independent examples, so most of it is zeros.

Its time and memory grow with the square of the batch. The rule speaks from 8 examples on if the
code keeps only each example's own block, and otherwise from 32 examples and 20,000 elements on. It
replays the backward pass to see that the examples are independent.

## Broken

```python
import tensorflow as tf

x = tf.reshape(tf.range(96.0), (32, 3)) / 50
with tf.GradientTape() as tape:
    tape.watch(x)
    y = tf.sin(tf.cumsum(x, axis=1))
slopes = tape.jacobian(y, x)  # every output by every input
result = tf.reduce_sum(slopes, axis=2)
```

## Fixed

```python
import tensorflow as tf

x = tf.reshape(tf.range(96.0), (32, 3)) / 50
with tf.GradientTape() as tape:
    tape.watch(x)
    y = tf.sin(tf.cumsum(x, axis=1))
slopes = tape.batch_jacobian(y, x)  # every output by every input
result = slopes
```

## Fix safety

`review`: the same numbers as long as the examples stay independent, and the jacobian's own name
now has one axis less. The fix knows `einsum`, `reduce_sum`, `diag_part`, `gather` and
`[i, :, i]`.

## By hand

Call `batch_jacobian`, or `gradient` if each example has one output, and drop the second batch axis
from the code that reads the result.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache, partial

from tfdebug_ext.analysis import dataflow
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.refactor import jacobians
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.refactor.refusal import Refusal
from tfdebug_ext.rules.support import pfor_calls
from tfdebug_ext.rules.support.goals import is_reached, offer, program_of

MIN_EXAMPLES = 8
MIN_WASTEFUL_EXAMPLES = 32
MIN_WASTEFUL_ELEMENTS = 20_000


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for call in probe.pfor.calls():
        if call.api != "jacobian" or call.failed or not call.single_source:
            continue
        target, source = call.shapes
        if not target or not source or target[0] != source[0] or None in target[1:] + source[1:]:
            continue
        if call.function not in trace.by_key or (batch := target[0] or MIN_EXAMPLES) < MIN_EXAMPLES:
            continue
        elements = math.prod(size or batch for size in target + source)
        goal = cache(partial(_own_blocks, program_of(trace, probe), call))
        wasteful = batch >= MIN_WASTEFUL_EXAMPLES and elements >= MIN_WASTEFUL_ELEMENTS
        # Between vectors, a diagonal matrix is often just what a solver is to be given.
        if (not wasteful or len(source) == 1 or call.in_variables) and not is_reached(goal):
            continue
        if (coupling := probe.pfor.coupling(call.key)) and not coupling.coupled:
            size = f"Of its {elements:,} elements, all but {elements // batch:,} are zeros"
            finding = Finding(
                rule="quadratic-jacobian",
                family="pfor",
                severity="warning",
                message="This jacobian grows with the square of the batch, and need not",
                explanation="No example's outputs depend on another's inputs. "
                f"{size if target[0] else 'Most of its elements are zeros'}; "
                f"`{_cheaper(target)}` gives just each example's own.",
                location=pfor_calls.locate(call, trace, probe),
                function=call.function,
            )
            yield offer(finding, goal)


def _cheaper(target: tuple[int | None, ...]) -> str:
    return "gradient" if len(target) == 1 else "batch_jacobian"


def _own_blocks(program: Program, call: Call) -> Fix:
    patch, node, (target, source) = Patch(program), pfor_calls.in_source(program, call), call.shapes
    assert target and source
    if len(source) == 1 < len(target):
        raise Refusal("`batch_jacobian` needs a source with more than the batch's axis")
    if not (uses := dataflow.sole_consumers(program, node)):
        raise Refusal("not all that reads the jacobian can be followed")
    jacobians.call_instead(patch, node, _cheaper(target))
    for use in uses:
        jacobians.drop_batch_axis(patch, use, len(target), len(target + source))
    shape = " The jacobian's own name now has one axis less." if node not in uses else ""
    return patch.fix(
        f"Take only each example's own block, with `{_cheaper(target)}`",
        f"The same numbers, as long as no example depends on another.{shape}",
    )
