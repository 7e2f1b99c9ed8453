"""A function is traced again and again, because an argument keeps changing.

Each new Python number, string or object, and each new shape, makes a new graph. The finding names
the argument, two of its values, the number of traces and the time that they took. It takes six
traces that were each used once, or more where they were used again; a few deliberate traces, such
as for training and evaluation, are no alarm.

## Broken

```python
import tensorflow as tf

@tf.function
def decayed(x, step):
    return x * 0.9**step

result = [decayed(tf.ones(2), step) for step in range(8)]  # eight graphs
```

## Fixed

```python
import tensorflow as tf

@tf.function
def decayed(x, step):
    return x * 0.9**tf.cast(step, tf.float32)

result = [decayed(tf.ones(2), tf.constant(step)) for step in range(8)]  # eight graphs
```

## Fix safety

A number is passed as a tensor of the dtype that it meets, if the function uses it only where a
tensor will do. Changing shapes get `reduce_retracing=True`. That is `safe`. It is `review` where
Python computed or branched with the number or with `x.shape`, since ops then do so.

An object that each call makes in the same way is made once. A dataclass or a `partial` whose
numbers change is made inside a new `tf.function`, which takes them as tensors. Both are `review`.

## By hand

Pass what changes as a tensor, pad the inputs to a few shapes, and make other arguments once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from tfdebug_ext.analysis import syntax
from tfdebug_ext.model.finding import Finding, Step
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import NUMBERS, Tracing, Value
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.model.words import listing
from tfdebug_ext.rules.support import one_trace
from tfdebug_ext.rules.support.common import point
from tfdebug_ext.rules.support.compilations import shapes_reach_xla
from tfdebug_ext.rules.support.goals import first, offer, program_of
from tfdebug_ext.rules.support.repeats import MIN_REUSED_TRACES, MIN_TRACES, is_wasteful

_OBJECTS = ("other", "function", "data")


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    wrappers = defaultdict(list)
    for each in probe.python.tracings():
        if (function := trace.by_key.get(each.function)) and function.definition:
            wrappers[each.wrapper].append(each)
    for tracings in wrappers.values():
        if len(tracings) >= MIN_TRACES and (finding := _judge(tracings, trace, probe)):
            yield finding


def _are_levels(values: list[Value]) -> bool:
    """Sizes that double or halve, as in a pyramid, soon come to an end."""
    axes = [set(sizes) for sizes in zip(*(value.shape or () for value in values), strict=False)]
    varying = [size or 0 for sizes in axes if len(sizes) > 1 for size in sizes]
    return (
        bool(varying) and len(values) < MIN_REUSED_TRACES and all(n & (n - 1) == 0 for n in varying)
    )


def _judge(tracings: Sequence[Tracing], trace: Trace, probe: Probe) -> Finding | None:
    taken: dict[str, dict[Value, None]] = defaultdict(dict)
    for name, value in (pair for tracing in tracings for pair in tracing.arguments):
        taken[name][value] = None
    varying = {
        name: list(values)
        for name, values in taken.items()
        if len(values) > 2
        and next(iter(values)).kind != "variable"
        and not _are_levels(list(values))
    }
    signatures = {tuple(v for n, v in t.arguments if n in varying) for t in tracings}
    is_number = any(values[0].kind in NUMBERS for values in varying.values())
    if len(signatures) < MIN_TRACES:
        # Objects are told apart by identity, and new ones look alike.
        alike = len({t.arguments for t in tracings}) * 2 < len(tracings)
        fresh = (
            n for n, values in taken.items() if next(iter(values)).kind in (*_OBJECTS, "variable")
        )
        varying = {
            name: list(taken[name])
            for name in fresh
            if alike and len({t.variables for t in tracings}) == 1
        }
    function = trace.by_key[tracings[-1].function]
    by_shape = all(one_trace.is_shaped(values[0]) for values in varying.values())
    if not varying or not is_wasteful(tracings, is_number):
        return None
    traces = [trace.by_key[tracing.function] for tracing in tracings]
    if by_shape and (function.compiled or shapes_reach_xla(traces, probe)):
        return None  # One trace would still compile for each shape: see `recompiles-per-length`.
    name, values = max(varying.items(), key=lambda entry: len(entry[1]))
    if len(values) > 1:
        detail = f"`{name}` was {values[0].text} in one call and {values[1].text} in another"
    else:
        detail = f"`{name}` was {values[0].text}, and a new one in each call"
    changing = listing(f"`{parameter}`" for parameter in varying)
    reason = "shape" if one_trace.is_shaped(values[0]) else "Python value"
    assert function.definition
    program, defined = program_of(trace, probe), syntax.function_at(function.definition)
    at = one_trace.argument_at(program, function, name)
    cost = f", and those after the first took {sum(t.seconds for t in tracings[1:]):.2f} s"
    if older := sum(not each.traced_here for each in traces):
        cost = f", {older} of them before this check began"
    finding = Finding(
        rule="retracing",
        family="trace",
        severity="warning",
        message=f"`{function.name}` is traced again for each new {changing}",
        explanation=f"Each {reason} gets a graph of its own: {detail}. That made {len(tracings)} "
        f"traces{cost}.",
        location=point((function.called_from or (function.definition,))[-1], at),
        story=(Step("defined here", point(function.definition, defined)),),
        function=function.key,
    )
    finding = offer(
        finding,
        first(
            partial(one_trace.from_fields, program, at, function),
            partial(one_trace.make_once, program, at, name, values),
            partial(one_trace.with_tensors, varying, traces, trace, probe),
        ),
    )
    # Traces that are each used often are no fault if the function needs Python's value.
    return finding if finding.fixes or is_wasteful(tracings) else None
