"""A jacobian needs its tape more than once, and the tape is not persistent.

That is so after another gradient or jacobian, with `parallel_iterations`, and in eager code with
`experimental_use_pfor=False`. For chunks, TensorFlow blames vectorization and `None` values.

## Broken

```python
import tensorflow as tf

@tf.function
def response(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.cumsum(tf.sin(x))
    return tape.jacobian(y, x, parallel_iterations=4)  # to save memory

result = response(tf.range(10.0))
```

## Fixed

```python
import tensorflow as tf

@tf.function
def response(x):
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y = tf.cumsum(tf.sin(x))
    return tape.jacobian(y, x, parallel_iterations=4)  # to save memory

result = response(tf.range(10.0))
```

## Fix safety

`safe`. The tape holds the forward pass until the tape itself is dropped. Where pfor was
switched off, the first fix is to switch it back on.

## By hand

Open the tape with `tf.GradientTape(persistent=True)`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis.program import Program
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.vectorization import Call
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.rules.support import pfor_calls
from tfdebug_ext.rules.support.common import keys, severity_of
from tfdebug_ext.rules.support.goals import offer, program_of


def _reason(call: Call, message: str) -> str | None:
    if call.spent_at is not None:
        return "The tape has already given a gradient or a jacobian."
    if call.eager and call.switched_off:
        return f"With `{pfor_calls.FLAG}=False`, eager code asks the tape once for each row."
    if (call.chunk or 0) > 1 and ("None values" in message or "persistent" in message):
        return "With `parallel_iterations`, pfor asks the tape for the chunks and for the rest."
    return None


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for call in probe.pfor.calls():
        if not call.failed or call.persistent or call.api == "vectorized_map":
            continue
        failure = pfor_calls.failure_of(call, trace)
        message = failure.message if failure else ""
        if (reason := _reason(call, message)) is None or not (
            call.chunk or "persistent" in message
        ):
            continue
        places = (("the tape is opened", call.tape), ("and used up", call.spent_at))
        finding = Finding(
            rule="spent-tape",
            family="pfor",
            severity=severity_of(failure),
            message=f"`{call.api}` needs a persistent tape here",
            explanation=f"{reason} A tape that is not persistent answers only once.",
            location=pfor_calls.locate(call, trace, probe),
            story=tuple(Step(text, stack[-1].location()) for text, stack in places if stack),
            function=call.function,
            explains=keys(failure),
        )
        yield offer(
            finding,
            *(partial(goal, program_of(trace, probe), call) for goal in (_vectorize, _persist)),
        )


def _vectorize(program: Program, call: Call) -> Fix | None:
    if call.spent_at is not None or not call.switched_off or call.chunk:
        return None
    patch = Patch(program)
    replace_call.remove_arguments(patch, pfor_calls.in_source(program, call), pfor_calls.FLAG)
    effect = "The same jacobian, from one use of the tape. All its rows are in memory at once."
    return patch.fix("Switch vectorization back on", effect, exact=True) if patch else None


def _persist(program: Program, call: Call) -> Fix:
    pfor_calls.make_persistent(patch := Patch(program), call)
    effect = "The tape holds the forward pass until the tape itself is dropped."
    return patch.fix("Make the tape persistent", effect, exact=True)
