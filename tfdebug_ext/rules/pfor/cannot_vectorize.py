"""pfor stopped at something that a plain loop over the rows can do.

That is an op with no vectorized form under `fallback_to_while_loop=False`, chunks of one row, a
converter's own error, or a custom gradient that needs values, since even an eager jacobian is
traced. The gradient of a `tf.py_function` can be taken only once, so no jacobian passes through it.

On TensorFlow 2.20 with oneDNN, `Dense` or `tf.matmul` on a sequence with a batch of one corrupts
memory once it is vectorized. The check raises an error in the place of that call, so that the
kernel lives to show the report. There is no fix: oneDNN can be switched off only before the import.

## Broken

```python
import tensorflow as tf

@tf.custom_gradient
def square(x):
    return x * x, lambda upstream: tf.constant(2 * x.numpy() * upstream.numpy())

x = tf.range(3.0)
with tf.GradientTape() as tape:
    tape.watch(x)
    y = square(x)  # solved outside of TensorFlow
result = tape.jacobian(y, x)
```

## Fixed

```python
import tensorflow as tf

@tf.custom_gradient
def square(x):
    return x * x, lambda upstream: tf.constant(2 * x.numpy() * upstream.numpy())

x = tf.range(3.0)
with tf.GradientTape(persistent=True) as tape:
    tape.watch(x)
    y = square(x)  # solved outside of TensorFlow
result = tape.jacobian(y, x, experimental_use_pfor=False)
```

## Fix safety

`safe`: the same results, row by row. A rewrite of `fallback-loop`, or a loop for just the one op,
comes first where there is one.

## By hand

Write the step with ops that pfor knows, or run the rows in a loop, with `tf.map_fn` or
`experimental_use_pfor=False`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.graph import Mark, NodeRef
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.source import Location
from tfdebug_ext.model.trace import Failure, Trace
from tfdebug_ext.model.vectorization import Call, Fallback, Vectorization
from tfdebug_ext.refactor import replace_call
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.rules.support import pfor_calls, vectorizing
from tfdebug_ext.rules.support.common import keys, severity_of
from tfdebug_ext.rules.support.goals import Goal, offer, program_of
from tfdebug_ext.rules.support.pfor_calls import is_write

_NEEDS_VALUES = ("SymbolicTensor", "symbolic `tf.Tensor`", "symbolic tf.Tensor")
_Told = tuple[str, str, Location, list[Goal], NodeRef | None]


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    yield from _miscomputed(trace, probe)
    for vectorization in trace.vectorizations:
        failure, call = trace.failure_of(vectorization.function), vectorization.call
        if (
            not failure
            or not call
            or not (told := _tell(vectorization, call, failure, trace, probe))
        ):
            continue
        subject, explanation, location, goals, node = told
        finding = Finding(
            rule="cannot-vectorize",
            family="pfor",
            severity=severity_of(failure),
            message=f"pfor cannot vectorize {subject}",
            explanation=explanation,
            location=location,
            story=(pfor_calls.vectorized_here(vectorization, trace),),
            function=vectorization.function,
            marks=(Mark("fault", node, location.brief),) if node else (),
            explains=(failure.key,),
        )
        yield offer(finding, *goals)


def _miscomputed(trace: Trace, probe: Probe) -> Iterator[Finding]:
    for key in dict.fromkeys(vectorization.function for vectorization in trace.vectorizations):
        failure = trace.failure_of(key)
        refused = failure if failure and "oneDNN" in failure.message else None
        for node in probe.pfor.miscomputed(key)[:1]:
            location = pfor_calls.culprit(node, key, trace, probe).location
            yield Finding(
                rule="cannot-vectorize",
                family="pfor",
                severity="error",
                message="TensorFlow 2.20's oneDNN kernel gets this vectorized product wrong",
                explanation="It writes outside its memory, so the values are wrong or the process "
                f"dies.{' The function was not run.' if refused else ''} Restart with "
                "`TF_ENABLE_ONEDNN_OPTS=0` set before TensorFlow is imported, or upgrade it.",
                location=location,
                function=key,
                marks=(Mark("fault", node, location.brief),),
                explains=keys(refused),
            )


def _tell(
    vectorization: Vectorization, call: Call, failure: Failure, trace: Trace, probe: Probe
) -> _Told | None:
    key, loop = vectorization.function, partial(pfor_calls.as_a_loop, call, trace, probe)
    if node := vectorization.failed_at:
        op = probe.graph(node.graph).node(node).op
        if vectorization.failed_on_variant or (is_write(op) and call.api == "vectorized_map"):
            return None
        refused = Fallback(node, node, op, "")
        culprit = vectorizing.culprit(refused, key, trace, probe)
        said = f"pfor says: {(vectorization.error or '').split(' name: ')[0].rstrip('.')}."
        rewrite = partial(vectorizing.rewrite, refused, vectorization, trace, probe)
        goals: list[Goal] = [rewrite, partial(_allow_fallback, call, trace, probe), loop]
        return culprit.subject, said, culprit.location, goals, node
    if call.api == "vectorized_map":
        return None
    failed = pfor_calls.failed_fallback(vectorization, trace)
    if failed and "KeyError: b'pyfunc_" in failure.message:
        culprit = pfor_calls.culprit(failed.source, key, trace, probe)
        why = (
            "TensorFlow drops the tape of a `py_function` after one gradient, and a jacobian takes "
            "one for each row, with or without pfor. Write the function with TensorFlow's ops, or "
            "give it a `tf.custom_gradient`."
        )
        return culprit.subject, why, culprit.location, [], failed.loop
    if call.failed and call.chunk == 1 and not call.switched_off:
        why = "With `parallel_iterations=1` there is nothing to run at once."
        return "chunks of one row", why, pfor_calls.locate(call, trace, probe), [loop], None
    if call.failed and call.eager and any(sign in failure.message for sign in _NEEDS_VALUES):
        why = "Even in eager code pfor traces the backward pass, so its tensors have no values."
        return "a gradient that needs values", why, failure.stack[-1].location(), [loop], None
    return None


def _allow_fallback(call: Call, trace: Trace, probe: Probe) -> Fix | None:
    patch = Patch(program_of(trace, probe))
    node = pfor_calls.in_source(patch.program, call)
    replace_call.remove_arguments(patch, node, "fallback_to_while_loop")
    effect = "The same results. This op runs once for each row, and the rest stays vectorized."
    return patch.fix("Let this op fall back to a loop", effect, exact=True) if patch else None
