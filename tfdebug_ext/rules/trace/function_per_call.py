"""A new `tf.function` is made for each call, so nothing is ever reused.

A `tf.function` that is defined in a loop or inside another function starts with no traces each time
that line runs. Functions that are made for different models, or used many times each, are no alarm.

## Broken

```python
import tensorflow as tf

def score(x, target):
    @tf.function
    def error(x):
        return tf.reduce_sum((x - target) ** 2)  # squared

    return float(error(x))

result = [score(tf.fill([2], float(i)), tf.ones(2)) for i in range(6)]
```

## Fixed

```python
import tensorflow as tf

@tf.function
def error(x, target):
    return tf.reduce_sum((x - target) ** 2)  # squared

def score(x, target):
    return float(error(x, target=target))

result = [score(tf.fill([2], float(i)), tf.ones(2)) for i in range(6)]
```

## Fix safety

`safe`: the function is made once, and what it took from around it becomes its arguments. It is
`review` where the function reads other Python values, since one trace keeps them as they were.
There is no fix where your code changes such a value between the calls.

## By hand

Make the `tf.function` once, outside the loop or function, and pass in what changes.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tfdebug_ext.analysis import dataflow, scopes, syntax, wrappers
from tfdebug_ext.analysis.program import Program
from tfdebug_ext.analysis.wrappers import Wrapper
from tfdebug_ext.model.finding import Finding
from tfdebug_ext.model.fix import Fix
from tfdebug_ext.model.probe import Probe
from tfdebug_ext.model.python import Tracing
from tfdebug_ext.model.source import Frame, Stack
from tfdebug_ext.model.trace import Trace
from tfdebug_ext.refactor import hoist_function
from tfdebug_ext.refactor.patch import Patch
from tfdebug_ext.rules.support import fresh_trace
from tfdebug_ext.rules.support.goals import offer, program_of
from tfdebug_ext.rules.support.repeats import is_wasteful


def check(trace: Trace, probe: Probe) -> Iterator[Finding]:
    program = program_of(trace, probe)
    alike: dict[tuple[Frame, frozenset[int]], dict[int, Tracing]] = defaultdict(dict)
    for each in probe.python.tracings():
        if (
            (function := trace.by_key.get(each.function))
            and function.definition
            and function.traced_here
        ):
            alike[function.definition, each.variables].setdefault(each.wrapper, each)
    for (definition, _), by_wrapper in alike.items():
        tracings = list(by_wrapper.values())
        function, defined = trace.by_key[tracings[-1].function], syntax.function_at(definition)
        wrapper = _repeated(program, defined) if is_wasteful(tracings) else None
        if (
            not defined
            or not wrapper
            or any(fresh_trace.MARKER in f.source.text for f in function.called_from)
        ):
            continue
        varying = dataflow.varying_names(defined if wrapper.is_decorator else wrapper.node)
        read = [set(each.read) for each in tracings]
        differing = {text for text, _, _ in set.union(*read) - set.intersection(*read)}
        changed = {re.split(r"[.[]", text.removeprefix("len("))[0] for text in differing}
        options = scopes.free_names(getattr(wrapper.node, "keywords", ()))
        if changed - (varying - {"self"}) or options & varying:
            continue  # It is made anew on purpose: for other settings, or to see what has changed.
        finding = Finding(
            rule="function-per-call",
            family="trace",
            severity="warning",
            message=f"`{function.name}` becomes a new `tf.function` each time this line runs",
            explanation=f"A new function has no traces, so it was traced {len(tracings)} times. "
            f"Those after the first took {sum(t.seconds for t in tracings[1:]):.2f} s.",
            location=syntax.location(wrapper.node),
            function=function.key,
        )
        yield offer(finding, partial(_make_once, program, defined, wrapper, function.called_from))


def _repeated(program: Program, function: syntax.Function | None) -> Wrapper | None:
    """Returns the `tf.function` that runs many times. One on a method is made for each instance."""
    for wrapper in wrappers.wrappers(program, function):
        around = list(syntax.ancestors(wrapper.node))[wrapper.is_decorator :]
        if any(isinstance(o, syntax.Loop | syntax.Comprehension | syntax.Function) for o in around):
            return wrapper
    return None


def _make_once(
    program: Program, function: syntax.Function, wrapper: Wrapper, called_from: Stack
) -> Fix:
    calling = filter(None, map(syntax.statement_at, called_from))
    repeating = [syntax.function_of(each) or syntax.top_statement(each) for each in calling]
    hoist_function.hoist(patch := Patch(program), function, wrapper, repeating)
    return patch.fix(
        "Make the function once", "The same results, and its trace is reused.", exact=True
    )
